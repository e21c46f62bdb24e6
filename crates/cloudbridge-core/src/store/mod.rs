//! What the drivers share whose queues are CloudBridge's own design, laid out in a general store:
//! memory, SQLite, PostgreSQL and Redis. With this they have the same limits and the same words.

pub mod shards;

use std::any::Any;
use std::convert::Infallible;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::headers::UNREADABLE;
use crate::kv::{Condition, Version};
use crate::queue::{QueueSpec, Receipt, Stored};
use crate::{
    AttemptStorage, Capabilities, Cursor, Error, ErrorKind, Headers, Message, Page, Result,
    Support, clock,
};

/// The largest message or value.
pub const MAX_BYTES: usize = 16 << 20;
/// The most entries in one send, receive or settle.
pub const MAX_BATCH: usize = 1000;
/// How long a deduplication id is remembered.
pub const DEDUPLICATION_WINDOW: Duration = Duration::from_secs(5 * 60);
/// The most items on a page.
pub const PAGE_ITEMS: usize = 1000;
/// A page ends with the item that brings it to this size.
pub const PAGE_BYTES: usize = 4 << 20;

/// The name of the queue of `spec`, if it is a legal one.
pub fn queue_name<'a>(provider: &str, spec: &'a QueueSpec) -> Result<&'a str> {
    if spec.subscription.is_some() {
        let problem =
            format!("the {provider} provider has no topics; remove the `subscription` key");
        return Err(Error::new(ErrorKind::Unsupported, problem));
    }
    let name = &spec.destination;
    if !(1..=255).contains(&name.len()) || name.contains(char::is_control) {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            "a queue name must have 1 to 255 bytes and no control characters",
        ));
    }
    Ok(name)
}

/// What such a queue can do.
pub fn capabilities(ordered: bool) -> Capabilities {
    let mut capabilities = Capabilities {
        delay: Support::Native,
        ordering: if ordered { Support::Native } else { Support::Unsupported },
        deduplication: Support::Native,
        peek: Support::Native,
        counts_deliveries: true,
        uncounted_release: true,
        attempts: AttemptStorage::InPlace,
        limits_groups: ordered,
        picks: true,
        interruptible_receive: true,
        exact_stats: true,
        // An entry fails alone only for what the engine has checked, or for the whole group.
        stops_group_at_failure: true,
        ..Capabilities::default()
    };
    let limits = &mut capabilities.limits;
    limits.max_message_bytes = MAX_BYTES;
    limits.max_send_batch = MAX_BATCH;
    limits.max_send_bytes = MAX_BYTES;
    limits.parallel_sends = 1;
    limits.max_receive_batch = MAX_BATCH;
    limits.max_receive_wait = Duration::from_secs(60 * 60);
    limits.max_settle_batch = MAX_BATCH;
    limits.max_delay = clock::FOREVER;
    limits.max_release_delay = clock::FOREVER;
    limits.max_lease = clock::FOREVER;
    capabilities
}

/// Refuses a `"message"` or a `"value"` of more than [`MAX_BYTES`].
pub fn check_size(what: &str, size: usize) -> Result<()> {
    if size > MAX_BYTES {
        let problem = format!("the {what} has {size} bytes; the limit is {MAX_BYTES}");
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }
    Ok(())
}

/// Checks a message's size and group. An open queue may have been created anew, with the other kind
/// of ordering, since the engine read its capabilities.
pub fn check_message(message: &Message, ordered: bool) -> Result<()> {
    check_size("message", message.size())?;
    let problem = match (ordered, message.group()) {
        (true, None) => "the queue is ordered, so each message needs a group",
        (false, Some(_)) => "the queue is not ordered, so a message cannot have a group",
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::InvalidInput, problem))
}

/// Fails with `Conflict` unless `condition` holds for a key that is at the version `current`.
pub fn check_condition(condition: &Condition, current: Option<&Version>) -> Result<()> {
    let problem = match (condition, current) {
        (Condition::Absent, Some(_)) => "the key already exists",
        (Condition::Version(_), None) => "the key does not exist",
        (Condition::Version(wanted), Some(current)) if wanted != current => {
            "the key has changed since that version; read it again"
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Conflict, problem))
}

/// The ids of messages that a peek has shown.
pub fn ids_of(messages: &[Stored]) -> Vec<i64> {
    messages.iter().filter_map(|stored| stored.id.parse().ok()).collect()
}

/// The error of any call on a queue that is not there.
pub fn no_such_queue() -> Error {
    Error::new(ErrorKind::NotFound, "the queue does not exist")
}

/// The error of an action on a delivery that is over.
pub fn lease_lost() -> Error {
    Error::new(ErrorKind::LeaseLost, "the message was delivered again or already settled")
}

/// The error of an action that [`capabilities`] does not claim.
pub fn unclaimed_action() -> Error {
    let problem = "this provider can only acknowledge, release or extend a message";
    Error::new(ErrorKind::Unsupported, problem)
}

/// The driver's own value in a receipt.
pub fn lease_in<T: Any>(receipt: &Receipt) -> Result<&T> {
    let foreign = || Error::new(ErrorKind::InvalidInput, "the receipt is from another provider");
    receipt.get().ok_or_else(foreign)
}

/// The id after which a peek goes on; 0 at the start.
pub fn peek_position(from: Option<Cursor>) -> Result<i64> {
    from.map_or(Ok(0), |cursor| cursor.as_str().parse()).map_err(|error| {
        Error::new(ErrorKind::InvalidInput, "the cursor is not from a peek").with_source(error)
    })
}

/// A message's headers as a JSON object, or `None` if it has none.
pub fn headers_json(message: &Message) -> Option<String> {
    let pairs = message.headers().iter().map(|(name, value)| (name, value.as_str()));
    (pairs.len() > 0).then(|| serde_json::Value::from_iter(pairs).to_string())
}

/// The inverse of [`headers_json`]. Anything else becomes the one header [`UNREADABLE`], so that
/// a damaged message is set aside whole and stops no other.
pub fn read_headers(json: &[u8]) -> Headers {
    serde_json::from_slice(json)
        .unwrap_or_else(|_| Headers::from([(UNREADABLE.to_owned(), BASE64_STANDARD.encode(json))]))
}

/// The first page of `all`, which ends with the item that fills it in count or in bytes.
pub fn first_page<T>(
    all: impl IntoIterator<Item = T>,
    size: impl Fn(&T) -> usize,
    position: impl Fn(&T) -> &str,
) -> Page<T> {
    let Ok(page) = try_first_page(all.into_iter().map(Ok::<T, Infallible>), size, position);
    page
}

/// [`first_page`] of items that can fail to be read.
pub fn try_first_page<T, E>(
    all: impl IntoIterator<Item = Result<T, E>>,
    size: impl Fn(&T) -> usize,
    position: impl Fn(&T) -> &str,
) -> Result<Page<T>, E> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    for item in all {
        let item = item?;
        bytes += size(&item);
        let is_full = items.len() + 1 == PAGE_ITEMS || bytes >= PAGE_BYTES;
        let next = is_full.then(|| Cursor::new(position(&item)));
        items.push(item);
        if is_full {
            return Ok(Page::new(items, next));
        }
    }
    Ok(Page::new(items, None))
}
