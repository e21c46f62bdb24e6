//! What a listener is doing, and what is wrong with it.

use std::time::Duration;

use crate::queue::consume::ledger::{Book, Stage, Trouble};
use crate::queue::consume::settler::Broker;
use crate::queue::consume::source::full_budget;
use crate::support::Status;

/// A failed settlement may be the last for a long time, so it cannot wait for a success to clear it.
const SETTLE_ERROR_SHOWS: Duration = Duration::from_secs(60);

/// Counts since the listener started. On a stream, a record is acknowledged once it is handled or
/// dead-lettered, a failed acknowledgement is a failed checkpoint, and a lease is a shard's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Deliveries from the broker.
    pub received: u64,
    /// Messages that the broker has removed for us, dead letters included.
    pub acknowledged: u64,
    /// Attempts that failed.
    pub failed_attempts: u64,
    /// Messages that were dead-lettered.
    pub dead_lettered: u64,
    /// Acknowledgements that failed for good. Each may cause a duplicate.
    pub failed_acks: u64,
    /// Leases that ended while we held the message. Each may cause a duplicate.
    pub lost_leases: u64,
}

/// A shard whose lease a listener has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardHealth {
    /// The shard's id.
    pub id: String,
    /// How far the listener is behind the shard's newest record.
    pub lag: Duration,
}

/// The state of one listener on one queue or stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// The listener's id.
    pub listener: String,
    /// The logical name of the queue or stream.
    pub queue: String,
    /// What it has been told to do.
    pub status: Status,
    /// What is wrong now, each as a sentence for an operator.
    pub problems: Vec<String>,
    /// Groups or shards that `onExhausted: hold` keeps blocked.
    pub held_groups: Vec<String>,
    /// On a stream, the shards that this instance owns.
    pub shards: Vec<ShardHealth>,
    /// Messages whose handler is running.
    pub running: usize,
    /// Messages that wait for a handler slot, or for their turn in a group.
    pub buffered: usize,
    /// Messages that wait for a retry, a manual acknowledgement or the dead-letter queue, and those
    /// behind them in their groups.
    pub waiting: usize,
    /// Messages whose outcome the broker has yet to confirm.
    pub settling: usize,
    /// The size of all these messages.
    pub bytes: usize,
    /// Counts since the listener started.
    pub totals: Totals,
}

impl Health {
    /// True if it has no problem and is not shutting down. A pause is no problem.
    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty() && matches!(self.status, Status::Running | Status::Paused)
    }

    pub(crate) fn read(broker: &Broker, status: Status) -> Self {
        broker.ledger.read(|book| {
            let holders = book.entries().filter(|entry| {
                matches!(entry.trouble, Some(Trouble::HoldsGroup)) && entry.ending.is_none()
            });
            let held_groups: Vec<_> = holders
                .filter_map(|entry| entry.held.parcel.message.group())
                .map(str::to_owned)
                .collect();
            Self {
                listener: broker.context.listener.clone(),
                queue: broker.context.queue.clone(),
                status,
                problems: problems(broker, book, &held_groups, status),
                held_groups,
                shards: Vec::new(),
                running: book.count(Stage::Active),
                buffered: book.count(Stage::Ready) + book.count(Stage::Behind),
                waiting: book.count(Stage::Parked),
                settling: book.count(Stage::Settling),
                bytes: book.bytes(),
                totals: book.totals,
            }
        })
    }
}

fn problems(broker: &Broker, book: &Book, held_groups: &[String], status: Status) -> Vec<String> {
    let mut problems = broker.subscription.problems();
    if let Some(error) = book.receive_error.as_ref().filter(|_| status == Status::Running) {
        problems.push(format!("cannot receive: {error:#}"));
    }
    if let Some((_, error)) =
        book.settle_error.as_ref().filter(|(at, _)| at.elapsed() < SETTLE_ERROR_SHOWS)
    {
        problems.push(format!("cannot acknowledge, give back or renew: {error:#}"));
    }
    problems.extend(book.entries().find_map(|entry| match &entry.trouble {
        Some(Trouble::DeadLetter(error)) => Some(format!("cannot dead-letter: {error}")),
        Some(Trouble::Idempotency(error)) => Some(format!("cannot check for duplicates: {error}")),
        _ => None,
    }));
    if let [first, ..] = held_groups {
        let groups = held_groups.len();
        problems.push(format!(
            "a message that has used up its attempts holds its group, \
                 in {groups} groups such as {first:?}"
        ));
    }

    // A budget that is full of messages which make progress is no problem.
    let (plan, parked) = (&broker.plan.intake, book.count(Stage::Parked));
    if let Some(setting) = full_budget(plan, book).filter(|_| parked * 2 > book.len()) {
        problems.push(format!(
            "receiving is paused at {setting}: {parked} messages wait for a retry or \
                 a manual acknowledgement"
        ));
    }
    problems
}
