//! In-memory queues, streams, key-value storage and objects for CloudBridge.
//!
//! Everything runs on tokio's clock, with no thread or background task, so a test with paused time
//! passes through delays, leases and expiries at once. Nothing outlives the process.

mod kv;
mod objects;
mod outbox;
mod provider;
mod queue;
mod stream;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use outbox::MemoryOutbox;
pub use provider::MemoryProvider;

/// Locks `mutex` for one call. No call here waits for I/O, so each one spends some of its task's
/// budget; otherwise a loop of calls would never let another task run.
async fn enter<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    tokio::task::coop::consume_budget().await;
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
