//! Back pressure: how much is asked for, and how much is held.

use std::sync::Arc;

use cloudbridge::driver::queue::{Receive, Received, Subscription};
use cloudbridge::listener::BackPressureMode;
use cloudbridge::prelude::*;
use cloudbridge::testing::Faults;
use cloudbridge::{Capabilities, Result, async_trait};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn quick_jobs_finish_while_a_long_one_runs() {
    for (broker, options) in [
        (Broker::Full, options().concurrency(10)),
        (Broker::Narrow, options().concurrency(10)),
        (Broker::Narrow, options().max_concurrent_messages(10)),
    ] {
        let ((cloud, _), log) = (spied(broker).await, Log::<String>::new());
        send(&cloud, "q", ["long"]).await;
        let done = log.clone();
        let handler = move |body: String| {
            let done = done.clone();
            async move {
                sleep(if body == "long" { secs(60) } else { millis(100) }).await;
                done.push(body);
            }
        };
        let running = listen(&cloud, "q", options, handler).await;
        sleep(secs(25)).await;
        send(&cloud, "q", numbers(50)).await;
        finish(&running).await;
        assert_eq!(log.times(), [[25; 50].as_slice(), &[60]].concat());
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_listener_leaves_the_backlog_to_others() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", numbers(100)).await;
    let _running = listen(&cloud, "q", options().concurrency(2), log.taking(secs(10))).await;
    log.reaches(6).await;
    sleep(secs(1)).await;
    assert_eq!(counts(&cloud, "q").await, [94, 2, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn what_was_prefetched_goes_back_when_handlers_turn_slow() {
    let cloud = memory().await;
    send(&cloud, "q", numbers(500)).await;
    let handler =
        async |Json(n): Json<u32>| sleep(if n < 50 { millis(1) } else { secs(600) }).await;
    let running = listen(&cloud, "q", options(), handler).await;

    sleep(secs(1)).await;
    assert!(running.health()[0].buffered > 10, "{running:?}");
    sleep(secs(10)).await;
    assert_eq!(counts(&cloud, "q").await, [449, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_give_back_that_counts_comes_late_and_never_uses_up_the_brokers_limit() {
    struct Counting(u32);
    impl Faults for Counting {
        fn capabilities(&self, _: &str, capabilities: &mut Capabilities) {
            capabilities.uncounted_release = false;
            capabilities.limits.delivery_limit = Some(self.0);
        }
    }
    for (limit, goes_back) in [(4, true), (3, false)] {
        let cloud = faulty(Counting(limit)).await;
        send(&cloud, "q", numbers(500)).await;
        let handler =
            async |Json(n): Json<u32>| sleep(if n < 50 { millis(1) } else { secs(600) }).await;
        let running = listen(&cloud, "q", options().max_attempts(3), handler).await;

        sleep(secs(55)).await;
        assert!(running.health()[0].buffered > 10, "{running:?}");
        sleep(secs(10)).await;
        assert_eq!(running.health()[0].buffered == 0, goes_back, "{running:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_buffer_stops_at_its_capacity_and_at_its_bytes() {
    let body = "x".repeat(1000);
    for (options, most) in [
        (options().queue_capacity(30), 32),
        (options().queue_capacity(0), 2),
        (options().max_buffered_bytes(10_000), 11),
        (options().max_concurrent_messages(7), 7),
    ] {
        let (cloud, log, mut peak) = (memory().await, Log::new(), 0);
        send(&cloud, "q", vec![body.as_str(); 300]).await;
        let running = listen(&cloud, "q", options.concurrency(2), log.taking(millis(3))).await;
        while log.len() < 300 {
            sleep(millis(1)).await;
            let health = running.health().remove(0);
            peak = peak.max(health.running + health.buffered);
        }
        assert!((most * 3 / 4..=most).contains(&peak), "held {peak}, and the limit is {most}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unset_capacity_is_100_and_grows_only_with_a_quick_flow() {
    for (broker, options, takes, peaks) in [
        (Broker::Full, options(), millis(100), 164..=164),
        (Broker::Full, options(), millis(4), 700..=1100),
        (Broker::Full, options(), millis(1), 2000..=2064),
        (Broker::Full, options().queue_capacity(100), millis(1), 164..=164),
        (Broker::Narrow, options(), millis(1), 155..=164),
    ] {
        let (cloud, mut peak) = (faulty(broker).await, 0);
        let count = (12_000 / takes.as_millis()) as usize + 500;
        send(&cloud, "q", numbers(count)).await;
        let running = listen(&cloud, "q", options.concurrency(64), move || sleep(takes)).await;
        while running.health()[0].totals.received < count as u64 {
            sleep(millis(1)).await;
            let health = running.health().remove(0);
            peak = peak.max(health.running + health.buffered);
        }
        assert!(peaks.contains(&peak), "held {peak} with handlers of {takes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn auto_polls_once_when_idle_and_in_parallel_under_load() {
    let ((cloud, spy), log) = (spied(Broker::Narrow).await, Log::new());
    spy.add_latency(millis(20));
    let options = options().max_concurrent_messages(40);
    let running = listen(&cloud, "q", options, log.taking(millis(1))).await;
    sleep(secs(60)).await;
    assert_eq!(spy.open_polls.peak(), 1);

    send(&cloud, "q", numbers(400)).await;
    log.reaches(400).await;
    assert_eq!(spy.open_polls.peak(), 4);
    sleep(secs(60)).await;
    assert_eq!(spy.open_polls.now(), 1);
    finish(&running).await;
}

#[tokio::test(start_paused = true)]
async fn fixed_high_throughput_polls_in_parallel_when_idle() {
    let (cloud, spy) = spied(Broker::Narrow).await;
    let options = options().max_concurrent_messages(40);
    let options = options.back_pressure_mode(BackPressureMode::FixedHighThroughput);
    let _running = listen(&cloud, "q", options, async |_: String| {}).await;
    sleep(secs(65)).await;
    assert_eq!(spy.open_polls.now(), 4);
}

#[tokio::test(start_paused = true)]
async fn only_always_poll_max_messages_never_asks_for_part_of_a_batch() {
    for (mode, asks_for_part) in
        [(BackPressureMode::AlwaysPollMaxMessages, false), (BackPressureMode::Auto, true)]
    {
        let (cloud, spy) = spied(Broker::Narrow).await;
        send(&cloud, "q", numbers(60)).await;
        let options = options().max_concurrent_messages(15).back_pressure_mode(mode);
        drain(&cloud, "q", options, async |Json(n): Json<u64>| sleep(secs(n % 7 * 5)).await).await;
        assert_eq!(spy.polls.entries().iter().any(|max| *max < 10), asks_for_part, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_partial_batch_is_asked_for_after_max_delay_between_polls() {
    let (cloud, spy) = spied(Broker::Narrow).await;
    send(&cloud, "q", numbers(30)).await;
    let options = options().concurrency(1).max_concurrent_messages(10);
    let options = options.max_delay_between_polls(secs(7));
    let _running = listen(&cloud, "q", options, Log::new().taking(secs(2))).await;
    assert_eq!(spy.polls.reaches(2).await, [10, 3]);
    assert_eq!(spy.polls.times(), [0, 7]);
}

#[tokio::test(start_paused = true)]
async fn short_polls_of_an_empty_queue_wait_for_the_idle_backoff() {
    let (cloud, spy) = spied(Broker::Full).await;
    let _running = listen(&cloud, "q", options().poll_timeout(secs(0)), async |_: String| {}).await;
    spy.polls.reaches(4).await;
    assert_eq!(spy.polls.times(), [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_loses_a_message_to_another_causes_no_idle_backoff() {
    /// Wakes all long polls for each message, and the losers' answers come last.
    struct Crowded(Arc<Notify>);
    #[async_trait]
    impl Faults for Crowded {
        async fn receive(
            &self,
            _: &str,
            real: &dyn Subscription,
            mut request: Receive,
        ) -> Result<Vec<Received>> {
            timeout(std::mem::take(&mut request.wait), self.0.notified()).await.ok();
            let received = real.receive(request).await?;
            sleep(millis(if received.is_empty() { 20 } else { 10 })).await;
            Ok(received)
        }
    }
    let (sent, log) = (Arc::new(Notify::new()), Log::new());
    let cloud = faulty(Crowded(sent.clone())).await;
    let options = options().max_concurrent_messages(40).max_messages_per_poll(10);
    let _running = listen(&cloud, "q", options, log.taking(secs(0))).await;
    for count in 1..=10 {
        sleep(millis(100)).await;
        assert_eq!(log.len(), count - 1);
        send(&cloud, "q", ["x"]).await;
        sent.notify_waiters();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_blocks_among_quick_ones_does_not_hold_up_its_poll() {
    let (cloud, log) = (memory().await, Log::<u32>::new());
    send(&cloud, "q", numbers(100)).await;
    let seen = log.clone();
    let handler = move |Json(n): Json<u32>| {
        if n == 90 {
            block_in_place(|| Handle::current().block_on(seen.reaches(9)));
        }
        if n >= 90 {
            seen.note(n);
        }
        std::future::ready(())
    };
    drain(&cloud, "q", options().concurrency(2), handler).await;
    assert_eq!(log.entries().last(), Some(&90));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_panics_when_it_is_printed_does_not_hold_up_its_poll() {
    #[derive(Debug)]
    struct Unprintable;
    impl std::error::Error for Unprintable {}
    impl std::fmt::Display for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("a bug in Display")
        }
    }
    let (cloud, log) = (memory().await, Log::<u32>::new());
    send(&cloud, "q", numbers(100)).await;
    let seen = log.clone();
    let handler = move |Json(n): Json<u32>| {
        seen.note(n);
        std::future::ready(if n == 50 { Err(Unprintable) } else { Ok(()) })
    };
    drain(&cloud, "q", options().concurrency(1).max_attempts(1), handler).await;
    assert_eq!(log.entries().iter().filter(|n| **n != 50).count(), 99);
    assert_eq!(counts(&cloud, "q").await, [0, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_gives_everything_back_does_not_spin() {
    let cloud = memory().await;
    send(&cloud, "q", ["x"]).await;
    let running = listen(&cloud, "q", options(), async |ack: Ack| ack.give_back()).await;
    sleep(millis(950)).await;
    let deliveries = running.health()[0].totals.received;
    assert!((10..=20).contains(&deliveries), "{deliveries}");
}
