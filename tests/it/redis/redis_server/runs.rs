//! What packs, shares and moves cost the server, and what they must not lose.

use cloudbridge::ErrorKind;
use cloudbridge::driver::queue::{Action, QueueSpec, Receive, Received, Settlement};
use cloudbridge::prelude::*;

use super::model::all;
use super::native::fitted;
use super::{Scratch, with_layout};
use crate::redis::{EXTEND, Peer, RETRY, Raw, bodies};
use crate::support::{counts, numbers, peek, secs, send};
use crate::testbed::{soon, unique};

pub(super) fn move_to(queue: &str, message: Message) -> Action {
    Action::Move { to: QueueSpec::new(queue).into(), message: message.into() }
}

async fn settle_all(raw: &Raw, received: &[Received], action: Action) {
    let batch = received.iter().map(|one| Settlement::new(one.receipt.clone(), action.clone()));
    assert!(raw.subscription.settle(batch.collect()).await.unwrap().iter().all(Result::is_ok));
}

/// How many commands with such names the server has run since it was last asked, scripts' too.
pub(super) async fn commands(server: &Peer, start: &str) -> u32 {
    let stats: String = server.ask(&["INFO", "commandstats"]).await;
    server.tell(&["CONFIG", "RESETSTAT"]).await;
    let rows = stats.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.strip_prefix(start));
    rows.map(|row| row.split(['=', ',']).nth(1).unwrap().parse::<u32>().unwrap()).sum()
}

#[tokio::test]
async fn a_thousand_messages_are_sent_received_and_moved_in_a_few_commands() {
    let server = Scratch::start("").await;
    let cloud = server.builder().build().await.unwrap();
    let (raw, other) =
        (Raw::create(&cloud, "q", None).await, Raw::create(&cloud, "to", None).await);
    commands(&server.peer, "").await;
    send(&cloud, "q", numbers(1000)).await;
    settle_all(&raw, &raw.take(1000).await, move_to("to", "moved".into())).await;
    settle_all(&other, &other.take(1000).await, Action::Ack).await;
    let count = commands(&server.peer, "").await;
    assert!(count < 150, "{count}");
    assert_eq!(server.peer.keys_with(":queue:").await, ["meta", "meta"]);
}

#[tokio::test]
async fn acknowledging_within_runs_of_groups_touches_no_group() {
    let server = Scratch::start("").await;
    let cloud = server.builder().build().await.unwrap();
    let raw = Raw::create(&cloud, "q.fifo", None).await;
    let message = |number: u32| Message::default().with_group((number % 100).to_string());
    send(&cloud, "q.fifo", (0..1000).map(message)).await;
    let received = raw.take(1000).await;
    commands(&server.peer, "").await;
    for round in received[..900].chunks(100) {
        settle_all(&raw, round, Action::Ack).await;
    }
    let count = commands(&server.peer, "").await;
    assert!(count < 9 * 20, "{count}");
    assert_eq!(counts(&cloud, "q.fifo").await, [0, 100, 0, 0]);
}

#[tokio::test]
async fn a_message_leaves_its_pack_unread_and_a_straggler_does_not_keep_it() {
    let server = Scratch::start("").await;
    let cloud = server.builder().build().await.unwrap();
    let raw = Raw::create(&cloud, "q", None).await;
    let records =
        async || server.peer.ask::<Vec<Vec<u8>>>(&["HVALS", "cloudbridge:queue:{q}:records"]).await;
    send(&cloud, "q", numbers(30)).await;
    let received = raw.take(30).await;
    settle_all(&raw, &received[1..], Action::Ack).await;
    raw.settle(&received[0], EXTEND).await.unwrap();
    assert_eq!(records().await.concat().len(), 16 + "0".len());

    send(&cloud, "q", numbers(30)).await;
    let received = raw.take(30).await;
    commands(&server.peer, "").await;
    for one in &received {
        raw.settle(one, RETRY).await.unwrap();
    }
    assert_eq!(commands(&server.peer, "hget:").await, 0);
    assert_eq!(bodies(&raw.take(30).await), numbers(30));
}

#[tokio::test]
async fn one_call_settles_what_is_in_a_pack_beside_what_has_left_it() {
    let (cloud, name, other) = (with_layout("native").await, unique(), unique());
    let raw = Raw::create(&cloud, &name, None).await;
    cloud.queue(&other).create().await.unwrap();
    send(&cloud, &name, numbers(5)).await;
    let received = raw.take(5).await;
    raw.settle(&received[1], EXTEND).await.unwrap();
    raw.settle(&received[2], RETRY).await.unwrap();

    let to = |body: &str| move_to(&other, body.into());
    let steps = [(0, to("0")), (1, to("1")), (2, to("2")), (3, RETRY), (3, Action::Ack)];
    let batch = steps.map(|(at, action)| Settlement::new(received[at].receipt.clone(), action));
    let results = raw.subscription.settle(batch.into()).await.unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [true, true, false, true, false]);
    assert_eq!(Vec::from_iter(peek(&cloud, &other).await.iter().map(Message::body)), ["0", "1"]);
    assert_eq!(counts(&cloud, &name).await, [2, 1, 0, 0]);
    assert_eq!(bodies(&raw.take(5).await), ["2", "3"]);
}

#[tokio::test]
async fn a_refused_move_fails_alone_and_keeps_its_lease() {
    let server = Scratch::start("").await;
    let cloud = server.builder().build().await.unwrap();
    let raw = Raw::create(&cloud, "q", None).await;
    for name in ["other.fifo", "taken", "fit"] {
        cloud.queue(name).create().await.unwrap();
    }
    server.peer.tell(&["SET", "cloudbridge:queue:{taken}:due", "another program's"]).await;
    send(&cloud, "q", numbers(5)).await;
    let received = raw.take(5).await;
    let to = |queue| move_to(queue, "moved".into());
    let actions = [to("missing"), Action::Ack, to("other.fifo"), to("taken"), to("fit")];
    let batch =
        received.iter().zip(actions).map(|(one, it)| Settlement::new(one.receipt.clone(), it));
    let results = raw.subscription.settle(batch.collect()).await.unwrap();
    let kinds = Vec::from_iter(results.into_iter().map(|it| it.err().map(|error| error.kind())));
    use ErrorKind::{InvalidData, InvalidInput, NotFound};
    assert_eq!(kinds, [Some(NotFound), None, Some(InvalidInput), Some(InvalidData), None]);
    assert_eq!(counts(&cloud, "q").await[..3], [0, 3, 0]);

    server.peer.tell(&["SETRANGE", "ballast", "40000000", "x"]).await;
    server.set("maxmemory", "1").await;
    assert_eq!(raw.settle(&received[0], to("fit")).await, Err(ErrorKind::Throttled));
    server.peer.tell(&["DEL", "ballast"]).await;
    assert_eq!(raw.settle(&received[0], to("fit")).await, Ok(()));
    assert_eq!(peek(&cloud, "fit").await.len(), 2);
}

/// A cluster's client does that when a reply is lost.
#[tokio::test]
async fn a_receive_that_is_made_twice_loses_nothing() {
    for name in ["q", "q.fifo"] {
        let server = Scratch::start("--slowlog-log-slower-than 0").await;
        let cloud = server.builder().build().await.unwrap();
        let raw = Raw::create(&cloud, name, Some(secs(1))).await;
        // This loads the script, whose text the log would cut short.
        assert!(raw.take(1).await.is_empty());
        send(&cloud, name, fitted(name, "A1 B1")).await;
        raw.take(1).await;
        type Entry = (u64, u64, u64, Vec<String>, String, String);
        let (.., call, _, _) =
            server.peer.ask::<Vec<Entry>>(&["SLOWLOG", "GET", "1"]).await.remove(0);
        server.peer.tell(&Vec::from_iter(call.iter().map(String::as_str))).await;
        let mut again = Vec::new();
        while again.len() < 2 {
            let received = soon(raw.subscription.receive(Receive::new(2, secs(60)))).await.unwrap();
            settle_all(&raw, &received, Action::Ack).await;
            again.extend(received.iter().map(|one| one.stored.deliveries));
        }
        assert_eq!(again, [Some(2); 2]);
    }
}

#[tokio::test]
async fn a_peek_ends_its_pages_by_count_and_by_bytes() {
    for ending in ["", ".fifo"] {
        let (cloud, name) = (with_layout("native").await, unique() + ending);
        let raw = Raw::create(&cloud, &name, None).await;
        let size =
            |number: usize| [0, 0, 0, 4000, 4000, 20_000][number / 500] * (number % 7).min(1);
        let bodies = Vec::from_iter((0..3000).map(|it| format!("A{it:0>0$}", size(it))));
        send(&cloud, &name, fitted(&name, &bodies.join(" "))).await;
        let mut from = None;
        for _ in 0..4 {
            let page = raw.queue.peek(from).await.unwrap();
            let sizes = page.items.iter().rev().skip(1).map(|it| it.message.size());
            assert!(page.items.len() <= 1000 && sizes.sum::<usize>() < 4 << 20);
            from = page.next;
        }
        let shown = all(&raw).await;
        assert!(shown.iter().map(|it| it.message.text().unwrap()).eq(&bodies));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filtered_redrive_reaches_the_end_of_a_deep_queue_and_receives_nothing_else() {
    let (cloud, other) = (with_layout("native").await, unique());
    let name = format!("{other}.dlq");
    cloud.queue(&other).create().await.unwrap();
    send(&cloud, &name, numbers(200_000)).await;
    let moving = cloud.queue(&other).redrive().await.unwrap();
    let moved = moving.only(|it| it.message.body().ends_with(b"9999")).run().await.unwrap();
    assert_eq!((moved.count, counts(&cloud, &other).await[0]), (20, 20));
    assert_eq!(counts(&cloud, &name).await, [199_980, 0, 0, 0]);
    let raw = Raw::create(&cloud, &name, None).await;
    assert_eq!(raw.take_one().await.stored.deliveries, Some(1));
    raw.queue.delete().await.unwrap();
}
