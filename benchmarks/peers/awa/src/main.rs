//! `awa fill|drain postgres URL COUNT`. A drain prints its sample.

#[path = "../../../src/sample.rs"]
mod sample;
#[path = "../../src/tally.rs"]
mod tally;
#[path = "../../../src/workload.rs"]
mod workload;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use awa::model::insert::params_with;
use awa::{Client, InsertOpts, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use sqlx::postgres::PgPoolOptions;

use self::workload::{CONCURRENCY, Order};

/// awa claims only for idle workers, so more of them stand in for a buffer.
const WORKERS: u32 = 16 * CONCURRENCY as u32;

impl JobArgs for Order {
    fn kind() -> &'static str {
        "order"
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let [_, action, _, url, count] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        bail!("`benchmarks/run` starts this program");
    };
    let (pool, count) =
        (PgPoolOptions::new().max_connections(30).connect(url).await?, count.parse()?);
    let storage = QueueStorage::new(QueueStorageConfig::default())?;
    if action == "fill" {
        awa::migrations::run(&pool).await?;
        storage.install(&pool).await?;
        for orders in tally::batches(count) {
            let jobs = orders?.into_iter().map(|it| params_with(&it, InsertOpts::default()));
            storage.enqueue_params_batch(&pool, &jobs.collect::<Result<Vec<_>, _>>()?).await?;
        }
        return Ok(sqlx::raw_sql("ANALYZE").execute(&pool).await.map(drop)?);
    }
    tally::expect(count);
    let poll_interval = Duration::from_millis(10);
    let queue = QueueConfig { max_workers: WORKERS, poll_interval, ..QueueConfig::default() };
    let handler = |order, _: &_| async move {
        tally::handle(order).await;
        Ok(JobResult::Completed)
    };
    let client = Client::builder(pool.clone())
        .queue("default", queue)
        .register::<Order, _, _>(handler)
        .build()?;
    sample::measure(count, async {
        client.start().await?;
        tally::all_handled().await
    })
    .await?;
    // Its last completions are not timed, since its shutdown also waits for other things.
    client.shutdown(Duration::from_secs(10)).await;
    let done = storage.queue_counts(&pool, "default").await?.terminal;
    ensure!(done.unsigned_abs() == count, "only {done} were acknowledged");
    Ok(())
}
