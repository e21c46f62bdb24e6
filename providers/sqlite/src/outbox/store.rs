//! The relay's side. SQLite's write lock keeps claims apart.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::outbox::{
    Claim, Commits, Failed, OutboxStatus, OutboxStore, Record, Row, RowId,
};
use cloudbridge_core::{Error, ErrorKind, Message, Result, async_trait};

use super::{OUTBOX_TABLES, explain_missing_table};
use crate::column;
use crate::database::{Call, Database};
use crate::runs::runs;
use crate::tx::{Millis, Tx};

/// How often to look for commits. SQLite cannot tell another connection of them.
const POLL: Duration = Duration::from_millis(20);

/// Other programs may insert rows, and a value of another type must not stop the relay.
macro_rules! select {
    ($body:literal, $rest:literal) => {
        concat!(
            "SELECT id, queue, group_name, deduplication_id, CAST(delay_ms AS INTEGER),
                    CAST(created_at AS INTEGER), CAST(attempts AS INTEGER), last_error, headers,
                    CAST(format AS INTEGER), ",
            $body,
            " FROM cloudbridge_outbox AS o WHERE ",
            $rest
        )
    };
}

const FAILING: &str = select!("x''", "id > ?1 AND attempts > 0 ORDER BY id LIMIT ?2");
/// It can pass over many rows, so it runs without the write lock.
const FREE: &str = "SELECT id FROM cloudbridge_outbox AS o
    WHERE id > ?1 AND (held_until IS NULL OR held_until <= ?3)
    AND queue NOT IN (SELECT value FROM json_each(?4))
    AND (group_name IS NULL OR (
        NOT EXISTS (SELECT 1 FROM cloudbridge_outbox
                    WHERE queue = o.queue AND group_name = o.group_name AND held_until > ?3)
        AND NOT EXISTS (SELECT 1 FROM cloudbridge_outbox INDEXED BY cloudbridge_outbox_groups
                        WHERE queue = o.queue AND group_name = o.group_name AND id <= ?1)))
    ORDER BY id LIMIT ?2";
const IF_STILL_FREE: &str = select!(
    "body",
    "id BETWEEN ?1 AND ?2 AND (held_until IS NULL OR held_until <= ?3)
    AND (group_name IS NULL OR NOT EXISTS (
        SELECT 1 FROM cloudbridge_outbox
        WHERE queue = o.queue AND group_name = o.group_name AND held_until > ?3))
    ORDER BY id"
);
/// Any error undoes the whole transaction, and OR FAIL spares the statement its own journal.
const HOLD: &str =
    "UPDATE OR FAIL cloudbridge_outbox SET held_until = ?3 WHERE id BETWEEN ?1 AND ?2";

#[derive(Clone)]
pub(crate) struct SqliteOutbox(pub(crate) Arc<Database>);

impl SqliteOutbox {
    async fn read<T: Send + 'static>(&self, call: impl Call<T>) -> Result<T> {
        self.0.read(call).await.map_err(explain_missing_table)
    }

    async fn write<T: Send + 'static>(&self, call: impl Call<T>) -> Result<T> {
        self.0.write(call).await.map_err(explain_missing_table)
    }

    async fn free(&self, claim: &Claim) -> Result<Vec<RowId>> {
        let (after, limit) = (claim.after, claim.limit as i64);
        let except = serde_json::Value::from(claim.except.clone()).to_string();
        self.read(move |tx| {
            let mut free = tx.prepare(FREE)?;
            let ids = free.query_map((after, limit, tx.now, &except), |row| row.get(0))?;
            Ok(ids.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn last_id(&self) -> Result<Option<RowId>> {
        let sql = "SELECT seq FROM sqlite_sequence WHERE name = 'cloudbridge_outbox'";
        self.read(move |tx| Ok(tx.first(sql, [], |row| row.get(0))?)).await
    }
}

#[async_trait]
impl OutboxStore for SqliteOutbox {
    async fn claim(&self, claim: Claim) -> Result<Vec<Row>> {
        // It goes round again only if another relay has just taken all that it found.
        loop {
            let ids = self.free(&claim).await?;
            if ids.is_empty() {
                return Ok(Vec::new());
            }
            let (ids, max_bytes, lease) = (runs(ids), claim.max_bytes, claim.lease);
            let rows = self.0.lease(move |tx| Ok(hold(tx, &ids, max_bytes, lease)?)).await?;
            if !rows.is_empty() {
                return Ok(rows);
            }
        }
    }

    async fn mark_published(&self, ids: &[RowId]) -> Result<()> {
        let ids = runs(ids.to_vec());
        let remove = move |tx: &Tx<'_>| {
            // An operator discards rows that have failed, or that no relay holds.
            let mut delete = tx.prepare(
                "DELETE FROM cloudbridge_outbox WHERE id BETWEEN ?1 AND ?2
                 AND (?3 OR attempts = 0 AND held_until IS NOT NULL)",
            )?;
            let mut may_be_discarded = false;
            for &(first, last) in &ids {
                if delete.execute((first, last, false))? as u64 <= last.abs_diff(first) {
                    may_be_discarded |= delete.execute((first, last, true))? > 0;
                }
            }
            Ok(may_be_discarded)
        };
        if self.write(remove).await? { self.0.scrub().await } else { Ok(()) }
    }

    async fn mark_failed(&self, failures: &[Failed]) -> Result<()> {
        let failures = failures.to_vec();
        self.write(move |tx| {
            for Failed { id, error, wait, .. } in &failures {
                tx.execute(
                    "UPDATE cloudbridge_outbox
                     SET attempts = attempts + 1, last_error = ?2, held_until = ?3 WHERE id = ?1",
                    (id, error, tx.after(*wait)),
                )?;
            }
            Ok(())
        })
        .await
    }

    async fn release(&self, ids: &[RowId]) -> Result<u64> {
        let ids = runs(ids.to_vec());
        self.write(move |tx| {
            let release =
                |&(first, last): &(RowId, RowId)| tx.execute(HOLD, (first, last, None::<Millis>));
            Ok(ids.iter().map(release).sum::<rusqlite::Result<usize>>()? as u64)
        })
        .await
    }

    async fn commits(&self) -> Result<Option<Box<dyn Commits>>> {
        Ok(Some(Box::new(NewRows { last_id: self.last_id().await?, outbox: self.clone() })))
    }

    async fn create_tables(&self) -> Result<()> {
        self.0.create(|tx| Ok(tx.execute_batch(OUTBOX_TABLES)?)).await
    }

    async fn status(&self) -> Result<OutboxStatus> {
        let sql = "SELECT count(*), count(nullif(attempts, 0)), CAST(min(created_at) AS INTEGER) \
                   FROM cloudbridge_outbox";
        self.read(move |tx| {
            let (pending, failing, first): (i64, i64, Option<Millis>) =
                tx.prepare(sql)?.query_row([], |row| row.try_into())?;
            let oldest = first.map(|first| duration(tx.now.saturating_sub(first)));
            Ok(OutboxStatus::new(pending.unsigned_abs(), failing.unsigned_abs(), oldest))
        })
        .await
    }

    async fn failing(&self, after: RowId, limit: usize) -> Result<Vec<Row>> {
        self.read(move |tx| {
            let mut failing = tx.prepare(FAILING)?;
            let rows = failing.query_map((after, limit as i64), |columns| row(columns, tx.now))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }
}

fn hold(
    tx: &Tx<'_>,
    ids: &[(RowId, RowId)],
    max_bytes: usize,
    lease: Duration,
) -> rusqlite::Result<Vec<Row>> {
    let (mut select, mut rows, mut bytes) = (tx.prepare(IF_STILL_FREE)?, Vec::new(), 0);
    for &(first, last) in ids {
        let mut found = select.query_map((first, last, tx.now), |it| row(it, tx.now))?;
        while bytes < max_bytes
            && let Some(row) = found.next().transpose()?
        {
            bytes += row.record.message.body().len();
            rows.push(row);
        }
    }
    for (first, last) in runs(rows.iter().map(|row| row.id).collect()) {
        tx.execute(HOLD, (first, last, tx.after(lease)))?;
    }
    Ok(rows)
}

fn row(columns: &rusqlite::Row<'_>, now: Millis) -> rusqlite::Result<Row> {
    let message = Message::new(column::bytes(columns, 10)?.unwrap_or_default());
    let message = column::text(columns, 2)?.into_iter().fold(message, Message::with_group);
    let text = |index| column::text(columns, index).map(Option::unwrap_or_default);
    let mut record = Record::new(text(1)?, message, text(3)?);
    record.delay = duration(columns.get(4)?);
    let mut row = Row::new(columns.get(0)?, record, duration(now.saturating_sub(columns.get(5)?)));
    row.attempts = columns.get::<_, i64>(6)?.try_into().unwrap_or(0);
    row.last_error = column::text(columns, 7)?;
    // The queue, the group, the deduplication id and the headers.
    for index in [1, 2, 3, 8] {
        if columns.get_ref(index)?.as_bytes().is_ok_and(|bytes| str::from_utf8(bytes).is_err()) {
            let problem =
                format!("its column {} is not UTF-8", columns.as_ref().column_name(index)?);
            row.unreadable = Some(Error::new(ErrorKind::InvalidData, problem));
        }
    }
    let format = columns.get::<_, i64>(9)?.try_into().unwrap_or(i16::MAX);
    Ok(row.with_headers_json(&text(8)?, format))
}

fn duration(millis: Millis) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

struct NewRows {
    outbox: SqliteOutbox,
    last_id: Option<RowId>,
}

#[async_trait]
impl Commits for NewRows {
    async fn next(&mut self) -> Result<()> {
        loop {
            let last_id = self.outbox.last_id().await?;
            if std::mem::replace(&mut self.last_id, last_id) != last_id {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
