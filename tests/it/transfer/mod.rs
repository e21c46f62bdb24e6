//! Moves and redrives.

mod leaving;
mod looking;

use std::num::NonZeroU32;
use std::sync::Arc;

use cloudbridge::driver::queue::{
    Action, QueueSpec, Receive, Stored, SubscribeOptions, Subscription,
};
use cloudbridge::prelude::*;
use cloudbridge::{Error, ErrorKind};
use futures_util::TryStreamExt;
use tokio::time::Instant;

use crate::support::*;

async fn fail(_: Bytes) -> Result<(), &'static str> {
    Err("no")
}

/// Another consumer, which holds the oldest message for an hour.
async fn lease_one(cloud: &Cloud, queue: &str) -> Arc<dyn Subscription> {
    let driver = cloud.drivers().queues().await.unwrap().open(&QueueSpec::new(queue)).await;
    let rival = driver.unwrap().subscribe(&SubscribeOptions::new(Some(secs(3600)))).await.unwrap();
    assert_eq!(rival.receive(Receive::new(1, secs(0))).await.unwrap().len(), 1);
    rival
}

#[tokio::test(start_paused = true)]
async fn a_redrive_restores_each_message_with_its_group_despite_deduplication() {
    for broker in [Broker::Full, Broker::Narrow] {
        let (cloud, _) = spied(broker).await;
        let queue = cloud.queue("q.fifo");
        let sent = Message::new(vec![0, 0xff]).with_header("tenant", "é\n").with_group("a b");
        queue.send_with(sent.clone(), SendOptions::new().deduplication_id("1")).await.unwrap();
        for _ in 0..2 {
            drain(&cloud, "q.fifo", options(), fail).await;
            assert_eq!(queue.redrive().await.unwrap().run().await.unwrap().count, 1);
            assert_eq!(peek(&cloud, "q.fifo").await, std::slice::from_ref(&sent));
            assert_eq!(counts(&cloud, "q.fifo").await, [1, 0, 0, 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_redrive_that_races_a_failing_listener_ends() {
    let (cloud, spy) = spied(Broker::Narrow).await;
    send(&cloud, "q", numbers(35)).await;
    let running = listen(&cloud, "q", options().max_attempts(1).concurrency(10), fail).await;
    running.drained().await.unwrap();
    spy.add_latency(millis(5));

    assert_eq!(cloud.queue("q").redrive().await.unwrap().run().await.unwrap().count, 35);
    finish(&running).await;
    assert_eq!(counts(&cloud, "q").await, [0, 0, 0, 35]);
}

#[tokio::test(start_paused = true)]
async fn a_redrive_leaves_the_dead_letters_of_other_queues() {
    let cloud = builder().set("cloud.queues.x.deadLetter", "both");
    let cloud = cloud.set("cloud.queues.y.deadLetter", "both").build().await.unwrap();
    for (queue, body) in [("y", "y1"), ("x", "x1"), ("y", "y2"), ("x", "x2")] {
        send(&cloud, queue, [body]).await;
        drain(&cloud, queue, options(), fail).await;
    }
    assert_eq!(cloud.queue("x").redrive().await.unwrap().run().await.unwrap().count, 2);
    assert_eq!(peek(&cloud, "x").await, ["x1", "x2"].map(Message::from));
    assert_eq!(counts(&cloud, "both").await, [2, 0, 0, 0]);
}

#[tokio::test]
async fn a_move_crosses_providers_in_order_up_to_its_limit() {
    let folder = tempfile::tempdir().unwrap();
    let cloud = builder().set("cloud.queues.disk.provider", "sqlite");
    let cloud = cloud.set("cloud.sqlite.path", folder.path().join("q.db").display());
    let cloud = cloud.build().await.unwrap();
    send(&cloud, "q", numbers(5)).await;

    assert_eq!(cloud.queue("q").move_to(&cloud.queue("disk")).max(3).run().await.unwrap().count, 3);
    assert_eq!(peek(&cloud, "disk").await, ["0", "1", "2"].map(Message::from));
    assert_eq!(peek(&cloud, "q").await, ["3", "4"].map(Message::from));
    assert_eq!(cloud.queue_names().await.unwrap(), ["q"]);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_sent_stays_and_what_cannot_be_removed_is_reported() {
    let cloud = builder().set("cloud.messaging.missingQueue", "fail").build().await.unwrap();
    cloud.queue("q").create().await.unwrap();
    send(&cloud, "q", numbers(3)).await;
    let error = cloud.queue("q").move_to(&cloud.queue("typo")).run().await.unwrap_err();
    assert_says(error, &["after 0 messages", r#""typo""#]);
    assert_eq!(counts(&cloud, "q").await, [3, 0, 0, 0]);

    let (cloud, spy) = spied(Broker::Full).await;
    let denied = || Error::new(ErrorKind::Unauthorized, "denied");
    spy.refuse(move |_, action| matches!(action, Action::Ack).then(denied));
    send(&cloud, "q", ["x"]).await;
    let error = cloud.queue("q").move_to(&cloud.queue("to")).run().await.unwrap_err();
    assert_says(error, &["copied but not removed", "denied"]);
    assert_eq!((peek(&cloud, "q").await.len(), peek(&cloud, "to").await.len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_queue_cannot_be_moved_onto_itself_under_another_name() {
    let cloud = builder().set("cloud.queues.alias.destination", "q").build().await.unwrap();
    send(&cloud, "q", ["x"]).await;
    let error = cloud.queue("q").move_to(&cloud.queue("alias")).run().await.unwrap_err();
    assert_says(error, &["the same"]);
}

#[tokio::test(start_paused = true)]
async fn an_emulated_peek_shows_each_message_once_and_gives_all_back() {
    let (cloud, _) = spied(Broker::Impatient).await;
    send(&cloud, "q", numbers(25)).await;
    let queue = cloud.queue("q");
    assert_eq!(queue.capabilities().await.unwrap().peek, cloudbridge::Support::Emulated);
    assert_eq!(futures_util::StreamExt::count(queue.peek(3)).await, 3);

    let shown = peek(&cloud, "q").await;
    assert_eq!(shown, numbers(25).into_iter().map(Message::from).collect::<Vec<_>>());
    assert_eq!(counts(&cloud, "q").await, [25, 0, 0, 0]);
}

fn is_odd(stored: &Stored) -> bool {
    stored.message.body().last().is_some_and(|digit| digit % 2 == 1)
}

#[tokio::test(start_paused = true)]
async fn a_filter_takes_just_its_messages_at_its_rate_on_any_broker() {
    for broker in Broker::ALL {
        let cloud = faulty(broker).await;
        send(&cloud, "q", numbers(600)).await;
        let (queue, rate) = (cloud.queue("q"), NonZeroU32::MIN);
        let odd_ones = || queue.move_to(&cloud.queue("to")).only(is_odd).max(290);
        assert_eq!(odd_ones().dry_run().await.unwrap().count, 290, "{broker:?}");
        assert!(!cloud.queue("to").exists().await.unwrap());

        // This outlasts the leases of those that stay.
        let began = Instant::now();
        assert_eq!(odd_ones().rate(rate).run().await.unwrap().count, 290, "{broker:?}");
        assert_eq!(began.elapsed().as_secs(), 289, "{broker:?}");
        let odd = numbers(580).into_iter().skip(1).step_by(2).map(Message::from);
        assert_eq!(peek(&cloud, "to").await, Vec::from_iter(odd), "{broker:?}");

        assert_eq!(queue.discard().only(is_odd).run().await.unwrap().count, 10, "{broker:?}");
        assert_eq!(counts(&cloud, "q").await, [300, 0, 0, 0], "{broker:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_deep_in_a_group_is_found_or_said_to_be_out_of_reach() {
    for (broker, moved) in [(Broker::Full, 1), (Broker::Narrow, 0)] {
        let (cloud, warnings) = (faulty(broker).await, Warnings::record());
        cloud.queue("q.fifo").create().await.unwrap();
        let letters = cloud.queue("q.fifo").dead_letters().await.unwrap();
        let all = numbers(1500).into_iter().map(|n| Message::from(n).with_group("g"));
        all_ok(letters.send_batch(all).await);
        let one = letters.discard().only(|it| it.message.body() == "1400");
        let done = one.run().await.unwrap();
        assert_eq!((done.count, done.incomplete.is_some()), (moved, moved == 0));
        assert_eq!(counts(&cloud, "q.fifo").await, [0, 0, 0, 1500 - moved]);
        assert_eq!(warnings.text().contains("only 10 messages"), moved == 0, "{}", warnings.text());
    }
}

#[tokio::test(start_paused = true)]
async fn a_filtered_redrive_that_races_a_failing_listener_ends() {
    for broker in [Broker::Full, Broker::Narrow] {
        let cloud = faulty(broker).await;
        send(&cloud, "q", numbers(1200)).await;
        let running = listen(&cloud, "q", options().max_attempts(1).concurrency(10), fail).await;
        running.drained().await.unwrap();

        let redrive = cloud.queue("q").redrive().await.unwrap().only(is_odd);
        let done = redrive.rate(NonZeroU32::new(100).unwrap()).run().await.unwrap();
        assert_eq!((done.count, done.incomplete), (600, None));
        finish(&running).await;
        assert_eq!(counts(&cloud, "q").await, [0, 0, 0, 1200]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_transfer_gives_back_all_that_it_holds() {
    for broker in Broker::ALL {
        let (cloud, stop) = (faulty(broker).await, CancellationToken::new());
        send(&cloud, "q", numbers(40)).await;
        let transfer =
            cloud.queue("q").move_to(&cloud.queue("to")).only(is_odd).rate(NonZeroU32::MIN);
        let transfer = transfer.stop_on(stop.clone()).on_progress(move |_| stop.cancel());
        let done = transfer.run().await.unwrap();
        assert_eq!((done.count, done.incomplete.is_some()), (1, true));
        assert_eq!(counts(&cloud, "q").await, [39, 0, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_takes_nothing_past_a_match_that_is_leased() {
    let (cloud, warnings) = (memory().await, Warnings::record());
    send(&cloud, "q.fifo", grouped("A1 A3 B1 B3")).await;
    let _rival = lease_one(&cloud, "q.fifo").await;

    let transfer = cloud.queue("q.fifo").move_to(&cloud.queue("to.fifo")).only(is_odd);
    transfer.run().await.unwrap();
    assert_eq!(peek(&cloud, "to.fifo").await, grouped("B1 B3"));
    assert_eq!(counts(&cloud, "q.fifo").await, [1, 1, 0, 0]);
    assert_says(warnings.text(), &["stay behind one that is leased"]);
}

#[tokio::test(start_paused = true)]
async fn a_strict_peek_fails_where_not_all_can_be_shown() {
    let (cloud, queue) = (faulty(Broker::Impatient).await, "q");
    send(&cloud, queue, numbers(100_001)).await;
    let queue = cloud.queue(queue);
    let all = queue.peek_strictly(usize::MAX).try_for_each(async |_| Ok(()));
    assert_says(all.await.unwrap_err(), &["only 100000 of"]);
    assert_eq!(queue.peek_strictly(3).try_collect::<Vec<_>>().await.unwrap().len(), 3);
}
