//! A stream, and round trips that each acknowledge and delete the last batch and read the next.

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, cmd, pipe};

use super::BATCH;
use crate::workload::{self, Order};

pub const URL: &str = "redis://127.0.0.1:24620";

type Entries = Vec<(String, ((), Vec<u8>))>;

async fn connect() -> Result<MultiplexedConnection> {
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    Ok(Client::open(URL)?.get_multiplexed_async_connection_with_config(&patient).await?)
}

pub async fn fill(count: u64) -> Result<()> {
    let mut all = pipe();
    all.cmd("XGROUP").arg(&["CREATE", "jobs", "workers", "0", "MKSTREAM"]);
    for id in 0..count {
        all.cmd("XADD").arg(&["jobs", "*", "body"]).arg(workload::body(id));
    }
    Ok(all.exec_async(&mut connect().await?).await?)
}

pub async fn drain(count: u64) -> Result<()> {
    let (mut connection, mut leased, mut sum) = (connect().await?, Vec::<String>::new(), 0);
    loop {
        let mut trip = pipe();
        if !leased.is_empty() {
            trip.cmd("XACK").arg(&["jobs", "workers"]).arg(&leased).ignore();
            trip.cmd("XDEL").arg("jobs").arg(std::mem::take(&mut leased)).ignore();
        }
        trip.cmd("XREADGROUP").arg(&["GROUP", "workers", "one", "COUNT"]).arg(BATCH);
        trip.arg(&["STREAMS", "jobs", ">"]);
        let (read,): (Vec<((), Entries)>,) = trip.query_async(&mut connection).await?;
        let Some(((), batch)) = read.into_iter().next() else { return workload::check(sum, count) };
        for (id, ((), body)) in batch {
            sum += serde_json::from_slice::<Order>(&body)?.id;
            leased.push(id);
        }
    }
}

pub async fn clear() -> Result<()> {
    Ok(cmd("FLUSHALL").exec_async(&mut connect().await?).await?)
}
