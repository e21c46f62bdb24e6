//! One table, and statements that each delete the last batch and lease the next.

use anyhow::Result;
use cloudbridge::postgres::sqlx::{self, Connection, PgConnection, Row};

use super::BATCH;
use crate::workload::{self, Order};

pub const URL: &str = "postgres://postgres@127.0.0.1:24610/postgres?sslmode=disable";

pub async fn fill(count: u64) -> Result<()> {
    let mut connection = PgConnection::connect(URL).await?;
    let table = "CREATE TABLE jobs (id bigserial PRIMARY KEY, queue text, visible_at timestamptz, body bytea);
                 CREATE INDEX ON jobs (queue, visible_at, id)";
    sqlx::raw_sql(table).execute(&mut connection).await?;
    let insert =
        "INSERT INTO jobs (queue, visible_at, body) SELECT 'q', now(), unnest($1::bytea[])";
    let bodies = Vec::from_iter((0..count).map(|id| workload::body(id).into_bytes()));
    sqlx::query(insert).bind(bodies).execute(&mut connection).await?;
    Ok(sqlx::raw_sql("ANALYZE jobs").execute(&mut connection).await.map(drop)?)
}

pub async fn drain(count: u64) -> Result<()> {
    let (mut connection, mut leased, mut sum) = (PgConnection::connect(URL).await?, Vec::new(), 0);
    loop {
        let claim = sqlx::query(
            "WITH done AS (DELETE FROM jobs WHERE id = ANY ($1))
             UPDATE jobs SET visible_at = now() + interval '30 s' WHERE id = ANY (ARRAY(
                 SELECT id FROM jobs WHERE queue = 'q' AND visible_at <= now()
                 ORDER BY visible_at, id LIMIT $2 FOR UPDATE SKIP LOCKED
             )) RETURNING id, body",
        );
        let claim = claim.bind(std::mem::take(&mut leased)).bind(i64::from(BATCH));
        let batch = claim.fetch_all(&mut connection).await?;
        if batch.is_empty() {
            return workload::check(sum, count);
        }
        for row in batch {
            sum += serde_json::from_slice::<Order>(row.try_get(1)?)?.id;
            leased.push(row.try_get::<i64, _>(0)?);
        }
    }
}

/// Each subject starts with new tables, and with no checkpoint owed for the one before.
pub async fn clear() -> Result<()> {
    let sql = "DROP SCHEMA public CASCADE; CREATE SCHEMA public; CHECKPOINT";
    Ok(sqlx::raw_sql(sql).execute(&mut PgConnection::connect(URL).await?).await.map(drop)?)
}
