use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::Action;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::{Place, execute, split};
use crate::handler::Held;
use crate::queue::consume::ledger::{Stage, Trouble};
use crate::queue::consume::outcome::Fate;
use crate::queue::consume::pipeline::Pipeline;
use crate::queue::consume::settler::Errand;
use crate::{CancellationToken, Message};

/// A received message that is yet to be handled. Its lease is renewed while a sink keeps it, and
/// dropping it gives it back.
///
/// On an ordered queue it waits for those before it in its group, so a sink must start those
/// before it waits for the end of this one. If they are given back, so is this one.
pub struct Work {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) held: Arc<Held>,
    pub(crate) place: Option<Place>,
    /// Cancelled when the listener pauses or shuts down.
    pub(crate) intake: CancellationToken,
    /// It may not run before this, here or elsewhere.
    pub(crate) due: Option<Instant>,
    /// It was received ahead of a free slot, on a guess at the handlers' speed.
    pub(crate) is_prefetched: bool,
    pub(crate) runs_alone: bool,
    /// Failed attempts on this delivery.
    pub(crate) failures: u32,
    pub(crate) fate: Fate,
    /// Its last verdict was to wait.
    pub(crate) has_waited: bool,
    is_settled: bool,
}

/// Work that is under way. It goes on if this is dropped.
#[derive(Debug)]
pub struct Started(Vec<JoinHandle<bool>>);

impl Started {
    /// Waits for the end. True if all was acknowledged or dead-lettered, and false if any of it was
    /// given back, as for a retry.
    pub async fn finished(self) -> bool {
        let mut all_finished = true;
        for task in self.0 {
            all_finished &= task.await.unwrap_or(false);
        }
        all_finished
    }
}

impl Work {
    /// The broker's id of the message.
    pub fn id(&self) -> &str {
        &self.held.id
    }

    /// The message.
    pub fn message(&self) -> &Message {
        &self.held.parcel.message
    }

    /// Handles the message, and returns what [`Started::finished`] does.
    pub async fn run(self) -> bool {
        self.start().await.finished().await
    }

    /// Waits for a free handler slot, and starts the message in a task. It does not wait for a
    /// message whose turn has not come.
    pub async fn start(self) -> Started {
        Started(vec![execute::start(vec![self]).await])
    }

    /// Like [`start`](Self::start), with one call of a batch handler for all of them.
    pub async fn start_batch(batch: Vec<Self>) -> Started {
        let call = |work: &Self| {
            work.pipeline.plan().intake.batch.map(|_| Arc::as_ptr(&work.pipeline).addr())
        };
        let mut tasks = Vec::new();
        for members in split(batch, call) {
            tasks.push(execute::start(members).await);
        }
        Started(tasks)
    }

    pub(crate) fn new(pipeline: Arc<Pipeline>, held: Arc<Held>, intake: CancellationToken) -> Self {
        Self {
            pipeline,
            held,
            place: None,
            intake,
            due: None,
            is_prefetched: false,
            runs_alone: false,
            failures: 0,
            fate: Fate::Again,
            has_waited: false,
            is_settled: false,
        }
    }

    pub(crate) fn lane(&self) -> Option<u64> {
        self.place.as_ref().map(Place::lane)
    }

    pub(super) fn next_attempt(&self) -> u32 {
        // In a group the count also rises for messages that only came along with a failing head.
        let max_attempts = self.pipeline.plan().retries.max_attempts;
        let is_own = |count: &u32| {
            self.place.as_ref().is_none_or(|place| place.is_first() && *count <= max_attempts)
        };
        let by_broker = self.held.deliveries.filter(is_own).unwrap_or(1);
        // Other consumers retry an envelope by sending it again, with the count in its body.
        let envelope = self.held.reading.as_ref().and_then(|reading| reading.as_ref().ok());
        let failed = envelope.and_then(|envelope| envelope.attempts()).unwrap_or(0);
        let by_body = u32::try_from(failed.max(0)).unwrap_or(u32::MAX).saturating_add(1);
        by_broker.max(by_body).saturating_add(self.failures)
    }

    /// Hands the message to the ack stage. In immediate mode, returns the broker's answer to come.
    pub(crate) fn acknowledge(&mut self) -> Option<oneshot::Receiver<bool>> {
        self.is_settled = true;
        let mut errand = Errand::new(self.held.clone(), Action::Ack);
        let answer = self.pipeline.plan().acks.immediate.then(|| errand.reply());
        // First, so that a flush by whoever sees it settling takes it along.
        self.pipeline.acks.push(errand);
        if answer.is_none() {
            self.pipeline.ledger().step(|book| book.restage(self.held.key, Stage::Settling));
        }
        answer
    }

    /// Removes the message without waiting for a batch.
    pub(crate) fn remove(&mut self, action: Action) -> oneshot::Receiver<bool> {
        self.is_settled = true;
        let mut errand = Errand::new(self.held.clone(), action);
        let answer = errand.reply();
        self.pipeline.settler.remove(vec![errand]);
        answer
    }

    /// The broker keeps it until it is due. `counts` is by default whether a handler has seen it.
    pub(crate) fn give_back(&mut self, counts: Option<bool>) -> Fate {
        if !std::mem::replace(&mut self.is_settled, true) {
            let after = self
                .due
                .map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now()));
            self.pipeline.settler.release(self.held.key, after, counts);
        }
        Fate::GivenBack
    }

    pub(crate) fn report(&self, trouble: Option<Trouble>) {
        self.pipeline.ledger().write(|book| {
            if let Some(entry) = book.entry(self.held.key) {
                entry.trouble = trouble;
            }
        });
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.give_back(None);
        if let (Fate::Finished, Some(place)) = (self.fate, &mut self.place) {
            place.finish();
        }
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work")
            .field("id", &self.id())
            .field("message", self.message())
            .finish_non_exhaustive()
    }
}
