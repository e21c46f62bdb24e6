//! What a listener is doing, and what is wrong with it.

use std::time::Duration;

use crate::support::Status;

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
}
