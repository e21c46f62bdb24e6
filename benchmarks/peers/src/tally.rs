//! Orders for a peer to send, and the count of those that it has handled.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use tokio::sync::Notify;

use crate::workload::{self, BYTES, Order};

/// What a peer sends at once, and takes at once unless more is faster.
pub const BATCH: usize = 256;

static SUM: AtomicU64 = AtomicU64::new(0);
static HANDLED: AtomicU64 = AtomicU64::new(0);
static WANTED: AtomicU64 = AtomicU64::new(0);
static DONE: Notify = Notify::const_new();

pub fn batches(count: u64) -> impl Iterator<Item = Result<Vec<Order>>> {
    let order = |id| Ok(serde_json::from_str(&workload::body(id, BYTES))?);
    let batch = move |first| (first..count.min(first + BATCH as u64)).map(order).collect();
    (0..count).step_by(BATCH).map(batch)
}

/// Comes before the first handler.
pub fn expect(count: u64) {
    WANTED.store(count, Relaxed);
}

pub async fn handle(order: Order) {
    SUM.fetch_add(workload::handle(order).await, Relaxed);
    if HANDLED.fetch_add(1, Relaxed) + 1 == WANTED.load(Relaxed) {
        DONE.notify_one();
    }
}

/// Waits for the last handler. Fails if an order was lost or repeated.
pub async fn all_handled() -> Result<()> {
    DONE.notified().await;
    workload::check(SUM.load(Relaxed), WANTED.load(Relaxed))
}
