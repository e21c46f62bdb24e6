//! The suite on each provider, and on drivers that are broken on purpose.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cloudbridge::driver::kv::{Condition, Entry, KvDriver, Version};
use cloudbridge::driver::queue::{
    Action, Attempts, Outgoing, Queue, Receive, Received, Settlement, Subscription,
};
use cloudbridge::driver::{Cursor, Page};
use cloudbridge::testing::Faults;
use cloudbridge::{Bytes, Capabilities, Cloud, CloudBuilder, Result, async_trait};
use cloudbridge_conformance::{Report, Suite};
use tokio::time::Instant;

use crate::support::attempts::skipped_beside_attempts;
use crate::support::{Broker, faulty_builder, secs};

async fn passes(cloud: CloudBuilder) -> Report {
    let report = Suite::new(cloud).run().await.unwrap();
    assert!(report.passed(), "{report}");
    report
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_passes_every_case() {
    let folder = tempfile::tempdir().unwrap();
    let cloud = Cloud::builder().set("cloud.sqlite.path", folder.path().join("q.db").display());
    assert_eq!(passes(cloud).await.skipped().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn memory_passes_every_case() {
    assert_eq!(passes(crate::support::builder()).await.skipped().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lesser_broker_skips_only_what_it_does_not_claim() {
    let (pick, uncounted) = ("leases/a_message_can_be_picked", "leases/a_release_can_be_uncounted");
    let died = "promise/p03_a_message_that_has_died_alone_is_dead_lettered";
    for (broker, skipped) in [
        (Broker::Narrow, vec![pick, uncounted, died]),
        (
            Broker::Forgetful,
            vec![
                "delivery/a_delay_is_kept",
                "delivery/a_repeated_id_is_dropped",
                pick,
                uncounted,
                died,
                "promise/p03_deliveries_alone_make_no_killer",
            ],
        ),
        (
            Broker::Impatient,
            vec![
                "admin/peek_shows_without_delivering",
                "groups/a_waiting_head_holds_its_group",
                pick,
                uncounted,
                "leases/a_release_can_wait",
                died,
            ],
        ),
    ] {
        let report = passes(faulty_builder(Arc::new(broker))).await;
        assert_eq!(skipped_beside_attempts(&report), skipped, "{broker:?}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Defect {
    LosesSends,
    Reorders,
    IgnoresLeases,
    IgnoresExtensions,
    IgnoresAcks,
    IgnoresDelays,
    LowersHeaderNames,
    ClaimsDeadLetters,
    IgnoresConditions,
    ForgetsAttempts,
    /// A settlement that has none resets them.
    ClearsAttempts,
    /// These two cannot peek. After messages are given back, one comes twice.
    RepeatsWhatIsGivenBack,
    DropsWhatIsGivenBack,
}

struct Broken(Defect, AtomicUsize);

#[async_trait]
impl Faults for Broken {
    fn capabilities(&self, _: &str, capabilities: &mut Capabilities) {
        if self.0 == Defect::ClaimsDeadLetters {
            capabilities.dead_letter = cloudbridge::Support::Native;
        }
        if matches!(self.0, Defect::RepeatsWhatIsGivenBack | Defect::DropsWhatIsGivenBack) {
            (capabilities.peek, capabilities.picks) = Default::default();
        }
    }

    async fn send(
        &self,
        _: &str,
        real: &dyn Queue,
        batch: Vec<Outgoing>,
    ) -> Result<Vec<Result<String>>> {
        let mut results = Vec::new();
        for mut outgoing in batch {
            match self.0 {
                Defect::LosesSends if self.1.fetch_add(1, Ordering::Relaxed) % 50 == 49 => {
                    results.push(Ok("lost".to_owned()));
                    continue;
                }
                Defect::IgnoresDelays => outgoing.delay = Duration::ZERO,
                Defect::LowersHeaderNames => {
                    let headers = outgoing.message.headers_mut();
                    *headers = headers.iter().map(|(k, v)| (k.to_lowercase(), v.clone())).collect();
                }
                _ => {}
            }
            results.extend(real.send(vec![outgoing]).await?);
        }
        Ok(results)
    }

    async fn receive(
        &self,
        _: &str,
        real: &dyn Subscription,
        request: Receive,
    ) -> Result<Vec<Received>> {
        let mut received = real.receive(request).await?;
        match self.0 {
            Defect::Reorders => received.reverse(),
            Defect::IgnoresLeases if !received.is_empty() => {
                let soon = Action::Extend { by: secs(1) / 2 };
                let cut_short =
                    received.iter().map(|r| Settlement::new(r.receipt.clone(), soon.clone()));
                real.settle(cut_short.collect()).await?;
            }
            _ => {}
        }
        Ok(received)
    }

    async fn settle(
        &self,
        _: &str,
        real: &dyn Subscription,
        batch: Vec<Settlement>,
    ) -> Result<Vec<Result<Option<Instant>>>> {
        let mut results = Vec::new();
        for mut entry in batch {
            match self.0 {
                Defect::ForgetsAttempts => entry.attempts = None,
                Defect::ClearsAttempts => {
                    entry.attempts = entry.attempts.or(Some(Attempts::default()))
                }
                _ => {}
            }
            match (self.0, &entry.action) {
                (Defect::IgnoresAcks, Action::Ack) => results.push(Ok(None)),
                (Defect::DropsWhatIsGivenBack, Action::Release { .. }) => {
                    let ack = Settlement::new(entry.receipt, Action::Ack);
                    results.extend(real.settle(vec![ack]).await?);
                }
                (Defect::RepeatsWhatIsGivenBack, Action::Release { .. }) => {
                    self.1.fetch_add(1, Ordering::Relaxed);
                    results.extend(real.settle(vec![entry]).await?);
                }
                // The original of a copy is still there after an acknowledgement.
                (Defect::RepeatsWhatIsGivenBack, Action::Ack)
                    if self.1.swap(0, Ordering::Relaxed) > 0 =>
                {
                    let back = Action::Release { after: Duration::ZERO, counts: false };
                    results.extend(real.settle(vec![Settlement::new(entry.receipt, back)]).await?);
                }
                (Defect::IgnoresExtensions, Action::Extend { by }) => {
                    results.push(Ok(Some(Instant::now() + *by)));
                }
                _ => results.extend(real.settle(vec![entry]).await?),
            }
        }
        Ok(results)
    }

    fn kv(&self, real: Arc<dyn KvDriver>) -> Arc<dyn KvDriver> {
        if self.0 == Defect::IgnoresConditions { Arc::new(LastWriteWins(real)) } else { real }
    }
}

struct LastWriteWins(Arc<dyn KvDriver>);

#[async_trait]
impl KvDriver for LastWriteWins {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.0.get(key).await
    }

    async fn put(
        &self,
        key: &str,
        value: Bytes,
        ttl: Option<Duration>,
        _: Condition,
    ) -> Result<Version> {
        self.0.put(key, value, ttl, Condition::Always).await
    }

    async fn delete(&self, key: &str, version: Option<Version>) -> Result<()> {
        self.0.delete(key, version).await
    }

    async fn list(&self, prefix: &str, from: Option<Cursor>) -> Result<Page<Entry>> {
        self.0.list(prefix, from).await
    }
}

#[tokio::test(start_paused = true)]
async fn each_broken_driver_is_caught() {
    for (defect, cases) in [
        (Defect::LosesSends, &["every_message_arrives", "p01_nothing_is_lost"][..]),
        (Defect::Reorders, &["each_group_arrives_in_order", "p05_order_holds_through_retries"]),
        (Defect::IgnoresLeases, &["a_lease_hides_until_its_deadline", "p02_a_slow_handler"]),
        (Defect::IgnoresExtensions, &["an_extension_moves_the_deadline", "p02_a_slow_handler"]),
        (Defect::IgnoresAcks, &["an_acknowledged_message_stays_gone", "p08_shutdown"]),
        (Defect::IgnoresDelays, &["delivery/a_delay_is_kept", "p10_a_delay_is_kept"]),
        (Defect::LowersHeaderNames, &["what_the_limits_accept", "p09_any_message"]),
        (Defect::ClaimsDeadLetters, &["the_broker_can_dead_letter"]),
        (Defect::RepeatsWhatIsGivenBack, &["p11_looks_leave", "p11_looks_keep"]),
        (Defect::DropsWhatIsGivenBack, &["p11_looks_leave", "p11_a_discard"]),
        (
            Defect::ForgetsAttempts,
            &["a_release_stores", "an_extension_stores", "a_peek_shows_them"],
        ),
        (Defect::ClearsAttempts, &["a_settlement_without_any"]),
        (Defect::IgnoresConditions, &["conditions_hold", "racing_writers"]),
    ] {
        for case in cases {
            let cloud = faulty_builder(Arc::new(Broken(defect, AtomicUsize::new(0))));
            let report = Suite::new(cloud).only(*case).run().await.unwrap();
            assert_eq!(report.failed().count(), 1, "{defect:?} got past:\n{report}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_of_no_case_does_not_pass() {
    assert!(!Suite::new(crate::support::builder()).only("no such").run().await.unwrap().passed());
}
