//! Shutdown, pause and resume.

use cloudbridge::driver::queue::{Action, Receive, Received, Settlement, Subscription};
use cloudbridge::listener::{BackPressureMode, ListenerHandle, Status};
use cloudbridge::prelude::*;
use cloudbridge::testing::Faults;
use cloudbridge::{Capabilities, ErrorKind, Result, async_trait};
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn acks_that_wait_for_their_batch_leave_at_once() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", numbers(7)).await;
    let options = options().acknowledgement_threshold(10).acknowledgement_interval(secs(60));
    let running = listen(&cloud, "q", options, log.taking(secs(0))).await;
    sleep(secs(1)).await;
    assert_eq!(counts(&cloud, "q").await, [0, 7, 0, 0]);

    let began = Instant::now();
    running.shutdown().await.unwrap();
    assert_eq!((began.elapsed(), counts(&cloud, "q").await), (secs(0), [0; 4]));
}

#[tokio::test(start_paused = true)]
async fn a_new_worker_does_not_wait_for_the_leases_of_the_old_one() {
    for broker in Broker::ALL {
        let ((cloud, spy), log) = (spied(broker).await, Log::new());
        send(&cloud, "q", numbers(1000)).await;
        spy.add_latency(millis(3));
        let options = || options().concurrency(8).message_visibility(secs(300));
        let old = listen(&cloud, "q", options(), log.taking(millis(20))).await;
        log.reaches(400).await;
        old.shutdown().await.unwrap();
        assert_eq!(counts(&cloud, "q").await[1], 0);

        drain(&cloud, "q", options(), log.taking(millis(20))).await;
        assert_eq!((log.len(), log.times()[999]), (1000, 2), "{broker:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_handler_finishes_and_one_that_outlasts_the_limit_is_given_back() {
    let (cloud, log) = (memory().await, Log::<u64>::new());
    send(&cloud, "q", ["19", "600"]).await;
    let done = log.clone();
    let handler = move |Json(seconds): Json<u64>| {
        let done = done.clone();
        async move {
            sleep(secs(seconds)).await;
            done.push(seconds);
        }
    };
    let running = listen(&cloud, "q", options().concurrency(2), handler).await;
    sleep(millis(1)).await;

    let began = Instant::now();
    running.shutdown().await.unwrap();
    assert_eq!((began.elapsed().as_secs(), log.entries()), (21, vec![19]));
    assert_eq!(counts(&cloud, "q").await, [1, 0, 0, 0]);
    assert_eq!(running.health()[0].status, Status::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_down_delays_the_exit_by_the_ack_timeout_and_is_reported() {
    let ((cloud, spy), log) = (spied(Broker::Full).await, Log::new());
    spy.refuse(|_, _| Some(unavailable()));
    send(&cloud, "q", ["x"]).await;
    let running = listen(&cloud, "q", options(), log.taking(secs(0))).await;
    log.reaches(1).await;

    let began = Instant::now();
    let error = running.shutdown().await.unwrap_err();
    assert_eq!((began.elapsed().as_secs(), error.kind()), (5, ErrorKind::Timeout));
    assert_says(error, &[r#"queue "q""#, "1 messages were not settled"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_dropped_shuts_down() {
    let (cloud, log) = (memory().await, Log::new());
    let listeners = cloud.listeners().listen("q", options(), log.taking(secs(0)));
    let run = tokio::time::timeout(secs(1), listeners.run_until(std::future::pending()));
    run.await.unwrap_err();
    send(&cloud, "q", ["x"]).await;
    sleep(secs(60)).await;
    assert_eq!((log.len(), counts(&cloud, "q").await), (0, [1, 0, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn pause_and_resume_act_on_one_listener_by_its_id() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "a", ["a1", "a2", "a3"]).await;
    send(&cloud, "b", ["b1"]).await;
    let prefetching = options().id("billing").concurrency(1).max_concurrent_messages(10);
    let listeners = cloud.listeners().listen("a", prefetching, log.taking(secs(10)));
    let listeners = listeners.listen("b", options().auto_startup(false), log.taking(secs(10)));
    let running = listeners.start().await.unwrap();

    log.reaches(1).await;
    running.pause("billing").unwrap();
    sleep(secs(100)).await;
    assert_eq!(counts(&cloud, "a").await, [2, 0, 0, 0]);
    assert!(running.is_healthy());

    running.resume("b").unwrap();
    sleep(secs(100)).await;
    running.resume("billing").unwrap();
    finish(&running).await;
    assert_eq!((log.line().as_str(), log.times()), ("a1 b1 a2 a3", vec![0, 100, 200, 210]));
    assert_says(running.pause("biling").unwrap_err(), &["`biling`", "the nearest is `billing`"]);
}

#[tokio::test(start_paused = true)]
async fn counts_that_lag_are_not_trusted_until_a_poll_is_empty() {
    struct Lagging;
    impl Faults for Lagging {
        fn capabilities(&self, _: &str, capabilities: &mut Capabilities) {
            (capabilities.exact_stats, capabilities.interruptible_receive) = (false, false);
        }
    }
    let (cloud, log, began) = (faulty(Lagging).await, Log::new(), Instant::now());
    let run = cloud.listeners().listen("q", options(), log.taking(secs(0))).run_until_empty();
    let (ended, ()) = tokio::join!(run, async {
        sleep(millis(500)).await;
        send(&cloud, "q", ["x"]).await;
    });
    ended.unwrap();
    assert_eq!((log.len(), began.elapsed().as_secs()), (1, 1));
}

/// As on SQS: a poll cannot be called off, and every delivery counts.
struct LongPolls {
    renews: bool,
}

#[async_trait]
impl Faults for LongPolls {
    fn capabilities(&self, queue: &str, capabilities: &mut Capabilities) {
        Broker::Narrow.capabilities(queue, capabilities);
        capabilities.interruptible_receive = false;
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
    ) -> Result<Vec<Result<Option<Instant>>>> {
        if !self.renews && batch.iter().any(|it| matches!(it.action, Action::Extend { .. })) {
            return Err(unavailable());
        }
        Broker::Narrow.settle(queue, real, batch).await
    }
}

/// One message is running, one is buffered, and several polls of 10 s are out.
async fn with_polls_out(options: ListenerOptions) -> (Cloud, ListenerHandle) {
    with_polls_out_on(LongPolls { renews: true }, options).await
}

async fn with_polls_out_on(broker: LongPolls, options: ListenerOptions) -> (Cloud, ListenerHandle) {
    let (cloud, log) = (faulty(broker).await, Log::new());
    let options = options.concurrency(1).max_concurrent_messages(60).message_visibility(secs(2));
    let options = options.back_pressure_mode(BackPressureMode::FixedHighThroughput);
    let running = listen(&cloud, "q", options, log.taking(secs(1))).await;
    send(&cloud, "q", ["running", "buffered"]).await;
    log.reaches(1).await;
    (cloud, running)
}

async fn deliveries(cloud: &Cloud) -> Vec<Option<u32>> {
    cloud.queue("q").peek(10).map_ok(|stored| stored.deliveries).try_collect().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_last_polls_of_a_shutdown_do_not_take_what_it_gives_back() {
    let (cloud, running) = with_polls_out(options()).await;
    let (stopped, ()) = tokio::join!(running.shutdown(), async {
        sleep(secs(1)).await;
        send(&cloud, "q", ["late"]).await;
    });
    stopped.unwrap();
    assert_eq!(deliveries(&cloud).await, [Some(1); 2]);
    assert_eq!(counts(&cloud, "q").await, [2, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn nor_do_those_of_a_pause() {
    let (cloud, running) = with_polls_out(options()).await;
    running.pause("q").unwrap();
    sleep(secs(11)).await;
    assert_eq!(deliveries(&cloud).await, [Some(1)]);
    assert_eq!(counts(&cloud, "q").await, [1, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn nor_do_polls_that_outlast_the_shutdown() {
    let (cloud, running) = with_polls_out(options().listener_shutdown_timeout(secs(2))).await;
    let began = Instant::now();
    running.shutdown().await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 2);
    sleep(secs(7)).await;
    assert_eq!(counts(&cloud, "q").await[0], 0);
    sleep(secs(2)).await;
    assert_eq!((counts(&cloud, "q").await[0], deliveries(&cloud).await), (1, vec![Some(1)]));
}

#[tokio::test(start_paused = true)]
async fn a_resume_takes_up_the_last_polls_and_what_waited_for_them() {
    let (cloud, running) = with_polls_out(options()).await;
    running.pause("q").unwrap();
    sleep(secs(2)).await;
    running.resume("q").unwrap();
    sleep(secs(2)).await;
    let totals = running.health()[0].totals;
    assert_eq!((totals.received, counts(&cloud, "q").await), (3, [0; 4]));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_ends_during_the_last_polls_is_reported_as_lost() {
    let (_cloud, running) = with_polls_out_on(LongPolls { renews: false }, options()).await;
    running.pause("q").unwrap();
    sleep(secs(3)).await;
    assert_eq!(running.health()[0].totals.lost_leases, 1);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_has_acknowledged_is_still_cancelled_at_the_deadline() {
    let (cloud, log) = (memory().await, Log::<String>::new());
    send(&cloud, "q", ["x"]).await;
    let seen = log.clone();
    let handler = move |ack: Ack, token: CancellationToken| {
        let seen = seen.clone();
        async move {
            ack.ack();
            seen.push("acknowledged");
            token.cancelled().await;
            seen.push("cancelled");
        }
    };
    let running = listen(&cloud, "q", options(), handler).await;
    log.reaches(1).await;
    running.shutdown().await.unwrap();
    assert_eq!((log.line().as_str(), log.times()), ("acknowledged cancelled", vec![0, 20]));
}
