//! Messages from their columns.

use cloudbridge_core::queue::{Attempts, Stored};
use cloudbridge_core::{Message, clock, store};
use sqlx::Row;
use sqlx::postgres::PgRow;

/// What [`stored`] reads. The argument stands in for the attempts in an older schema.
macro_rules! columns {
    () => {
        $crate::queue::row::columns!("failures, solo_runs")
    };
    ($attempts:literal) => {
        concat!(
            "id, deliveries, (extract(epoch FROM sent_at) * 1000)::bigint, group_name, headers, body, ",
            $attempts
        )
    };
}
pub(super) use columns;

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
    stored.sent_at = Some(clock::from_epoch_millis(row.try_get::<i64, _>(2)?.unsigned_abs()));
    Ok(stored)
}
