//! Messages to and from AMQP's properties and header table.

mod arrival;
mod attempts;
mod babelqueue;
mod spill;
mod types;
mod value;

use std::collections::BTreeMap;

use cloudbridge_core::queue::Outgoing;
use cloudbridge_core::{Error, ErrorKind, Headers, Result, clock};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, ShortString};
use uuid::Uuid;

pub(crate) use self::arrival::{Arrival, Release};
use self::attempts::RUNS;
use self::spill::SPILLED;
pub(crate) use self::spill::fit;
pub(crate) use self::types::TYPES;
pub(crate) use self::value::as_text;
use crate::declaration::text;
use crate::publish::Publication;
use crate::transport::OPAQUE;

type Table = BTreeMap<ShortString, AMQPValue>;
type Getter = fn(&BasicProperties) -> &Option<ShortString>;
type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

// Messages in flight have these, so a change of meaning needs a new version.
const GROUP: &str = "x-cloudbridge-v1-group";
const SENT_AT: &str = "x-cloudbridge-v1-sent-at";
/// How often the message was delivered before this copy of it was made.
const DELIVERIES: &str = "x-cloudbridge-v1-deliveries";
/// Whether another publisher chose the id. Without it, that is so if there is no [`SENT_AT`].
const KEPT_ID: &str = "x-cloudbridge-v1-kept-id";
/// The latest looks that have copied the message.
const LOOKS: &str = "x-cloudbridge-v1-looks";
/// While the message is delayed, the headers in which the server tells of its earlier deaths.
const DEATHS: &str = "x-cloudbridge-v1-deaths";
/// How often a quorum queue has had the message back.
const RETURNS: &str = "x-delivery-count";
/// Never shown. The server routes by the last two.
const RESERVED: [&str; 13] = [
    GROUP,
    SENT_AT,
    DELIVERIES,
    RUNS,
    KEPT_ID,
    LOOKS,
    DEATHS,
    OPAQUE,
    SPILLED,
    RETURNS,
    "x-acquired-count",
    "CC",
    "BCC",
];

/// The headers that stand for properties.
const PROPERTIES: [(&str, Getter, Setter); 6] = [
    ("amqp-app-id", BasicProperties::app_id, BasicProperties::with_app_id),
    (
        "amqp-content-encoding",
        BasicProperties::content_encoding,
        BasicProperties::with_content_encoding,
    ),
    ("amqp-content-type", BasicProperties::content_type, BasicProperties::with_content_type),
    ("amqp-correlation-id", BasicProperties::correlation_id, BasicProperties::with_correlation_id),
    ("amqp-reply-to", BasicProperties::reply_to, BasicProperties::with_reply_to),
    ("amqp-type", BasicProperties::kind, BasicProperties::with_type),
];

pub(crate) const PERSISTENT: u8 = 2;
const USUAL_FRAME_BYTES: u32 = 128 << 10;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// The lengths and the type of one entry of a table.
const HEADER_OVERHEAD: usize = 6;

pub(crate) fn accepts_header(name: &str, value: &str) -> bool {
    !name.is_empty()
        && short(name).is_some()
        && (value.len() <= MAX_HEADER_BYTES || name == TYPES)
        && !RESERVED.contains(&name)
        && !tells_of_death(name)
}

/// The server writes these when it dead-letters, as it does at each level of a delay.
fn tells_of_death(name: &str) -> bool {
    name == "x-death" || name.starts_with("x-first-death-") || name.starts_with("x-last-death-")
}

fn short(text: &str) -> Option<ShortString> {
    ShortString::try_new(text).ok().filter(|_| !text.contains('\0'))
}

/// The message's id, and what to publish on a connection whose frames have `frame_bytes`.
pub(crate) fn encode(outgoing: Outgoing, frame_bytes: u32) -> Result<(String, Publication)> {
    let Outgoing { mut message, delay, .. } = outgoing;
    let (mut headers, mut table) = (std::mem::take(message.headers_mut()), Table::new());
    let types = headers.remove(TYPES);
    let size = header_bytes(&headers) + message.group().map_or(0, str::len);
    let most = header_room(frame_bytes);
    // A message that was received must be able to become a dead letter, whatever it has.
    if size > most && types.is_none() {
        let problem = format!("the headers have {size} bytes, and the limit is {most}");
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }

    let bound = babelqueue::bind(&mut headers, message.body(), &mut table);
    let mut properties = bound.unwrap_or_else(|| lift(&mut headers));
    for (name, value) in headers {
        let illegal = || Error::new(ErrorKind::InvalidInput, "AMQP cannot carry a header's name");
        table.insert(short(&name).ok_or_else(illegal)?, text(&value));
    }
    if let Some(types) = &types {
        match types::restore(types, &properties, message.body(), &mut table) {
            Some(restored) => properties = restored,
            None => drop(table.insert(TYPES.into(), text(types))),
        }
    }
    table.extend(message.group().map(|group| (GROUP.into(), text(group))));
    let now = clock::epoch_millis(clock::now());
    table.insert(SENT_AT.into(), AMQPValue::LongLongInt(now as i64));
    let id = ensure_id(&mut properties).to_owned();
    let properties = properties.with_delivery_mode(PERSISTENT).with_headers(table.into());
    let mut publication = Publication { body: message.body().clone(), properties, delay };
    if types.is_some() {
        fit(&mut publication, frame_bytes);
    }
    Ok((id, publication))
}

fn header_bytes(headers: &Headers) -> usize {
    headers.iter().map(|(name, value)| name.len() + value.len() + HEADER_OVERHEAD).sum()
}

/// Headers must fit one frame, also with what the server adds, or the connection is closed.
fn header_room(frame_bytes: u32) -> usize {
    frame_bytes as usize / 4 * 3
}

/// Takes out the headers that stand for properties.
fn lift(headers: &mut Headers) -> BasicProperties {
    let mut properties = BasicProperties::default();
    for (name, _, set) in PROPERTIES {
        // As a property, this one would make the message pass for a bound envelope.
        let value = headers.get(name).filter(|value| *value != babelqueue::APP_ID);
        if let Some(value) = value.and_then(|value| short(value)) {
            properties = set(properties, value);
            headers.remove(name);
        }
    }
    properties
}

fn ensure_id(properties: &mut BasicProperties) -> &str {
    if properties.message_id().as_ref().is_none_or(ShortString::is_empty) {
        *properties = std::mem::take(properties).with_message_id(Uuid::new_v4().to_string().into());
    }
    properties.message_id().as_ref().map_or("", ShortString::as_str)
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}
