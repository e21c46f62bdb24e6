//! CloudBridge as a subject, on any provider.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use cloudbridge::listener::Health;
use cloudbridge::prelude::*;

use crate::workload::{self, CONCURRENCY, Order};

pub async fn fill(queue: &QueueClient, count: u64) -> Result<()> {
    fill_with(queue, count, |id| (workload::body(id).into(), SendOptions::new())).await
}

pub async fn fill_with(
    queue: &QueueClient,
    count: u64,
    message: impl Fn(u64) -> (Message, SendOptions),
) -> Result<()> {
    const BATCH: u64 = 10_000;
    queue.create().await?;
    for first in (0..count).step_by(BATCH as usize) {
        let messages = (first..count.min(first + BATCH)).map(&message);
        queue.send_batch_with(messages).await.into_iter().try_for_each(|sent| sent.map(drop))?;
    }
    Ok(())
}

/// Returns at the last acknowledgement. The listener is left running, to end with the process.
pub async fn drain(cloud: &Cloud, queue: &str, count: u64, options: ListenerOptions) -> Result<()> {
    let (sum, acknowledged) = (Arc::new(AtomicU64::new(0)), AtomicU64::new(0));
    let done = CancellationToken::new();
    let all_acknowledged = done.clone();
    let options = options.concurrency(CONCURRENCY).on_ack_result(move |results| {
        let more = results.len() as u64;
        if acknowledged.fetch_add(more, Relaxed) + more >= count {
            all_acknowledged.cancel();
        }
    });
    let handler = async |Json(order): Json<Order>, State(sum): State<Arc<AtomicU64>>| {
        sum.fetch_add(order.id, Relaxed);
    };
    let listeners = cloud.listeners().state(sum.clone()).listen(queue, options, handler);
    let running = listeners.start().await?;
    done.cancelled().await;
    let is_sound = |health: &Health| health.is_healthy() || !health.held_groups.is_empty();
    anyhow::ensure!(running.health().iter().all(is_sound), "{running:?}");
    workload::check(sum.load(Relaxed), count)
}
