//! Failures, both ways to retry, and dead letters.

use cloudbridge::headers;
use cloudbridge::prelude::*;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_broker_retries_on_the_same_schedule() {
    for broker in Broker::ALL {
        for queue in ["q", "q.fifo"] {
            let ((cloud, _), log) = (spied(broker).await, Log::new());
            send(&cloud, queue, ["x"]).await;
            let options = options().max_attempts(5).backoff(secs(100)).multiplier(2.0);
            drain(&cloud, queue, options.max_backoff(secs(700)), log.failing(|_, _| true)).await;

            assert_eq!(log.times(), [0, 100, 300, 700, 1400], "{broker:?} {queue}");
            assert_eq!(counts(&cloud, queue).await, [0, 0, 0, 1]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_is_the_message_plus_its_cause() {
    let (cloud, log) = (memory().await, Log::new());
    let id = cloud.queue("q").send(Message::from("x").with_header("tenant", "a")).await.unwrap();
    let running = drain(&cloud, "q", options(), log.failing(|_, _| true)).await;

    assert_eq!(log.times(), [0, 2, 4]);
    let mut letter = peek(&cloud, "q.dlq").await.remove(0);
    assert!(letter.headers_mut().remove(headers::FAILED_AT).unwrap().ends_with('Z'));
    let expected = Message::from("x")
        .with_header("tenant", "a")
        .with_header("x-cloudbridge-source-queue", "q")
        .with_header("x-cloudbridge-error-type", "error")
        .with_header("x-cloudbridge-error-message", "it broke")
        .with_header("x-cloudbridge-attempts", "3")
        .with_header("x-cloudbridge-source-id", id);
    assert_eq!(letter, expected);
    let totals = running.health()[0].totals;
    assert_eq!((totals.failed_attempts, totals.dead_lettered), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_failure_ends_in_the_dead_letter_queue() {
    let cloud = memory().await;
    send(&cloud, "q", ["error", "permanent", "nack", "panic", "timeout", "unsettled"]).await;
    let handler = async |kind: String, ack: Ack| -> anyhow::Result<()> {
        match kind.as_str() {
            "error" => anyhow::bail!("no"),
            "permanent" => return Err(anyhow::Error::from(permanent("no")).context("never")),
            "nack" => ack.nack("no"),
            "panic" => panic!("no"),
            "timeout" => std::future::pending().await,
            _ => drop(ack),
        }
        Ok(())
    };
    let options = options().acknowledgement_mode(AckMode::Manual).handler_timeout(secs(5));
    drain(&cloud, "q", options, handler).await;

    let letters = peek(&cloud, "q.dlq").await;
    assert_eq!(letters.len(), 6);
    for letter in letters {
        let kind = letter.text().unwrap();
        assert_eq!(letter.header(headers::ERROR_TYPE), Some(kind));
        let attempts = if kind == "permanent" { "1" } else { "3" };
        assert_eq!(letter.header(headers::ATTEMPTS), Some(attempts), "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_count_and_the_backoff_survive_a_restart() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["x"]).await;
    for runs in 1..=3 {
        let running = listen(&cloud, "q", options().backoff(secs(60)), log.failing(|_, _| true));
        let running = running.await;
        log.reaches(runs).await;
        running.shutdown().await.unwrap();
    }
    assert_eq!(log.times(), [0, 60, 120]);
    assert_eq!(counts(&cloud, "q").await, [0, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_high_delivery_count_alone_does_not_spend_the_attempts() {
    let ((cloud, _), log) = (spied(Broker::Narrow).await, Log::<String>::new());
    send(&cloud, "q", ["x"]).await;
    let seen = log.clone();
    let handler = move |delivery: Delivery, ack: Ack| {
        if seen.push("run") < 6 {
            ack.give_back();
        }
        async move { assert_eq!(delivery.message().text().unwrap(), "x") }
    };
    drain(&cloud, "q", options().max_attempts(2), handler).await;
    assert_eq!((log.len(), counts(&cloud, "q").await), (6, [0; 4]));
}

#[tokio::test(start_paused = true)]
async fn a_full_retry_budget_pauses_receiving_and_health_says_why() {
    let ((cloud, _), log) = (spied(Broker::Forgetful).await, Log::new());
    send(&cloud, "q.fifo", numbers(20)).await;
    let options = options().max_waiting_messages(5).queue_capacity(0).backoff(secs(60));
    let running = listen(&cloud, "q.fifo", options, log.failing(|_, times| times == 1)).await;

    sleep(secs(30)).await;
    let health = running.health().remove(0);
    assert_eq!((log.len(), health.waiting, health.running), (5, 5, 0));
    assert_says(&health.problems[0], &["paused at maxWaitingMessages", "5 messages wait"]);
    log.reaches(40).await;
    assert!(running.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn ten_headers_and_an_empty_error_text_still_make_a_dead_letter() {
    let (cloud, _) = spied(Broker::Narrow).await;
    let sent = (0..10).fold(Message::from("x"), |m, n| m.with_header(format!("h{n}"), "v"));
    send(&cloud, "q", [sent.clone()]).await;
    drain(&cloud, "q", options(), async |_: String| Err::<(), _>("")).await;

    let mut letter = peek(&cloud, "q.dlq").await.remove(0);
    assert_eq!(letter.header(headers::ERROR_MESSAGE), Some("(no message)"));
    letter.headers_mut().retain(|name, _| !name.starts_with("x-cloudbridge-"));
    assert_eq!(letter, sent);
}

#[tokio::test(start_paused = true)]
async fn a_cause_that_does_not_fit_is_left_off() {
    let (cloud, _) = spied(Broker::Narrow).await;
    let largest = Message::from("x".repeat(1 << 20));
    send(&cloud, "q", [largest.clone()]).await;
    drain(&cloud, "q", options(), async |_: String| Err::<(), _>("no")).await;
    assert!(peek(&cloud, "q.dlq").await == [largest]);
}

#[tokio::test(start_paused = true)]
async fn a_message_stays_until_its_dead_letter_is_taken() {
    let cloud = builder().set("cloud.messaging.missingQueue", "fail").build().await.unwrap();
    cloud.queue("q").create().await.unwrap();
    let log = Log::new();
    let running = listen(&cloud, "q", options().max_attempts(1), log.failing(|_, _| true)).await;
    cloud.queue("q.dlq").delete().await.unwrap();
    send(&cloud, "q", ["x"]).await;

    sleep(secs(300)).await;
    assert_eq!(counts(&cloud, "q").await, [0, 1, 0, 0]);
    assert_says(&running.health()[0].problems[0], &["cannot dead-letter", "q.dlq"]);
    cloud.queue("q").create().await.unwrap();
    finish(&running).await;
    assert_eq!((log.len(), counts(&cloud, "q").await), (1, [0, 0, 0, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_low_limit_of_the_brokers_costs_no_attempt_and_slows_no_retry() {
    struct Limit(u32);
    impl cloudbridge::testing::Faults for Limit {
        fn capabilities(&self, _: &str, capabilities: &mut cloudbridge::Capabilities) {
            capabilities.limits.delivery_limit = Some(self.0);
        }
    }
    for (limit, deliveries) in [(2, 4), (3, 12), (5, 12)] {
        let (cloud, log) = (faulty(Limit(limit)).await, Log::new());
        send(&cloud, "q", numbers(4)).await;
        let options = options().concurrency(4).handler_timeout(secs(10)).backoff(secs(10));
        let running = drain(&cloud, "q", options, log.taking(secs(60))).await;

        assert_eq!(log.times(), [[0; 4], [21; 4], [42; 4]].concat(), "{limit}");
        assert_eq!(running.health()[0].totals.received, deliveries, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_whose_queue_is_lost_after_start_up_creates_it_again() {
    let cloud = memory().await;
    let running = listen(&cloud, "q", options().max_attempts(1), async || Err::<(), _>("no")).await;
    let queues = cloud.drivers().queues().await.unwrap();
    let spec = cloudbridge::driver::queue::QueueSpec::new("q.dlq");
    queues.open(&spec).await.unwrap().delete().await.unwrap();

    let began = tokio::time::Instant::now();
    send(&cloud, "q", ["x"]).await;
    finish(&running).await;
    assert_eq!(counts(&cloud, "q").await, [0, 0, 0, 1]);
    let totals = running.health()[0].totals;
    assert_eq!((totals.received, totals.dead_lettered, totals.failed_acks), (1, 1, 0));
    assert!(began.elapsed() < secs(5));
}
