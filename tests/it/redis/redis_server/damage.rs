//! A native queue whose records, clock or keys have changed under it.

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge::ErrorKind;
use cloudbridge::driver::headers::UNREADABLE;
use cloudbridge::driver::queue::Receive;
use cloudbridge::prelude::*;
use cloudbridge::redis::redis::pipe;

use super::builder;
use super::native::fitted;
use crate::redis::{Peer, RETRY, Raw, bodies};
use crate::support::{Log, counts, drain, peek, secs, send};
use crate::testbed::{quick, soon, unique};

const HOUR_MS: &str = "3600000";

/// The start of the queue's keys comes with it.
async fn queue(name: &str) -> (Cloud, Peer, String) {
    let space = unique();
    let cloud = builder().set("cloud.redis.namespace", &space).build().await.unwrap();
    (cloud.clone(), Peer::of(&cloud).await, format!("{space}:queue:{{{name}}}:"))
}

/// A1 gets headers that are not JSON, A2 becomes three bytes, and A3 stays whole.
async fn damaged(name: &str) -> Cloud {
    let (cloud, mut peer, stem) = queue(name).await;
    let messages = fitted(name, "A1 A2 A3").into_iter().map(|one| one.with_header("h", "v"));
    send(&cloud, name, messages).await;
    let break_headers = |record: &[u8]| [&record[..record.len() - "}A1".len()], b"!A1"].concat();
    let mut damage = pipe();
    if name.ends_with(".fifo") {
        let key = format!("{stem}members");
        let members: Vec<Vec<u8>> = peer.ask(&["ZRANGE", &key, "0", "1"]).await;
        let before_record = &members[1][.."1:A".len() + 16 + 13];
        damage.zrem(&key, &members).zadd(&key, break_headers(&members[0]), 0);
        damage.zadd(&key, [before_record, b"???"].concat(), 0);
    } else {
        let key = format!("{stem}tail");
        let pack: Vec<u8> = peer.ask(&["GET", &key]).await;
        let parts = Vec::from_iter(pack.chunks(pack.len() / 3));
        damage.set(key, [&break_headers(parts[0]), &b"\0\0\0\x03???"[..], parts[2]].concat());
    }
    damage.exec_async(&mut peer.0).await.unwrap();
    cloud
}

#[tokio::test]
async fn a_pack_whose_lengths_are_damaged_loses_no_byte_and_blocks_nothing() {
    let (cloud, mut peer, stem) = queue("q").await;
    send(&cloud, "q", ["a", "b", "c"]).await;
    let key = format!("{stem}tail");
    let mut pack: Vec<u8> = peer.ask(&["GET", &key]).await;
    let second = pack.len() / 3;
    pack[second] = 0xff;
    pipe().set(key, &pack).exec_async(&mut peer.0).await.unwrap();

    let (raw, shown) = (Raw::create(&cloud, "q", None).await, peek(&cloud, "q").await);
    assert_eq!(Vec::from_iter(shown.iter().map(Message::body)), [b"a", &pack[second..], b""]);
    assert!(shown[1..].iter().all(|one| one.header(UNREADABLE).is_some()));
    // First as the client splits the pack, and then as the server does.
    for _ in 0..2 {
        let received = raw.take(3).await;
        assert!(received.iter().map(|one| &one.stored.message).eq(&shown));
        for one in &received {
            raw.settle(one, RETRY).await.unwrap();
        }
    }
}

#[track_caller]
fn assert_set_aside(messages: &[Message]) {
    let of = |body: &str| messages.iter().find(|one| one.body() == body).unwrap();
    let stored = |body| BASE64_STANDARD.decode(of(body).header(UNREADABLE).unwrap()).unwrap();
    assert_eq!(stored("A1"), br#"{"h":"v"!"#);
    assert_eq!(stored("???"), b"???");
}

#[tokio::test]
async fn records_that_cannot_be_read_are_shown_and_dead_lettered_whole() {
    for (name, group) in [("q", None), ("q.fifo", Some("A"))] {
        let (cloud, log) = (damaged(name).await, Log::new());
        let shown = peek(&cloud, name).await;
        assert_set_aside(&shown);
        assert_eq!(shown.iter().map(Message::group).collect::<Vec<_>>(), [group; 3]);

        soon(drain(&cloud, name, quick(), log.failing(|_, _| false))).await;
        assert_eq!(log.line(), "A3");
        assert_eq!(counts(&cloud, name).await, [0, 0, 0, 2]);
        assert_set_aside(&peek(&cloud, &format!("{name}.dlq")).await);
    }
}

#[tokio::test]
async fn records_that_cannot_be_read_are_moved_whole() {
    for (name, other) in [("q", "other"), ("q.fifo", "other.fifo")] {
        let cloud = damaged(name).await;
        soon(cloud.queue(name).move_to(&cloud.queue(other)).run()).await.unwrap();
        assert_eq!(counts(&cloud, name).await, [0; 4]);
        let moved = peek(&cloud, other).await;
        assert_eq!(moved.len(), 3);
        assert_set_aside(&moved);
    }
}

#[tokio::test]
async fn a_message_without_a_delay_is_due_after_the_clock_has_gone_back() {
    for name in ["q", "q.fifo"] {
        let (cloud, peer, stem) = queue(name).await;
        let raw = Raw::create(&cloud, name, None).await;
        let send_later = async |body| {
            let later = SendOptions::new().delay(secs(600));
            cloud.queue(name).send_with(fitted(name, body).remove(0), later).await.unwrap();
        };
        send(&cloud, name, fitted(name, "A1 B1 A2")).await;
        send_later("C1").await;
        // Every time that the server wrote is now an hour ahead of its clock.
        for key in ["due", "groups"].map(|end| format!("{stem}{end}")) {
            for member in peer.ask::<Vec<String>>(&["ZRANGE", &key, "0", "-1"]).await {
                peer.tell(&["ZINCRBY", &key, HOUR_MS, &member]).await;
            }
        }
        peer.tell(&["HINCRBY", &format!("{stem}meta"), "latest", HOUR_MS]).await;

        assert_eq!(counts(&cloud, name).await, [3, 0, 1, 0]);
        send_later("D1").await;
        send(&cloud, name, fitted(name, "A3")).await;
        assert_eq!(bodies(&raw.take(9).await), ["A1", "B1", "A2", "A3"]);
        assert_eq!(counts(&cloud, name).await, [0, 4, 2, 0]);
    }
}

#[tokio::test]
async fn a_queue_that_the_server_has_lost_is_not_found_in_any_layout() {
    for layout in ["native", "laravel", "list"] {
        let cloud = builder().set("cloud.redis.layout", layout).build().await.unwrap();
        let (peer, name) = (Peer::of(&cloud).await, unique());
        let raw = Raw::create(&cloud, &name, None).await;
        for key in peer.ask::<Vec<String>>(&["KEYS", &format!("*{name}*")]).await {
            peer.tell(&["DEL", &key]).await;
        }
        let error = raw.subscription.receive(Receive::new(1, secs(1))).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
    }
}
