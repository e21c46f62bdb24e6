//! Removing the messages of backlogs that were purged.

use rusqlite::Result;

use super::body;
use super::chunk::{Chunk, select_chunks};
use super::editor::Editor;
use crate::tx::Tx;

/// Bodies go a few at a time, because deleting one means reading all of its pages.
const BODIES: usize = 32;

/// Removes a few, and returns whether there may be more.
pub(crate) fn sweep_discarded(tx: &Tx<'_>) -> Result<bool> {
    let backlog: Option<i64> =
        tx.first("SELECT backlog FROM cloudbridge_discarded", [], |row| row.get(0))?;
    let Some(backlog) = backlog else { return Ok(false) };
    let sql = select_chunks!("WHERE backlog = ?1 ORDER BY id");
    let Some(chunk) = tx.first(sql, [backlog], Chunk::read)? else {
        tx.execute("DELETE FROM cloudbridge_discarded WHERE backlog = ?1", [backlog])?;
        return Ok(true);
    };
    let mut editor = Editor::new(tx);
    // Nothing receives from this backlog, so its groups need not be offered again.
    let mut chunk = Chunk { group: None, ..chunk.up_to_date(&mut editor.tallies)? };
    let count = chunk.members.len().min(BODIES);
    body::delete(tx, chunk.members.drain(..count).map(|member| member.id).collect())?;
    editor.save(chunk)?;
    editor.finish().map(|()| true)
}
