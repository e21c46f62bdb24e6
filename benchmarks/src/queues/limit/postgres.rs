//! One table, and statements that each delete the last batch and lease the next.

use anyhow::Result;
use cloudbridge::postgres::sqlx::{self, Connection, PgConnection, Row};

use super::{batches, body, handle_all};

async fn execute(url: &str, sql: &'static str) -> Result<()> {
    Ok(sqlx::raw_sql(sql).execute(&mut PgConnection::connect(url).await?).await.map(drop)?)
}

pub async fn clear(url: &str) -> Result<()> {
    let sql = "DROP SCHEMA IF EXISTS public, apalis, awa, graphile_worker, pgmq CASCADE; CREATE SCHEMA public; CHECKPOINT";
    execute(url, sql).await
}

pub async fn fill(url: &str, count: u64, batch: u64) -> Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    let table = "CREATE TABLE jobs (id bigserial PRIMARY KEY, queue text, visible_at timestamptz, body bytea);
                 CREATE INDEX ON jobs (queue, visible_at, id)";
    sqlx::raw_sql(table).execute(&mut connection).await?;
    let insert =
        "INSERT INTO jobs (queue, visible_at, body) SELECT 'q', now(), unnest($1::bytea[])";
    for ids in batches(count, batch) {
        let bodies = Vec::from_iter(ids.map(|id| body(id).into_bytes()));
        sqlx::query(insert).bind(bodies).execute(&mut connection).await?;
    }
    Ok(())
}

/// Until this is dropped no vacuum removes a row, as during a `pg_dump`.
pub async fn open_snapshot(url: &str) -> Result<PgConnection> {
    let mut connection = PgConnection::connect(url).await?;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pg_class";
    sqlx::raw_sql(begin).execute(&mut connection).await?;
    Ok(connection)
}

pub async fn rest(url: &str) -> Result<()> {
    execute(url, "ANALYZE").await
}

pub async fn drain(url: String, most: u16) -> Result<u64> {
    let (mut connection, mut leased, mut sum) = (PgConnection::connect(&url).await?, Vec::new(), 0);
    loop {
        let claim = sqlx::query(
            "WITH done AS (DELETE FROM jobs WHERE id = ANY ($1))
             UPDATE jobs SET visible_at = now() + interval '30 s' WHERE id = ANY (ARRAY(
                 SELECT id FROM jobs WHERE queue = 'q' AND visible_at <= now()
                 ORDER BY visible_at, id LIMIT $2 FOR UPDATE SKIP LOCKED
             )) RETURNING id, body",
        );
        let claim = claim.bind(std::mem::take(&mut leased)).bind(i64::from(most));
        let batch = claim.fetch_all(&mut connection).await?;
        if batch.is_empty() {
            return Ok(sum);
        }
        let bodies = batch.iter().map(|row| row.try_get::<&[u8], _>(1));
        let bodies = bodies.collect::<Result<_, _>>()?;
        sum += handle_all(bodies).await?;
        leased = batch.iter().map(|row| row.try_get::<i64, _>(0)).collect::<Result<_, _>>()?;
    }
}
