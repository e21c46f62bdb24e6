//! apalis at its fastest: no lock for each task, no events, a poll every 10 ms, and a way around
//! each thing that slows it on a deep backlog.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use apalis::prelude::*;
use redis::IntoConnectionInfo;
use redis::io::tcp::TcpSettings;
use sqlx::postgres::PgPool;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};

use crate::BATCH;
use crate::sample::measure;
use crate::workload::{self, CONCURRENCY, Order};

/// Only there is a larger batch faster, by a quarter.
const POSTGRES_BATCH: usize = 1000;

#[derive(Default)]
struct Tally {
    sum: AtomicU64,
    handled: AtomicU64,
}

// Macros, because the three storages share no trait that is short to name.
macro_rules! config {
    ($Config:ty) => {
        <$Config>::default().queue("jobs").batch_size(BATCH).lock_tasks(false)
    };
}

macro_rules! fill {
    ($storage:expr, $count:expr) => {{
        let mut storage = $storage;
        for orders in crate::tally::batches($count) {
            storage.push_bulk(orders?).await?;
        }
    }};
}

/// A worker that stops has sent its last acknowledgements.
macro_rules! drain {
    ($storage:expr, $count:expr) => {{
        let (tally, count) = (Arc::new(Tally::default()), $count);
        let handler = move |order: Order, tally: Data<Arc<Tally>>, worker: WorkerContext| async move {
            tally.sum.fetch_add(workload::handle(order).await, Relaxed);
            if tally.handled.fetch_add(1, Relaxed) + 1 == count {
                worker.stop()?;
            }
            Ok::<_, BoxDynError>(())
        };
        let backend = $storage.poll_with_interval(Duration::from_millis(10));
        let worker = WorkerBuilder::new("one").backend(backend).data(tally.clone());
        let worker = worker.concurrency(CONCURRENCY).build(handler);
        measure(count, async {
            worker.run().await?;
            workload::check(tally.sum.load(Relaxed), count)
        })
        .await?
    }};
}

pub async fn run(fills: bool, provider: &str, address: &str, count: u64) -> Result<()> {
    let done: Option<i64> = match provider {
        "sqlite" => on_sqlite(fills, address, count).await?,
        "postgres" => on_postgres(fills, address, count).await?,
        "redis" => on_redis(fills, address, count).await?,
        _ => bail!("apalis does not run on {provider}"),
    };
    ensure!(
        done.is_none_or(|done| done.unsigned_abs() == count),
        "only {done:?} were acknowledged"
    );
    Ok(())
}

async fn on_sqlite(fills: bool, file: &str, count: u64) -> Result<Option<i64>> {
    let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
    let pool = SqlitePoolOptions::new().max_connections(1).connect_with(options).await?;
    apalis_sqlite::SqliteStorage::setup(&pool).await?;
    // Its set-up turns syncing off. With that index, an acknowledgement scans the finished rows.
    sqlx::raw_sql("PRAGMA synchronous = FULL; DROP INDEX IF EXISTS LIdx").execute(&pool).await?;
    let storage =
        apalis_sqlite::SqliteStorage::new(&pool).with_config(config!(apalis_sqlite::Config));
    if fills {
        fill!(storage, count);
        sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(&pool).await?;
        return Ok(None);
    }
    drain!(storage, count);
    let done = sqlx::query_scalar("SELECT count(*) FROM Jobs WHERE status = 'Done'");
    Ok(done.fetch_one(&pool).await?)
}

async fn on_postgres(fills: bool, url: &str, count: u64) -> Result<Option<i64>> {
    let pool = PgPool::connect(url).await?;
    apalis_postgres::PostgresStorage::setup(&pool).await?;
    let config = config!(apalis_postgres::Config).batch_size(POSTGRES_BATCH);
    let storage = apalis_postgres::PostgresStorage::new(&pool).with_config(config);
    if fills {
        fill!(storage, count);
        // As on SQLite.
        let tuning = "DROP INDEX apalis.LIdx, apalis.idx_apalis_jobs_lock_by; ANALYZE";
        sqlx::raw_sql(tuning).execute(&pool).await?;
        return Ok(None);
    }
    drain!(storage, count);
    let done = sqlx::query_scalar("SELECT count(*) FROM apalis.jobs WHERE status = 'Done'");
    Ok(done.fetch_one(&pool).await?)
}

async fn on_redis(fills: bool, url: &str, count: u64) -> Result<Option<i64>> {
    let server =
        url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let mut connection = apalis_redis::connect(server).await?;
    let config = config!(apalis_redis::Config).emit_events(false);
    let storage = apalis_redis::RedisStorage::new(connection.clone()).with_config(config.clone());
    if fills {
        fill!(storage, count);
        // It moves all due tasks in one call, which fails at about 8,000.
        let (due, active) = (config.scheduled_jobs_set(), config.active_jobs_list());
        let mut ids = redis::cmd("ZRANGE");
        let ids: Vec<String> = ids.arg(&due).arg(0).arg(-1).query_async(&mut connection).await?;
        redis::pipe().rpush(active, ids).unlink(due).exec_async(&mut connection).await?;
        return Ok(None);
    }
    drain!(storage, count);
    Ok(redis::cmd("SCARD").arg(config.done_jobs_set()).query_async(&mut connection).await?)
}
