//! How queues are declared, and how one that exists was.

use cloudbridge_core::{Error, ErrorKind, Result};
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};

use crate::config::QueueType;
use crate::link::Link;

pub(crate) const QUEUE_TYPE: &str = "x-queue-type";
const SINGLE_ACTIVE_CONSUMER: &str = "x-single-active-consumer";
const DELIVERY_LIMIT: &str = "x-delivery-limit";
/// Of a quorum queue that states none.
const USUAL_DELIVERY_LIMIT: u32 = 20;
/// More than the server compares.
const MAX_ARGUMENTS: usize = 24;

pub(crate) struct Declared {
    pub(crate) order: Order,
    pub(crate) delivery_limit: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Kept,
    None,
    /// The declaration cannot be read, and the configuration does not say.
    Unknown,
}

pub(crate) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

/// By default a queue has no arguments, since BabelQueue's SDKs fail on one that has any.
pub(crate) async fn create(
    link: &Link,
    name: &str,
    kind: Option<QueueType>,
    is_ordered: bool,
) -> Result<()> {
    let mut arguments = FieldTable::default();
    if let Some(kind) = kind {
        let name = if kind == QueueType::Quorum { "quorum" } else { "classic" };
        arguments.insert(QUEUE_TYPE.into(), text(name));
    }
    if is_ordered {
        arguments.insert(SINGLE_ACTIVE_CONSUMER.into(), true.into());
    }
    // At its delivery limit a quorum queue drops a message. Where the server picks the type, only
    // its refusal of this argument shows that it has picked the classic one.
    if kind.map_or(is_ordered, |kind| kind == QueueType::Quorum) {
        let mut unlimited = arguments.clone();
        unlimited.insert(DELIVERY_LIMIT.into(), AMQPValue::LongLongInt(-1));
        match link.declare_queue(name, unlimited).await {
            Err(error) if kind.is_none() && error.kind() == ErrorKind::Conflict => {}
            declared => return declared,
        }
    }
    link.declare_queue(name, arguments).await
}

/// AMQP has no call that reads a queue's arguments. But a declaration that differs is refused with
/// the first difference, and changes nothing, so each refusal teaches one argument.
pub(crate) async fn find(link: &Link, name: &str, is_said_ordered: bool) -> Result<Declared> {
    let mut known = FieldTable::default();
    // Left out, it would match a quorum queue where that type is the default, and teach nothing.
    known.insert(QUEUE_TYPE.into(), text("classic"));
    if is_said_ordered {
        known.insert(SINGLE_ACTIVE_CONSUMER.into(), true.into());
    }
    let mut is_hidden = false;
    for _ in 0..MAX_ARGUMENTS {
        let refusal = match link.declare_queue(name, known.clone()).await {
            Ok(()) => break,
            Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Unauthorized) => {
                error
            }
            Err(error) => return Err(error),
        };
        let Some((argument, value)) = difference(&refusal.to_string()) else {
            if is_said_ordered {
                tracing::warn!(
                    queue = name,
                    "cannot check that the queue has {SINGLE_ACTIVE_CONSUMER}, without which \
                     several listeners do not keep order: {refusal}"
                );
            }
            is_hidden = true;
            break;
        };
        let mut arguments = known.inner().clone();
        arguments.remove(argument.as_str());
        arguments.extend(value.map(|value| (argument.into(), value)));
        known = arguments.into();
    }

    let known = known.inner();
    if known.get(QUEUE_TYPE) == Some(&text("stream")) {
        let problem =
            "it is a stream, which keeps what is acknowledged; use a classic or quorum queue";
        return Err(Error::new(ErrorKind::Unsupported, problem));
    }
    let is_quorum = known.get(QUEUE_TYPE) == Some(&text("quorum"));
    let delivery_limit = match known.get(DELIVERY_LIMIT) {
        Some(AMQPValue::LongLongInt(limit)) => u32::try_from(*limit).ok(),
        _ => is_quorum.then_some(USUAL_DELIVERY_LIMIT),
    };
    if delivery_limit == Some(0) {
        tracing::warn!(
            queue = name,
            "with a {DELIVERY_LIMIT} of 0, a crash drops what was delivered"
        );
    }
    let order = match known.get(SINGLE_ACTIVE_CONSUMER) == Some(&true.into()) {
        true => Order::Kept,
        false if is_hidden => Order::Unknown,
        false => Order::None,
    };
    Ok(Declared { order, delivery_limit })
}

/// The argument that a refusal names, and the value that the queue has for it, if any.
fn difference(refusal: &str) -> Option<(String, Option<AMQPValue>)> {
    let argument = refusal.split_once("inequivalent arg '")?.1.split_once('\'')?.0;
    let current = refusal.rsplit_once(" but current is ")?.1;
    if !argument.starts_with("x-") {
        return None;
    }
    if current == "none" {
        return Some((argument.to_owned(), None));
    }
    let quoted = current.split_once('\'')?.1.strip_suffix('\'')?;
    let (value, kind) = quoted.rsplit_once("' of type '").unwrap_or((quoted, ""));
    let value = match (value.parse(), value.parse()) {
        _ if kind == "longstr" => text(value),
        (Ok(flag), _) => AMQPValue::Boolean(flag),
        (_, Ok(number)) => AMQPValue::LongLongInt(number),
        _ => text(value),
    };
    Some((argument.to_owned(), Some(value)))
}

impl Link {
    pub(crate) async fn declare_queue(&self, name: &str, arguments: FieldTable) -> Result<()> {
        let options = QueueDeclareOptions::durable();
        self.call(|on| async move { on.queue_declare(name.into(), options, arguments).await })
            .await
            .map(drop)
    }

    /// The messages that wait in a queue, without those that consumers have.
    pub(crate) async fn count(&self, name: &str) -> Result<u64> {
        let (options, none) = (QueueDeclareOptions::default().passive(), FieldTable::default());
        let queue =
            self.call(|on| async move { on.queue_declare(name.into(), options, none).await });
        Ok(queue.await?.message_count().into())
    }

    pub(crate) async fn purge(&self, name: &str) -> Result<()> {
        self.call(|on| async move { on.queue_purge(name.into(), Default::default()).await })
            .await
            .map(drop)
    }

    pub(crate) async fn delete_queue(&self, name: &str) -> Result<()> {
        self.call(|on| async move { on.queue_delete(name.into(), Default::default()).await })
            .await
            .map(drop)
    }
}
