//! Keeps a message without a delay due when the clock is set back.
//!
//! Ids follow the order of sending, so the newest message tells whether any was sent "in the
//! future". Every write looks before it adds another.

use super::chunk::{self, Chunk, select_chunks};
use super::editor::Editor;
use super::member::Member;
use crate::error::Outcome;
use crate::tx::{Millis, Tx};

/// The chunks after `?2` that may have a message past the id `?3` which is not due at `?4`.
const AHEAD: &str =
    select_chunks!("WHERE backlog = ?1 AND id > ?2 AND last_id > ?3 AND latest > ?4 ORDER BY id");

/// The newest message that [`correct`] has dealt with, and when it did.
#[derive(Clone, Copy, Default)]
pub(crate) struct Corrected {
    id: i64,
    at: Millis,
}

/// Whether the message was sent without a delay, and has had none since.
pub(super) fn has_no_delay(tx: &Tx<'_>, member: &Member) -> rusqlite::Result<bool> {
    let sql = "SELECT 1 FROM cloudbridge_bodies WHERE id = ?1 AND sent_at = ?2";
    tx.prepare(sql)?.exists([member.id, member.due_at])
}

/// The id of the newest message, if the clock has gone back behind it since the last correction.
pub(super) fn uncorrected(tx: &Tx<'_>) -> Outcome<Option<i64>> {
    let sql = "SELECT id, sent_at > ?1 FROM cloudbridge_bodies ORDER BY id DESC LIMIT 1";
    let newest = tx.first(sql, [tx.now], |row| <(i64, bool)>::try_from(row))?;
    let done = tx.context.corrected;
    let is_new = |id| id > done.id || tx.now < done.at;
    Ok(newest.filter(|&(id, is_ahead)| is_ahead && is_new(id)).map(|(id, _)| id))
}

/// Delays, leases and times of sending stay as they are, because it may be this clock that is wrong.
pub(crate) fn correct(tx: &Tx<'_>) -> Outcome<Corrected> {
    let Some(newest) = uncorrected(tx)? else { return Ok(tx.context.corrected) };
    let sql = "SELECT id FROM cloudbridge_bodies WHERE sent_at <= ?1 ORDER BY id DESC LIMIT 1";
    let last_in_time: i64 = tx.first(sql, [tx.now], |row| row.get(0))?.unwrap_or(0);
    let mut queues = tx.prepare("SELECT backlog FROM cloudbridge_queues")?;
    for backlog in queues.query_map([], |row| row.get(0))? {
        let (backlog, mut after) = (backlog?, chunk::earliest_with(last_in_time) - 1);
        while let Some(chunk) =
            tx.first(AHEAD, [backlog, after, last_in_time, tx.now], Chunk::read)?
        {
            after = chunk.id;
            make_due(tx, chunk, last_in_time)?;
        }
    }
    Ok(Corrected { id: newest, at: tx.now })
}

fn make_due(tx: &Tx<'_>, chunk: Chunk, last_in_time: i64) -> rusqlite::Result<()> {
    let mut editor = Editor::new(tx);
    let (mut chunk, mut is_changed) = (chunk.up_to_date(&mut editor.tallies)?, false);
    for member in &mut chunk.members {
        if member.id > last_in_time && member.due_at > tx.now && has_no_delay(tx, member)? {
            (member.due_at, is_changed) = (tx.now, true);
        }
    }
    if is_changed {
        editor.save(chunk)?;
    }
    editor.finish()
}
