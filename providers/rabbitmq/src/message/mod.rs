//! Messages to and from AMQP's properties and header table.

mod babelqueue;
mod value;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use cloudbridge_core::queue::{Outgoing, Stored};
use cloudbridge_core::{Bytes, Error, ErrorKind, Headers, Message, Result, clock};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, ShortString};
use uuid::Uuid;

use crate::declaration::text;
use crate::delay;
use crate::publish::Publication;

type Table = BTreeMap<ShortString, AMQPValue>;
type Getter = fn(&BasicProperties) -> &Option<ShortString>;
type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

// Messages in flight have these, so a change of meaning needs a new version.
const GROUP: &str = "x-cloudbridge-v1-group";
const SENT_AT: &str = "x-cloudbridge-v1-sent-at";
/// How often the message was delivered before this copy of it was made.
const DELIVERIES: &str = "x-cloudbridge-v1-deliveries";
/// How often a quorum queue has had the message back.
const RETURNS: &str = "x-delivery-count";
/// Never shown. The server routes by the last two.
const RESERVED: [&str; 7] = [GROUP, SENT_AT, DELIVERIES, RETURNS, "x-acquired-count", "CC", "BCC"];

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

const PERSISTENT: u8 = 2;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// The lengths and the type of one entry of a table.
const HEADER_OVERHEAD: usize = 6;

pub(crate) fn accepts_header(name: &str, value: &str) -> bool {
    !name.is_empty()
        && short(name).is_some()
        && value.len() <= MAX_HEADER_BYTES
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
    // Headers must fit one frame, also with what the server adds, or the connection is closed.
    let size = message.size() - message.body().len() + message.headers().len() * HEADER_OVERHEAD;
    let most = frame_bytes as usize / 4 * 3;
    if size > most {
        let problem = format!("the headers have {size} bytes, and the limit is {most}");
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }

    let (mut headers, mut table) = (std::mem::take(message.headers_mut()), Table::new());
    let bound = babelqueue::bind(&mut headers, message.body(), &mut table);
    let mut properties = bound.unwrap_or_else(|| lift(&mut headers));
    for (name, value) in headers {
        let illegal = || Error::new(ErrorKind::InvalidInput, "AMQP cannot carry a header's name");
        table.insert(short(&name).ok_or_else(illegal)?, text(&value));
    }
    table.extend(message.group().map(|group| (GROUP.into(), text(group))));
    let now = clock::epoch_millis(clock::now());
    table.insert(SENT_AT.into(), AMQPValue::LongLongInt(now as i64));
    let id = ensure_id(&mut properties).to_owned();
    let properties = properties.with_delivery_mode(PERSISTENT).with_headers(table.into());
    Ok((id, Publication { body: message.body().clone(), properties, delay }))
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

/// A message as the server delivered it.
pub(crate) struct Arrival {
    pub(crate) tag: u64,
    /// It went back to a queue that does not say how often.
    pub(crate) has_unknown_returns: bool,
    /// How often it went back to its queue, as far as is known.
    pub(crate) returns: u32,
    body: Bytes,
    properties: BasicProperties,
}

impl Arrival {
    pub(crate) fn new(delivery: Delivery) -> Self {
        let Delivery { delivery_tag: tag, redelivered, mut properties, data, .. } = delivery;
        ensure_id(&mut properties);
        let counted = header(&properties, RETURNS).and_then(value::number).filter(|_| redelivered);
        let returns = counted.and_then(|count| count.try_into().ok()).unwrap_or(redelivered.into());
        let has_unknown_returns = redelivered && counted.is_none();
        Self { tag, has_unknown_returns, returns, body: data.into(), properties }
    }

    pub(crate) fn size(&self) -> usize {
        self.body.len()
    }

    pub(crate) fn group(&self) -> Option<String> {
        header(&self.properties, GROUP).map(value::as_text)
    }

    /// This one included.
    pub(crate) fn deliveries(&self) -> u32 {
        let earlier = header(&self.properties, DELIVERIES).and_then(value::number).unwrap_or(0);
        u32::try_from(earlier).unwrap_or(u32::MAX).saturating_add(self.returns).saturating_add(1)
    }

    fn sent_at(&self) -> Option<SystemTime> {
        let theirs = || self.properties.timestamp().map(|seconds| seconds.saturating_mul(1000));
        let millis = header(&self.properties, SENT_AT).and_then(value::number).or_else(theirs);
        millis.map(clock::from_epoch_millis)
    }

    /// `group` is its group, on an ordered queue.
    pub(crate) fn decode(&self, group: Option<&str>) -> Stored {
        let first_death = header(&self.properties, "x-first-death-queue").map(value::as_text);
        let was_delayed = first_death.is_some_and(|queue| queue.starts_with(delay::PREFIX));
        let is_shown = |name| !(RESERVED.contains(&name) || was_delayed && tells_of_death(name));
        let mut message = Message::new(self.body.clone());
        let headers = message.headers_mut();
        for (name, value) in self.properties.headers().iter().flatten() {
            if is_shown(name.as_str()) {
                headers.insert(name.to_string(), value::as_text(value));
            }
        }
        if !babelqueue::restore(headers, &self.properties) {
            for (name, get, _) in PROPERTIES {
                headers
                    .extend(get(&self.properties).iter().map(|it| (name.into(), it.to_string())));
            }
        }
        if let Some(group) = group {
            message = message.with_group(group);
        }
        let id = self.properties.message_id().as_ref().map(ShortString::to_string);
        let mut stored = Stored::new(id.unwrap_or_default(), message);
        stored.deliveries = group.is_none().then(|| self.deliveries());
        stored.sent_at = self.sent_at();
        stored
    }

    /// What takes its place when it is given back. `counts` is whether this delivery does.
    pub(crate) fn copy(&self, delay: Duration, counts: bool) -> Publication {
        let old = &self.properties;
        let mut table = old.headers().as_ref().map(|it| it.inner().clone()).unwrap_or_default();
        // With its old deaths, the server would drop the copy as one that goes round in circles.
        table.retain(|name, _| {
            let name = name.as_str();
            [GROUP, SENT_AT].contains(&name) || !(RESERVED.contains(&name) || tells_of_death(name))
        });
        let deliveries = self.deliveries() - u32::from(!counts);
        table.insert(DELIVERIES.into(), AMQPValue::LongLongInt(deliveries.into()));
        let retried = counts.then(|| babelqueue::retry(old, &self.body, deliveries, &mut table));
        let body = retried.flatten().unwrap_or_else(|| self.body.clone());

        // Not the user id, which only its owner may send, nor an expiry that would cut a delay short.
        let mut new = BasicProperties::default().with_delivery_mode(PERSISTENT);
        for (_, get, set) in PROPERTIES {
            new = get(old).iter().cloned().fold(new, set);
        }
        new = old.message_id().iter().cloned().fold(new, BasicProperties::with_message_id);
        new = old.priority().iter().copied().fold(new, BasicProperties::with_priority);
        new = old.timestamp().iter().copied().fold(new, BasicProperties::with_timestamp);
        if let Some(expiration) = old.expiration().clone().filter(|_| delay.is_zero()) {
            new = new.with_expiration(expiration);
        }
        Publication { body, properties: new.with_headers(table.into()), delay }
    }
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}
