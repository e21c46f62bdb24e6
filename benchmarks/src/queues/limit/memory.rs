//! A channel, and a task for each message under a semaphore.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use tokio::sync::{Semaphore, mpsc};

use super::{body, handle};
use crate::sample::measure;
use crate::workload;

pub async fn drain(count: u64, concurrency: usize) -> Result<()> {
    let (sender, mut bodies) = mpsc::unbounded_channel();
    (0..count).try_for_each(move |id| sender.send(body(id)))?;
    let (slots, sum) = (Arc::new(Semaphore::new(concurrency)), Arc::new(AtomicU64::new(0)));
    let drain = async move {
        while let Some(body) = bodies.recv().await {
            let (slot, sum) = (slots.clone().acquire_owned().await?, sum.clone());
            tokio::spawn(async move {
                let _slot = slot;
                handle(body).await.map(|id| sum.fetch_add(id, Relaxed))
            });
        }
        let _all = slots.acquire_many(concurrency as u32).await?;
        workload::check(sum.load(Relaxed), count)
    };
    // On a worker, from which spawning is cheaper.
    measure(count, async { tokio::spawn(drain).await? }).await
}
