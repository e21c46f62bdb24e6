//! Messages to and from their columns.

use cloudbridge_core::queue::Stored;
use cloudbridge_core::{Message, store};
use rusqlite::types::Type;
use rusqlite::{Result, Row};

use crate::tx::system_time;

/// A query for whole messages, as [`read_stored`] takes them. The state table is `m`.
macro_rules! select_messages {
    ($(using $index:literal,)? $rest:literal) => {
        concat!(
            "SELECT m.id, m.group_name, m.deliveries, b.sent_at, b.headers, b.body, m.lease
             FROM cloudbridge_messages m ",
            $("INDEXED BY ", $index,)?
            " CROSS JOIN cloudbridge_bodies b ON b.id = m.id ",
            $rest
        )
    };
}
pub(super) use select_messages;

pub(super) fn read_id(row: &Row<'_>) -> Result<i64> {
    row.get(0)
}

pub(super) fn read_lease_number(row: &Row<'_>) -> Result<i64> {
    row.get(6)
}

pub(super) fn read_stored(row: &Row<'_>) -> Result<Stored> {
    let id = read_id(row)?;
    let mut message = Message::new(row.get::<_, Vec<u8>>(5)?);
    if let Some(json) = row.get::<_, Option<String>>(4)? {
        *message.headers_mut() = store::parse_headers(id, json.as_bytes())
            .map_err(|e| rusqlite::Error::FromSqlConversionFailure(4, Type::Text, e.into()))?;
    }
    if let Some(group) = row.get::<_, Option<String>>(1)? {
        message = message.with_group(group);
    }
    let mut stored = Stored::new(id.to_string(), message);
    stored.deliveries = Some(row.get::<_, i64>(2)?.try_into().unwrap_or(u32::MAX));
    stored.sent_at = Some(system_time(row.get(3)?));
    Ok(stored)
}

/// The first and last of each run of consecutive ids. One statement for a run is much cheaper than
/// one for each row.
pub(super) fn runs(mut ids: Vec<i64>) -> Vec<(i64, i64)> {
    ids.sort_unstable();
    ids.chunk_by(|id, next| next - 1 == *id).map(|run| (run[0], run[run.len() - 1])).collect()
}
