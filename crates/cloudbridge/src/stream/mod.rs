//! Sharded streams: putting records, and reading them as a consumer group.
//!
//! ```
//! use cloudbridge::prelude::*;
//!
//! #[stream_listener("clicks", group = "billing")]
//! async fn bill(page: String, id: RecordId) {
//!     println!("{page}, from {}", id.shard);
//! }
//!
//! # #[tokio::main] async fn main() -> cloudbridge::Result<()> {
//! # let cloud = Cloud::in_memory().await?;
//! cloud.stream("clicks").put("user-7", "/pricing").await?;
//! cloud.listeners().add(bill).run_until_empty().await
//! # }
//! ```

mod checkpoint;
pub(crate) mod consume;
mod endpoint;
mod group;
mod producer;
mod scratch;
mod settings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use cloudbridge_core::stream::{Position, RecordId, Sequence, Shard, StartPosition};
use futures_util::TryStreamExt;

pub use self::checkpoint::{Checkpoint, CheckpointStore};
pub(crate) use self::checkpoint::{Metadata, Suspect};
pub use self::consume::{Checkpointer, StreamOptions};
pub(crate) use self::endpoint::{Endpoint, Open, StreamResource, check_name};
pub use self::group::{ConsumerGroup, ShardStatus};
pub use self::settings::CheckpointMode;
pub(crate) use self::settings::{GroupSettings, StreamSettings};
use crate::link::Change;
use crate::{Bytes, Error, ErrorKind, KvClient, Result};

/// One stream, from [`Cloud::stream`](crate::Cloud::stream). Clones share their batches.
#[derive(Clone)]
pub struct StreamClient {
    /// Where its groups keep their checkpoints and leases, by default.
    kv: KvClient,
    pub(crate) endpoint: Arc<Endpoint>,
}

/// For [`StreamClient::create_with`]. What is not set comes from `cloud.streams.<name>`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CreateOptions {
    shards: Option<u32>,
    retention: Option<Duration>,
}

impl CreateOptions {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many shards it starts with. Default 1.
    pub fn shards(mut self, count: u32) -> Self {
        self.shards = Some(count);
        self
    }

    /// How long a record can be read. Default 24 hours.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }
}

impl StreamClient {
    pub(crate) fn new(kv: KvClient, endpoint: Arc<Endpoint>) -> Self {
        Self { kv, endpoint }
    }

    /// The logical name.
    pub fn name(&self) -> &str {
        &self.endpoint.name
    }

    /// Whether its records outlast this process.
    pub fn is_durable(&self) -> bool {
        self.endpoint.link.is_durable()
    }

    /// Appends a record to the shard of `key`, and returns once the stream has it. Calls at the
    /// same time share requests. After a `Timeout` the record may have been stored all the same.
    pub async fn put(&self, key: impl Into<String>, body: impl Into<Bytes>) -> Result<RecordId> {
        let result = self.put_batch([(key, body)]).await.pop();
        result.unwrap_or_else(|| Err(Error::new(ErrorKind::Other, "a put gave no result")))
    }

    /// Appends records, with a result for each. Those of one key are stored in the order given,
    /// and none after one that has failed.
    ///
    /// Kinesis keeps no order within a request, so there each request has a key only once.
    #[must_use = "each record can fail by itself"]
    pub async fn put_batch<K: Into<String>, B: Into<Bytes>>(
        &self,
        records: impl IntoIterator<Item = (K, B)>,
    ) -> Vec<Result<RecordId>> {
        producer::put(&self.endpoint, producer::records(records), true).await
    }

    /// Appends records in as few requests as can be, in no certain order.
    #[must_use = "each record can fail by itself"]
    pub async fn put_unordered<K: Into<String>, B: Into<Bytes>>(
        &self,
        records: impl IntoIterator<Item = (K, B)>,
    ) -> Vec<Result<RecordId>> {
        producer::put(&self.endpoint, producer::records(records), false).await
    }

    /// Fails as a put of this record would for its key or size, and puts nothing.
    pub async fn check_record(&self, key: &str, body_bytes: usize) -> Result<()> {
        let checked = async { producer::check(&*self.endpoint.open().await?, key, body_bytes) };
        checked.await.map_err(self.endpoint.failed_to("put to"))
    }

    /// Creates the stream as it is configured. One that exists is left as it is.
    pub async fn create(&self) -> Result<()> {
        self.create_with(CreateOptions::new()).await
    }

    /// Creates the stream. One that exists is left as it is.
    pub async fn create_with(&self, options: CreateOptions) -> Result<()> {
        self.endpoint.create_with(&options).await.map_err(self.endpoint.failed_to("create"))
    }

    /// The shards, with those that are closed and have not aged out.
    pub async fn shards(&self) -> Result<Vec<Shard>> {
        let listed = async { self.endpoint.existing().await?.driver.shards().await };
        listed.await.map_err(self.endpoint.failed_to("list the shards of"))
    }

    /// Closes a shard, and gives half of its keys to each of two new ones.
    pub async fn split(&self, shard: &str) -> Result<()> {
        let split = self.endpoint.change(Change::Split(shard)).await;
        split.map_err(self.endpoint.failed_to("split a shard of"))
    }

    /// Closes two shards whose keys adjoin, and gives those to a new one.
    pub async fn merge(&self, shard: &str, neighbour: &str) -> Result<()> {
        let merged = self.endpoint.change(Change::Merge(shard, neighbour)).await;
        merged.map_err(self.endpoint.failed_to("merge shards of"))
    }

    /// Removes the stream and its records. Its groups' checkpoints stay, and do not hide any
    /// record of a later stream of this name.
    pub async fn delete(&self) -> Result<()> {
        let deleted = self.endpoint.change(Change::Delete).await;
        self.endpoint.forget();
        deleted.map_err(self.endpoint.failed_to("delete"))
    }

    /// The consumer group of this name, to see how far it has come.
    pub fn group(&self, name: impl Into<String>) -> ConsumerGroup {
        ConsumerGroup::new(self.clone(), name.into())
    }

    /// The groups that have read this stream and are kept in [`Cloud::kv`](crate::Cloud::kv),
    /// sorted.
    pub async fn group_names(&self) -> Result<Vec<String>> {
        let prefix = format!("{}{}", KvClient::OUR_KEYS, group::GROUP_KEYS);
        let (kv, suffix) = (&self.kv, format!(":{}", self.endpoint.resource.identity));
        let name = |key: &str| Some(key.strip_prefix(&prefix)?.strip_suffix(&suffix)?.to_owned());
        let names =
            kv.list(&prefix).try_filter_map(|entry| std::future::ready(Ok(name(&entry.key))));
        let mut names: Vec<_> = names.try_collect().await?;
        names.sort_unstable();
        Ok(names)
    }
}

impl fmt::Debug for StreamClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StreamClient").field(&format_args!("{}", self.endpoint)).finish()
    }
}
