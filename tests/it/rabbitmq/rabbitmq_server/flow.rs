//! The prefetch follows the listener's room.

use std::sync::Arc;

use cloudbridge::driver::queue::Purpose::{Listen, Transfer};
use cloudbridge::driver::queue::{Action, Receive, Settlement};
use cloudbridge::listener::Delivery;
use cloudbridge::{Message, SendOptions};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{Native, created, rabbitmq, subscribe, subscribe_to, take_one, until};
use crate::support::{Log, grouped, listen, millis, numbers, secs, send};
use crate::testbed::{finish, quick, soon};

#[tokio::test]
async fn a_busy_listener_prefetches_nothing() {
    let ((cloud, queue), log) = (created(rabbitmq(), "").await, Log::new());
    send(&cloud, queue.name(), numbers(50)).await;
    let handler = log.taking(secs(3600));
    let _running = listen(&cloud, queue.name(), quick().concurrency(3), handler).await;
    soon(log.reaches(3)).await;
    assert_eq!(Native::new().await.ready(queue.name()).await, 47);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_that_stalls_gives_its_prefetch_back_uncounted() {
    let ((cloud, queue), native) = (created(rabbitmq(), "").await, Native::new().await);
    send(&cloud, queue.name(), numbers(6000)).await;
    let (passes, first_attempts) = (Arc::new(Semaphore::new(4000)), Arc::new(Semaphore::new(0)));
    let (gate, counted) = (passes.clone(), first_attempts.clone());
    let handler = move |it: Delivery| {
        let (gate, counted) = (gate.clone(), counted.clone());
        async move {
            gate.acquire().await.unwrap().forget();
            counted.add_permits(usize::from(it.attempt() == 1));
        }
    };
    let options = quick().concurrency(4).queue_capacity(100);
    let running = listen(&cloud, queue.name(), options, handler).await;
    // The listener keeps four that run, and at most its `queueCapacity`.
    until(|| async { passes.available_permits() == 0 && native.ready(queue.name()).await >= 1896 })
        .await;
    passes.add_permits(6000);
    finish(&running).await;
    assert_eq!((first_attempts.available_permits(), passes.available_permits()), (6000, 4000));
}

#[tokio::test]
async fn an_acknowledgement_never_covers_an_older_message_that_is_still_held() {
    let (cloud, queue) = created(rabbitmq(), "").await;
    send(&cloud, queue.name(), numbers(5)).await;
    let (subscription, mut acks) = (subscribe(&cloud, queue.name()).await, Vec::new());
    for _ in 0..5 {
        acks.push(Settlement::new(take_one(&*subscription).await.receipt, Action::Ack));
    }
    acks.remove(2);
    assert!(subscription.settle(acks).await.unwrap().iter().all(Result::is_ok));
    subscription.close().await.unwrap();
    let native = Native::new().await;
    assert_eq!(native.get(queue.name()).await.data, b"2");
    assert_eq!(native.ready(queue.name()).await, 0);
}

/// A quorum queue's channel keeps a burst of acknowledgements back, and forgets them if it is closed.
#[tokio::test(flavor = "multi_thread")]
async fn acknowledgements_just_before_the_end_are_not_lost() {
    for (ending, purpose) in
        [("", Listen), (".fifo", Listen), ("", Transfer), (".fifo", Transfer)].repeat(3)
    {
        let (cloud, queue) = created(rabbitmq(), ending).await;
        let message = |body: String| match ending {
            "" => Message::from(body),
            _ => Message::from(body.clone()).with_group(body),
        };
        send(&cloud, queue.name(), numbers(300).into_iter().map(message)).await;
        let subscription = subscribe_to(&cloud, queue.name(), purpose).await.unwrap();
        let mut acks = Vec::new();
        while acks.len() < 300 {
            let batch = soon(subscription.receive(Receive::new(100, secs(60)))).await.unwrap();
            acks.extend(batch.into_iter().map(|it| Settlement::new(it.receipt, Action::Ack)));
        }
        // With the first still open, each of the others takes a frame.
        assert!(subscription.settle(acks.split_off(1)).await.unwrap().iter().all(Result::is_ok));
        subscription.close().await.unwrap();
        until(async || queue.stats().await.unwrap().in_flight == Some(0)).await;
        assert_eq!(queue.stats().await.unwrap().ready, Some(1), "{ending} {purpose:?}");
    }
}

#[tokio::test]
async fn what_is_prefetched_beyond_the_expected_demand_goes_back_uncounted() {
    let ((cloud, queue), native) = (created(rabbitmq(), "").await, Native::new().await);
    let subscription = subscribe(&cloud, queue.name()).await;
    // The poll leaves a consumer with room for four.
    until(async || {
        subscription.receive(Receive::new(4, millis(50))).await.unwrap();
        queue.stats().await.unwrap().in_flight.is_none()
    })
    .await;
    send(&cloud, queue.name(), numbers(6)).await;
    until(async || native.ready(queue.name()).await == 2).await;
    for (expected, ready) in [(3, 3), (0, 6)] {
        subscription.expect_demand(expected);
        until(async || native.ready(queue.name()).await == ready).await;
    }
    for _ in 0..6 {
        assert_eq!(take_one(&*subscription).await.stored.deliveries, Some(1));
    }
}

#[tokio::test]
async fn an_ordered_lease_ends_with_the_servers_timeout_and_its_message_comes_first_again() {
    let (cloud, queue) =
        created(rabbitmq().set("cloud.rabbitmq.consumerTimeoutMs", 3000), ".fifo").await;
    send(&cloud, queue.name(), grouped("A1 B1")).await;
    let subscription = subscribe(&cloud, queue.name()).await;
    let first = take_one(&*subscription).await;
    let extend = Settlement::new(first.receipt, Action::Extend { by: secs(3600) });
    let deadline = subscription.settle(vec![extend]).await.unwrap().remove(0).unwrap();
    assert_eq!(deadline, first.lease_deadline);

    soon(first.lease_lost.unwrap().cancelled()).await;
    assert!(Instant::now() >= deadline.unwrap(), "the channel was closed under a lease");
    assert_eq!(take_one(&*subscription).await.stored.message.body(), "A1");
}

#[tokio::test]
async fn an_ordered_prefetch_is_renewed_while_its_messages_wait() {
    let (cloud, queue) =
        created(rabbitmq().set("cloud.rabbitmq.consumerTimeoutMs", 3000), ".fifo").await;
    for (message, delay) in grouped("A1 A2").into_iter().zip([4, 0]) {
        queue.send_with(message, SendOptions::new().delay(secs(delay))).await.unwrap();
    }
    let log = Log::<(Message, u32)>::new();
    let seen = log.clone();
    let handler = move |it: Delivery| seen.noted((it.message().clone(), it.attempt()));
    finish(&listen(&cloud, queue.name(), quick(), handler).await).await;
    assert_eq!(log.entries(), Vec::from_iter(grouped("A1 A2").into_iter().zip([1, 1])));
}
