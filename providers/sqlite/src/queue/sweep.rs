//! Removing the messages of backlogs that were purged.

use std::time::{Duration, Instant};

use rusqlite::{Error, Result};

use super::body;
use super::chunk::{self, Chunk, select_chunks};
use super::editor::Editor;
use crate::tx::Tx;

/// The bodies of groups interleave. Going through many chunks at once, in the order of the ids,
/// writes each page once and not once for each of its bodies.
const CHUNKS: usize = 1000;
/// Bodies go a few at a time, because deleting one means reading all of its pages.
const BODIES: usize = 32;

/// Removes at least a few, and goes on for about `time`. Returns whether there may be more.
pub(crate) fn sweep_discarded(tx: &Tx<'_>, time: Duration) -> Result<bool> {
    let backlog: Option<i64> =
        tx.first("SELECT backlog FROM cloudbridge_discarded", [], |row| row.get(0))?;
    let Some(backlog) = backlog else { return Ok(false) };
    let mut editor = Editor::new(tx);
    let chunks = oldest_chunks(tx, backlog)?.into_iter();
    let chunks: Vec<_> =
        chunks.map(|it| it.up_to_date(&mut editor.tallies)).collect::<Result<_>>()?;
    let mut ids = Vec::from_iter(chunks.iter().flat_map(|it| &it.members).map(|member| member.id));
    ids.sort();

    let (started, mut last_deleted) = (Instant::now(), i64::MIN);
    for some in ids.chunks(BODIES) {
        body::delete(tx, some.to_vec())?;
        last_deleted = some[some.len() - 1];
        if started.elapsed() >= time {
            break;
        }
    }
    for mut chunk in chunks {
        let count = chunk.members.partition_point(|member| member.id <= last_deleted);
        if count > 0 || chunk.members.is_empty() {
            chunk.members.drain(..count);
            // Nothing receives from this backlog, so its groups need not be offered again.
            editor.save(Chunk { group: None, ..chunk })?;
        }
    }
    editor.finish()?;
    tx.execute(
        "DELETE FROM cloudbridge_discarded WHERE backlog = ?1
         AND NOT EXISTS (SELECT 1 FROM cloudbridge_chunks WHERE backlog = ?1)",
        [backlog],
    )?;
    Ok(true)
}

/// Those that can interleave with the oldest. A damaged one is dropped, or it would stop every later
/// purge and all housekeeping.
fn oldest_chunks(tx: &Tx<'_>, backlog: i64) -> Result<Vec<Chunk>> {
    let (mut chunks, mut damaged) = (Vec::<Chunk>::new(), Vec::<i64>::new());
    let mut select = tx.prepare(select_chunks!("WHERE backlog = ?1 ORDER BY id"))?;
    let rows = select.query_map([backlog], |row| Ok((row.get(1)?, Chunk::read(row))))?;
    for row in rows.take(CHUNKS) {
        match row? {
            (id, _) if chunks.first().is_some_and(|it| it.id < chunk::earliest_with(id)) => break,
            (_, Ok(chunk)) => chunks.push(chunk),
            (id, Err(Error::FromSqlConversionFailure(..) | Error::InvalidColumnType(..))) => {
                damaged.push(id);
            }
            (_, Err(error)) => return Err(error),
        }
    }
    for id in damaged {
        tracing::warn!(
            "row {id} of cloudbridge_chunks is damaged, so the purge has left the bodies of its \
             messages in cloudbridge_bodies; they are never delivered"
        );
        tx.execute("DELETE FROM cloudbridge_chunks WHERE backlog = ?1 AND id = ?2", [backlog, id])?;
    }
    Ok(chunks)
}
