//! graphile_worker, with a local queue and batched completions.

use std::time::Duration;

use anyhow::{Result, ensure};
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use sqlx::PgPool;

use crate::sample::measure;
use crate::tally::{self, batches};
use crate::workload::{CONCURRENCY, Order};

const LOCAL_QUEUE: usize = 1000;

impl TaskHandler for Order {
    const IDENTIFIER: &'static str = "order";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        tally::handle(self).await;
    }
}

pub async fn run(fills: bool, url: &str, count: u64) -> Result<()> {
    let pool = PgPool::connect(url).await?;
    let options = WorkerOptions::default().pg_pool(pool.clone()).define_job::<Order>();
    if fills {
        let (utils, spec) = (options.init().await?.create_utils(), JobSpec::default());
        for orders in batches(count) {
            utils.add_jobs(&Vec::from_iter(orders?.into_iter().map(|it| (it, &spec)))).await?;
        }
        return Ok(sqlx::raw_sql("ANALYZE").execute(&pool).await.map(drop)?);
    }
    let options = (options.concurrency(CONCURRENCY))
        .local_queue(LocalQueueConfig::default().with_size(LOCAL_QUEUE))
        .complete_job_batch_delay(Duration::from_millis(1));
    measure(count, async {
        let worker = options.init().await?;
        // A worker that stops has sent its last completions.
        let stop = async {
            let handled = tally::all_handled().await;
            worker.request_shutdown();
            handled
        };
        let (ran, handled) = tokio::join!(worker.run(), stop);
        ran.map_err(anyhow::Error::from).and(handled)
    })
    .await?;
    let left = sqlx::query_scalar("SELECT count(*) FROM graphile_worker.jobs");
    let left: i64 = left.fetch_one(&pool).await?;
    ensure!(left == 0, "{left} were not acknowledged");
    Ok(())
}
