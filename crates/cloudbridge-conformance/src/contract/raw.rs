//! A driver's queue with no engine in between. Calls keep to the queue's limits, as the engine's do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudbridge::driver::queue::{
    Action, Outgoing, Queue, QueueSpec, Receive, Received, Settlement, SubscribeOptions,
    Subscription,
};
use cloudbridge::{Capabilities, Message, QueueClient};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::rig::{Rig, same};

const POLL: Duration = Duration::from_secs(1);

pub(crate) struct Raw {
    pub(crate) queue: Arc<dyn Queue>,
    pub(crate) subscription: Arc<dyn Subscription>,
    patience: Duration,
    polls: AtomicU64,
}

impl Raw {
    /// A new queue, whose leases outlast the case.
    pub(crate) async fn new(rig: &Rig) -> Result<Self> {
        Self::of(rig, &rig.queue().await?, Duration::MAX).await
    }

    /// A consumer of `queue`.
    pub(crate) async fn of(rig: &Rig, queue: &QueueClient, lease: Duration) -> Result<Self> {
        let spec = QueueSpec::new(queue.name()).ordered(queue.name().ends_with(".fifo"));
        let queue = rig.cloud.drivers().queues().await?.open(&spec).await?;
        let lease = lease.min(rig.patience() * 5).min(queue.capabilities().limits.max_lease);
        let subscription = queue.subscribe(&SubscribeOptions::new(Some(lease))).await?;
        Ok(Self { queue, subscription, patience: rig.patience(), polls: AtomicU64::new(0) })
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        self.queue.capabilities()
    }

    pub(crate) fn outgoing(&self, message: impl Into<Message>) -> Outgoing {
        let mut outgoing = Outgoing::new(message.into());
        let needs_id = self.capabilities().requires_deduplication_id;
        outgoing.deduplication_id = needs_id.then(|| Uuid::new_v4().to_string());
        outgoing
    }

    /// Sends small messages in batches as large as the queue takes, and returns their ids.
    pub(crate) async fn send<M: Into<Message>>(
        &self,
        messages: impl IntoIterator<Item = M>,
    ) -> Result<Vec<String>> {
        let all: Vec<_> = messages.into_iter().map(|message| self.outgoing(message)).collect();
        let mut ids = Vec::new();
        for batch in all.chunks(self.capabilities().limits.max_send_batch) {
            let results = self.queue.send(batch.to_vec()).await?;
            same("results of a send", results.len(), batch.len())?;
            ids.extend(results.into_iter().collect::<Result<Vec<_>, _>>()?);
        }
        Ok(ids)
    }

    pub(crate) async fn send_one(&self, outgoing: Outgoing) -> Result<String> {
        Ok(self.queue.send(vec![outgoing]).await?.pop().context("a send gave no result")??)
    }

    pub(crate) fn request(&self, max: usize, wait: Duration) -> Receive {
        let limits = &self.capabilities().limits;
        let mut request =
            Receive::new(max.min(limits.max_receive_batch), wait.min(limits.max_receive_wait));
        request.poll_id = self.polls.fetch_add(1, Ordering::Relaxed);
        request
    }

    /// One receive.
    pub(crate) async fn poll(&self, max: usize, wait: Duration) -> Result<Vec<Received>> {
        let request = self.request(max, wait);
        let max = request.max;
        let received = self.subscription.receive(request).await?;
        ensure!(received.len() <= max, "a receive of {max} returned {}", received.len());
        if received.is_empty() {
            // A broker without long polls answers at once.
            sleep(Duration::from_millis(10)).await;
        }
        Ok(received)
    }

    pub(crate) async fn take(&self, count: usize) -> Result<Vec<Received>> {
        let (mut taken, deadline) = (Vec::new(), Instant::now() + self.patience);
        while taken.len() < count {
            ensure!(Instant::now() < deadline, "only {} of {count} messages came", taken.len());
            taken.extend(self.poll(count - taken.len(), POLL).await?);
        }
        Ok(taken)
    }

    pub(crate) async fn take_one(&self) -> Result<Received> {
        self.take(1).await?.pop().context("no message came")
    }

    pub(crate) fn earliest_end_of(&self, delay: Duration) -> Instant {
        Instant::now() + delay.saturating_sub(self.capabilities().limits.delay_rounding)
    }

    /// The next message, which must not come before `due`.
    pub(crate) async fn take_after(&self, due: Instant) -> Result<Received> {
        // Brokers round times to their own clock's steps.
        const ROUNDING: Duration = Duration::from_millis(50);
        self.stays_quiet(due.saturating_duration_since(Instant::now() + self.patience / 2)).await?;
        let received = self.take_one().await?;
        let early = due.saturating_duration_since(Instant::now());
        ensure!(early <= ROUNDING, "a message came {early:?} before its time");
        Ok(received)
    }

    pub(crate) async fn stays_quiet(&self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            let received = self.poll(10, POLL.min(end - Instant::now())).await?;
            same("messages that should not come", bodies(&received), vec![])?;
        }
        Ok(())
    }

    /// A result for each delivery.
    pub(crate) async fn try_settle(
        &self,
        deliveries: &[Received],
        action: Action,
    ) -> Result<Vec<cloudbridge::Result<Option<Instant>>>> {
        let mut results = Vec::new();
        for batch in deliveries.chunks(self.capabilities().limits.max_settle_batch) {
            let entry = |one: &Received| Settlement::new(one.receipt.clone(), action.clone());
            results.extend(self.subscription.settle(batch.iter().map(entry).collect()).await?);
        }
        same("results of a settle", results.len(), deliveries.len())?;
        Ok(results)
    }

    pub(crate) async fn settle_all(&self, deliveries: &[Received], action: Action) -> Result<()> {
        let results = self.try_settle(deliveries, action).await?;
        Ok(results.into_iter().try_for_each(|result| result.map(drop))?)
    }

    pub(crate) async fn settle(
        &self,
        delivery: &Received,
        action: Action,
    ) -> Result<Option<Instant>> {
        let mut results = self.try_settle(std::slice::from_ref(delivery), action).await?;
        Ok(results.pop().context("a settle gave no result")??)
    }
}

pub(crate) const GIVE_BACK: Action = Action::Release { after: Duration::ZERO, counts: true };

pub(crate) fn body(received: &Received) -> String {
    String::from_utf8_lossy(received.stored.message.body()).into_owned()
}

pub(crate) fn bodies(received: &[Received]) -> Vec<String> {
    received.iter().map(body).collect()
}

/// Bodies that sort in the order in which they are made.
pub(crate) fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:05}")).collect()
}

pub(crate) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}
