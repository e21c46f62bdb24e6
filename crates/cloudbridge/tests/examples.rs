//! The examples that need no server, as their headers say to run them.
#![cfg(test)]

use std::path::Path;
use std::process::Command;

fn run(name: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> String {
    // Cargo builds the examples beside the tests, unless it is asked for one test alone.
    let (tests, folder) = (std::env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let mut example = Command::new(tests.ancestors().nth(2).unwrap().join("examples").join(name));
    let output = prepare(example.current_dir(&folder).env_clear()).output();
    let output = output.expect("build the example first: cargo build --examples");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn summary(folder: &Path, file: Option<&str>) -> String {
    let out = run("orders", |orders| orders.args(file).current_dir(folder));
    out.lines().skip(1).flat_map(|line| line.split_whitespace().take(2)).collect()
}

#[test]
fn the_bundled_orders_are_stored_retried_and_dead_lettered() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(summary(folder.path(), None), "sent:10stored:9retried:1dead-lettered:1");
}

#[test]
fn a_file_of_the_users_works_as_windows_saves_it() {
    let folder = tempfile::tempdir().unwrap();
    let orders = "\u{feff}{\"id\":\"a\"}\r\n\r\n{\"id\":null}\r\n[]\r\n{\"orderId\":2}";
    std::fs::write(folder.path().join("mine.jsonl"), orders).unwrap();
    assert_eq!(
        summary(folder.path(), Some("mine.jsonl")),
        "sent:4stored:2retried:1dead-lettered:2"
    );
}

#[test]
fn the_polyglot_example_continues_a_peers_trace() {
    let expected =
        "order 1042 is paid, says python\norder 1042 went by post, in trace checkout-17\n";
    assert_eq!(run("polyglot", |example| example), expected);
}

#[test]
fn the_outbox_example_charges_only_what_was_committed() {
    let expected = "relayed 2 messages\ncharged 1990 cents\ncharged 4500 cents\n";
    assert_eq!(run("outbox", |example| example), expected);
}

#[test]
#[cfg(feature = "aes-gcm")]
fn the_encryption_example_shows_the_address_only_to_the_handler() {
    let out = run("encryption", |example| example.env("CLOUD_BABELQUEUE_KEYS", "0123".repeat(16)));
    let [refused, wire, handler] = Vec::from_iter(out.lines())[..] else { panic!("{out}") };
    assert!(refused.contains("below_min_length") && !wire.contains("ada@"), "{out}");
    assert_eq!(handler, "in the handler: ada@example.com");
}

#[test]
fn the_objects_example_reads_back_the_end_of_its_report() {
    let expected = "file://./.cloudbridge/reports/orders.csv has 6000000 bytes\n\
                    its last line is 499999,paid\n";
    assert_eq!(run("objects", |example| example), expected);
}

#[test]
fn the_secrets_example_hides_its_values_and_sees_the_rotation() {
    let expected = "db.password = <hidden>\ndb.url = <hidden>\ndb.username = <hidden>\n\
                    shop has a new password: true\n";
    assert_eq!(run("secrets", |example| example), expected);
}

#[test]
fn the_large_message_arrives_whole() {
    assert_eq!(run("large_messages", |example| example), "received 50000000 bytes\n");
}

#[test]
fn the_streams_example_keeps_a_users_clicks_in_order_through_a_split() {
    let out = run("streams", |example| example);
    let [first, second] = Vec::from_iter(out.lines())[..] else { panic!("{out}") };
    assert_eq!(first, "ada opened /pricing, says shardId-000000000000");
    assert!(second.starts_with("ada opened /checkout") && !second.ends_with('0'), "{out}");
}
