//! The right to run a handler.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::queue::consume::settler::Broker;

pub(crate) struct Slots {
    broker: Arc<Broker>,
    own: Arc<Semaphore>,
    /// The threads that all blocking handlers share.
    workers: Option<Arc<Semaphore>>,
}

pub(super) struct Permits {
    _own: OwnedSemaphorePermit,
    _worker: Option<OwnedSemaphorePermit>,
}

impl Slots {
    pub(crate) fn new(broker: Arc<Broker>, workers: Option<Arc<Semaphore>>) -> Self {
        Self { own: Arc::new(Semaphore::new(broker.plan.intake.concurrency)), broker, workers }
    }

    /// A message that is to run `alone` takes every slot.
    pub(super) async fn acquire(&self, alone: bool) -> Option<Permits> {
        let wanted = if alone { self.broker.plan.intake.concurrency } else { 1 };
        let _own = self.own.clone().acquire_many_owned(wanted.try_into().ok()?).await.ok()?;
        let _worker = match &self.workers {
            Some(workers) => Some(workers.clone().acquire_owned().await.ok()?),
            None => None,
        };
        Some(Permits { _own, _worker })
    }

    /// Starts the messages, unless one of them is no longer ours.
    pub(super) fn occupy(
        &self,
        permits: Permits,
        keys: impl Iterator<Item = u64> + Clone,
    ) -> Option<Slot> {
        let started = self.broker.ledger.step(|book| {
            let started = book.start(keys);
            book.busy_slots += usize::from(started);
            started
        });
        started.then(|| Slot {
            _permits: permits,
            broker: self.broker.clone(),
            since: Instant::now(),
        })
    }
}

pub(crate) struct Slot {
    _permits: Permits,
    broker: Arc<Broker>,
    since: Instant,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let taken = self.since.elapsed();
        self.broker.ledger.step(|book| {
            book.busy_slots -= 1;
            book.record_pace(taken);
        });
    }
}
