//! Removes rows that no call can see any more, in steps that hold the write lock only briefly.

use std::time::{Duration, Instant};

use crate::error::Outcome;
use crate::tx::Tx;

const STEP: Duration = Duration::from_millis(10);

/// Whether there is anything to remove.
pub(crate) fn is_needed(tx: &Tx<'_>) -> Outcome<bool> {
    let mut garbage = tx.prepare(
        "SELECT 1 FROM cloudbridge_discarded
         UNION ALL SELECT 1 FROM cloudbridge_deduplication WHERE expires_at <= ?1
         UNION ALL SELECT 1 FROM cloudbridge_kv WHERE expires_at <= ?1
         UNION ALL SELECT 1 FROM cloudbridge_records WHERE expires_at <= ?1",
    )?;
    Ok(garbage.exists([tx.now])?)
}

/// Removes some of everything.
pub(crate) fn step(tx: &Tx<'_>) -> Outcome<()> {
    repeat(|| Ok(prune_expired(tx)? | sweep_discarded(tx)?)).map(drop)
}

/// Removes some purged messages, and returns whether there may be more.
pub(crate) fn sweep_step(tx: &Tx<'_>) -> Outcome<bool> {
    repeat(|| sweep_discarded(tx))
}

/// Calls `remove_some` until it finds nothing or the step is over, and returns its last answer.
fn repeat(remove_some: impl Fn() -> Outcome<bool>) -> Outcome<bool> {
    let started = Instant::now();
    while remove_some()? {
        if started.elapsed() >= STEP {
            return Ok(true);
        }
    }
    Ok(false)
}

// Values and bodies go a few at a time, because deleting one means reading all of its pages.

fn prune_expired(tx: &Tx<'_>) -> Outcome<bool> {
    let ids = tx.execute(
        "DELETE FROM cloudbridge_deduplication WHERE (queue, key) IN
         (SELECT queue, key FROM cloudbridge_deduplication WHERE expires_at <= ?1 LIMIT 256)",
        [tx.now],
    )?;
    let entries = tx.execute(
        "DELETE FROM cloudbridge_kv WHERE rowid IN
         (SELECT rowid FROM cloudbridge_kv WHERE expires_at <= ?1 LIMIT 32)",
        [tx.now],
    )?;
    let records = tx.execute(
        "DELETE FROM cloudbridge_records WHERE rowid IN
         (SELECT rowid FROM cloudbridge_records WHERE expires_at <= ?1 LIMIT 32)",
        [tx.now],
    )?;
    Ok(ids + entries + records > 0)
}

fn sweep_discarded(tx: &Tx<'_>) -> Outcome<bool> {
    let backlog: Option<i64> =
        tx.first("SELECT backlog FROM cloudbridge_discarded", [], |row| row.get(0))?;
    let Some(backlog) = backlog else { return Ok(false) };
    let ids = tx
        .prepare("SELECT id FROM cloudbridge_messages WHERE backlog = ?1 ORDER BY id LIMIT 32")?
        .query_map([backlog], |row| row.get(0))?
        .collect::<rusqlite::Result<Vec<i64>>>()?;
    let mut delete_body = tx.prepare("DELETE FROM cloudbridge_bodies WHERE id = ?1")?;
    for id in &ids {
        delete_body.execute([id])?;
    }
    match ids.last() {
        Some(&last) => tx.execute(
            "DELETE FROM cloudbridge_messages WHERE backlog = ?1 AND id <= ?2",
            [backlog, last],
        )?,
        None => tx.execute("DELETE FROM cloudbridge_discarded WHERE backlog = ?1", [backlog])?,
    };
    Ok(true)
}
