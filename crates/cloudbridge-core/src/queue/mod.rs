//! The queue contract.
//!
//! Calls are batch-shaped. The outer `Result` is the call's; where it is `Ok`, there is one inner
//! result per entry, in the entries' order. The engine never passes an empty batch or one beyond
//! the queue's [`Limits`](crate::Limits), and it adds the queue's name to errors.

mod delivery;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

pub use self::delivery::{
    Action, Attempts, Outgoing, Receipt, Receive, Received, Settlement, Stored,
};
pub use self::spec::{Purpose, QueueSpec, QueueStats, SubscribeOptions, Subscriber};
use crate::{Capabilities, Connection, Cursor, Error, ErrorKind, Page, Result};

/// A provider's queue service.
#[async_trait]
pub trait QueueDriver: Send + Sync {
    /// The names of all queues.
    async fn list(&self) -> Result<Vec<String>>;

    /// Creates the queue. It is no error if it exists, and then it stays as it is.
    async fn create(&self, spec: &QueueSpec) -> Result<()>;

    /// How long `create` may take beyond the deadline of an ordinary call.
    fn creation_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Opens the queue, or fails with `NotFound`; it never creates one. The queue's capabilities
    /// tell whether it really is ordered, whatever `spec` asked for.
    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>>;

    /// Whether the engine creates a missing queue when `cloud.messaging.missingQueue` is not set.
    fn creates_on_first_use(&self) -> bool {
        false
    }

    /// What the queue would be able to do if it were created now, where that is known without asking.
    /// With it, settings can be checked before a queue's first use.
    fn foresee(&self, _spec: &QueueSpec) -> Option<Capabilities> {
        None
    }

    /// The name under which [`list`](Self::list) gives the queue of `spec`.
    fn listed_name(&self, spec: &QueueSpec) -> String {
        spec.destination.clone()
    }

    /// A legal name for the dead-letter queue of `spec`.
    fn dead_letter_name(&self, spec: &QueueSpec, suffix: &str) -> Result<String> {
        Ok(format!("{}{suffix}", spec.subscription.as_ref().unwrap_or(&spec.destination)))
    }
}

/// An open queue. It stands for its name: while no queue has that name, its calls and those of its
/// subscriptions fail with `NotFound`, and they work again once the queue is created anew.
#[async_trait]
pub trait Queue: Send + Sync {
    /// What this queue can do.
    fn capabilities(&self) -> &Capabilities;

    /// Stores the messages in order, and returns each one's id once the broker has it. A message
    /// dropped as a duplicate is a success.
    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>>;

    /// Starts a consumer. Subscriptions of one queue compete for its messages.
    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>>;

    /// Counts the messages.
    async fn stats(&self) -> Result<QueueStats>;

    /// Lists the messages, oldest first and in any state, without delivering them.
    async fn peek(&self, _from: Option<Cursor>) -> Result<Page<Stored>> {
        Err(Error::new(ErrorKind::Unsupported, "messages cannot be read without receiving them"))
    }

    /// How many queues or subscriptions get a copy of what is sent here: for a topic, any number.
    /// `None` if the broker will not say.
    async fn audience(&self) -> Result<Option<usize>> {
        Ok(Some(1))
    }

    /// Whether a copy of a received message that is sent here surely comes back to this queue as it
    /// is, and reaches no other. A subscription's filter could drop it, for example.
    async fn returns_copies(&self) -> Result<bool> {
        Ok(self.audience().await? == Some(1))
    }

    /// Which subscription of which topic this reads, if it is not a plain queue.
    fn subscriber(&self) -> Option<Subscriber> {
        None
    }

    /// Where the broker's own dead-lettering puts this queue's messages, if that can be opened.
    fn native_dead_letters(&self) -> Option<QueueSpec> {
        None
    }

    /// Whether [`Action::Move`] can reach this other queue of the same connection.
    fn can_move_to(&self, _other: &QueueSpec) -> bool {
        false
    }

    /// What the broker calls this queue on its dead letters, where queues can share a place for them.
    fn source_name(&self) -> Option<String> {
        None
    }

    /// Removes all messages. Deduplication ids may be remembered all the same.
    async fn purge(&self) -> Result<()>;

    /// How long `purge` or `delete` may take beyond the deadline of an ordinary call.
    fn purge_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Removes the queue and its messages.
    async fn delete(&self) -> Result<()>;
}

/// A consumer of one queue. Calls may overlap.
///
/// The engine awaits every call to its end, and gives up only on one that is long overdue.
#[async_trait]
pub trait Subscription: Send + Sync {
    /// Leases up to `request.max` messages. Returns as soon as there are any, or empty when
    /// `request.wait` has passed. With [`Capabilities::interruptible_receive`] it also returns when
    /// `request.stop` is cancelled, which it may be from the start.
    ///
    /// On an ordered queue, what one call returns of a group is that group's oldest messages, in
    /// order and without a gap. A group yields nothing while any of its messages is leased, or
    /// while its oldest is delayed or given back for a time. A broker that knows no groups says
    /// [`Capabilities::single_consumer`] instead.
    async fn receive(&self, request: Receive) -> Result<Vec<Received>>;

    /// Leases those of these messages, from one page of a peek, that are due and not leased, wherever
    /// they are in the queue and in their groups. Returns them oldest first.
    async fn pick(&self, _wanted: &[Stored]) -> Result<Vec<Received>> {
        Err(Error::new(ErrorKind::Unsupported, "messages can be received only in their turn"))
    }

    /// Applies each action. An entry's result is the lease deadline granted, for
    /// [`Action::Extend`], and otherwise `None`. An entry fails with `LeaseLost` if the broker can
    /// tell that its delivery is over: delivered again since, or already settled.
    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>>;

    /// Says that a look or a transfer has seen these deliveries, and will do no more than extend
    /// them and in the end give them back. A driver that keeps bodies may drop theirs now, or give
    /// them back at once, so long as this subscription does not receive them again.
    async fn pass_over(&self, _receipts: &[Receipt]) -> Result<()> {
        Ok(())
    }

    /// Tells a driver that [prefetches](Capabilities::prefetches) how many messages its listener
    /// will take within about a second: 0 if it is paused or its handlers are stuck. The driver
    /// gives back what it has beyond that, for other consumers. It is called about once a second.
    fn expect_demand(&self, _messages: usize) {}

    /// What is wrong now that no call reports, each as a sentence for an operator. It shows in the
    /// listener's health, and the driver logs it once when it begins.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }

    /// Ends the consumer, and gives back whatever the driver itself has prefetched.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// The application's open transaction, in the database that holds a queue.
///
/// `Database` is as for [`OutboxTransaction`](crate::outbox::OutboxTransaction).
#[diagnostic::on_unimplemented(
    message = "a send cannot join `{Self}`",
    note = "pass `&mut tx`, a transaction of the sqlx that `cloudbridge::postgres` exports",
    note = "for any other database or broker, use the outbox"
)]
pub trait QueueTransaction<Database> {
    /// Stores a message as part of the transaction, and returns its id. Fails with `Unsupported` if
    /// `connection`, which has the queue, is another provider's.
    fn send(
        self,
        connection: &dyn Connection,
        spec: &QueueSpec,
        outgoing: Outgoing,
    ) -> impl Future<Output = Result<String>>;
}
