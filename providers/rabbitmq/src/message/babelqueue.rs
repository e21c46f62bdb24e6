//! BabelQueue's binding: an envelope's headers travel as properties and as `x-` headers.

use std::ops::Range;

use cloudbridge_core::headers::{
    self, BQ_JOB, BQ_MESSAGE_ID, BQ_SCHEMA_VERSION, BQ_SOURCE_LANG, BQ_TRACE_ID,
};
use cloudbridge_core::{Bytes, Headers};
use lapin::BasicProperties;
use lapin::types::AMQPValue;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Getter, Setter, Table, short};
use crate::declaration::text;

pub(super) const APP_ID: &str = "babelqueue";
/// Laravel reads this in place of the body's count, so the two must agree.
const ATTEMPTS: &str = "x-attempts";
const PROPERTIES: [(&str, Getter, Setter); 3] = [
    (BQ_JOB, BasicProperties::kind, BasicProperties::with_type),
    (BQ_TRACE_ID, BasicProperties::correlation_id, BasicProperties::with_correlation_id),
    (BQ_MESSAGE_ID, BasicProperties::message_id, BasicProperties::with_message_id),
];
const RENAMED: [(&str, &str); 2] =
    [(BQ_SCHEMA_VERSION, "x-schema-version"), (BQ_SOURCE_LANG, "x-source-lang")];

/// Moves an envelope's headers to `table` and to the properties returned. `None` for other messages.
pub(super) fn bind(
    headers: &mut Headers,
    body: &[u8],
    table: &mut Table,
) -> Option<BasicProperties> {
    if !(headers.contains_key(BQ_JOB) && headers.contains_key(BQ_SCHEMA_VERSION)) {
        return None;
    }
    let mut properties = BasicProperties::default()
        .with_app_id(APP_ID.into())
        .with_content_type("application/json".into())
        .with_content_encoding("utf-8".into());
    for (name, _, set) in PROPERTIES {
        // One that is too long for its property stays a header.
        if let Some(value) = headers.get(name).and_then(|value| short(value)) {
            properties = set(properties, value);
            headers.remove(name);
        }
    }
    for (ours, theirs) in RENAMED {
        headers.remove(theirs);
        if let Some(value) = headers.remove(ours) {
            let value = headers::number(ours, &value).map_or_else(|| text(&value), integer);
            table.insert(theirs.into(), value);
        }
    }
    headers.remove(ATTEMPTS);
    table.insert(ATTEMPTS.into(), integer(attempts_in(body).map_or(0, |(count, _)| count)));
    Some(properties)
}

/// The inverse of [`bind`]. False if the message is not bound.
pub(super) fn restore(headers: &mut Headers, properties: &BasicProperties) -> bool {
    if !is_bound(properties) {
        return false;
    }
    for (name, get, _) in PROPERTIES {
        if let Some(value) = get(properties) {
            headers.entry(name.to_owned()).or_insert_with(|| value.to_string());
        }
    }
    for (ours, theirs) in RENAMED {
        let value = headers.remove(theirs);
        headers.extend(value.map(|value| (ours.to_owned(), value)));
    }
    headers.remove(ATTEMPTS);
    true
}

/// The count in an envelope's body. `None` for other messages.
pub(super) fn failures(properties: &BasicProperties, body: &[u8]) -> Option<u32> {
    let (count, _) = is_bound(properties).then(|| attempts_in(body))??;
    Some(count.max(0).try_into().unwrap_or(u32::MAX))
}

/// An envelope's body with its count raised to `failures`, for the other SDKs, which read it there.
/// No other byte changes. `None` if there is nothing to raise.
pub(super) fn with_failures(
    properties: &BasicProperties,
    body: &[u8],
    failures: u32,
    table: &mut Table,
) -> Option<Bytes> {
    let (before, place) = is_bound(properties).then(|| attempts_in(body))??;
    let attempts = Some(i64::from(failures)).filter(|attempts| *attempts > before.max(0))?;
    let digits = attempts.to_string();
    let body = [body.get(..place.start)?, digits.as_bytes(), body.get(place.end..)?].concat();
    table.insert(ATTEMPTS.into(), integer(attempts));
    Some(body.into())
}

fn is_bound(properties: &BasicProperties) -> bool {
    properties.app_id().as_ref().is_some_and(|id| id.as_str() == APP_ID)
}

/// The envelope's count, and where it is written.
fn attempts_in(body: &[u8]) -> Option<(i64, Range<usize>)> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        attempts: &'a RawValue,
    }
    let digits = serde_json::from_slice::<Envelope<'_>>(body).ok()?.attempts.get();
    let start = digits.as_ptr().addr().checked_sub(body.as_ptr().addr())?;
    Some((digits.parse().ok()?, start..start + digits.len()))
}

/// In 32 bits where it fits, which the AMQP clients of all languages read alike.
fn integer(number: i64) -> AMQPValue {
    number.try_into().map_or(AMQPValue::LongLongInt(number), AMQPValue::LongInt)
}
