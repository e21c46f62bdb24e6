//! Listening to a queue. `docs/architecture.md` follows a message through these files.
//!
//! ```text
//!              events                          jobs
//! driver <--> pump --owns--> core --> ready queue --> workers
//!               ^------------- verdicts ----------------+
//! ```

mod adapters;
mod calls;
mod copies;
mod core;
mod dead_letters;
mod health;
mod inbox;
mod job;
pub(crate) mod listener;
pub(crate) mod plan;
mod pump;
mod workers;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

pub use self::adapters::{
    AckProcessor, Acks, BackPressure, BatchSink, BatchedAcks, FanOutSink, GroupingSink,
    OrderedSink, PendingAck, Sink, Started, Work,
};
pub(crate) use self::calls::AckCallback;
pub use self::calls::AckResult;
pub use self::core::Room;
use self::health::Snapshot;
use self::inbox::Inbox;
use self::plan::Plan;
use crate::handler::{Context, Retries, Runner};
use crate::support::{Lifecycle, lock};

/// What one listener's tasks have in common. The state of its messages is not here, but in the core.
pub(crate) struct Shared {
    context: Arc<Context>,
    plan: Arc<Plan>,
    runner: Runner,
    retries: Retries,
    lifecycle: Lifecycle,
    inbox: Inbox,
    /// Messages whose handler is running.
    running: AtomicUsize,
    snapshot: Mutex<Snapshot>,
    published: Notify,
}

impl Shared {
    fn publish(&self, snapshot: Snapshot) {
        *lock(&self.snapshot) = snapshot;
        self.published.notify_waiters();
    }
}
