//! A message as a listener holds it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task;
use std::time::SystemTime;

use cloudbridge_core::queue::Receipt;
use futures_util::task::AtomicWaker;
use tokio::time::Instant;

use crate::CancellationToken;
use crate::support::lock;
use crate::wire::{Reading, Unwrapped};

/// One delivery, shared by all who deal with it.
pub(crate) struct Held {
    pub(crate) id: String,
    pub(crate) receipt: Receipt,
    pub(crate) unwrapped: Unwrapped,
    /// On a listener that takes envelopes.
    pub(crate) reading: Option<Arc<dyn Reading>>,
    /// Of a stream's record.
    pub(crate) shard: Option<Arc<str>>,
    pub(crate) sent_at: Option<SystemTime>,
    /// A stream's record has none of its own, and so the default.
    pub(crate) lease: LeaseView,
}

/// What a worker needs to know of a message's lease, without asking the pump.
#[derive(Default)]
pub(crate) struct LeaseView {
    deadline: Mutex<Option<Instant>>,
    /// Cancelled by the driver if the lease ends with its connection.
    connection: Option<CancellationToken>,
    has_started: AtomicBool,
    is_cancelled: AtomicBool,
    worker: AtomicWaker,
}

impl LeaseView {
    pub(crate) fn new(deadline: Option<Instant>, connection: Option<CancellationToken>) -> Self {
        Self { deadline: Mutex::new(deadline), connection, ..Self::default() }
    }

    pub(crate) fn holds(&self, now: Instant) -> bool {
        let is_over = self.is_cancelled.load(Ordering::Acquire) || self.is_disconnected();
        !is_over && lock(&self.deadline).is_none_or(|deadline| now < deadline)
    }

    pub(crate) fn extend(&self, to: Instant) {
        lock(&self.deadline).iter_mut().for_each(|deadline| *deadline = to.max(*deadline));
    }

    pub(crate) fn has_connection(&self) -> bool {
        self.connection.is_some()
    }

    pub(crate) fn is_disconnected(&self) -> bool {
        self.connection.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    pub(crate) fn start(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    /// For when the lease is lost, or the time to shut down has run out.
    pub(crate) fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Release);
        self.worker.wake();
    }

    /// Whether it is cancelled. If not, this task is woken when it is.
    pub(crate) fn poll_cancelled(&self, context: &task::Context<'_>) -> bool {
        self.worker.register(context.waker());
        self.is_cancelled.load(Ordering::Acquire)
    }
}
