use crate::support::{Folder, http};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stored/0.1.0/sqlite.db");

#[test]
fn a_command_that_only_reads_works_on_the_file_of_release_0_1_and_leaves_it_as_it_is() {
    let folder =
        Folder::configured("cloud.sqlite.path: old.db\ncloud.queues.orders.concurrency: 1");
    let released = std::fs::read(RELEASED).unwrap();
    folder.write("old.db", &released);
    let is_unchanged = || std::fs::read(folder.path().join("old.db")).unwrap() == released;
    for (line, shown) in [
        ("queue list", "payments.fifo"),
        ("queue stats", "later"),
        ("queue peek leased", "abandoned"),
        ("queue move orders other --dry-run", "2 messages"),
        ("queue create --all --dry-run", "orders"),
        ("dlq list orders", "it broke"),
        ("dlq export orders", "it broke"),
        ("dlq redrive orders --error broke --dry-run", "1 message"),
        ("dlq purge orders --dry-run", "1 message"),
        ("kv get order/2", "paid"),
        ("kv list", "order/1"),
        ("stream list", "clicks"),
        ("stream status clicks", "billing"),
        ("outbox status", "1"),
        ("doctor", "holds 2"),
    ] {
        let ended = folder.run(line);
        let said = ended.err.clone() + &ended.ok();
        assert!(said.contains(shown), "{line}: {said}");
        assert!(is_unchanged(), "{line}");
    }

    let mut console = folder.start("console");
    let url = console.lines().next().unwrap().unwrap();
    let (address, token) = url.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
    let headers = ["host: localhost", &format!("authorization: Bearer {token}")];
    for (view, shown) in [("queues", "orders"), ("streams", "clicks"), ("outbox", "pending")] {
        let (status, body) = http(address, &format!("GET /api/{view}"), &headers, "");
        assert!(status == 200 && body.contains(shown), "{view}: {body}");
        assert!(is_unchanged(), "{view}");
    }
}
