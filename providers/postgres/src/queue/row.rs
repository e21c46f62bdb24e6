//! Messages from their columns.

use std::sync::Arc;

use cloudbridge_core::queue::{Attempts, Receipt, Received, Stored};
use cloudbridge_core::{Message, store};
use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::time::Instant;

use super::time::Timestamp;

/// What the receipts of one receive or pick share. A receipt's place is that of its id.
pub(super) struct Lease {
    /// The oid of its table. Ids start anew in tables that were dropped and created again.
    pub(super) table: i64,
    pub(super) number: i64,
    /// When it ends unless it is extended. With the number, this is the key of its run.
    pub(super) end: Timestamp,
    pub(super) ids: Vec<i64>,
}

/// Reads the first eight columns of a `cloudbridge_delivery`.
pub(super) fn stored(row: &PgRow) -> sqlx::Result<Stored> {
    let id: i64 = row.try_get(0)?;
    let mut message = Message::new(row.try_get::<Vec<u8>, _>(5)?);
    if let Some(json) = row.try_get(4)? {
        *message.headers_mut() = store::read_headers(json);
    }
    if let Some(group) = row.try_get(3)? {
        message = message.with_group(String::from_utf8_lossy(group));
    }
    let mut stored = Stored::new(id.to_string(), message);
    stored.deliveries = Some(row.try_get::<i64, _>(1)?.try_into().unwrap_or(u32::MAX));
    // A count that another program has damaged is none, which errs toward another attempt.
    let count = |column: usize| {
        let count = row.try_get::<Option<i64>, _>(column);
        count.map(|count| count.and_then(|count| count.try_into().ok()).unwrap_or(0))
    };
    stored.attempts = Some(Attempts::new(count(6)?, count(7)?));
    stored.sent_at = Some(row.try_get::<Timestamp, _>(2)?.into());
    Ok(stored)
}

/// The messages of a receive or a pick, oldest first. The last row is about the call as a whole.
pub(super) fn leased(rows: &[PgRow], deadline: Instant) -> sqlx::Result<Vec<Received>> {
    let Some((call, messages @ [_, ..])) = rows.split_last() else { return Ok(Vec::new()) };
    let lease = Arc::new(Lease {
        table: call.try_get("table_oid")?,
        number: call.try_get("lease")?,
        end: call.try_get("leased_until")?,
        ids: call.try_get("ids")?,
    });
    let mut places = Vec::from_iter(lease.ids.iter().copied().zip(0..));
    places.sort_unstable();
    let by_id = messages.iter().map(|row| Ok((row.try_get::<i64, _>(0)?, row)));
    let mut by_id = by_id.collect::<sqlx::Result<Vec<_>>>()?;
    by_id.sort_unstable_by_key(|(id, _)| *id);

    let (mut places, mut leased) = (places.into_iter(), Vec::with_capacity(by_id.len()));
    for (id, row) in by_id {
        let unleased = || sqlx::Error::Decode("a message is not in its lease".into());
        let (_, place) = places.find(|(of, _)| *of == id).ok_or_else(unleased)?;
        leased.push(Received::new(stored(row)?, Receipt::at(lease.clone(), place), Some(deadline)));
    }
    Ok(leased)
}
