use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::QueueSpec;
use crate::{Headers, Message};

/// A message to send. It has a group exactly when the queue is ordered, and uses only the options
/// that the queue supports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outgoing {
    /// The message as it goes on the wire.
    pub message: Message,
    /// How long until it can be received.
    pub delay: Duration,
    /// A second message with this id, within the broker's window, is dropped.
    pub deduplication_id: Option<String>,
}

impl Outgoing {
    /// A message with no delay and no deduplication id.
    pub fn new(message: Message) -> Self {
        Self { message, delay: Duration::ZERO, deduplication_id: None }
    }
}

/// One poll.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receive {
    /// The most messages to return; at least 1.
    pub max: usize,
    /// A driver that can stops adding messages once their sizes reach this. It returns at least one.
    pub max_bytes: usize,
    /// A driver that can returns at most this many of one group; at least 1.
    pub max_per_group: usize,
    /// A driver that can starts on at most this many groups, and fills the rest of `max` with
    /// their followers; at least 1. It means nothing on a queue that is not ordered.
    pub max_groups: usize,
    /// How long to wait for the first message.
    pub wait: Duration,
    /// Cancelled when the call should return early. Whatever it has leased by then, it returns.
    pub stop: CancellationToken,
    /// Unique within the subscription, except that the retry of a poll whose answer may have
    /// been lost has the same value.
    pub poll_id: u64,
}

impl Receive {
    /// A poll with no limit on bytes or groups.
    pub fn new(max: usize, wait: Duration) -> Self {
        let (stop, [max_bytes, max_per_group, max_groups]) =
            (CancellationToken::new(), [usize::MAX; 3]);
        Self { max, max_bytes, max_per_group, max_groups, wait, stop, poll_id: 0 }
    }
}

/// What listeners have recorded of a message's runs. A delivery count cannot tell this, since a
/// look, a deploy or another message's crash raises it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempts {
    /// How often a handler has failed on it.
    pub failures: u32,
    /// How often in a row it was started alone, on suspicion of killing the process. This is
    /// raised before such a run and cleared after it, so what remains counts crashes.
    pub solo_runs: u32,
}

impl Attempts {
    /// Both counts.
    pub fn new(failures: u32, solo_runs: u32) -> Self {
        Self { failures, solo_runs }
    }
}

/// A message as the broker holds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored {
    /// The broker's id, the same on every delivery.
    pub id: String,
    /// The message.
    pub message: Message,
    /// Deliveries so far, where the broker counts. On a receive it includes that one; on a peek it
    /// is 0 for a message that has never been received.
    pub deliveries: Option<u32>,
    /// What was last stored for it, or the default if nothing was. `None` if the driver cannot keep
    /// attempts for this message.
    pub attempts: Option<Attempts>,
    /// When the broker took it.
    pub sent_at: Option<SystemTime>,
    /// If the broker itself dead-lettered it: from where, as
    /// [`Queue::source_name`](super::Queue::source_name) has it.
    pub source: Option<String>,
}

impl Stored {
    /// A message about which the broker tells nothing more.
    pub fn new(id: String, message: Message) -> Self {
        Self { id, message, deliveries: None, attempts: None, sent_at: None, source: None }
    }
}

/// A leased message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received {
    /// The message and what the broker knows of it.
    pub stored: Stored,
    /// Settles this delivery.
    pub receipt: Receipt,
    /// No later than the moment when another consumer may get the message. `None` if the lease
    /// lasts as long as the connection.
    pub lease_deadline: Option<Instant>,
    /// Cancelled if the driver learns that the lease has ended early, as with its connection.
    pub lease_lost: Option<CancellationToken>,
}

impl Received {
    /// A delivery.
    pub fn new(stored: Stored, receipt: Receipt, lease_deadline: Option<Instant>) -> Self {
        Self { stored, receipt, lease_deadline, lease_lost: None }
    }
}

/// A driver's proof of one delivery, of any type that it likes.
#[derive(Clone)]
pub struct Receipt {
    value: Arc<dyn Any + Send + Sync>,
    place: usize,
}

impl Receipt {
    /// Wraps the driver's own value.
    pub fn new(value: impl Any + Send + Sync) -> Self {
        Self::at(Arc::new(value), 0)
    }

    /// For one of several deliveries that share a value, as those of one lease do.
    pub fn at(shared: Arc<impl Any + Send + Sync>, place: usize) -> Self {
        Self { value: shared, place }
    }

    /// Which of the deliveries that share its value this is.
    pub fn place(&self) -> usize {
        self.place
    }

    /// The driver's own value, or `None` for another driver's receipt.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Receipt(..)")
    }
}

/// What to do with one delivery.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settlement {
    /// The delivery.
    pub receipt: Receipt,
    /// What to do.
    pub action: Action,
    /// What to store for the message in the same step, as
    /// [`Capabilities::attempts`](crate::Capabilities::attempts) says. `None` changes nothing.
    pub attempts: Option<Attempts>,
}

impl Settlement {
    /// Pairs a delivery with an action.
    pub fn new(receipt: Receipt, action: Action) -> Self {
        Self { receipt, action, attempts: None }
    }

    /// Also stores these attempts.
    #[must_use]
    pub fn with_attempts(mut self, attempts: Attempts) -> Self {
        self.attempts = Some(attempts);
        self
    }
}

/// Every action but `Extend` ends the delivery. A driver fails the entry with `Unsupported` for an
/// action that its capabilities do not claim.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Remove the message.
    Ack,
    /// Give the message back. It keeps its place in its group.
    Release {
        /// How long until it can be received again.
        after: Duration,
        /// False if this delivery should not count, where the broker can take it back.
        counts: bool,
    },
    /// Renew the lease.
    Extend {
        /// The length asked for, counted from this call.
        by: Duration,
    },
    /// Move the message to the broker's own dead-letter queue.
    DeadLetter {
        /// Why, as the [`headers`](crate::headers) that the dead letter should have.
        cause: Headers,
    },
    /// In one step, remove the message and send another to a queue that
    /// [`Queue::can_move_to`](super::Queue::can_move_to) allows. If the lease is lost, nothing is sent.
    /// If the other queue is missing or refuses the message, the entry fails and its lease goes on.
    Move {
        /// The other queue.
        to: Box<QueueSpec>,
        /// The message as it goes on that queue's wire.
        message: Box<Message>,
    },
}
