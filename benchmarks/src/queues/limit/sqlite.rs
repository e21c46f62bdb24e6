//! One table, and transactions that each delete the last batch and lease the next.

use anyhow::Result;
use rusqlite::{Connection, TransactionBehavior};

use super::{batches, body, handle_all};

pub fn open(file: &str) -> Result<Connection> {
    let connection = Connection::open(file)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    Ok(connection)
}

pub fn fill(file: &str, count: u64, batch: u64) -> Result<()> {
    let mut connection = open(file)?;
    connection.execute_batch(
        "CREATE TABLE jobs (id INTEGER PRIMARY KEY, queue TEXT, visible_at INTEGER, body TEXT);
         CREATE INDEX due ON jobs (queue, visible_at)",
    )?;
    for mut ids in batches(count, batch) {
        let transaction = connection.transaction()?;
        let mut insert =
            transaction.prepare_cached("INSERT INTO jobs VALUES (NULL, 'q', 0, ?1)")?;
        ids.try_for_each(|id| insert.execute([body(id)]).map(drop))?;
        drop(insert);
        transaction.commit()?;
    }
    Ok(())
}

pub fn rest(file: &str) -> Result<()> {
    Ok(open(file)?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
}

pub async fn drain(file: &str, most: u16) -> Result<u64> {
    let (mut connection, mut leased, mut sum) = (open(file)?, Vec::<i64>::new(), 0);
    loop {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut delete = transaction.prepare_cached("DELETE FROM jobs WHERE id = ?1")?;
        leased.drain(..).try_for_each(|id| delete.execute([id]).map(drop))?;
        let mut claim = transaction.prepare_cached(
            "UPDATE jobs SET visible_at = 30000 WHERE id IN (SELECT id FROM jobs
             WHERE queue = 'q' AND visible_at <= 0 ORDER BY visible_at LIMIT ?1) RETURNING id, body",
        )?;
        let rows = claim.query_map([most], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let batch: Vec<(i64, String)> = rows.collect::<Result<_, _>>()?;
        drop((delete, claim));
        transaction.commit()?;

        if batch.is_empty() {
            return Ok(sum);
        }
        let bodies;
        (leased, bodies) = batch.into_iter().unzip();
        sum += handle_all(bodies).await?;
    }
}
