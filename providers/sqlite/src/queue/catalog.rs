//! Which queues exist.

use cloudbridge_core::store;

use crate::error::{Failure, Outcome};
use crate::tx::Tx;

pub(super) struct QueueRow {
    pub(super) id: i64,
    pub(super) ordered: bool,
    pub(super) backlog: i64,
}

pub(super) fn list(tx: &Tx<'_>) -> Outcome<Vec<String>> {
    let mut select = tx.prepare("SELECT name FROM cloudbridge_queues ORDER BY name")?;
    Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) fn find(tx: &Tx<'_>, name: &str) -> Outcome<QueueRow> {
    tx.first(
        "SELECT id, ordered, backlog FROM cloudbridge_queues WHERE name = ?1",
        [name],
        |row| Ok(QueueRow { id: row.get(0)?, ordered: row.get(1)?, backlog: row.get(2)? }),
    )?
    .ok_or_else(not_found)
}

pub(super) fn not_found() -> Failure {
    Failure::Refused(store::no_such_queue())
}

pub(super) fn create(tx: &Tx<'_>, name: &str, ordered: bool) -> Outcome<()> {
    if !tx.prepare("SELECT 1 FROM cloudbridge_queues WHERE name = ?1")?.exists([name])? {
        tx.execute(
            "INSERT INTO cloudbridge_queues (name, id, ordered, backlog) VALUES (?1, ?2, ?3, ?2)",
            (name, tx.reserve("last_backlog", 1)?, ordered),
        )?;
    }
    Ok(())
}

/// Empties the queue in one step of any size, and leaves the rows to housekeeping.
pub(super) fn purge(tx: &Tx<'_>, name: &str) -> Outcome<()> {
    discard_backlog(tx, name)?;
    let backlog = tx.reserve("last_backlog", 1)?;
    tx.execute("UPDATE cloudbridge_queues SET backlog = ?2 WHERE name = ?1", (name, backlog))?;
    Ok(())
}

pub(super) fn delete(tx: &Tx<'_>, name: &str) -> Outcome<()> {
    discard_backlog(tx, name)?;
    tx.execute("DELETE FROM cloudbridge_queues WHERE name = ?1", [name])?;
    Ok(())
}

fn discard_backlog(tx: &Tx<'_>, name: &str) -> Outcome<()> {
    let backlog = find(tx, name)?.backlog;
    tx.execute("INSERT INTO cloudbridge_discarded (backlog) VALUES (?1)", [backlog])?;
    Ok(())
}
