//! Only real failures count as attempts, whatever the broker can keep.

use cloudbridge::driver::queue::{
    Action, Attempts, Outgoing, Queue, QueueSpec, Receive, Received, Settlement, SubscribeOptions,
    Subscription,
};
use cloudbridge::prelude::*;
use cloudbridge::testing::Faults;
use cloudbridge::{Capabilities, Error, ErrorKind, Result, async_trait, headers};
use futures_util::TryStreamExt;
use tokio::time::sleep;

use crate::support::*;

/// Delivers every message `times` times to a consumer that dies.
async fn abandon(cloud: &Cloud, queue: &str, times: usize) {
    let queue = cloud.drivers().queues().await.unwrap().open(&QueueSpec::new(queue)).await.unwrap();
    let subscription = queue.subscribe(&SubscribeOptions::new(Some(secs(1)))).await.unwrap();
    for _ in 0..times {
        while !subscription.receive(Receive::new(10, secs(0))).await.unwrap().is_empty() {}
        sleep(secs(2)).await;
    }
}

fn failing(
    log: &Log<(String, u32)>,
) -> impl Fn(Delivery) -> std::future::Ready<Result<(), &'static str>> + use<> {
    let log = log.clone();
    move |delivery: Delivery| {
        log.note((delivery.id().to_owned(), delivery.attempt()));
        std::future::ready(Err("no"))
    }
}

#[tokio::test(start_paused = true)]
async fn deliveries_without_an_outcome_cost_no_attempt_however_many() {
    for broker in Broker::ALL {
        for deliveries in [2, 25] {
            let ((cloud, _), log) = (spied(broker).await, Log::new());
            send(&cloud, "q", numbers(12)).await;
            abandon(&cloud, "q", deliveries).await;
            drain(&cloud, "q", options().concurrency(4), log.failing(|_, _| true)).await;

            let case = format!("{broker:?} after {deliveries}");
            assert_eq!((log.len(), counts(&cloud, "q").await), (36, [0, 0, 0, 12]), "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_count_the_wait_and_the_id_survive_restarts_in_a_copy() {
    for (broker, backoff) in [(Broker::Narrow, 8), (Broker::Narrow, 900), (Broker::Forgetful, 900)]
    {
        let ((cloud, _), log) = (spied(broker).await, Log::new());
        let id =
            cloud.queue("q").send(Message::from("x").with_header("tenant", "a")).await.unwrap();
        for runs in 1..=3 {
            let running =
                listen(&cloud, "q", options().backoff(secs(backoff)), failing(&log)).await;
            log.reaches(runs).await;
            running.shutdown().await.unwrap();
        }
        assert_eq!(log.entries(), [1, 2, 3].map(|attempt| (id.clone(), attempt)));
        // An emulated delay is by the wall clock, in milliseconds.
        let waits = log.times().windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>();
        assert!(waits.iter().all(|wait| wait.abs_diff(backoff) <= 1), "{waits:?}");

        let mut letter = peek(&cloud, "q.dlq").await.remove(0);
        assert_eq!(letter.header(headers::SOURCE_ID), Some(&*id));
        assert_eq!(letter.header("x-cloudbridge-v1-attempts"), None);
        letter.headers_mut().retain(|name, _| !name.starts_with("x-cloudbridge-"));
        assert_eq!(letter, Message::from("x").with_header("tenant", "a"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_wait_sends_no_copy_unless_many_are_waiting() {
    for (messages, has_copies) in [(4, false), (40, true)] {
        let ((cloud, spy), log) = (spied(Broker::Narrow).await, Log::new());
        send(&cloud, "q", numbers(messages)).await;
        let sends = spy.sends.len();
        let options = options().max_waiting_messages(10).backoff(secs(10));
        drain(&cloud, "q", options, log.failing(|_, times| times == 1)).await;
        assert_eq!(spy.sends.len() > sends, has_copies);
        assert!(
            log.times()[..messages].iter().all(|time| *time == 0),
            "retries held up first attempts"
        );
    }
}

/// As on SQS, with this `maxReceiveCount`. It refuses a copy unless it `may_send`.
struct Counting {
    limit: Option<u32>,
    may_send: bool,
}

#[async_trait]
impl Faults for Counting {
    fn capabilities(&self, queue: &str, capabilities: &mut Capabilities) {
        Broker::Narrow.capabilities(queue, capabilities);
        (capabilities.limits.delivery_limit, capabilities.interruptible_receive) =
            (self.limit, false);
    }

    async fn receive(
        &self,
        _: &str,
        real: &dyn Subscription,
        mut request: Receive,
    ) -> Result<Vec<Received>> {
        request.stop = CancellationToken::new();
        real.receive(request).await
    }

    async fn settle(
        &self,
        queue: &str,
        real: &dyn Subscription,
        batch: Vec<Settlement>,
    ) -> Result<Vec<Result<Option<tokio::time::Instant>>>> {
        Broker::Narrow.settle(queue, real, batch).await
    }

    async fn send(
        &self,
        _: &str,
        real: &dyn Queue,
        batch: Vec<Outgoing>,
    ) -> Result<Vec<Result<String>>> {
        if !self.may_send && batch[0].message.header("x-cloudbridge-v1-attempts").is_some() {
            return Err(Error::new(ErrorKind::Unauthorized, "denied"));
        }
        real.send(batch).await
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_send_retries_wait_in_the_process_and_the_log_says_so() {
    let (cloud, warnings) =
        (faulty(Counting { limit: None, may_send: false }).await, Warnings::record());
    let log = Log::new();
    send(&cloud, "q", ["x"]).await;
    let running = drain(&cloud, "q", options().backoff(secs(100)), log.failing(|_, _| true)).await;
    assert_eq!((log.times(), running.health()[0].totals.received), (vec![0, 100, 200], 1));
    assert_says(warnings.text(), &["may not send to its own queue"]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_gives_back_nothing_that_has_no_delivery_to_spare() {
    for (queue, may_send) in [("q", true), ("q", false), ("q.fifo", true)] {
        let (cloud, log) = (faulty(Counting { limit: Some(1), may_send }).await, Log::new());
        let message = |n: String| {
            if queue == "q" { Message::from(n) } else { Message::from(n).with_group("A") }
        };
        send(&cloud, queue, numbers(150).into_iter().map(message)).await;
        let running = listen(&cloud, queue, options().concurrency(4), log.taking(millis(10))).await;
        log.reaches(42).await;
        running.shutdown().await.unwrap();

        let left: Vec<_> = cloud.queue(queue).peek(200).try_collect().await.unwrap();
        assert_eq!(left.len() + log.len(), 150);
        assert!(left.iter().all(|stored| stored.deliveries == Some(0)), "{queue} {may_send}");
        assert_eq!(running.health()[0].totals.received, log.len() as u64, "it prefetched");
    }
}

#[tokio::test(start_paused = true)]
async fn a_known_failure_is_no_reason_to_run_alone() {
    for broker in Broker::ALL {
        let (cloud, _) = spied(broker).await;
        send(&cloud, "q", numbers(160)).await;
        let handler = async |Json(n): Json<u32>| {
            sleep(millis(500)).await;
            if n % 8 == 0 { Err("no") } else { Ok(()) }
        };
        let began = tokio::time::Instant::now();
        drain(&cloud, "q", options().concurrency(32).max_deliveries(3), handler).await;
        assert!(began.elapsed() < secs(9), "{broker:?} took {:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn suspects_of_two_listeners_do_not_run_at_once() {
    let (cloud, gauge) = (memory().await, std::sync::Arc::new(Gauge::default()));
    for queue in ["a", "b"] {
        send(&cloud, queue, numbers(3)).await;
        abandon(&cloud, queue, 10).await;
    }
    let seen = gauge.clone();
    let handler = move || {
        let gauge = seen.clone();
        async move { gauge.during(sleep(secs(1))).await }
    };
    cloud
        .listeners()
        .listen(["a", "b"], options().concurrency(4), handler)
        .run_until_empty()
        .await
        .unwrap();
    assert_eq!(gauge.peak(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_only_ever_given_back_is_no_killer() {
    for (queue, may_send) in [("q", true), ("q", false), ("q.fifo", true)] {
        let (cloud, log) = (faulty(Counting { limit: None, may_send }).await, Log::<String>::new());
        send(&cloud, queue, ["x"]).await;
        let seen = log.clone();
        let handler = move |ack: Ack| {
            if seen.push("run") < 60 {
                ack.give_back();
            }
            async {}
        };
        drain(&cloud, queue, options(), handler).await;
        assert_eq!((log.len(), counts(&cloud, queue).await), (60, [0; 4]), "{queue} {may_send}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_killer_ends_unrun_in_every_mode() {
    for (mode, letters) in [(AckMode::OnSuccess, 1), (AckMode::Always, 0)] {
        let (cloud, log) = (memory().await, Log::new());
        send(&cloud, "q", ["x"]).await;
        let queue =
            cloud.drivers().queues().await.unwrap().open(&QueueSpec::new("q")).await.unwrap();
        let subscription = queue.subscribe(&SubscribeOptions::default()).await.unwrap();
        let received = subscription.receive(Receive::new(1, secs(0))).await.unwrap().remove(0);
        let mark = Settlement::new(received.receipt, Action::Extend { by: secs(1) });
        subscription.settle(vec![mark.with_attempts(Attempts::new(0, 10))]).await.unwrap();

        drain(&cloud, "q", options().acknowledgement_mode(mode), log.taking(secs(0))).await;
        assert_eq!((log.len(), counts(&cloud, "q").await), (0, [0, 0, 0, letters]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_delivery_that_a_shutdowns_last_poll_brings_is_copied_or_run() {
    for (may_send, runs) in [(true, 0), (false, 1)] {
        let (cloud, log) = (faulty(Counting { limit: Some(1), may_send }).await, Log::new());
        let running = listen(&cloud, "q", options(), log.taking(secs(1))).await;
        sleep(secs(1)).await;
        let (stopped, ()) = tokio::join!(running.shutdown(), async {
            sleep(secs(1)).await;
            send(&cloud, "q", ["late"]).await;
        });
        stopped.unwrap();
        let left: Vec<_> =
            cloud.queue("q").peek(9).map_ok(|it| it.deliveries).try_collect().await.unwrap();
        assert_eq!((log.len(), left), (runs, vec![Some(0); 1 - runs]));
    }
}
