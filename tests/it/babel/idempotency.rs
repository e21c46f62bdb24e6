use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cloudbridge::driver::kv::{Condition, Entry, KvDriver, Version};
use cloudbridge::driver::queue::Action;
use cloudbridge::driver::{Cursor, Page};
use cloudbridge::listener::{Interceptor, Next};
use cloudbridge::prelude::*;
use cloudbridge::testing::Faults;
use cloudbridge::{Error, ErrorKind, Result, async_trait};
use tokio::time::sleep;

use super::{Shipped, foreign};
use crate::support::{
    Broker, Log, assert_says, counts, drain, faulty, finish, listen, memory, options, secs, send,
    spied, unavailable,
};

/// A message's key is its first letter.
fn by_letter() -> Idempotency {
    Idempotency::new().key(|delivery| Some(delivery.message().text().ok()?.get(..1)?.to_owned()))
}

fn once() -> ListenerOptions {
    options().idempotency(by_letter())
}

#[tokio::test(start_paused = true)]
async fn an_envelope_runs_once_whatever_its_listener_is_called_until_its_id_expires() {
    let (cloud, log) = (memory().await, Log::<String>::new());
    let run = async |listener: &str, ids: &[&str]| {
        send(&cloud, "q", ids.iter().map(|id| foreign(Shipped::URN, id, 0))).await;
        let (log, once) = (log.clone(), Idempotency::new().retention(secs(3600)));
        let handler = move |it: Envelope| log.noted(it.id().unwrap());
        drain(&cloud, "q", options().id(listener).idempotency(once), handler).await;
    };
    let long = "x".repeat(2000);
    let (long, longer) = (long.as_str(), &format!("{long}y"));
    run("billing", &["a", "b", "a", "", "", long, longer, long]).await;
    assert_eq!(log.entries(), ["a", "b", "", "", long, longer]);
    run("billing", &["a"]).await;
    run("mail", &["b"]).await;
    sleep(secs(3600)).await;
    run("billing", &["a"]).await;
    assert_eq!(log.entries()[6..], ["a"]);
}

#[tokio::test(start_paused = true)]
async fn queues_of_one_name_with_other_destinations_have_keys_of_their_own() {
    let (store, log) = (memory().await.kv(), Log::new());
    for destination in ["billing-orders", "mail-orders", "billing-orders"] {
        let cloud = crate::support::builder().set("cloud.queues.q.destination", destination);
        let cloud = cloud.build().await.unwrap();
        send(&cloud, "q", [format!("A:{destination}")]).await;
        let options = options().idempotency(by_letter().store(store.clone()));
        drain(&cloud, "q", options, log.taking(secs(0))).await;
    }
    assert_eq!(log.line(), "A:billing-orders A:mail-orders");
}

#[tokio::test(start_paused = true)]
async fn keys_that_the_first_release_wrote_under_a_listeners_id_still_count() {
    let (cloud, log) = (memory().await, Log::new());
    let (kv, old) = (cloud.kv(), "cloudbridge/idempotency/charge@q");
    kv.put(&format!("{old}/A"), "v1:done").await.unwrap();
    kv.put_with(&format!("{old}/B"), "v1:claimed", PutOptions::new().ttl(secs(30))).await.unwrap();
    send(&cloud, "q", ["A1", "B1", "C1"]).await;
    drain(&cloud, "q", once().id("charge"), log.taking(secs(0))).await;
    assert_eq!((log.line(), log.times()), ("C1 B1".to_owned(), vec![0, 30]));

    // The changelog's steps: an instance that names the old scope runs beside either kind.
    let pinned = || options().id("charge").idempotency(by_letter().scope("charge@q"));
    send(&cloud, "q", ["A2", "C2", "D1"]).await;
    drain(&cloud, "q", pinned(), log.taking(secs(0))).await;
    assert_eq!(kv.get(&format!("{old}/D")).await.unwrap().as_deref(), Some("v1:done"));
    send(&cloud, "q", ["D2"]).await;
    drain(&cloud, "q", once().id("charge"), log.taking(secs(0))).await;
    assert_eq!(log.line(), "C1 B1 D1");
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_waits_for_a_slow_first_with_no_slot_and_no_attempt() {
    for broker in Broker::ALL {
        let ((cloud, _), log) = (spied(broker).await, Log::new());
        send(&cloud, "q", ["A1", "A2", "B1"]).await;
        let options = once().concurrency(2).max_attempts(1);
        let running = drain(&cloud, "q", options, log.taking(secs(600))).await;
        assert_eq!((log.line(), log.times()), ("A1 B1".to_owned(), vec![0, 0]), "{broker:?}");
        assert_eq!(running.health()[0].totals.failed_attempts, 0);
        assert_eq!(counts(&cloud, "q").await, [0; 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_frees_the_key_also_when_it_is_given_by_hand_after_the_handler() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["A1"]).await;
    drain(&cloud, "q", once(), log.failing(|_, times| times < 3)).await;
    assert_eq!(log.times(), [0, 2, 4]);

    let (cloud, log) = (memory().await, Log::<String>::new());
    send(&cloud, "q", ["A1", "A1"]).await;
    let seen = log.clone();
    let later = move |body: String, ack: Ack| {
        let times = seen.push(body);
        tokio::spawn(async move {
            sleep(secs(100)).await;
            if times == 1 { ack.nack("no") } else { ack.ack() }
        });
        async {}
    };
    drain(&cloud, "q", once().concurrency(2).acknowledgement_mode(AckMode::Manual), later).await;
    assert!(log.len() == 2 && log.times()[1] >= 100, "{:?}", log.times());
    assert_eq!(counts(&cloud, "q").await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn the_claim_of_a_crashed_instance_expires_and_the_message_then_runs() {
    let (cloud, log) = (memory().await, Log::new());
    let key = "cloudbridge/idempotency/q/A";
    cloud.kv().put_with(key, "v1:claimed", PutOptions::new().ttl(secs(30))).await.unwrap();
    send(&cloud, "q", ["A1"]).await;
    drain(&cloud, "q", once().max_attempts(1), log.taking(secs(0))).await;
    assert_eq!(
        (log.times(), cloud.kv().get(key).await.unwrap()),
        (vec![30], Some("v1:done".into()))
    );
}

#[tokio::test(start_paused = true)]
async fn duplicates_in_one_batch_run_once() {
    let (cloud, log) = (memory().await, Log::<String>::new());
    send(&cloud, "q", ["A1", "A2", "B1"]).await;
    let seen = log.clone();
    let handler = move |batch: Batch<String>| seen.noted(batch.concat());
    drain(&cloud, "q", once(), handler).await;
    assert_eq!(log.line(), "A1B1");
}

#[tokio::test(start_paused = true)]
async fn a_lost_acknowledgement_runs_nothing_again() {
    let ((cloud, spy), log, mut acks) = (spied(Broker::Full).await, Log::new(), 0);
    spy.refuse(move |_, action| {
        acks += u32::from(matches!(action, Action::Ack));
        (acks == 1).then(|| Error::new(ErrorKind::LeaseLost, "expired"))
    });
    send(&cloud, "q", ["A1"]).await;
    let running = drain(&cloud, "q", once(), log.taking(secs(0))).await;
    assert_eq!((log.len(), running.health()[0].totals.received), (1, 2));
    assert_eq!(counts(&cloud, "q").await, [0; 4]);
}

#[derive(Clone, Default)]
struct Outage {
    is_down: Arc<AtomicBool>,
    /// Writes are stored, and reported as failed.
    loses_answers: Arc<AtomicBool>,
}

struct Shaky(Arc<dyn KvDriver>, Outage);

impl Faults for Outage {
    fn kv(&self, real: Arc<dyn KvDriver>) -> Arc<dyn KvDriver> {
        Arc::new(Shaky(real, self.clone()))
    }
}

impl Shaky {
    fn real(&self) -> Result<&dyn KvDriver> {
        if self.1.is_down.load(Ordering::Relaxed) { Err(unavailable()) } else { Ok(&*self.0) }
    }
}

#[async_trait]
impl KvDriver for Shaky {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.real()?.get(key).await
    }

    async fn put(
        &self,
        key: &str,
        it: Bytes,
        ttl: Option<Duration>,
        on: Condition,
    ) -> Result<Version> {
        let version = self.real()?.put(key, it, ttl, on).await?;
        if self.1.loses_answers.load(Ordering::Relaxed) { Err(unavailable()) } else { Ok(version) }
    }

    async fn delete(&self, key: &str, version: Option<Version>) -> Result<()> {
        self.real()?.delete(key, version).await
    }

    async fn list(&self, prefix: &str, from: Option<Cursor>) -> Result<Page<Entry>> {
        self.real()?.list(prefix, from).await
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_store_stops_the_handler_shows_in_health_and_costs_no_message() {
    let (outage, log) = (Outage::default(), Log::<&str>::new());
    let (cloud, seen) = (faulty(outage.clone()).await, log.clone());
    let handler = move |token: CancellationToken| {
        let log = seen.clone();
        async move {
            if log.push("start") == 1 {
                token.cancelled().await;
                log.push("stop");
            }
        }
    };
    let running = listen(&cloud, "q", once().max_attempts(1), handler).await;
    send(&cloud, "q", ["A1"]).await;
    log.reaches(1).await;
    outage.is_down.store(true, Ordering::Relaxed);
    sleep(secs(300)).await;
    assert_says(running.health()[0].problems.concat(), &["cannot check for duplicates"]);
    let refused = cloud.listeners().listen("other", once(), async || {}).start().await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unavailable);

    outage.is_down.store(false, Ordering::Relaxed);
    finish(&running).await;
    assert_eq!(log.entries(), ["start", "stop", "start"]);
    assert!(log.times()[1] < 30, "it ran on after its claim: {:?}", log.times());
    assert_eq!(counts(&cloud, "q").await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_whose_answer_is_lost_neither_stops_the_handler_nor_delays_its_retry() {
    // The handler ends long after the lost answers, or among them.
    for takes in [100, 12] {
        let (outage, log) = (Outage::default(), Log::<&str>::new());
        let (cloud, seen) = (faulty(outage.clone()).await, log.clone());
        let handler = move || {
            let is_first = seen.push("start") == 1;
            async move {
                sleep(secs(takes)).await;
                if is_first { Err("it broke") } else { Ok(()) }
            }
        };
        let running = listen(&cloud, "q", once(), handler).await;
        send(&cloud, "q", ["A1"]).await;
        log.reaches(1).await;
        outage.loses_answers.store(true, Ordering::Relaxed);
        sleep(secs(13)).await;
        outage.loses_answers.store(false, Ordering::Relaxed);
        finish(&running).await;
        assert_eq!(log.times(), [0, takes + 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_another_instance_has_written_is_not_taken_for_ours() {
    let (cloud, log) = (memory().await, Log::new());
    let _running = listen(&cloud, "q", once(), log.taking(secs(3600))).await;
    send(&cloud, "q", ["A1"]).await;
    log.reaches(1).await;
    let theirs = PutOptions::new().ttl(secs(100));
    cloud.kv().put_with("cloudbridge/idempotency/q/A", "v1:claimed", theirs).await.unwrap();
    log.reaches(2).await;
    assert_eq!(log.times(), [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn plain_messages_need_a_key_function() {
    let (cloud, keyless) = (memory().await, options().idempotency(Idempotency::new()));
    let started = cloud.listeners().listen("q", keyless, async |_: String| {}).start().await;
    assert_says(started.unwrap_err(), &["Idempotency::key"]);
}

/// Runs the handler twice in each attempt, and then fails the first attempt, as a commit might.
struct Commits;

#[async_trait]
impl Interceptor for Commits {
    async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError> {
        next.clone().run(delivery.clone()).await?;
        next.run(delivery.clone()).await?;
        if delivery.attempt() == 1 { Err("the commit failed".into()) } else { Ok(()) }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_recorded_only_if_the_interceptors_succeed_too() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["A1"]).await;
    drain(&cloud, "q", once().interceptor(Commits), log.taking(secs(0))).await;
    assert_eq!(log.times(), [0, 0, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_chosen_key_is_apart_for_each_urn() {
    let (cloud, log) = (memory().await, Log::<String>::new());
    send(&cloud, "q", ["urn:a", "urn:b", "urn:a"].map(|urn| foreign(urn, urn, 0))).await;
    let (seen, by_order) = (log.clone(), Idempotency::new().key(|_| Some("1042".to_owned())));
    drain(&cloud, "q", options().idempotency(by_order), move |it: Envelope| seen.noted(it.urn()))
        .await;
    assert_eq!(log.line(), "urn:a urn:b");
}

#[tokio::test]
async fn a_thread_that_has_timed_out_keeps_its_key_until_it_ends() {
    let (cloud, log) = (memory().await, Log::<String>::new());
    send(&cloud, "q", ["A1", "A2"]).await;
    let seen = log.clone();
    let handler = blocking(move |body: String| {
        if seen.push("start") == 1 {
            // Past the grace period, and the duplicate's next look.
            std::thread::sleep(secs(3));
        }
        seen.note(format!("end:{}", &body[..1]));
    });
    let options = once().concurrency(2).handler_timeout(secs(1) / 2).max_attempts(1);
    drain(&cloud, "q", options, handler).await;
    assert_eq!(log.line(), "start end:A start end:A");
}
