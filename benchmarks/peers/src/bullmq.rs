//! BullMQ's own port to Rust, which keeps no finished job.

use anyhow::{Result, bail};
use bullmq::options::RedisConnectionOptions;
use bullmq::types::RemoveOnFinish;
use bullmq::worker::{CancellationToken, WorkerEvent};
use bullmq::{BulkJob, Job, Queue, QueueOptions, Worker, WorkerOptions};

use crate::sample::measure;
use crate::tally::{self, batches};
use crate::workload::CONCURRENCY;

pub async fn run(fills: bool, url: &str, count: u64) -> Result<()> {
    let connection = RedisConnectionOptions { url: url.to_owned(), ..Default::default() };
    if fills {
        let queue =
            Queue::with_options("jobs", QueueOptions { connection, ..Default::default() }).await?;
        for orders in batches(count) {
            queue.add_bulk(orders?.iter().map(|it| BulkJob::new("order", it)).collect()).await?;
        }
        return Ok(());
    }
    let handler = |job: Job, _: CancellationToken| async move {
        tally::handle(serde::Deserialize::deserialize(job.data())?).await;
        Ok::<_, bullmq::Error>(serde_json::Value::Null)
    };
    let options = WorkerOptions {
        connection,
        concurrency: CONCURRENCY,
        remove_on_complete: Some(RemoveOnFinish::Bool(true)),
        ..Default::default()
    };
    measure(count, async {
        let (worker, mut left) = (Worker::with_options("jobs", handler, options).await?, count);
        while left > 0 {
            match worker.next_event().await {
                Some(WorkerEvent::Completed { .. }) => left -= 1,
                Some(WorkerEvent::Failed { error, .. } | WorkerEvent::Error(error)) => bail!(error),
                Some(_) => {}
                None => bail!("the worker has ended"),
            }
        }
        tally::all_handled().await
    })
    .await
}
