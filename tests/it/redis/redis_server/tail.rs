//! Messages that are sent one at a time, which gather in a queue's tail.

use std::time::Duration;

use cloudbridge::ErrorKind;
use cloudbridge::driver::queue::{Outgoing, Receive};
use cloudbridge::prelude::*;

use super::Scratch;
use super::model::all;
use super::runs::commands;
use crate::redis::{Raw, bodies};
use crate::support::{assert_says, counts, numbers};

async fn queue() -> (Scratch, Cloud, Raw) {
    let server = Scratch::start("").await;
    let cloud = server.builder().build().await.unwrap();
    let raw = Raw::create(&cloud, "q", None).await;
    (server, cloud, raw)
}

async fn send_singly(raw: &Raw, bodies: &[String]) -> Vec<String> {
    let mut ids = Vec::new();
    for body in bodies {
        ids.push(raw.send(Outgoing::new(body.as_str().into())).await.unwrap());
    }
    ids
}

#[tokio::test]
async fn single_sends_fill_packs_to_their_count_or_their_bytes() {
    let (server, cloud, raw) = queue().await;
    let mut sent = numbers(77);
    sent[70..].iter_mut().for_each(|body| body.push_str(&" ".repeat(5000)));
    let ids = send_singly(&raw, &sent).await;

    let packs: Vec<String> =
        server.peer.ask(&["ZRANGE", "cloudbridge:queue:{q}:packs", "0", "-1"]).await;
    assert_eq!(Vec::from_iter(packs.iter().map(|name| &name[16..])), ["+30", "+30", "+13", "+3"]);
    assert_eq!(counts(&cloud, "q").await, [77, 0, 0, 0]);
    let shown = all(&raw).await;
    assert!(shown.iter().map(|it| &it.id).eq(&ids));
    assert!(shown.iter().all(|it| it.deliveries == Some(0)));

    let received = raw.take(1000).await;
    assert_eq!(bodies(&received), sent);
    assert!(received.iter().map(|one| &one.stored.id).eq(&ids));
}

#[tokio::test]
async fn a_send_that_joins_the_tail_changes_no_index() {
    let (server, _cloud, raw) = queue().await;
    send_singly(&raw, &numbers(1)).await;
    commands(&server.peer, "").await;
    send_singly(&raw, &numbers(29)).await;
    assert_eq!(commands(&server.peer, "z").await, 0);
}

#[tokio::test]
async fn a_full_server_refuses_a_single_send_whole_however_long_the_tail_is() {
    let (server, cloud, raw) = queue().await;
    for length in [0, 1, 30] {
        server.set("maxmemory", "0").await;
        send_singly(&raw, &numbers(length)).await;
        server.set("maxmemory", "1").await;
        let error = raw.send(Outgoing::new("refused".into())).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Throttled, "{error:#}");
        assert_eq!(counts(&cloud, "q").await[0], length as u64);
        assert_eq!(bodies(&raw.take(99).await), numbers(length));
    }
}

#[tokio::test]
async fn a_tail_that_is_evicted_is_reported_and_blocks_nothing() {
    let (server, cloud, raw) = queue().await;
    send_singly(&raw, &numbers(3)).await;
    server.peer.tell(&["DEL", "cloudbridge:queue:{q}:tail"]).await;
    let ids = send_singly(&raw, &numbers(1)).await;
    let error = raw.subscription.receive(Receive::new(9, Duration::ZERO)).await.unwrap_err();
    assert_says(error, &["has lost messages", "noeviction"]);
    assert_eq!(counts(&cloud, "q").await, [1, 0, 0, 0]);
    let kept = raw.take(9).await;
    assert_eq!((bodies(&kept), &kept[0].stored.id), (vec!["0"], &ids[0]));
}
