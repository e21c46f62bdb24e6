//! What every subject drains: JSON messages of 256 bytes, whose handler decodes them and waits once.

use serde::{Deserialize, Serialize};

pub const CONCURRENCY: usize = 64;
pub const BYTES: usize = 256;

#[derive(Clone, Deserialize, Serialize)]
pub struct Order {
    pub id: u64,
    note: String,
}

pub fn body(id: u64, bytes: usize) -> String {
    let start = format!(r#"{{"id":{id},"note":""#);
    [&start, &"x".repeat(bytes - 2 - start.len()), "\"}"].concat()
}

/// What a handler does with its order. It yields, as any handler that does I/O would.
pub async fn handle(order: Order) -> u64 {
    tokio::task::yield_now().await;
    order.id
}

/// Fails unless `sum` is that of the ids below `count`, so that a loss or a repeat spoils the run.
pub fn check(sum: u64, count: u64) -> anyhow::Result<()> {
    anyhow::ensure!(sum == (0..count).sum::<u64>(), "not every message was handled exactly once");
    Ok(())
}
