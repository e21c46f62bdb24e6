//! The ids that keep a repeated send from adding a second message.

use cloudbridge_core::store::DEDUPLICATION_WINDOW;
use rusqlite::Result;

use crate::tx::Tx;

/// The message that already has `key`. If there is none, `message` gets it.
pub(super) fn claim(tx: &Tx<'_>, queue: i64, key: &str, message: i64) -> Result<Option<i64>> {
    let written = tx.execute(
        "INSERT OR FAIL INTO cloudbridge_deduplication VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (queue, key) DO UPDATE SET message = ?3, expires_at = ?4
         WHERE expires_at <= ?5",
        (queue, key, message, tx.after(DEDUPLICATION_WINDOW), tx.now),
    )?;
    if written > 0 {
        return Ok(None);
    }
    let sql = "SELECT message FROM cloudbridge_deduplication WHERE queue = ?1 AND key = ?2";
    tx.first(sql, (queue, key), |row| row.get(0))
}
