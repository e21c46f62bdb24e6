//! Removes rows that no call can see any more, in steps that hold the write lock only briefly.

use std::time::{Duration, Instant};

use crate::error::Outcome;
use crate::tx::Tx;
use crate::{column, queue, schema};

const STEP: Duration = Duration::from_millis(10);

// These go one by one. For `WHERE (queue, key) IN (...)`, SQLite would walk through all the ids of
// the queue.
const EXPIRED_IDS: &str =
    "SELECT queue, key FROM cloudbridge_deduplication WHERE expires_at <= ?1 LIMIT 256";
const DELETE_ID: &str =
    "DELETE FROM cloudbridge_deduplication WHERE queue = ?1 AND key IN (?2, CAST(?2 AS TEXT))";
// These go a few at a time, because deleting one means reading all of its pages.
const DELETE_ENTRIES: &str = "DELETE FROM cloudbridge_kv WHERE rowid IN
    (SELECT rowid FROM cloudbridge_kv WHERE expires_at <= ?1 LIMIT 32)";
const DELETE_RECORDS: &str = "DELETE FROM cloudbridge_records WHERE rowid IN
    (SELECT rowid FROM cloudbridge_records WHERE expires_at <= ?1 LIMIT 32)";

/// Whether there is anything to remove.
pub(crate) fn is_needed(tx: &Tx<'_>) -> Outcome<bool> {
    if tx.is_before(schema::WITH_CHUNKS)? {
        return Ok(false);
    }
    let mut garbage = tx.prepare(
        "SELECT 1 FROM cloudbridge_discarded
         UNION ALL SELECT 1 FROM cloudbridge_spent
         UNION ALL SELECT 1 FROM cloudbridge_deduplication WHERE expires_at <= ?1
         UNION ALL SELECT 1 FROM cloudbridge_kv WHERE expires_at <= ?1
         UNION ALL SELECT 1 FROM cloudbridge_records WHERE expires_at <= ?1",
    )?;
    Ok(garbage.exists([tx.now])?)
}

/// Removes some of everything, and returns whether there may be more.
pub(crate) fn step(tx: &Tx<'_>) -> Outcome<bool> {
    Ok(sweep_step(tx)? | repeat(|| prune_expired(tx))?)
}

/// Removes spent bodies and some purged messages, and returns whether there may be more.
pub(crate) fn sweep_step(tx: &Tx<'_>) -> Outcome<bool> {
    queue::delete_spent(tx)?;
    repeat(|| Ok(queue::sweep_discarded(tx, STEP)?))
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

fn prune_expired(tx: &Tx<'_>) -> Outcome<bool> {
    let ids: Vec<(i64, _)> = tx
        .prepare(EXPIRED_IDS)?
        .query_map([tx.now], |row| Ok((row.get(0)?, column::bytes(row, 1)?)))?
        .collect::<rusqlite::Result<_>>()?;
    let mut removed =
        tx.execute(DELETE_ENTRIES, [tx.now])? + tx.execute(DELETE_RECORDS, [tx.now])?;
    for id in ids {
        removed += tx.execute(DELETE_ID, id)?;
    }
    Ok(removed > 0)
}

#[cfg(test)]
mod tests {
    use rusqlite::{Connection, StatementStatus};

    use super::*;

    /// The work of each statement in its first turn, in tables of so many rows, half of them expired.
    fn steps(rows: u32) -> [i32; 4] {
        let mut connection = Connection::open_in_memory().unwrap();
        crate::schema::create(&mut connection).unwrap();
        let fill = format!(
            "CREATE TEMP TABLE t AS
             WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r LIMIT {rows})
             SELECT n, n % 2 * 9e15 AS expiry FROM r;
             INSERT INTO cloudbridge_deduplication SELECT 1, n, n, expiry FROM t;
             INSERT INTO cloudbridge_kv SELECT 't', n, n, expiry, x'' FROM t;
             INSERT INTO cloudbridge_records SELECT 1, 0, n, 0, expiry, '', x'' FROM t"
        );
        connection.execute_batch(&fill).unwrap();
        let (tx, before) = (Tx::new(&connection), connection.total_changes());
        prune_expired(&tx).unwrap();
        assert_eq!(connection.total_changes() - before, 256 + 32 + 32);
        [EXPIRED_IDS, DELETE_ID, DELETE_ENTRIES, DELETE_RECORDS]
            .map(|sql| tx.prepare(sql).unwrap().get_status(StatementStatus::VmStep))
    }

    #[test]
    fn a_step_costs_the_same_in_larger_tables() {
        let small = steps(1000);
        assert!(small.iter().all(|&count| count > 0));
        assert_eq!(steps(10_000), small);
    }
}
