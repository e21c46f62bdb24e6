use std::time::Duration;

use cloudbridge::ErrorKind;
use cloudbridge::driver::queue::{Action, Outgoing, Receive, Settlement};
use cloudbridge::prelude::*;
use futures_util::TryStreamExt;

use super::{Scratch, builder, with_layout};
use crate::redis::{Peer, Raw, bodies, until};
use crate::support::{assert_says, counts, grouped, millis, numbers, secs, send};
use crate::testbed::{soon, unique};

const HOUR: Duration = secs(3600);

async fn ordered(lease: Duration) -> (Cloud, String, Raw) {
    let (cloud, name) = (with_layout("native").await, unique() + ".fifo");
    let raw = Raw::create(&cloud, &name, Some(lease)).await;
    (cloud, name, raw)
}

/// With groups only if the queue is ordered.
pub(super) fn fitted(queue: &str, bodies: &str) -> Vec<Message> {
    let fit = |one: Message| if queue.ends_with(".fifo") { one } else { one.without_group() };
    grouped(bodies).into_iter().map(fit).collect()
}

async fn leases_end(raw: &Raw) {
    soon(async { while raw.queue.stats().await.unwrap().in_flight != Some(0) {} }).await;
}

#[tokio::test]
async fn groups_share_a_receive_and_stop_at_a_delay() {
    let (cloud, name, raw) = ordered(HOUR).await;
    send(&cloud, &name, grouped("A1 A2 A3 A4 A5 B1 C1")).await;
    let later = SendOptions::new().delay(HOUR);
    cloud.queue(&name).send_with(grouped("C2").remove(0), later).await.unwrap();
    send(&cloud, &name, grouped("C3 B2")).await;

    let mut request = Receive::new(9, Duration::ZERO);
    request.max_per_group = 4;
    let received = raw.subscription.receive(request).await.unwrap();
    assert_eq!(bodies(&received), ["A1", "B1", "C1", "A2", "B2", "A3", "A4"]);
    assert_eq!(counts(&cloud, &name).await, [2, 7, 1, 0]);
}

#[tokio::test]
async fn a_receipt_is_good_until_its_message_is_delivered_again() {
    for ending in ["", ".fifo"] {
        let (cloud, name) = (with_layout("native").await, unique() + ending);
        let raw = Raw::create(&cloud, &name, Some(millis(1))).await;
        send(&cloud, &name, fitted(&name, "A1 A2")).await;
        let first = raw.take(2).await;
        leases_end(&raw).await;
        assert_eq!(raw.settle(&first[0], Action::Ack).await, Ok(()));

        let again = raw.take(2).await;
        assert_eq!((bodies(&again), again[0].stored.deliveries), (vec!["A2"], Some(2)));
        assert_eq!(raw.settle(&first[1], Action::Ack).await, Err(ErrorKind::LeaseLost));
        let twice = vec![Settlement::new(again[0].receipt.clone(), Action::Ack); 2];
        let results = raw.subscription.settle(twice).await.unwrap();
        assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false]);
        assert_eq!(Peer::of(&cloud).await.keys_with(&name).await, ["meta"]);
    }
}

#[tokio::test]
async fn a_group_waits_for_its_last_lease() {
    let (cloud, name, raw) = ordered(millis(1)).await;
    send(&cloud, &name, grouped("A1 A2")).await;
    let both = raw.take(2).await;
    raw.settle(&both[1], Action::Extend { by: HOUR }).await.unwrap();
    soon(async { while counts(&cloud, &name).await[1] != 1 {} }).await;
    assert!(raw.take(2).await.is_empty());
    raw.settle(&both[1], Action::Release { after: Duration::ZERO, counts: false }).await.unwrap();
    let deliveries: Vec<_> = raw.take(2).await.iter().map(|one| one.stored.deliveries).collect();
    assert_eq!(deliveries, [Some(2), Some(1)]);
}

#[tokio::test]
async fn a_peek_finds_messages_in_every_state_across_gaps() {
    let (cloud, name) = (with_layout("native").await, unique());
    let (raw, queue) = (Raw::create(&cloud, &name, Some(HOUR)).await, cloud.queue(&name));
    let delay = |body: &str| SendOptions::new().delay(HOUR * u32::from(body.ends_with("50")));
    let batch = numbers(1500).into_iter().map(|body| (body.clone(), delay(&body)));
    assert!(queue.send_batch_with(batch).await.iter().all(Result::is_ok));

    let mut received = [raw.take(1000).await, raw.take(483).await].concat();
    let is_undelayed = |body: &String| !body.ends_with("50");
    let undelayed: Vec<_> = numbers(1498).into_iter().filter(is_undelayed).collect();
    assert_eq!(bodies(&received), undelayed);
    let kept = received.split_off(1481);
    for batch in received.chunks(1000) {
        let acks = batch.iter().map(|one| Settlement::new(one.receipt.clone(), Action::Ack));
        raw.subscription.settle(acks.collect()).await.unwrap();
    }
    raw.settle(&kept[0], Action::Release { after: HOUR, counts: true }).await.unwrap();

    let peeked: Vec<_> = queue.peek(usize::MAX).try_collect().await.unwrap();
    let peeked =
        peeked.iter().map(|it| (it.message.text().unwrap().parse().unwrap(), it.deliveries));
    let delayed = (50..1500).step_by(100).map(|number| (number, 0));
    let expected = delayed.chain([(1496, 1), (1497, 1), (1498, 0), (1499, 0)]);
    let expected: Vec<(u32, _)> = expected.map(|(body, count)| (body, Some(count))).collect();
    assert_eq!(peeked.collect::<Vec<_>>(), expected);
    assert_eq!(counts(&cloud, &name).await, [2, 1, 16, 0]);
}

#[tokio::test]
async fn a_receive_stops_at_its_bytes() {
    let (cloud, name) = (with_layout("native").await, unique());
    let raw = Raw::create(&cloud, &name, None).await;
    send(&cloud, &name, [10, 600, 600, 600, 5000].map(|size| vec![b'x'; size])).await;
    for expected in [3, 2] {
        let mut request = Receive::new(10, Duration::ZERO);
        request.max_bytes = 1000;
        assert_eq!(raw.subscription.receive(request).await.unwrap().len(), expected);
    }
}

#[tokio::test]
async fn a_repeat_has_the_first_id_until_the_queue_is_deleted() {
    let queue = with_layout("native").await.queue(unique());
    let once = || ("a", SendOptions::new().deduplication_id("same"));
    let ids: Vec<_> = queue.send_batch_with([once(), once()]).await.into_iter().flatten().collect();
    queue.purge().await.unwrap();
    assert_eq!([&ids[1], &queue.send_with("a", once().1).await.unwrap()], [&ids[0]; 2]);
    assert_eq!(queue.stats().await.unwrap().total(), 0);

    queue.delete().await.unwrap();
    assert!(queue.send_with("a", once().1).await.unwrap() > ids[0]);
    assert_eq!(queue.stats().await.unwrap().total(), 1);
}

#[tokio::test]
async fn a_queue_that_is_created_anew_as_ordered_refuses_an_old_sender() {
    let (cloud, name) = (with_layout("native").await, unique());
    let old = Raw::create(&cloud, &name, None).await;
    send(&cloud, &name, ["held"]).await;
    let held = old.take_one().await;
    old.queue.delete().await.unwrap();
    let spec = cloudbridge::driver::queue::QueueSpec::new(name).ordered(true);
    cloud.drivers().queues().await.unwrap().create(&spec).await.unwrap();
    let batch = [Message::from("a"), Message::from("b").with_group("g")].map(Outgoing::new);
    let results = old.queue.send(batch.into()).await.unwrap();
    assert_says(results[0].as_ref().unwrap_err(), &["needs a group"]);
    assert_eq!(bodies(&old.take(2).await), ["b"]);
    assert_eq!(old.settle(&held, Action::Ack).await, Err(ErrorKind::LeaseLost));
}

/// Without its signal, a receive would look again only after a second. The server has the signal's
/// command for a listener that waits, and the send ends that wait.
#[tokio::test]
async fn an_idle_listener_is_woken() {
    let server = Scratch::start("").await;
    for (layout, command) in [("native", "xread"), ("laravel", "blmove"), ("list", "blmove")] {
        let cloud = server.builder().set("cloud.redis.layout", layout).build().await.unwrap();
        let raw = Raw::create(&cloud, layout, None).await;
        let is_blocked = async || {
            let clients: String = server.peer.ask(&["CLIENT", "LIST"]).await;
            clients
                .lines()
                .any(|it| it.contains("flags=b") && it.contains(&format!("cmd={command}")))
        };
        for body in numbers(5) {
            let mut receiving = raw.subscription.receive(Receive::new(1, HOUR));
            tokio::select! {
                _ = &mut receiving => panic!("{layout}: it did not wait"),
                () = until(is_blocked) => {}
            }
            // The receive is not polled meanwhile, so it starts no other wait.
            cloud.queue(layout).send(body.as_str()).await.unwrap();
            assert!(!is_blocked().await, "{layout}");
            assert_eq!(bodies(&receiving.await.unwrap()), [body]);
        }
    }
}

#[tokio::test]
async fn evicted_messages_are_reported_and_block_nothing() {
    for ending in ["", ".fifo"] {
        let (cloud, name) = (with_layout("native").await, unique() + ending);
        let (raw, peer) = (Raw::create(&cloud, &name, None).await, Peer::of(&cloud).await);
        // Small messages are in a group's index, or in the tail.
        let large = fitted(&name, "A1 A1").into_iter().map(|one| one.with_body(vec![0; 9000]));
        send(&cloud, &name, large).await;
        let records: Vec<String> = peer.ask(&["KEYS", &format!("*{name}*records")]).await;
        peer.tell(&["DEL", &records[0]]).await;
        send(&cloud, &name, fitted(&name, "A2")).await;
        let error = raw.subscription.receive(Receive::new(9, Duration::ZERO)).await.unwrap_err();
        assert_says(error, &["has lost messages", "noeviction"]);
        assert_eq!(counts(&cloud, &name).await, [1, 0, 0, 0]);
        assert_eq!(bodies(&raw.take(9).await), ["A2"]);
    }
}

#[tokio::test]
async fn a_newer_layout_is_refused() {
    let space = unique();
    let cloud = builder().set("cloud.redis.namespace", &space).build().await.unwrap();
    let peer = Peer::of(&cloud).await;
    send(&cloud, "q", ["a"]).await;
    peer.tell(&["HSET", &format!("{space}:queue:{{q}}:meta"), "version", "3"]).await;
    peer.tell(&["SET", &format!("{space}:kv:{{cloud_bridge_kv}}:version"), "2"]).await;
    for error in [cloud.queue("q").send("b").await.err(), cloud.kv().put("a", "b").await.err()] {
        assert_eq!(error.as_ref().map(cloudbridge::Error::kind), Some(ErrorKind::Unsupported));
        assert_says(error.unwrap(), &["newer CloudBridge"]);
    }
}

#[tokio::test]
async fn expired_entries_leave_nothing() {
    let table = unique();
    let cloud = builder().set("cloud.storage.tableName", &table).build().await.unwrap();
    let (kv, peer) = (cloud.kv(), Peer::of(&cloud).await);
    kv.put_with("brief", "1", PutOptions::new().ttl(millis(1))).await.unwrap();
    soon(async {
        while peer.keys_with(&table).await != ["version"] {
            kv.put("other", "1").await.unwrap();
            kv.delete("other").await.unwrap();
        }
    })
    .await;
    assert!(kv.list("").try_collect::<Vec<_>>().await.unwrap().is_empty());
}
