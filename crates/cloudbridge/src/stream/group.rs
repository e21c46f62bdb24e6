//! What a consumer group has stored, and how far behind it is.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cloudbridge_core::clock;
use cloudbridge_core::stream::Record;
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::scratch::Scratch;
use super::{
    Checkpoint, CheckpointStore, Position, Sequence, Shard, StartPosition, StreamClient, check_name,
};
use crate::link::Caller;
use crate::store::kv::{Version, unless_conflict};
use crate::store::lock::{Lock, LockRegistry, RegistryKey};
use crate::telemetry::Operation;
use crate::{Error, ErrorKind, Result};

pub(super) const GROUP_KEYS: &str = "group/";
const PARALLEL_SHARDS: usize = 16;
/// Kinesis can answer with nothing many times on its way to a record.
const MAX_EMPTY_READS: usize = 10;

/// The listeners that share a stream's shards under one name, from [`StreamClient::group`].
#[derive(Clone)]
#[must_use]
pub struct ConsumerGroup {
    pub(crate) stream: StreamClient,
    pub(crate) name: String,
    pub(crate) checkpoints: Arc<dyn CheckpointStore>,
    pub(crate) registry: Arc<dyn LockRegistry>,
}

/// Where a group stands in one shard.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardStatus {
    /// The shard.
    pub shard: Shard,
    /// The instance that has its lease. One that has crashed shows until another takes over.
    pub owner: Option<String>,
    /// The last record that was checkpointed.
    pub checkpoint: Option<Position>,
    /// It is closed, and all of it is handled.
    pub is_finished: bool,
    /// The age of the oldest record after the checkpoint, or `None` if there is none.
    pub lag: Option<Duration>,
    /// When records were last found to have aged out before the group had handled them. That is the
    /// present if they are missing behind the checkpoint now.
    pub lost_at: Option<SystemTime>,
}

/// What follows a checkpoint.
pub(crate) struct Backlog {
    /// The age of its first record, if it has one.
    pub(crate) lag: Option<Duration>,
    has_gap: bool,
}

impl ConsumerGroup {
    pub(super) fn new(stream: StreamClient, name: String) -> Self {
        let kv = Arc::new(stream.kv.clone());
        Self { stream, name, checkpoints: kv.clone(), registry: kv }
    }

    pub(crate) fn anonymous(stream: StreamClient) -> Self {
        let (name, scratch) = (format!("anonymous.{}", Uuid::new_v4()), Arc::<Scratch>::default());
        Self { stream, name, checkpoints: scratch.clone(), registry: scratch }
    }

    /// For a group whose listeners were given this store.
    pub fn checkpoint_store(mut self, store: impl CheckpointStore) -> Self {
        self.checkpoints = Arc::new(store);
        self
    }

    /// For a group whose listeners were given this registry.
    pub fn lock_registry(mut self, registry: impl LockRegistry) -> Self {
        self.registry = Arc::new(registry);
        self
    }

    /// Each shard's owner, checkpoint and lag. It reads each unfinished shard, which counts against
    /// the limits that the listeners share. A group that has never run has handled nothing.
    pub async fn status(&self) -> Result<Vec<ShardStatus>> {
        let statuses = async {
            check_name("group", &self.name)?;
            let shards = self.stream.endpoint.existing().await?.driver.shards().await?;
            let each = stream::iter(shards).map(|shard| self.status_of(shard));
            each.buffered(PARALLEL_SHARDS).try_collect().await
        };
        statuses.await.map_err(self.stream.endpoint.failed_to("get the status of a group on"))
    }

    async fn status_of(&self, shard: Shard) -> Result<ShardStatus> {
        let stored = self.load(&shard.id).await?.map(|(checkpoint, _)| checkpoint);
        let is_finished = stored.as_ref().is_some_and(|stored| stored.finishes(&shard));
        let checkpoint = stored.as_ref().and_then(Checkpoint::position).cloned();
        let noted = stored.as_ref().and_then(|stored| stored.metadata.lost_at);
        let (mut owner, mut lag, mut lost_at) = (None, None, noted.map(clock::from_epoch_millis));
        if !is_finished {
            let stored = match stored {
                Some(stored) => stored,
                None => self.first_checkpoint(&shard, StartPosition::Earliest).await?,
            };
            owner = self.lock(&shard.id).holder().await?;
            let backlog = self.backlog(&shard.id, &stored).await?;
            (lag, lost_at) = (backlog.lag, backlog.has_gap.then(clock::now).or(lost_at));
        }
        Ok(ShardStatus { shard, owner, checkpoint, is_finished, lag, lost_at })
    }

    /// For a shard that has none. Once the group has read a parent's records, it is owed all of the
    /// child's.
    pub(crate) async fn first_checkpoint(
        &self,
        shard: &Shard,
        start: StartPosition,
    ) -> Result<Checkpoint> {
        let (mut checkpoint, mut has_read_a_parent) = (Checkpoint::new(0, start), false);
        for parent in &shard.parents {
            match self.load(parent).await?.map(|(stored, _)| stored.resume) {
                Some(since @ StartPosition::Since(_)) => checkpoint.resume = since,
                resume => has_read_a_parent |= resume.is_some(),
            }
        }
        if has_read_a_parent {
            checkpoint.resume = StartPosition::Earliest;
            checkpoint.metadata.first.clone_from(&shard.first);
        }
        Ok(checkpoint)
    }

    pub(crate) async fn backlog(&self, shard: &str, after: &Checkpoint) -> Result<Backlog> {
        let open = self.stream.endpoint.existing().await?;
        let (limits, mut read) = (open.driver.limits(), after.read(shard, 2));
        let (mut behind, mut has_gap) = (Duration::ZERO, false);
        for _ in 0..MAX_EMPTY_READS {
            let page = open.driver.read(&read).await?;
            has_gap |= page.has_gap;
            let age = |first: &Record| clock::now().duration_since(first.arrived_at);
            let lag = page.items.first().map(|first| age(first).unwrap_or_default());
            if lag.is_some() || page.is_caught_up {
                return Ok(Backlog { lag, has_gap });
            }
            read.advance(&page);
            (read.max, behind) = (limits.max_read_batch.min(read.max * 10), page.behind);
            tokio::time::sleep(limits.read_interval).await;
        }
        Ok(Backlog { lag: Some(behind), has_gap })
    }

    pub(crate) async fn spring_checkpoint(
        &self,
        table: &str,
        shard: &str,
    ) -> Result<Option<Sequence>> {
        let endpoint = &self.stream.endpoint;
        let (key, open) =
            (format!("{}:{}:{shard}", self.name, endpoint.spec.name), endpoint.existing().await?);
        open.driver.spring_checkpoint(table, &key).await
    }

    fn key(&self, shard: &str) -> String {
        format!("{}:{}:{shard}", self.name, self.stream.endpoint.resource.identity)
    }

    pub(crate) async fn load(&self, shard: &str) -> Result<Option<(Checkpoint, Version)>> {
        let key = self.key(shard);
        let loaded = self.caller().once(self.checkpoints.load(&key)).await;
        loaded.map_err(|error| self.failed_to("load", &key, error))
    }

    /// `None` if another save came first.
    pub(crate) async fn save(
        &self,
        shard: &str,
        checkpoint: &Checkpoint,
        expected: Option<Version>,
    ) -> Result<Option<Version>> {
        let key = self.key(shard);
        let save = self.checkpoints.save(&key, checkpoint, expected);
        let probe = &self.stream.endpoint.probe;
        let (began, saved) = (probe.now(), self.caller().once(save).await);
        let fault = saved.as_ref().err().filter(|error| error.kind() != ErrorKind::Conflict);
        probe.called(Operation::Checkpoint, began, fault);
        unless_conflict(saved).map_err(|error| self.failed_to("save", &key, error))
    }

    pub(crate) fn lock(&self, shard: &str) -> Lock {
        Lock::new(self.registry_key(format!("lease/{}", self.key(shard))))
    }

    pub(crate) fn assignment_key(&self) -> RegistryKey {
        self.registry_key(format!(
            "{GROUP_KEYS}{}:{}",
            self.name, self.stream.endpoint.resource.identity
        ))
    }

    fn registry_key(&self, key: String) -> RegistryKey {
        RegistryKey { registry: self.registry.clone(), key, caller: self.caller().clone() }
    }

    fn failed_to(&self, action: &str, key: &str, error: Error) -> Error {
        self.caller().hide(error.context(format_args!("cannot {action} the checkpoint {key:?}")))
    }

    fn caller(&self) -> &Caller {
        &self.stream.endpoint.link.caller
    }
}

impl fmt::Debug for ConsumerGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerGroup")
            .field("name", &self.name)
            .field("stream", &self.stream)
            .finish_non_exhaustive()
    }
}
