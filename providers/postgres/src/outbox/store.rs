//! The relay's side.

use cloudbridge_core::outbox::{
    Claim, Commits, Failed, OutboxStatus, OutboxStore, Record, Row, RowId,
};
use cloudbridge_core::{Message, Result, async_trait};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, Row as _};

use super::OUTBOX_TABLES;
use crate::database::{Database, Listening, duration, millis};
use crate::error::translate;

/// The first key of our advisory locks: `cbob` in ASCII.
const LOCKS: i32 = 0x6362_6f62;
const COLUMNS: &str = "id, queue, group_name, deduplication_id, delay_ms, attempts, last_error,
    headers, format, (date_part('epoch', clock_timestamp() - created_at) * 1000)::bigint";

pub(crate) struct PostgresOutbox {
    pub(crate) database: Database,
    pub(crate) listens: bool,
}

/// Whether a row of the group of `o` is held. Here and below, the orders leave the planner only the
/// right index, whatever its statistics say of a table that fills and empties.
macro_rules! group_is_held {
    () => {
        "(SELECT held_until FROM cloudbridge_outbox
          WHERE queue = o.queue AND group_name = o.group_name AND held_until > now()
          ORDER BY held_until LIMIT 1) IS NOT NULL"
    };
}

/// It can pass over many rows, so it runs without the lock. A sample of the held groups spares most
/// of those rows the two lookups.
const FREE: &str = concat!(
    "SELECT id FROM cloudbridge_outbox AS o WHERE id > $1 AND CASE
         WHEN held_until > now() OR queue = ANY ($3) THEN false
         WHEN group_name IS NULL THEN true
         WHEN (queue, group_name) IN (
             SELECT queue, group_name FROM (
                 SELECT id, queue, group_name, held_until FROM cloudbridge_outbox
                 WHERE group_name IS NOT NULL AND held_until IS NOT NULL
                 ORDER BY queue, group_name, held_until LIMIT 2000
             ) AS sample WHERE held_until > now() OR id <= $1
         ) THEN false
         WHEN ",
    group_is_held!(),
    " THEN false
         ELSE (SELECT min(id) FROM cloudbridge_outbox) > $1 OR (
             SELECT id FROM cloudbridge_outbox
             WHERE group_name IS NOT NULL AND (queue, group_name) >= (o.queue, o.group_name)
             ORDER BY queue, group_name, id LIMIT 1
         ) > $1
     END ORDER BY id LIMIT $2"
);

/// Holds those of `ids` that are still free. It is one round trip, so that a relay which stalls
/// cannot keep the lock, and has no text of a user's. A lease need not survive a crash.
fn hold_sql(ids: &[RowId], Claim { max_bytes, lease, .. }: &Claim) -> String {
    let (lease, group_is_held) = (millis(*lease), group_is_held!());
    format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = off;
         SELECT pg_advisory_xact_lock({LOCKS}, 'cloudbridge_outbox'::regclass::oid::int);
         WITH free AS (
             SELECT id, sum(octet_length(body)) OVER (ORDER BY id) - octet_length(body) AS before
             FROM cloudbridge_outbox AS o WHERE id = ANY (ARRAY{ids:?}::bigint[])
             AND (held_until IS NULL OR held_until <= now())
             AND (group_name IS NULL OR NOT {group_is_held})
         )
         UPDATE cloudbridge_outbox SET held_until = clock_timestamp() + {lease} * interval '1 ms'
         WHERE id = ANY (ARRAY(SELECT id FROM free WHERE before < {max_bytes}))
         RETURNING {COLUMNS}, body"
    )
}

impl PostgresOutbox {
    async fn try_claim(&self, claim: &Claim) -> Result<Vec<Row>> {
        // It goes round again only if another relay has just taken all that it found.
        loop {
            let free = sqlx::query(FREE).bind(claim.after).bind(claim.limit as i64);
            let ids: Vec<RowId> =
                self.database.all(free.bind(&claim.except), |row| row.try_get(0)).await?;
            if ids.is_empty() {
                return Ok(Vec::new());
            }
            let hold = AssertSqlSafe(hold_sql(&ids, claim));
            // The first is the answer to the lock.
            if let [_, held @ ..] = &self.database.script(hold).await?[..]
                && !held.is_empty()
            {
                return held.iter().map(|held| row(held).map_err(translate)).collect();
            }
        }
    }
}

#[async_trait]
impl OutboxStore for PostgresOutbox {
    async fn claim(&self, claim: Claim) -> Result<Vec<Row>> {
        let mut rows = self.try_claim(&claim).await?;
        rows.sort_unstable_by_key(|row| row.id);
        Ok(rows)
    }

    async fn mark_published(&self, ids: &[RowId]) -> Result<()> {
        let delete = sqlx::query("DELETE FROM cloudbridge_outbox WHERE id = ANY ($1)");
        self.database.rows(delete.bind(ids)).await.map(drop)
    }

    async fn mark_failed(&self, failures: &[Failed]) -> Result<()> {
        let update = sqlx::query(
            "UPDATE cloudbridge_outbox SET attempts = attempts + 1, last_error = f.error,
                 held_until = clock_timestamp() + f.wait * interval '1 ms'
             FROM unnest($1::bigint[], $2::text[], $3::bigint[]) AS f (row_id, error, wait)
             WHERE id = f.row_id",
        )
        .bind(Vec::from_iter(failures.iter().map(|failed| failed.id)))
        .bind(Vec::from_iter(failures.iter().map(|failed| failed.error.as_str())))
        .bind(Vec::from_iter(failures.iter().map(|failed| millis(failed.wait))));
        self.database.rows(update).await.map(drop)
    }

    async fn release(&self, ids: &[RowId]) -> Result<u64> {
        let sql =
            "UPDATE cloudbridge_outbox SET held_until = NULL WHERE id = ANY ($1) RETURNING id";
        Ok(self.database.rows(sqlx::query(sql).bind(ids)).await?.len() as u64)
    }

    async fn commits(&self) -> Result<Option<Box<dyn Commits>>> {
        if !self.listens {
            return Ok(None);
        }
        Ok(Some(Box::new(Listening::start(&self.database, "cloudbridge_outbox").await?)))
    }

    async fn create_tables(&self) -> Result<()> {
        // The statements would lock tables that exist, and bring back a trigger that was dropped.
        let sql = format!(
            "DO $all$ BEGIN
                 PERFORM pg_advisory_xact_lock({LOCKS}, 0);
                 IF (SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()
                     AND tablename IN ('cloudbridge_outbox', 'cloudbridge_inbox')) < 2
                 THEN {OUTBOX_TABLES} END IF;
             END $all$"
        );
        self.database.script(AssertSqlSafe(sql)).await.map(drop)
    }

    async fn status(&self) -> Result<OutboxStatus> {
        let counts = sqlx::query(
            "SELECT count(*), count(nullif(attempts, 0)),
                    (extract(epoch FROM clock_timestamp() - min(created_at)) * 1000)::bigint
             FROM cloudbridge_outbox",
        );
        let (pending, failing, oldest): (i64, i64, Option<i64>) = self
            .database
            .all(counts, |row| FromRow::from_row(row))
            .await?
            .pop()
            .unwrap_or_default();
        Ok(OutboxStatus::new(pending.unsigned_abs(), failing.unsigned_abs(), oldest.map(duration)))
    }

    async fn failing(&self, after: RowId, limit: usize) -> Result<Vec<Row>> {
        let select = sqlx::query(AssertSqlSafe(format!(
            "SELECT {COLUMNS}, ''::bytea AS body FROM cloudbridge_outbox
             WHERE id > $1 AND attempts > 0 ORDER BY id LIMIT $2"
        )));
        self.database.all(select.bind(after).bind(limit as i64), row).await
    }
}

/// Reads [`COLUMNS`], and then the body.
fn row(columns: &PgRow) -> sqlx::Result<Row> {
    let group: Option<String> = columns.try_get(2)?;
    let message = Message::new(columns.try_get::<Vec<u8>, _>(10)?);
    let message = group.into_iter().fold(message, Message::with_group);
    let mut record = Record::new(columns.try_get(1)?, message, columns.try_get(3)?);
    record.delay = duration(columns.try_get(4)?);
    let mut row = Row::new(columns.try_get(0)?, record, duration(columns.try_get(9)?));
    row.attempts = columns.try_get::<i32, _>(5)?.unsigned_abs();
    row.last_error = columns.try_get(6)?;
    Ok(row.with_headers_json(columns.try_get(7)?, columns.try_get(8)?))
}

#[async_trait]
impl Commits for Listening {
    /// It also returns after a lost connection, during which commits may have been missed.
    async fn next(&mut self) -> Result<()> {
        Listening::next(self).await.map(drop)
    }
}
