//! Checks a send against the queue's capabilities, and shapes it for the driver.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::Outgoing;
use cloudbridge_core::{Capabilities, clock};
use humantime::format_duration;
use uuid::Uuid;

use crate::store::object::ObjectUrl;
use crate::support::fresh_id;
use crate::telemetry::TraceHeaders;
use crate::wire::{self, Format, Unwrapped};
use crate::{Bytes, Error, ErrorKind, Message, Result, headers};

const MAX_ID_BYTES: usize = 1024;

/// How to send one message. These are not part of [`Message`], so forwarding never reuses them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SendOptions {
    pub(crate) delay: Duration,
    pub(crate) deduplication_id: Option<String>,
    /// The id only guards against our own repeats, so a queue that cannot use it goes without.
    pub(crate) is_repeatable: bool,
    /// If the body is an envelope: the queue's name, which is its group unless it has one.
    pub(crate) envelope_of: Option<Arc<str>>,
    /// The trace in which it was written to an outbox.
    pub(crate) trace: Option<Box<TraceHeaders>>,
}

impl SendOptions {
    /// No delay and no deduplication.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the message from listeners for this long. On an ordered queue, the later messages of
    /// its group wait behind it.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Makes the send safe to repeat: within the broker's window, a second message with this id is
    /// accepted and dropped.
    pub fn deduplication_id(mut self, id: impl Into<String>) -> Self {
        self.deduplication_id = Some(id.into());
        self
    }

    pub(crate) fn check_ids(&self, message: &Message) -> Result<()> {
        let mut ids = message.group().into_iter().chain(self.deduplication_id.as_deref());
        if ids.any(|id| !(1..=MAX_ID_BYTES).contains(&id.len())) {
            let problem =
                format!("a group or deduplication id must have 1 to {MAX_ID_BYTES} bytes");
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) enum Draft {
    New(Message, SendOptions),
    /// A dead letter, or a message that is moved. It keeps its group on any queue.
    Copy(Unwrapped),
    /// What could not be encoded. It has a place in its batch, so that it stops its group.
    Refused(Error, Option<String>),
}

impl Draft {
    pub(crate) fn encoded(result: Result<(Message, SendOptions)>, group: Option<String>) -> Self {
        match result {
            Ok((message, options)) => Self::New(message, options),
            Err(error) => Self::Refused(error, group),
        }
    }

    pub(crate) fn refusal(&self) -> Option<Error> {
        if let Self::Refused(error, _) = self { Some(error.clone()) } else { None }
    }

    pub(crate) fn envelope_id(&self) -> Option<&str> {
        let Self::New(message, SendOptions { envelope_of: Some(_), .. }) = self else {
            return None;
        };
        message.header(headers::BQ_MESSAGE_ID)
    }

    pub(crate) fn is_envelope(&self) -> bool {
        match self {
            Self::New(_, options) => options.envelope_of.is_some(),
            Self::Copy(unwrapped) => unwrapped.message.header(headers::BQ_JOB).is_some(),
            Self::Refused(..) => false,
        }
    }

    pub(crate) fn group(&self) -> Option<&str> {
        match self {
            Self::New(message, options) => message.group().or(options.envelope_of.as_deref()),
            Self::Copy(unwrapped) => unwrapped.message.group(),
            Self::Refused(_, group) => group.as_deref(),
        }
    }

    /// The body, unless it stands for another or must go out as it came in.
    pub(crate) fn own_body(&self) -> Option<&Bytes> {
        match self {
            Self::New(message, _) => Some(message.body()),
            Self::Copy(Unwrapped { message, stored_bytes: None, unreadable: None, .. }) => {
                Some(message.body())
            }
            Self::Copy(_) | Self::Refused(..) => None,
        }
    }

    /// Adds the sender's trace to what was prepared, unless that is a copy or has one.
    pub(crate) fn traced(
        &self,
        mut outgoing: Outgoing,
        current: Option<&TraceHeaders>,
        capabilities: &Capabilities,
    ) -> Outgoing {
        if let Self::New(message, options) = self
            && let Some(trace) = options.trace.as_deref().or(current)
            && !TraceHeaders::is_in(message)
        {
            trace.add_if_room(&mut outgoing.message, capabilities);
        }
        outgoing
    }

    /// With `stored_at`, that URL goes out in place of the body.
    pub(crate) fn prepare(
        self,
        capabilities: &Capabilities,
        format: &dyn Format,
        stored_at: Option<&ObjectUrl>,
    ) -> Result<Outgoing> {
        let (mut unwrapped, delay, deduplication_id) = match self {
            Self::Refused(error, _) => return Err(error),
            Self::New(message, mut options) => {
                if options.is_repeatable && !capabilities.deduplication.is_supported() {
                    options.deduplication_id = None;
                }
                let message = bind_envelope(message, &mut options, capabilities)?;
                check(&message, &options, capabilities)?;
                let id =
                    options.deduplication_id.map(|id| wire::legal_id(&id, &capabilities.limits));
                let id = id.or_else(|| capabilities.requires_deduplication_id.then(fresh_id));
                (Unwrapped::new(message), options.delay, id)
            }
            Self::Copy(mut unwrapped) => {
                let due = unwrapped.not_before.take();
                let delay = due.and_then(|due| due.duration_since(clock::now()).ok());
                // Without an id of its own, a queue that deduplicates by content would drop the copy.
                let needs_id =
                    capabilities.deduplication.is_supported() || capabilities.may_deduplicate;
                (unwrapped, delay.unwrap_or_default(), needs_id.then(fresh_id))
            }
        };

        if capabilities.ordering.is_supported() && unwrapped.message.group().is_none() {
            // Some brokers deduplicate only within a group, so a repeat must get the same one.
            let body = capabilities.deduplicates_by_content.then(|| &unwrapped.message.body()[..]);
            if let Some(seed) = deduplication_id.as_deref().map(str::as_bytes).or(body) {
                let group = Uuid::new_v5(&Uuid::NAMESPACE_URL, seed).to_string();
                unwrapped.message = unwrapped.message.with_group(group);
            }
        }
        if let Some(url) = stored_at {
            unwrapped.stored_bytes = Some(unwrapped.message.body().len() as u64);
            unwrapped.message = unwrapped.message.with_body(url.to_string());
        }
        let native_delay = native_part(delay, capabilities)?;
        if native_delay < delay {
            unwrapped.not_before = Some(clock::now() + delay);
        }
        let mut outgoing = Outgoing::new(wire::wrap(unwrapped, capabilities, format)?);
        outgoing.delay = native_delay;
        outgoing.deduplication_id = deduplication_id;
        Ok(outgoing)
    }
}

fn check(message: &Message, options: &SendOptions, capabilities: &Capabilities) -> Result<()> {
    options.check_ids(message)?;
    if message.group().is_some() && !capabilities.ordering.is_supported() {
        return Err(not_ordered());
    }
    if options.deduplication_id.is_some() && !capabilities.deduplication.is_supported() {
        return Err(unsupported(
            "this queue does not deduplicate; send without a deduplication id, and make the \
             handler safe to repeat",
        ));
    }
    Ok(())
}

/// What BabelQueue's bindings ask of a send, if it is of an envelope.
fn bind_envelope(
    mut message: Message,
    options: &mut SendOptions,
    capabilities: &Capabilities,
) -> Result<Message> {
    let Some(queue) = options.envelope_of.as_deref() else { return Ok(message) };
    if capabilities.ordering.is_supported() && message.group().is_none() {
        message = message.with_group(queue);
    }
    if capabilities.requires_deduplication_id && options.deduplication_id.is_none() {
        options.deduplication_id = message.header(headers::BQ_MESSAGE_ID).map(str::to_owned);
    }
    let native = native_part(options.delay, capabilities)?;
    if capabilities.has_babelqueue_peers && native < options.delay {
        return Err(unsupported(format!(
            "an envelope can be delayed for at most {} on this queue, because other BabelQueue \
             consumers would not wait longer",
            format_duration(native)
        )));
    }
    Ok(message)
}

pub(crate) fn not_ordered() -> Error {
    unsupported(
        "the message has a group, but there is no ordered queue of this name; send it without a \
         group, or if the provider keeps order, use a name that ends in .fifo or `ordered: true`",
    )
}

/// Whether listeners can hold back a message that is not due.
pub(crate) fn can_emulate_delay(capabilities: &Capabilities) -> bool {
    !capabilities.limits.max_release_delay.is_zero() && capabilities.limits.max_headers > 0
}

/// How much of `delay` the broker serves. Refuses one that would be cut short.
fn native_part(delay: Duration, capabilities: &Capabilities) -> Result<Duration> {
    let limits = &capabilities.limits;
    let too_long = |why: String| {
        unsupported(format!("a delay of {} is not possible: {why}", format_duration(delay)))
    };
    if delay > clock::FOREVER {
        return Err(too_long("the longest is 30 years".to_owned()));
    }
    if let Some(retention) = limits.retention.filter(|retention| delay >= *retention) {
        let retention = format_duration(retention);
        return Err(too_long(format!("the queue drops messages after {retention}; raise that")));
    }

    let longest = if capabilities.delay.is_supported() { limits.max_delay } else { Duration::ZERO };
    if delay <= longest {
        return Ok(delay);
    }
    if !can_emulate_delay(capabilities) {
        return Err(too_long(format!("the longest on this queue is {}", format_duration(longest))));
    }
    // Each time that a listener gives the message back is a delivery in the broker's eyes.
    let each = limits.max_release_delay.min(limits.max_hold.unwrap_or(Duration::MAX));
    let rounds = (delay - longest).as_nanos().div_ceil(each.as_nanos().max(1));
    match limits.delivery_limit.filter(|_| !capabilities.uncounted_release) {
        Some(limit) if rounds >= limit.into() => Err(too_long(format!(
            "waiting takes {rounds} deliveries, and the queue dead-letters after {limit}; raise that"
        ))),
        _ => Ok(longest),
    }
}

fn unsupported(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, problem)
}
