//! The BabelQueue layouts, beyond what BabelQueue's own suite asks.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cloudbridge::ErrorKind;
use cloudbridge::babel::UnknownUrnStrategy;
use cloudbridge::babel::envelope::DeadLetter;
use cloudbridge::driver::queue::{Action, Receive};
use cloudbridge::prelude::*;
use cloudbridge::redis::RedisProvider;

use super::{builder, with_layout};
use crate::redis::{EXTEND, Peer, Raw, bodies};
use crate::support::{Log, assert_says, counts, drain, listen, numbers, secs, send};
use crate::testbed::{quick, soon, unique};

pub(super) const ENVELOPE: &str = r#"{"job":"urn:test:a","trace_id":"t","data":{"list":[],"big":123456789012345678,"attempts":7},"meta":{"id":"m1","queue":"q","lang":"php","schema_version":1,"created_at":1},"attempts":0}"#;

fn envelope() -> Envelope {
    Envelope::decode(ENVELOPE.as_bytes()).unwrap()
}

fn prefix_of(layout: &str) -> &str {
    if layout == "laravel" { "queues:" } else { "" }
}

async fn elements(peer: &Peer, key: &str) -> Vec<String> {
    peer.ask(&["LRANGE", key, "0", "-1"]).await
}

#[tokio::test]
async fn a_queues_own_settings_reach_its_dead_letters() {
    let name = unique();
    let cloud = builder()
        .set(format!("cloud.queues.{name}.redis.layout"), "LARAVEL")
        .set(format!("cloud.queues.{name}.redis.keyPrefix"), "shop_database_queues:")
        .set(format!("cloud.queues.{name}.redis.retryAfter"), 600);
    let cloud = cloud.build().await.unwrap();
    let (peer, key) = (Peer::of(&cloud).await, format!("shop_database_queues:{name}"));
    peer.tell(&["RPUSH", &key, ENVELOPE]).await;
    assert_eq!(counts(&cloud, &name).await, [1, 0, 0, 0]);
    assert_eq!(cloud.queue_names().await.unwrap(), [name.as_str()]);
    assert_eq!(cloud.queue(&name).capabilities().await.unwrap().limits.default_lease, secs(600));

    drain(&cloud, &name, quick(), async |_: Envelope| Err(permanent("no"))).await;
    let letters = elements(&peer, &format!("{key}.dlq")).await;
    assert_eq!(DeadLetter::of(letters[0].as_bytes()).unwrap().error(), Some("no"));
    assert_eq!(elements(&peer, &format!("{key}.dlq:notify")).await, ["1"]);
}

#[tokio::test]
async fn what_a_layout_lacks_is_refused() {
    let refusal = async |layout, name: &str, message: Message, options| {
        let sent = with_layout(layout).await.queue(name).send_with(message, options).await;
        assert_eq!(sent.as_ref().unwrap_err().kind(), ErrorKind::Unsupported);
        sent.unwrap_err()
    };
    let (name, plain) = (unique(), SendOptions::new);
    let traced = Message::from(ENVELOPE).with_header("traceparent", "00");
    assert_says(refusal("laravel", &name, traced, plain()).await, &["header"]);
    let contradicted = Message::from(ENVELOPE).with_header("bq-job", "urn:test:other");
    assert_says(refusal("laravel", &name, contradicted, plain()).await, &["header"]);
    assert_says(refusal("list", &name, "a".into(), plain().delay(secs(1))).await, &["delay"]);
    assert_says(refusal("list", "a.fifo", "a".into(), plain()).await, &["native layout"]);

    let cloud = builder().set("cloud.queues.q.redis.keyPrefix", "p:").build().await.unwrap();
    assert_says(cloud.queue("q").send("a").await.unwrap_err(), &["set `layout`"]);
}

#[tokio::test]
async fn the_list_layout_frames_only_when_it_must() {
    let (cloud, name) = (with_layout("list").await, unique());
    let lookalike = r#"{"__bq_frame":1,"body":"inner"}"#;
    cloud.queue(&name).publish(envelope()).await.unwrap();
    send(&cloud, &name, [Message::from("a").with_header("h", "v"), lookalike.into()]).await;
    let stored = elements(&Peer::of(&cloud).await, &name).await;
    assert_eq!(stored[..2], [ENVELOPE, r#"{"__bq_frame":1,"headers":{"h":"v"},"body":"a"}"#]);
    let received = Raw::create(&cloud, &name, None).await.take(9).await;
    assert_eq!(bodies(&received), [ENVELOPE, "a", lookalike]);
}

#[tokio::test]
async fn a_reserved_copy_differs_only_in_its_attempts() {
    let (cloud, name) = (with_layout("laravel").await, unique());
    let (raw, peer) = (Raw::create(&cloud, &name, None).await, Peer::of(&cloud).await);
    for pattern in [
        &ENVELOPE.replace(":0}", ":#}"),
        r#"{"attempts":#,"job":"a","data":{"attempts":1}}"#,
        r#" { "data" : ["attempts",{"attempts":1},"\\","\"}"] , "attempts" : # , "urn":"a", "n":19.90 } "#,
        r#"{"attempts":1,"\u0061ttempts":#,"job":"a","x\"attempts":1}"#,
        &ENVELOPE.replace(":0}", ":#}").replace("[]", r#"["\ud83d","\\ud83d","\uDE00"]"#),
        r#"{"job":"a","attempts":#,"\ud83d":1}"#,
    ] {
        send(&cloud, &name, [pattern.replace('#', "9")]).await;
        let received = raw.take(1).await;
        let reserved: Vec<String> =
            peer.ask(&["ZRANGE", &format!("queues:{name}:reserved"), "0", "-1"]).await;
        assert_eq!(reserved, [pattern.replace('#', "10")]);
        assert_eq!(
            received[0].stored.deliveries,
            Some(if pattern.contains("meta") { 10 } else { 1 })
        );
        raw.settle(&received[0], Action::Ack).await.unwrap();
    }
}

#[tokio::test]
async fn equal_messages_do_not_merge_in_a_sorted_set() {
    let (cloud, name) = (with_layout("laravel").await, unique());
    let raw = Raw::create(&cloud, &name, None).await;
    send(&cloud, &name, ["same"; 3]).await;
    let received = raw.take(9).await;
    assert_eq!(counts(&cloud, &name).await, [0, 3, 0, 0]);
    for one in &received {
        raw.settle(one, Action::Release { after: Duration::ZERO, counts: true }).await.unwrap();
    }
    assert_eq!(bodies(&raw.take(9).await), ["same"; 3]);
}

#[tokio::test]
async fn only_a_counted_release_raises_the_attempts() {
    for layout in ["laravel", "list"] {
        let (cloud, name) = (with_layout(layout).await, unique());
        let raw = Raw::create(&cloud, &name, None).await;
        let message = Message::from(ENVELOPE);
        let message = if layout == "list" { message.with_header("h", "v") } else { message };
        send(&cloud, &name, [message.clone()]).await;
        for counts in [false, true, false] {
            let release = Action::Release { after: Duration::ZERO, counts };
            raw.settle(&raw.take(1).await[0], release).await.unwrap();
        }
        let stored = raw.take(1).await.remove(0).stored;
        assert_eq!(stored.message, message.with_body(ENVELOPE.replace(":0}", ":1}")));
        assert_eq!(stored.id, "m1");
    }
}

#[tokio::test]
async fn a_retry_in_the_laravel_layout_waits_on_the_server() {
    let (cloud, name) = (with_layout("laravel").await, unique());
    send(&cloud, &name, [ENVELOPE]).await;
    let running =
        listen(&cloud, &name, quick().backoff(secs(600)), async |_: Envelope| Err("no")).await;
    soon(async { while counts(&cloud, &name).await != [0, 0, 1, 0] {} }).await;
    let delayed: Vec<String> =
        Peer::of(&cloud).await.ask(&["ZRANGE", &format!("queues:{name}:delayed"), "0", "-1"]).await;
    assert_eq!(delayed, [ENVELOPE.replace(":0}", ":1}")]);
    running.shutdown().await.unwrap();
}

#[tokio::test]
async fn poison_is_dead_lettered_even_where_unknown_urns_are_deleted() {
    for (layout, letters) in [("laravel", 1), ("list", 1), ("native", 0)] {
        let (cloud, name) = (with_layout(layout).await, unique());
        send(&cloud, &name, ["not json"]).await;
        let options = quick().on_unknown_urn(UnknownUrnStrategy::Delete);
        drain(&cloud, &name, options, async |_: Envelope| {}).await;
        assert_eq!(counts(&cloud, &name).await, [0, 0, 0, letters], "{layout}");
    }
}

#[tokio::test]
async fn a_listener_whose_reservation_is_gone_leaves_no_dead_letter() {
    for (layout, deadlines) in [("laravel", ":reserved"), ("list", ":processing:deadlines")] {
        let (cloud, name, acks) = (with_layout(layout).await, unique(), Log::<bool>::new());
        let (peer, seen) = (Peer::of(&cloud).await.0, acks.clone());
        let key = format!("{}{name}{deadlines}", prefix_of(layout));
        send(&cloud, &name, [ENVELOPE]).await;
        let options = quick().on_ack_result(move |results| seen.note(results[0].error().is_some()));
        let running = listen(&cloud, &name, options, move |_: Envelope| {
            let (peer, key) = (Peer(peer.clone()), key.clone());
            async move {
                peer.tell(&["DEL", &key]).await;
                Err(permanent("no"))
            }
        });
        let running = running.await;
        assert_eq!(soon(acks.reaches(1)).await, [true]);
        assert_eq!(counts(&cloud, &name).await[3], 0, "{layout}");
        running.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_key_of_the_wrong_type_loses_no_message() {
    let (cloud, name) = (with_layout("laravel").await, unique());
    let (raw, peer) = (Raw::create(&cloud, &name, None).await, Peer::of(&cloud).await);
    send(&cloud, &name, [ENVELOPE]).await;
    peer.tell(&["SET", &format!("queues:{name}:notify"), "text"]).await;
    let error = raw.subscription.receive(Receive::new(1, Duration::ZERO)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData, "{error:#}");
    assert_eq!(elements(&peer, &format!("queues:{name}")).await, [ENVELOPE]);
}

#[tokio::test]
async fn a_plain_bodys_own_attempts_are_no_count_and_stay_as_they_are() {
    let (cloud, name, log) = (with_layout("laravel").await, unique(), Log::new());
    let body = r#"{"user":"bob","attempts":25}"#;
    send(&cloud, &name, [body]).await;
    drain(&cloud, &name, quick(), log.failing(|_, times| times < 3)).await;
    assert_eq!(log.entries(), [body; 3]);
}

/// A cloud, and a function that ends all reservations as a crash and the time after it would.
pub(super) async fn crashing(layout: &str) -> (Cloud, impl Fn()) {
    let now = Arc::new(AtomicU64::new(1_000_000));
    let clock = now.clone();
    let provider = RedisProvider::new().babelqueue_clock(move || clock.load(Ordering::Relaxed));
    let cloud = builder().provider(provider).set("cloud.redis.layout", layout);
    (cloud.build().await.unwrap(), move || _ = now.fetch_add(100_000, Ordering::Relaxed))
}

#[tokio::test]
async fn whatever_keeps_killing_its_consumer_is_dead_lettered() {
    let deep = ["[".repeat(1010), "]".repeat(1010)].concat();
    let with_data = |data| ENVELOPE.replace("[]", data);
    let plain = [r#"{"user":"bob","attempts":25}"#, "not json"].map(str::to_owned);
    let envelopes = ["[]", r#""\ud83d""#, "1e400", &deep].map(with_data);
    for layout in ["laravel", "list"] {
        for body in envelopes.iter().chain(&plain) {
            let ((cloud, crash), name, log) = (crashing(layout).await, unique(), Log::new());
            let raw = Raw::create(&cloud, &name, None).await;
            send(&cloud, &name, [body.as_str()]).await;
            for number in 1..=3 {
                let one = raw.take_one().await;
                // As a listener marks the third run, which is alone.
                raw.store(&one, EXTEND, (0, u32::from(number == 3))).await;
                let stored = one.stored;
                assert_eq!(stored.deliveries, Some(number), "{layout}: {body}");
                assert!(!plain.contains(body) || stored.message.body() == body);
                crash();
            }
            let options = quick().max_attempts(2).max_deliveries(3);
            soon(drain(&cloud, &name, options, log.failing(|_, _| false))).await;
            assert_eq!((log.len(), counts(&cloud, &name).await), (0, [0, 0, 0, 1]), "{body}");
            assert!(!Peer::of(&cloud).await.keys_with(&name).await.contains(&"deliveries".into()));
        }
    }
}

#[tokio::test]
async fn a_crash_counts_once_among_equal_messages_and_outlasts_a_release() {
    for layout in ["laravel", "list"] {
        let ((cloud, crash), name) = (crashing(layout).await, unique());
        let raw = Raw::create(&cloud, &name, None).await;
        send(&cloud, &name, ["same"; 30]).await;
        raw.take(30).await;
        crash();
        for (counts, expected) in [(false, 2), (true, 2), (false, 3)] {
            let received = raw.take(30).await;
            assert_eq!(
                received.iter().filter_map(|one| one.stored.deliveries).max(),
                Some(expected)
            );
            for one in &received {
                raw.settle(one, Action::Release { after: Duration::ZERO, counts }).await.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn a_peek_beside_a_consumer_misses_nothing_that_is_still_there() {
    for (layout, consumed) in [("laravel", 200), ("list", 200), ("list", 1200)] {
        let (cloud, name) = (with_layout(layout).await, unique());
        let raw = Raw::create(&cloud, &name, None).await;
        send(&cloud, &name, numbers(1500)).await;
        let first = raw.queue.peek(None).await.unwrap();
        let key = format!("{}{name}", prefix_of(layout));
        Peer::of(&cloud).await.tell(&["LTRIM", &key, &consumed.to_string(), "-1"]).await;
        let second = raw.queue.peek(first.next).await.unwrap();
        assert!(second.next.is_none());
        let seen = first.items.iter().chain(&second.items).map(|one| one.message.text().unwrap());
        let seen: HashSet<_> = seen.collect();
        assert!(numbers(1500)[consumed..].iter().all(|body| seen.contains(body.as_str())));
        assert_eq!(second.items.len(), 1500 - consumed.max(1000));
    }
}

#[tokio::test]
async fn a_peek_takes_neither_a_twin_nor_a_retry_for_the_end_of_its_last_page() {
    // The first page ends with 999, which is at a later place too when the second is read.
    for (layout, consumed, twin_at) in [("laravel", 200, 1199), ("list", 1000, 1499)] {
        let (cloud, name) = (with_layout(layout).await, unique());
        let (raw, mut sent) = (Raw::create(&cloud, &name, None).await, numbers(1500));
        sent[twin_at] = sent[999].clone();
        send(&cloud, &name, sent.clone()).await;
        let first = raw.queue.peek(None).await.unwrap();
        let key = format!("{}{name}", prefix_of(layout));
        Peer::of(&cloud).await.tell(&["LTRIM", &key, &consumed.to_string(), "-1"]).await;
        let second = raw.queue.peek(first.next).await.unwrap().items;
        let seen: Vec<_> = second.iter().map(|one| one.message.text().unwrap()).collect();
        assert_eq!(seen, sent[1000..], "{layout}");
    }
}
