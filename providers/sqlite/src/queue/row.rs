//! Messages to and from their columns.

use cloudbridge_core::queue::{Attempts, Stored};
use cloudbridge_core::{Message, store};
use rusqlite::{Result, Row};

use super::group::Group;
use crate::column;
use crate::tx::system_time;

/// A query for whole messages, as [`read_stored`] takes them. The state table is `m`. `attempts`
/// gives what stands in for those columns in an older schema.
macro_rules! select_messages {
    (attempts $attempts:literal, $(using $index:literal,)? $rest:literal) => {
        concat!(
            "SELECT m.id, m.group_name, CAST(m.deliveries AS INTEGER), CAST(b.sent_at AS INTEGER),
                    b.headers, b.body, m.lease, ",
            $attempts,
            " FROM cloudbridge_messages m ",
            $("INDEXED BY ", $index,)?
            " LEFT JOIN cloudbridge_bodies b ON b.id = m.id ",
            $rest
        )
    };
    ($(using $index:literal,)? $rest:literal) => {
        select_messages!(attempts "m.failures, m.solo_runs", $(using $index,)? $rest)
    };
}
pub(super) use select_messages;

pub(super) fn read_id(row: &Row<'_>) -> Result<i64> {
    row.get(0)
}

pub(super) fn read_group(row: &Row<'_>) -> Result<Option<Group>> {
    Group::read(row, 1)
}

pub(super) fn read_lease_number(row: &Row<'_>) -> Result<i64> {
    row.get(6)
}

pub(super) fn read_stored(row: &Row<'_>) -> Result<Stored> {
    let id = read_id(row)?;
    let (headers, body) = (column::bytes(row, 4)?, column::bytes(row, 5)?);
    // A message whose body was deleted by hand is set aside like one with damaged headers.
    let headers = if body.is_some() { headers } else { Some(Vec::new()) };
    let mut message = Message::new(body.unwrap_or_default());
    if let Some(json) = headers {
        *message.headers_mut() = store::read_headers(&json);
    }
    if let Some(group) = column::text(row, 1)? {
        message = message.with_group(group);
    }
    let mut stored = Stored::new(id.to_string(), message);
    stored.deliveries = Some(row.get::<_, i64>(2)?.try_into().unwrap_or(u32::MAX));
    // A count that another program has damaged is none, which errs toward another attempt.
    let count = |column| row.get(column).unwrap_or(0);
    stored.attempts = Some(Attempts::new(count(7), count(8)));
    stored.sent_at = row.get::<_, Option<_>>(3)?.map(system_time);
    Ok(stored)
}

/// The first and last of each run of consecutive ids. One statement for a run is much cheaper than
/// one for each row.
pub(super) fn runs(mut ids: Vec<i64>) -> Vec<(i64, i64)> {
    ids.sort_unstable();
    ids.chunk_by(|id, next| next - 1 == *id).map(|run| (run[0], run[run.len() - 1])).collect()
}
