//! Renewal, loss and timeouts.

use cloudbridge::driver::queue::{Action, Receive, Received, Subscription};
use cloudbridge::prelude::*;
use cloudbridge::{Error, ErrorKind};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn prefetched_messages_are_renewed_so_a_second_consumer_gets_none() {
    let (cloud, first, second) = (memory().await, Log::new(), Log::new());
    send(&cloud, "q", numbers(10)).await;
    let options = || options().concurrency(1).max_concurrent_messages(10);
    let running = listen(&cloud, "q", options().message_visibility(secs(3)), first.taking(secs(2)));
    let running = running.await;
    first.reaches(1).await;
    drain(&cloud, "q", options(), second.taking(secs(2))).await;

    assert_eq!((first.entries(), second.len()), (numbers(10), 0));
    assert_eq!(running.health()[0].totals.lost_leases, 0);
}

#[tokio::test(start_paused = true)]
async fn jobs_that_end_as_renewal_is_due_lose_no_lease_and_no_nack() {
    let ((cloud, spy), log) = (spied(Broker::Narrow).await, Log::<u64>::new());
    send(&cloud, "q", numbers(500)).await;
    spy.add_latency(millis(5));
    let seen = log.clone();
    let handler = move |Json(n): Json<u64>, ack: Ack| {
        let is_first = seen.push(n) == 1;
        async move {
            if is_first {
                sleep(millis(29_000 + n * 6)).await;
            }
            if is_first && n % 3 == 0 {
                ack.nack("no");
            }
        }
    };
    let options = options().concurrency(500).message_visibility(secs(60)).backoff(secs(1));
    let totals = drain(&cloud, "q", options, handler).await.health()[0].totals;

    assert_eq!((log.len(), totals.lost_leases, totals.failed_acks), (667, 0, 0));
    // A renewal that undid a nack would have kept its message away for a minute.
    assert!(log.times().last() < Some(&40), "{:?}", log.times().last());
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_cancels_the_token_and_then_drops_the_handler() {
    struct Dropped(Log);
    impl Drop for Dropped {
        fn drop(&mut self) {
            self.0.push("dropped");
        }
    }

    let ((cloud, spy), log) = (spied(Broker::Full).await, Log::<String>::new());
    let lost = || Error::new(ErrorKind::LeaseLost, "it is another consumer's");
    spy.refuse(move |_, action| matches!(action, Action::Extend { .. }).then(lost));
    send(&cloud, "q", ["x"]).await;
    let seen = log.clone();
    let handler = move |token: CancellationToken| {
        let dropped = Dropped(seen.clone());
        async move {
            token.cancelled().await;
            dropped.0.push("cancelled");
            std::future::pending::<()>().await;
            drop(dropped);
        }
    };
    let running = listen(&cloud, "q", options().message_visibility(secs(20)), handler).await;

    assert_eq!(log.reaches(2).await, ["cancelled", "dropped"]);
    assert_eq!(log.times(), [10, 11]);
    assert_eq!((running.health()[0].totals.lost_leases, spy.acks.len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_returns_ok_after_its_timeout_has_failed() {
    let cloud = memory().await;
    send(&cloud, "q", ["x"]).await;
    let options = options().handler_timeout(secs(5)).max_attempts(1);
    drain(&cloud, "q", options, async |token: CancellationToken| token.cancelled().await).await;
    let letter = peek(&cloud, "q.dlq").await.remove(0);
    let cause = letter.header(cloudbridge::headers::ERROR_MESSAGE);
    assert_eq!(cause, Some("the handler took longer than 5s"));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_waits_for_its_batched_ack_is_renewed() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["x"]).await;
    let options = options().message_visibility(secs(3)).acknowledgement_interval(secs(60));
    let _running = listen(&cloud, "q", options, log.taking(secs(0))).await;
    sleep(secs(59)).await;
    assert_eq!(counts(&cloud, "q").await, [0, 1, 0, 0]);
    sleep(secs(60)).await;
    assert_eq!((log.len(), counts(&cloud, "q").await), (1, [0; 4]));
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_once_its_connection_is_known_to_be_lost() {
    struct Connected(CancellationToken);
    #[cloudbridge::async_trait]
    impl cloudbridge::testing::Faults for Connected {
        async fn receive(
            &self,
            _: &str,
            real: &dyn Subscription,
            request: Receive,
        ) -> cloudbridge::Result<Vec<Received>> {
            if self.0.is_cancelled() {
                return Err(unavailable());
            }
            let mut received = real.receive(request).await?;
            received.iter_mut().for_each(|one| one.lease_lost = Some(self.0.clone()));
            Ok(received)
        }
    }
    let (connection, log) = (CancellationToken::new(), Log::new());
    let cloud = faulty(Connected(connection.clone())).await;
    send(&cloud, "q", numbers(50)).await;
    let options = options().concurrency(1).max_concurrent_messages(50);
    let running = listen(&cloud, "q", options, log.taking(millis(10))).await;
    log.reaches(3).await;
    connection.cancel();
    sleep(secs(5)).await;
    assert_eq!((log.len(), running.health()[0].totals.lost_leases), (3, 47));
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_leaves_the_other_acks_of_its_batch_usable() {
    let ((cloud, spy), log) = (spied(Broker::Full).await, Log::<String>::new());
    let mut lost = Some(Error::new(ErrorKind::LeaseLost, "it is another consumer's"));
    spy.refuse(move |body, action| {
        lost.take_if(|_| body == "a" && matches!(action, Action::Extend { .. }))
    });
    send(&cloud, "q", ["a", "b"]).await;
    let seen = log.clone();
    let handler = move |batch: Batch<String>, acks: BatchAck| {
        seen.push(batch.join(","));
        tokio::spawn(async move {
            sleep(secs(20)).await;
            acks.ack();
        });
        async {}
    };
    drain(&cloud, "q", options().acknowledgement_mode(AckMode::Manual), handler).await;
    assert_eq!(log.line(), "a,b a");
}
