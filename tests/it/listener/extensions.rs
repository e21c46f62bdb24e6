//! Stages and policies that an application replaces.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cloudbridge::async_trait;
use cloudbridge::listener::{
    AckProcessor, Acks, BackPressure, DeadLetter, DeadLetterPublisher, Failure, OrderedSink,
    PendingAck, RetryPolicy, Room, Sink, Work,
};
use cloudbridge::prelude::*;
use futures_util::FutureExt;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_smallest_grant_wins_and_a_refusal_is_asked_again() {
    struct AtMost(Arc<AtomicUsize>);
    impl BackPressure for AtMost {
        fn grant(&self, _: &Room<'_>) -> usize {
            self.0.load(Ordering::Relaxed)
        }
    }
    let ((cloud, spy), gate) = (spied(Broker::Full).await, Arc::new(AtomicUsize::new(0)));
    send(&cloud, "q", numbers(20)).await;
    let options = options().concurrency(10).back_pressure(AtMost(Arc::new(5.into())));
    let options = options.back_pressure(AtMost(gate.clone()));
    let running = listen(&cloud, "q", options, async |_: String| {}).await;

    sleep(secs(60)).await;
    assert_eq!(spy.polls.len(), 0);
    gate.store(3, Ordering::Relaxed);
    finish(&running).await;
    assert_eq!(spy.polls.entries().into_iter().max(), Some(3));
}

struct Backwards;

#[async_trait]
impl Sink for Backwards {
    async fn dispatch(&self, poll: Vec<Work>) {
        for work in poll.into_iter().rev() {
            work.start().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_sink_chooses_the_order_except_within_a_group() {
    let (cloud, log) = (memory().await, Log::new());
    let options = || options().concurrency(1).max_concurrent_messages(10).sink(Backwards);
    send(&cloud, "q", ["1", "2", "3"]).await;
    drain(&cloud, "q", options(), log.taking(secs(1))).await;
    send(&cloud, "q.fifo", grouped("A1 A2 A3")).await;
    drain(&cloud, "q.fifo", options(), log.taking(secs(1))).await;
    assert_eq!(log.line(), "3 2 1 A1 A2 A3");
}

#[tokio::test(start_paused = true)]
async fn work_that_a_sink_drops_or_panics_on_is_given_back() {
    struct Clumsy(AtomicUsize);
    #[async_trait]
    impl Sink for Clumsy {
        async fn dispatch(&self, poll: Vec<Work>) {
            match self.0.fetch_add(1, Ordering::Relaxed) {
                0 => drop(poll),
                1 => panic!("a bug in the sink"),
                _ => Backwards.dispatch(poll).await,
            }
        }
    }
    let (cloud, attempts) = (memory().await, Log::<u32>::new());
    send(&cloud, "q", ["x"]).await;
    let seen = attempts.clone();
    let handler = move |delivery: Delivery| {
        seen.push(delivery.attempt());
        async {}
    };
    drain(&cloud, "q", options().sink(Clumsy(0.into())), handler).await;
    assert_eq!((attempts.entries(), attempts.times()), (vec![1], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn the_ordered_sink_stops_a_poll_at_its_first_failure() {
    let ((cloud, spy), log) = (spied(Broker::Full).await, Log::new());
    send(&cloud, "q", ["1", "2", "3"]).await;
    let options = options().max_concurrent_messages(3).sink(OrderedSink);
    let running = drain(&cloud, "q", options, log.failing(|n, times| n == "2" && times == 1)).await;

    assert_eq!((spy.polls.entries()[0], log.line().as_str()), (3, "1 2 3 2"));
    assert_eq!(running.health()[0].totals.received, 5, "both 2 and 3 were given back");
}

#[tokio::test(start_paused = true)]
async fn a_retry_policy_sets_the_waits_and_can_give_up_early() {
    struct Linear;
    impl RetryPolicy for Linear {
        fn max_attempts(&self) -> u32 {
            10
        }

        fn backoff(&self, attempt: u32, failure: &Failure) -> Option<Duration> {
            (attempt < 4 && failure.to_string() == "it broke").then(|| secs(attempt.into()))
        }
    }
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["x"]).await;
    drain(&cloud, "q", options().retry_policy(Linear), log.failing(|_, _| true)).await;
    assert_eq!((log.times(), counts(&cloud, "q").await), (vec![0, 1, 3, 6], [0, 0, 0, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_publisher_takes_the_place_of_the_queue_and_is_asked_until_it_accepts() {
    struct Archive(Log);
    #[async_trait]
    impl DeadLetterPublisher for Archive {
        async fn publish(&self, letter: &DeadLetter) -> Result<(), BoxError> {
            let (body, attempts) = (letter.message().text()?, letter.attempts());
            let tries = self.0.push(format!("{}/{body}/{attempts}", letter.queue()));
            if tries < 2 { Err("the archive is down".into()) } else { Ok(()) }
        }
    }
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["x"]).await;
    let options = options().max_attempts(2).dead_letter_publisher(Archive(log.clone()));
    drain(&cloud, "q", options, log.failing(|_, _| true)).await;
    assert_eq!(log.line(), "x x q/x/2 q/x/2");
    assert_eq!(cloud.queue_names().await.unwrap(), ["q"]);
}

#[tokio::test(start_paused = true)]
async fn an_ack_processor_batches_and_what_it_keeps_is_sent_at_shutdown() {
    struct Pairs;
    #[async_trait]
    impl AckProcessor for Pairs {
        async fn run(&self, mut acks: Acks) {
            while let (Some(first), Some(second)) = (acks.next().await, acks.next().await) {
                PendingAck::send_all(vec![first, second]).await;
            }
        }
    }
    let (cloud, spy) = spied(Broker::Full).await;
    send(&cloud, "q", numbers(5)).await;
    let options = options().ack_processor(Pairs);
    let running = listen(&cloud, "q", options, Log::new().taking(secs(1))).await;
    sleep(secs(100)).await;
    running.shutdown().await.unwrap();
    assert_eq!(spy.acks.entries(), [&["0", "1"][..], &["2", "3"], &["4"]]);
    assert_eq!(spy.acks.times(), [2, 4, 100]);
}

#[test]
fn work_that_a_closed_runtime_refuses_is_dropped_without_a_panic() {
    struct HandsOver(tokio::sync::mpsc::Sender<Vec<Work>>);
    #[async_trait]
    impl Sink for HandsOver {
        async fn dispatch(&self, poll: Vec<Work>) {
            self.0.send(poll).await.unwrap();
        }
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (sender, mut polls) = tokio::sync::mpsc::channel(1);
    let (_running, work) = runtime.block_on(async {
        let cloud = memory().await;
        send(&cloud, "q", ["x"]).await;
        let running = listen(&cloud, "q", options().sink(HandsOver(sender)), async || {}).await;
        (running, polls.recv().await.unwrap().remove(0))
    });
    let closed = runtime.handle().clone();
    drop(runtime);

    let _inside = closed.enter();
    let refusal = tokio::spawn(work.run()).now_or_never().unwrap().unwrap_err();
    assert!(refusal.is_cancelled(), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_has_refused_is_asked_again_as_soon_as_there_is_room() {
    struct Window;
    impl BackPressure for Window {
        fn grant(&self, room: &Room<'_>) -> usize {
            10_usize.saturating_sub(room.held() + room.requested())
        }
    }
    let (cloud, log, began) = (memory().await, Log::new(), tokio::time::Instant::now());
    send(&cloud, "q", numbers(500)).await;
    let options = options().concurrency(50).back_pressure(Window);
    let options = options.acknowledgement_interval(secs(0)).acknowledgement_threshold(0);
    let _running = listen(&cloud, "q", options, log.taking(millis(2))).await;
    log.reaches(500).await;
    assert!(began.elapsed() < millis(200), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_stops_waiting_for_a_slot_gives_the_work_back() {
    struct Impatient;
    #[async_trait]
    impl Sink for Impatient {
        async fn dispatch(&self, poll: Vec<Work>) {
            for work in poll {
                tokio::time::timeout(secs(3), work.start()).await.ok();
            }
        }
    }
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["1", "2"]).await;
    let options = options().concurrency(1).max_concurrent_messages(2).sink(Impatient);
    let running = drain(&cloud, "q", options, log.taking(secs(5))).await;
    assert_eq!((log.line().as_str(), running.health()[0].totals.received), ("1 2", 3));
}

#[tokio::test(start_paused = true)]
async fn a_publishers_error_that_panics_when_it_is_printed_is_tried_again() {
    #[derive(Debug)]
    struct Unprintable;
    impl std::error::Error for Unprintable {}
    impl std::fmt::Display for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("a bug in Display")
        }
    }
    struct Archive(Log);
    #[async_trait]
    impl DeadLetterPublisher for Archive {
        async fn publish(&self, _: &DeadLetter) -> Result<(), BoxError> {
            if self.0.push("letter") < 2 { Err(Unprintable.into()) } else { Ok(()) }
        }
    }
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["x"]).await;
    let options = options().max_attempts(1).dead_letter_publisher(Archive(log.clone()));
    drain(&cloud, "q", options, log.failing(|_, _| true)).await;
    assert_eq!(log.line(), "x letter letter");
}
