//! Looking at a queue without changing it.

use cloudbridge_core::queue::{QueueStats, Stored};
use cloudbridge_core::{Page, store};

use super::row::{read_stored, select_messages};
use super::{catalog, skew};
use crate::error::Outcome;
use crate::schema;
use crate::tx::Tx;

pub(super) fn stats(tx: &Tx<'_>, name: &str) -> Outcome<QueueStats> {
    let backlog = catalog::find(tx, name)?.backlog;
    let mut count = tx.prepare(concat!(
        "SELECT count(*),
                count(CASE WHEN leased_until > ?2 THEN 1 END),
                count(CASE WHEN leased_until IS NULL AND due_at > ?2 AND NOT (?3 AND ",
        skew::has_no_delay!(),
        ") THEN 1 END)
         FROM cloudbridge_messages AS m WHERE backlog = ?1",
    ))?;
    let is_skewed = skew::uncorrected(tx)?.is_some();
    Ok(count.query_row((backlog, tx.now, is_skewed), |row| {
        let column = |index: usize| row.get(index).map(i64::unsigned_abs);
        let (all, in_flight, delayed) = (column(0)?, column(1)?, column(2)?);
        Ok(QueueStats::new(all - in_flight - delayed, in_flight, delayed))
    })?)
}

/// The first page of the messages that were sent after the one with the id `after`.
pub(super) fn peek(tx: &Tx<'_>, name: &str, after: i64) -> Outcome<Page<Stored>> {
    let backlog = catalog::find(tx, name)?.backlog;
    let mut select = tx.prepare(if tx.schema_version()? < schema::WITH_ATTEMPTS {
        select_messages!(attempts "0, 0", "WHERE m.backlog = ?1 AND m.id > ?2 ORDER BY m.id")
    } else {
        select_messages!("WHERE m.backlog = ?1 AND m.id > ?2 ORDER BY m.id")
    })?;
    let messages = select.query_map([backlog, after], read_stored)?;
    Ok(store::try_first_page(messages, |stored| stored.message.size(), |stored| &stored.id)?)
}
