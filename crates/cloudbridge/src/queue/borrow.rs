//! Receiving without a listener, for a look or a transfer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use cloudbridge_core::queue::{
    Action, Purpose, Receipt, Receive, Received, Settlement, Stored, SubscribeOptions, Subscription,
};
use cloudbridge_core::{Capabilities, Limits};
use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Endpoint, Open};
use crate::{CancellationToken, Error, ErrorKind, Result, support};

/// What stays is held until the end, or it would only be received again. SQS allows 120,000 leases.
pub(super) const MAX_HELD: usize = 100_000;
/// How much one receive asks for.
pub(super) const BATCH_BYTES: usize = 8 << 20;
/// How long messages stay hidden if the process is killed.
const LEASE: Duration = Duration::from_secs(60);
/// Long enough that an empty answer means an empty queue, on a broker that samples its servers.
const WAIT: Duration = Duration::from_secs(1);
/// How long to wait for messages that the broker has counted. Large ones are slow to arrive.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between the starts of two polls, on a broker that answers at once.
const PACE: Duration = Duration::from_millis(200);
const PARALLEL_CALLS: usize = 8;

/// Names a receipt that a [`Borrower`] holds.
pub(super) type Key = u64;

pub(super) struct Borrowed {
    pub(super) key: Key,
    pub(super) stored: Stored,
    /// Whether its lease can run out, and not only end with the connection.
    pub(super) can_expire: bool,
}

/// A subscription that keeps the receipt of all that it receives, and no body. It renews those
/// leases, and in the end gives back whatever has not been acknowledged.
pub(super) struct Borrower<'a> {
    endpoint: &'a Endpoint,
    capabilities: &'a Capabilities,
    subscription: Arc<dyn Subscription>,
    lease: Duration,
    stop: &'a CancellationToken,
    /// Locked throughout a settle, so that no renewal crosses an acknowledgement.
    held: Mutex<BTreeMap<Key, Receipt>>,
    next_poll_id: AtomicU64,
    has_lost_leases: AtomicBool,
}

impl<'a> Borrower<'a> {
    pub(super) async fn subscribe(
        endpoint: &'a Endpoint,
        open: &'a Open,
        purpose: Purpose,
        stop: &'a CancellationToken,
    ) -> Result<Self> {
        let capabilities = open.capabilities();
        let lease = LEASE.min(capabilities.limits.max_lease);
        let options = SubscribeOptions::new(Some(lease)).with_purpose(purpose);
        let subscription = open.driver.subscribe(&options).await?;
        let (held, next_poll_id, has_lost_leases) = Default::default();
        Ok(Self {
            endpoint,
            capabilities,
            subscription,
            lease,
            stop,
            held,
            next_poll_id,
            has_lost_leases,
        })
    }

    pub(super) fn limits(&self) -> &'a Limits {
        &self.capabilities.limits
    }

    /// Whether a message may have come twice, or gone to another consumer.
    pub(super) fn has_lost_leases(&self) -> bool {
        self.has_lost_leases.load(Ordering::Relaxed)
    }

    /// Renews the leases while `work` runs. However that ends, it then gives all back and closes.
    pub(super) async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let ended = CancellationToken::new();
        let work = async {
            let _ends = ended.drop_guard_ref();
            let panicked = |panic| Error::new(ErrorKind::Other, format!("it panicked: {panic}"));
            support::catch(work).await.map_err(panicked)?
        };
        let renewals = async {
            while ended.run_until_cancelled(sleep(self.lease / 3)).await.is_some() {
                if let Err(error) = self.settle_all(Action::Extend { by: self.lease }).await {
                    tracing::warn!("cannot renew the leases held on {}: {error:#}", self.endpoint);
                }
            }
        };
        let (result, ()) = tokio::join!(work, renewals);

        let released = self.settle_all(Action::Release { after: Duration::ZERO, counts: false });
        let released = (released.await)
            .map_err(|error| error.context("some messages stay hidden until their leases end"));
        let closed = self.subscription.close().await;
        if let (Err(_), Err(error)) = (&result, &released) {
            tracing::warn!("{}: {error:#}", self.endpoint);
        }
        result.and_then(|value| released.and(closed).map(|()| value))
    }

    /// Empty only once it is stopped, or the queue has been quiet for as long as its broker needs.
    /// With `expects_more`, the broker's count says that there are messages yet to come.
    pub(super) async fn receive(&self, max: usize, expects_more: bool) -> Result<Vec<Borrowed>> {
        let limits = self.limits();
        let quiet_time = match expects_more && !self.capabilities.exact_stats {
            true => limits.quiet_time.max(PATIENCE),
            false => limits.quiet_time,
        };
        let mut request =
            Receive::new(max.min(limits.max_receive_batch), WAIT.min(limits.max_receive_wait));
        (request.max_bytes, request.stop) = (BATCH_BYTES, self.stop.clone());
        let began = Instant::now();
        while !self.stop.is_cancelled() {
            request.poll_id = self.next_poll_id.fetch_add(1, Ordering::Relaxed);
            let asked_at = Instant::now();
            let batch = self.subscription.receive(request.clone()).await?;
            if !batch.is_empty() || began.elapsed() >= quiet_time {
                return Ok(self.hold(batch).await);
            }
            self.stop.run_until_cancelled(sleep_until(asked_at + PACE)).await;
        }
        Ok(Vec::new())
    }

    pub(super) async fn pick(&self, wanted: &[Stored]) -> Result<Vec<Borrowed>> {
        Ok(self.hold(self.subscription.pick(wanted).await?).await)
    }

    async fn hold(&self, batch: Vec<Received>) -> Vec<Borrowed> {
        let mut held = self.held.lock().await;
        let first = held.last_key_value().map_or(0, |(last, _)| last + 1);
        let hold = |(key, Received { stored, receipt, lease_deadline, .. })| {
            held.insert(key, receipt);
            Borrowed { key, stored, can_expire: lease_deadline.is_some() }
        };
        (first..).zip(batch).map(hold).collect()
    }

    /// Lets the driver drop the bodies of messages that will only be given back.
    pub(super) async fn pass_over(&self, keys: &[Key]) -> Result<()> {
        let held = self.held.lock().await;
        let receipts = Vec::from_iter(keys.iter().filter_map(|key| held.get(key).cloned()));
        for batch in receipts.chunks(self.limits().max_settle_batch) {
            self.subscription.pass_over(batch).await?;
        }
        Ok(())
    }

    /// Removes at most one settle's worth of messages, and gives a result for each.
    pub(super) async fn acknowledge(&self, keys: &[Key]) -> Vec<Result<()>> {
        let mut held = self.held.lock().await;
        let receipts = Vec::from_iter(keys.iter().filter_map(|key| held.get(key).cloned()));
        if receipts.is_empty() {
            return Vec::new();
        }
        let results = self.settle(&receipts, &Action::Ack).await;
        for (key, _) in keys.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
            held.remove(key);
        }
        results
    }

    /// A message whose lease is lost is back in the queue, which is no failure.
    async fn settle_all(&self, action: Action) -> Result<()> {
        let held = self.held.lock().await;
        let receipts = Vec::from_iter(held.values().cloned());
        let batches = receipts.chunks(self.limits().max_settle_batch);
        let calls = Vec::from_iter(batches.map(|batch| self.settle(batch, &action)));
        let (mut answers, mut outcome) =
            (stream::iter(calls).buffer_unordered(PARALLEL_CALLS), Ok(()));
        while let Some(results) = answers.next().await {
            for error in results.into_iter().filter_map(Result::err) {
                self.has_lost_leases.store(true, Ordering::Relaxed);
                if error.kind() != ErrorKind::LeaseLost {
                    outcome = outcome.and(Err(error));
                }
            }
        }
        outcome
    }

    async fn settle(&self, receipts: &[Receipt], action: &Action) -> Vec<Result<()>> {
        let entries = receipts.iter().map(|it| Settlement::new(it.clone(), action.clone()));
        let settled = self.subscription.settle(entries.collect()).await;
        support::per_entry(receipts.len(), settled).into_iter().map(|it| it.map(drop)).collect()
    }
}
