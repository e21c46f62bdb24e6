//! The least that a queue can do on each broker, written by hand on the client that our driver uses.
//! A loop has no retries, renews no lease, and except in memory runs a batch's handlers in its own task.

mod memory;
pub mod postgres;
mod rabbitmq;
pub mod redis;
pub mod sqlite;
pub mod sqs;

use std::ops::Range;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::Provider;
use super::job::Site;
use crate::sample::measure;
use crate::workload;

/// What a loop sends at once.
pub const SEND_BATCH: u64 = 256;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub struct Loop {
    batch: u16,
    workers: usize,
}

impl Loop {
    pub fn all(provider: Provider) -> Vec<Self> {
        let shapes: &[_] = match provider {
            Provider::Memory => &[(1, workload::CONCURRENCY)],
            Provider::Sqlite | Provider::Rabbitmq => &[(256, 1), (1000, 1)],
            Provider::Postgres | Provider::Redis | Provider::DurableRedis => {
                &[(256, 1), (1000, 1), (1000, 2)]
            }
            Provider::Sqs => &[(10, 16)],
        };
        shapes.iter().map(|&(batch, workers)| Self { batch, workers }).collect()
    }

    pub fn name(self, provider: Provider) -> String {
        match self {
            _ if provider == Provider::Memory => "A channel, and a task for each".into(),
            Self { batch, workers: 1 } => format!("A loop, {batch} at a time"),
            Self { batch, workers } => format!("{workers} loops, {batch} at a time"),
        }
    }
}

pub async fn clear(site @ Site { provider, address }: &Site) -> Result<()> {
    match provider {
        Provider::Memory | Provider::Sqlite => Ok(()),
        Provider::Postgres => postgres::clear(address).await,
        Provider::Redis => redis::clear(address, false).await,
        Provider::DurableRedis => redis::clear(address, true).await,
        Provider::Rabbitmq => rabbitmq::clear(site).await,
        Provider::Sqs => sqs::clear().await,
    }
}

pub async fn fill(Site { provider, address }: &Site, count: u64, batch: u64) -> Result<()> {
    match provider {
        Provider::Memory => Ok(()),
        Provider::Sqlite => sqlite::fill(address, count, batch),
        Provider::Postgres => postgres::fill(address, count, batch).await,
        Provider::Redis | Provider::DurableRedis => redis::fill(address, count, batch).await,
        Provider::Rabbitmq => rabbitmq::fill(address, count, batch).await,
        Provider::Sqs => sqs::fill(count).await,
    }
}

/// So that a drain does not pay for its backlog's writes.
pub async fn rest(Site { provider, address }: &Site) -> Result<()> {
    match provider {
        Provider::Sqlite => sqlite::rest(address),
        Provider::Postgres => postgres::rest(address).await,
        _ => Ok(()),
    }
}

pub async fn drain(site: &Site, count: u64, Loop { batch, workers }: Loop) -> Result<()> {
    let address = &site.address;
    // Each worker returns the sum of its ids.
    let worker = async |_| match site.provider {
        Provider::Sqlite => sqlite::drain(address, batch).await,
        Provider::Postgres => tokio::spawn(postgres::drain(address.clone(), batch)).await?,
        Provider::Rabbitmq => rabbitmq::drain(address, batch, count).await,
        _ => tokio::spawn(redis::drain(address.clone(), batch)).await?,
    };
    rest(site).await?;
    match site.provider {
        Provider::Memory => memory::drain(count, workers).await,
        Provider::Sqs => measure(count, sqs::drain(count, batch, workers)).await,
        _ => {
            let sums = try_join_all((0..workers).map(worker));
            measure(count, async { workload::check(sums.await?.iter().sum(), count) }).await
        }
    }
}

fn batches(count: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..count).step_by(size as usize).map(move |first| first..count.min(first + size))
}

fn body(id: u64) -> String {
    workload::body(id, workload::BYTES)
}

async fn handle(body: impl AsRef<[u8]>) -> Result<u64> {
    Ok(workload::handle(serde_json::from_slice(body.as_ref())?).await)
}

/// Runs the handlers of a batch at once, and returns the sum of its ids.
async fn handle_all(bodies: Vec<impl AsRef<[u8]>>) -> Result<u64> {
    Ok(try_join_all(bodies.into_iter().map(handle)).await?.iter().sum())
}
