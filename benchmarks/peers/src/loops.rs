//! honker and pgmq have no workers, so each gets a loop like the hand-written ones.

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use honker::{Database, EnqueueOpts, QueueOpts};
use pgmq::PGMQueueExt;
use sqlx::PgPool;

use crate::sample::measure;
use crate::tally::{self, batches};
use crate::workload::Order;

const BATCH: u16 = 1000;
const POSTGRES_LOOPS: usize = 2;

pub async fn honker(fills: bool, file: &str, count: u64) -> Result<()> {
    let database = Database::open(file)?;
    // Its default is NORMAL.
    database.with_conn(|it| it.execute_batch("PRAGMA synchronous = FULL"))?;
    let queue = database.queue("jobs", QueueOpts::default());
    if fills {
        for orders in batches(count) {
            let transaction = database.transaction()?;
            for order in orders? {
                queue.enqueue_tx(&transaction, &order, EnqueueOpts::default())?;
            }
            transaction.commit()?;
        }
        return Ok(database.with_conn(|it| it.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"))?);
    }
    measure(count, async {
        loop {
            let jobs = queue.claim_batch("one", BATCH.into())?;
            if jobs.is_empty() {
                return tally::all_handled().await;
            }
            let orders = jobs.iter().map(|job| job.payload_as()).collect::<Result<Vec<_>, _>>()?;
            join_all(orders.into_iter().map(tally::handle)).await;
            queue.ack_batch(&Vec::from_iter(jobs.iter().map(|job| job.id)), "one")?;
        }
    })
    .await
}

pub async fn pgmq(fills: bool, url: &str, count: u64) -> Result<()> {
    let pool = PgPool::connect(url).await?;
    let queues = PGMQueueExt::new_with_pool(pool.clone()).await;
    if fills {
        queues.install_sql_from_embedded().await?;
        queues.create("jobs").await?;
        for orders in batches(count) {
            queues.send_batch("jobs", &orders?).await?;
        }
        return Ok(sqlx::raw_sql("ANALYZE").execute(&pool).await.map(drop)?);
    }
    let drain = |queues: PGMQueueExt| async move {
        loop {
            let read = queues.read_batch::<Order, serde_json::Value>("jobs", 30, BATCH.into());
            let (ids, orders): (Vec<_>, Vec<_>) =
                read.await?.into_iter().map(|it| (it.msg_id, it.message)).unzip();
            if ids.is_empty() {
                return anyhow::Ok(());
            }
            join_all(orders.into_iter().map(tally::handle)).await;
            queues.delete_batch("jobs", &ids).await?;
        }
    };
    measure(count, async {
        let loops = (0..POSTGRES_LOOPS).map(|_| tokio::spawn(drain(queues.clone())));
        try_join_all(loops).await?.into_iter().collect::<Result<()>>()?;
        tally::all_handled().await
    })
    .await
}
