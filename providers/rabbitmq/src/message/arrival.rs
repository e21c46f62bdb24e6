//! A message as the server delivered it, and the copy that takes its place when it is given back.

use std::time::{Duration, SystemTime};

use cloudbridge_core::queue::{Attempts, Stored};
use cloudbridge_core::{Bytes, Message, clock};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, ShortString};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    DEATHS, DELIVERIES, GROUP, KEPT_ID, LOOKS, OPAQUE, PERSISTENT, PROPERTIES, RESERVED, RETURNS,
    RUNS, SENT_AT, TYPES, Table, USUAL_FRAME_BYTES, attempts, babelqueue, ensure_id, header,
    header_bytes, header_room, spill, tells_of_death, types, value,
};
use crate::delay;
use crate::publish::Publication;

/// How many looks can run at once and each still know its own copies.
const MAX_LOOKS: usize = 4;

/// How a message is given back. The default changes nothing about it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Release {
    pub(crate) delay: Duration,
    /// Whether this delivery counts.
    pub(crate) counts: bool,
    pub(crate) attempts: Option<Attempts>,
}

pub(crate) struct Arrival {
    pub(crate) tag: u64,
    pub(crate) arrived_at: Instant,
    /// It went back to a queue that does not say how often.
    pub(crate) has_unknown_returns: bool,
    /// How often it went back to its queue, as far as is known.
    pub(crate) returns: u32,
    /// Another publisher chose its id.
    has_foreign_id: bool,
    body: Bytes,
    properties: BasicProperties,
}

impl Arrival {
    pub(crate) fn new(delivery: Delivery) -> Self {
        let Delivery { delivery_tag: tag, redelivered, properties, data, .. } = delivery;
        let counted = header(&properties, RETURNS).and_then(value::number).filter(|_| redelivered);
        let returns = counted.and_then(|count| count.try_into().ok()).unwrap_or(redelivered.into());
        let has_unknown_returns = redelivered && counted.is_none();

        let body = Bytes::from(data);
        let (properties, body) = spill::undo(&properties, &body).unwrap_or((properties, body));
        let mut properties = without_our_deaths(properties);
        let has_foreign_id = match header(&properties, KEPT_ID) {
            Some(is_kept) => is_kept.as_bool() == Some(true),
            None => header(&properties, SENT_AT).is_none() && properties.message_id().is_some(),
        };
        ensure_id(&mut properties);
        let arrived_at = Instant::now();
        Self { tag, arrived_at, has_unknown_returns, returns, has_foreign_id, body, properties }
    }

    pub(crate) fn size(&self) -> usize {
        self.body.len()
    }

    pub(crate) fn group(&self) -> Option<String> {
        header(&self.properties, GROUP).map(value::as_text)
    }

    /// The same on each delivery. Only another publisher's messages can share one, if they are alike.
    pub(crate) fn fingerprint(&self) -> String {
        let sent_at = header(&self.properties, SENT_AT).and_then(value::number);
        // An id that we gave it on arrival is a new one each time.
        let has_id = self.has_foreign_id || sent_at.is_some();
        let id = self.properties.message_id().as_ref().filter(|_| has_id);
        let (id, sent_at) = (id.map_or("", ShortString::as_str), sent_at.unwrap_or(0));
        let of_body = Uuid::new_v5(&Uuid::nil(), &self.body);
        Uuid::new_v5(&of_body, format!("{sent_at} {id}").as_bytes()).simple().to_string()
    }

    /// This one included.
    pub(crate) fn deliveries(&self) -> u32 {
        let earlier = header(&self.properties, DELIVERIES).and_then(value::number).unwrap_or(0);
        u32::try_from(earlier).unwrap_or(u32::MAX).saturating_add(self.returns).saturating_add(1)
    }

    fn attempts(&self) -> Attempts {
        attempts::read(&self.properties, &self.body)
    }

    /// Whether it is a copy that was made for a solo run, and is yet to have that.
    pub(crate) fn has_unused_mark(&self) -> bool {
        let Attempts { failures, solo_runs, .. } = self.attempts();
        solo_runs > 0 && self.deliveries() <= failures.saturating_add(1)
    }

    fn sent_at(&self) -> Option<SystemTime> {
        let theirs = || self.properties.timestamp().map(|seconds| seconds.saturating_mul(1000));
        let millis = header(&self.properties, SENT_AT).and_then(value::number).or_else(theirs);
        millis.map(clock::from_epoch_millis)
    }

    /// `group` is its group, on an ordered queue.
    pub(crate) fn decode(&self, group: Option<String>) -> Stored {
        let mut message = Message::new(self.body.clone());
        let headers = message.headers_mut();
        for (name, value) in self.properties.headers().iter().flatten() {
            if !RESERVED.contains(&name.as_str()) {
                headers.insert(name.to_string(), value::as_text(value));
            }
        }
        let is_envelope = babelqueue::restore(headers, &self.properties);
        if !is_envelope {
            for (name, get, _) in PROPERTIES {
                headers
                    .extend(get(&self.properties).iter().map(|it| (name.into(), it.to_string())));
            }
        }
        let lost =
            types::lost(&self.properties, headers, &self.body, self.has_foreign_id && !is_envelope);
        // The header also marks a message that may be sent on with more headers than a new one.
        if lost.bitmask() != 0 || header_bytes(headers) > header_room(USUAL_FRAME_BYTES) {
            headers.extend(types::to_header(&lost).map(|lost| (TYPES.to_owned(), lost)));
        }
        let is_ordered = group.is_some();
        if let Some(group) = group {
            message = message.with_group(group);
        }
        let id = self.properties.message_id().as_ref().map(ShortString::to_string);
        let mut stored = Stored::new(id.unwrap_or_default(), message);
        stored.deliveries = (!is_ordered).then(|| self.deliveries());
        stored.attempts = (!is_ordered).then(|| self.attempts());
        stored.sent_at = self.sent_at();
        stored
    }

    /// What takes its place when it is given back.
    pub(crate) fn copy(&self, release: Release) -> Publication {
        self.copy_with(release, Table::new())
    }

    /// The same delivery, as its copy would have arrived.
    pub(crate) fn as_if_copied(&self, release: Release) -> Self {
        let Publication { body, properties, .. } =
            self.copy(Release { delay: Duration::ZERO, ..release });
        Self { body, properties, returns: 0, has_unknown_returns: false, ..*self }
    }

    /// A copy that `look` will know again.
    pub(crate) fn copy_for(&self, look: i64) -> Publication {
        let earlier = self.looks().iter().take(MAX_LOOKS - 1).cloned();
        let looks: Vec<_> = std::iter::once(AMQPValue::LongLongInt(look)).chain(earlier).collect();
        let mark = Table::from([(LOOKS.into(), AMQPValue::FieldArray(looks.into()))]);
        self.copy_with(Release::default(), mark)
    }

    pub(crate) fn is_copy_for(&self, look: i64) -> bool {
        self.looks().contains(&AMQPValue::LongLongInt(look))
    }

    fn looks(&self) -> &[AMQPValue] {
        header(&self.properties, LOOKS)
            .and_then(AMQPValue::as_array)
            .map_or(&[], |it| it.as_slice())
    }

    fn copy_with(&self, release: Release, marks: Table) -> Publication {
        let (old, Release { delay, counts, attempts }) = (&self.properties, release);
        let mut table = old.headers().as_ref().map(|it| it.inner().clone()).unwrap_or_default();
        table.retain(|name, _| {
            let name = name.as_str();
            [GROUP, SENT_AT, KEPT_ID, LOOKS, OPAQUE].contains(&name) || !RESERVED.contains(&name)
        });
        table.extend(marks);
        if !delay.is_zero() {
            // The delay queues write these headers too, and would take old ones for a circle.
            let deaths: Table =
                table.extract_if(.., |name, _| tells_of_death(name.as_str())).collect();
            if !deaths.is_empty() {
                table.insert(DEATHS.into(), AMQPValue::FieldTable(deaths.into()));
            }
        }
        if !self.has_foreign_id && !table.contains_key(SENT_AT) {
            table.insert(KEPT_ID.into(), false.into());
        }
        // The engine takes deliveries beyond the failures for crashes. When it stores attempts, it
        // has accounted for those so far.
        let deliveries = attempts.map_or(self.deliveries() - u32::from(!counts), |it| it.failures);
        table.insert(DELIVERIES.into(), AMQPValue::LongLongInt(deliveries.into()));
        let runs = attempts::to_header(attempts.unwrap_or_else(|| self.attempts()), old);
        table.extend(runs.map(|runs| (RUNS.into(), runs)));
        let failures = match attempts {
            Some(attempts) => Some(attempts.failures),
            None if counts => babelqueue::failures(old, &self.body).map(|n| n.saturating_add(1)),
            None => None,
        };
        let raised =
            failures.and_then(|n| babelqueue::with_failures(old, &self.body, n, &mut table));
        let body = raised.unwrap_or_else(|| self.body.clone());

        // Not the user id, which only its owner may send, nor an expiry that would cut a delay short.
        let mut new = BasicProperties::default().with_delivery_mode(PERSISTENT);
        for (_, get, set) in PROPERTIES {
            new = get(old).iter().cloned().fold(new, set);
        }
        new = types::with_scalars(new, old, true);
        if let Some(expiration) = old.expiration().clone().filter(|_| delay.is_zero()) {
            new = new.with_expiration(expiration);
        }
        Publication { body, properties: new.with_headers(table.into()), delay }
    }
}

/// Removes what the delay queues have written, and brings back what was there before.
fn without_our_deaths(properties: BasicProperties) -> BasicProperties {
    let first_death = header(&properties, "x-first-death-queue").map(value::as_text);
    if !first_death.is_some_and(|queue| queue.starts_with(delay::PREFIX)) {
        return properties;
    }
    let mut table = properties.headers().as_ref().map(|it| it.inner().clone()).unwrap_or_default();
    table.retain(|name, _| !tells_of_death(name.as_str()));
    if let Some(AMQPValue::FieldTable(deaths)) = table.remove(DEATHS) {
        table.extend(deaths.inner().clone());
    }
    properties.with_headers(table.into())
}
