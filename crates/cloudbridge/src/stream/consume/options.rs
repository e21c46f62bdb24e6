//! What code can set on a stream's listener.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_envelope::UnknownUrnStrategy;

use crate::handler::{ListenerSettings, OnExhausted};
use crate::queue::options::Parts;
use crate::queue::shared_options::{setters, shared_options};
use crate::store::lock::LockRegistry;
use crate::stream::{CheckpointMode, CheckpointStore, GroupSettings, StartPosition};

/// A stream listener's settings and extensions. What is not set here comes from
/// `cloud.streams.<name>`, whose keys have the same names.
#[derive(Clone, Default)]
#[must_use]
pub struct StreamOptions {
    pub(super) id: Option<String>,
    pub(super) dead_letter: Option<String>,
    pub(crate) settings: ListenerSettings,
    pub(super) sharing: GroupSettings,
    pub(crate) parts: Parts,
    pub(super) checkpoints: Option<Arc<dyn CheckpointStore>>,
    pub(super) registry: Option<Arc<dyn LockRegistry>>,
}

shared_options!(StreamOptions);

/// Settings.
impl StreamOptions {
    /// The name for health, pause and resume. By default it is the name of the function under
    /// `#[stream_listener]`, or else `<stream>:<group>`.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// The queue for records that have used up their attempts. Without one, such a record stops its
    /// shard until it succeeds.
    pub fn dead_letter(mut self, queue: impl Into<String>) -> Self {
        self.dead_letter = Some(queue.into());
        self
    }

    setters! {
        sharing:
        /// Listeners of one group share the shards, and resume where the group has stopped. Without
        /// one, a listener gets every record and never resumes. It may hold placeholders.
        group: impl Into<String>,
        /// Divides the shards among this many indexes, by their numbers. Default 1.
        instance_count: u32,
        /// Which of those this instance has, from 0.
        instance_index: u32,
        /// Reads only this shard, without waiting for its parents.
        shard_id: impl Into<String>,
        /// Where to begin in a shard that has no checkpoint. By default at the earliest record, or
        /// without a group at the latest.
        shard_iterator_type: StartPosition,
        /// When checkpoints are stored.
        checkpoint_mode: CheckpointMode,
        /// The time between periodic checkpoints. Default 5 s.
        checkpoint_interval: Duration,
        /// The most records in one read, and in a batch handler's batch. Default 10,000.
        records_limit: usize,
        /// The wait between two reads of a shard. Default 1 s.
        idle_between_polls: Duration,
        /// The wait after a read that found nothing or failed. Default 1 s.
        consumer_backoff: Duration,
        /// A shard that has no checkpoint begins after the one in this DynamoDB table of Spring's
        /// Kinesis binder.
        spring_checkpoint_table: impl Into<String>,
    }

    setters! {
        settings:
        /// Treats a record as having failed for good once the process has died this often while it
        /// ran. Default 20.
        max_deliveries: u32,
    }

    /// How long a shard's lease outlasts a crash. Default 60 s.
    pub fn lease_duration(mut self, lease: Duration) -> Self {
        self.sharing.locks.lease_duration = Some(lease.into());
        self
    }

    /// How often to look for changes in the group, and to try for a lease. Default 1 s.
    pub fn refresh_period(mut self, period: Duration) -> Self {
        self.sharing.locks.refresh_period = Some(period.into());
        self
    }

    setters! {
        settings:
        /// Shards whose handler runs at once. Default 1.
        concurrency: usize,
        /// The most that the records held add up to, over all shards. Default 32 MiB.
        max_buffered_bytes: usize,
        /// Fails an attempt that takes longer. By default there is no limit.
        handler_timeout: Duration,
        /// What becomes of a record that has used up its attempts. By default it is dead-lettered
        /// if there is a place for that, and otherwise holds its shard.
        on_exhausted: OnExhausted,
        /// What becomes of an envelope whose URN has no handler.
        on_unknown_urn: UnknownUrnStrategy,
        /// How long a shutdown waits for running handlers. Default 20 s.
        listener_shutdown_timeout: Duration,
        /// How long a shutdown then waits for checkpoints. Default 5 s.
        acknowledgement_shutdown_timeout: Duration,
        /// False starts the listener paused.
        auto_startup: bool,
    }

    /// Keeps the group's checkpoints here, in place of [`Cloud::kv`](crate::Cloud::kv).
    pub fn checkpoint_store(mut self, store: impl CheckpointStore) -> Self {
        self.checkpoints = Some(Arc::new(store));
        self
    }

    /// Keeps the group's leases and members here, in place of [`Cloud::kv`](crate::Cloud::kv).
    pub fn lock_registry(mut self, registry: impl LockRegistry) -> Self {
        self.registry = Some(Arc::new(registry));
        self
    }
}

impl fmt::Debug for StreamOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamOptions")
            .field("id", &self.id)
            .field("settings", &self.settings)
            .field("sharing", &self.sharing)
            .finish_non_exhaustive()
    }
}
