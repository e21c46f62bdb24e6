//! The counts that the BabelQueue layouts keep beside a message.

use cloudbridge::ErrorKind;
use cloudbridge::driver::queue::Action;

use super::layouts::{ENVELOPE, crashing};
use crate::redis::{EXTEND, GIVE_BACK, Peer, RETRY, Raw, bodies, counts_of};
use crate::support::{peek, secs, send};
use crate::testbed::unique;

pub(super) fn with_attempts(attempts: u32) -> String {
    ENVELOPE.replace(":0}", &format!(":{attempts}}}"))
}

async fn has_counts(peer: &Peer, name: &str) -> bool {
    peer.keys_with(name).await.contains(&"deliveries".into())
}

#[tokio::test]
async fn a_crash_is_a_delivery_and_no_failure() {
    let laravels_own = r#"{"job":"Illuminate\\Queue\\CallQueuedHandler@call","attempts":0}"#;
    for layout in ["laravel", "list"] {
        for body in [ENVELOPE, laravels_own, r#"{"attempts":25,"meta":{"id":"a"}}"#, "not json"] {
            let ((cloud, crash), name) = (crashing(layout).await, unique());
            let raw = Raw::create(&cloud, &name, None).await;
            let next = async |expected| {
                let one = raw.take_one().await;
                assert_eq!(counts_of(&one.stored), expected, "{layout}: {body}");
                one
            };
            send(&cloud, &name, [body]).await;
            let first = next([1, 0, 0]).await;
            crash();
            let second = next([2, 0, 0]).await;
            assert_eq!(raw.settle(&first, RETRY).await, Err(ErrorKind::LeaseLost));
            raw.store(&second, RETRY, (1, 0)).await;
            raw.store(&next([3, 1, 0]).await, EXTEND, (2, 1)).await;
            crash();
            let fourth = next([4, 2, 1]).await;
            raw.store(&fourth, EXTEND, (2, 2)).await;
            raw.settle(&fourth, EXTEND).await.unwrap();
            raw.settle(&fourth, GIVE_BACK).await.unwrap();
            raw.settle(&next([4, 2, 2]).await, RETRY).await.unwrap();
            raw.settle(&next([5, 2, 2]).await, Action::Ack).await.unwrap();
            assert!(!has_counts(&Peer::of(&cloud).await, &name).await, "{layout}: {body}");
        }
    }
}

#[tokio::test]
async fn a_peek_shows_the_counts_of_reserved_and_waiting_messages() {
    for layout in ["laravel", "list"] {
        for body in [ENVELOPE, "plain"] {
            let ((cloud, crash), name) = (crashing(layout).await, unique());
            let raw = Raw::create(&cloud, &name, None).await;
            send(&cloud, &name, [body]).await;
            assert_eq!(raw.peek_counts().await, [[0, 0, 0]]);
            raw.take_one().await;
            assert_eq!(raw.peek_counts().await, [[1, 0, 0]], "{layout}: {body}");
            crash();
            let second = raw.take_one().await;
            raw.store(&second, EXTEND, (0, 1)).await;
            assert_eq!(raw.peek_counts().await, [[2, 0, 1]], "{layout}: {body}");
            raw.store(&second, Action::Release { after: secs(60), counts: true }, (1, 0)).await;
            assert_eq!(raw.peek_counts().await, [[2, 1, 0]], "{layout}: {body}");
        }
    }
}

#[tokio::test]
async fn an_ordinary_retry_of_an_envelope_is_counted_in_its_body_alone() {
    for layout in ["laravel", "list"] {
        let ((cloud, _), name) = (crashing(layout).await, unique());
        let raw = Raw::create(&cloud, &name, None).await;
        send(&cloud, &name, [with_attempts(2)]).await;
        raw.store(&raw.take_one().await, RETRY, (3, 0)).await;
        assert!(!has_counts(&Peer::of(&cloud).await, &name).await, "{layout}");
        let again = raw.take(1).await;
        assert_eq!(bodies(&again), [with_attempts(3)]);
        assert_eq!(counts_of(&again[0].stored), [4, 3, 0]);
    }
}

#[tokio::test]
async fn another_sdks_crash_is_no_failure() {
    let ((cloud, crash), name) = (crashing("laravel").await, unique());
    let (raw, peer) = (Raw::create(&cloud, &name, None).await, Peer::of(&cloud).await);
    // It had failed once, and was reserved again.
    peer.tell(&["ZADD", &format!("queues:{name}:reserved"), "1090", &with_attempts(2)]).await;
    crash();
    assert_eq!(counts_of(&raw.take_one().await.stored), [3, 1, 0]);
}

#[tokio::test]
async fn a_moved_envelope_takes_its_failures_along_and_not_its_crashes() {
    let ((cloud, crash), name, other) = (crashing("laravel").await, unique(), unique());
    send(&cloud, &name, [with_attempts(1)]).await;
    Raw::create(&cloud, &name, None).await.take_one().await;
    crash();
    assert_eq!(peek(&cloud, &name).await, [with_attempts(2).into()]);
    cloud.queue(&name).move_to(&cloud.queue(&other)).run().await.unwrap();
    assert_eq!(peek(&cloud, &other).await, [with_attempts(1).into()]);
}

#[tokio::test]
async fn equal_messages_keep_their_counts_between_them() {
    for layout in ["laravel", "list"] {
        for body in [ENVELOPE, "same"] {
            let ((cloud, crash), name) = (crashing(layout).await, unique());
            let raw = Raw::create(&cloud, &name, None).await;
            send(&cloud, &name, [body; 4]).await;
            for (one, failures) in raw.take(4).await.iter().zip(1..4) {
                raw.store(one, EXTEND, (failures, 0)).await;
            }
            crash();
            let mut counts = Vec::new();
            for _ in 0..4 {
                counts.push(counts_of(&raw.take_one().await.stored));
            }
            counts.sort_unstable();
            assert_eq!(counts, [0, 1, 2, 3].map(|failures| [2, failures, 0]), "{layout}: {body}");
        }
    }
}

#[tokio::test]
async fn the_counts_of_a_message_that_another_sdk_took_go_away() {
    let ((cloud, crash), name) = (crashing("list").await, unique());
    let (raw, peer) = (Raw::create(&cloud, &name, None).await, Peer::of(&cloud).await);
    let abandon = async || {
        raw.store(&raw.take_one().await, GIVE_BACK, (2, 1)).await;
        peer.tell(&["LPOP", &name]).await;
        assert!(has_counts(&peer, &name).await);
    };
    // At once if the queue is empty, and so before an equal body comes.
    send(&cloud, &name, ["same"]).await;
    abandon().await;
    send(&cloud, &name, ["same", "other"]).await;
    assert_eq!(raw.peek_counts().await, [[0; 3]; 2]);

    // Otherwise after a week.
    abandon().await;
    (0..6100).for_each(|_| crash());
    raw.take_one().await;
    assert!(!has_counts(&peer, &name).await);
}
