//! Where the records of locks and of consumer groups' members are kept.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::link::Caller;
use crate::store::kv::{PutOptions, Version, unless_conflict};
use crate::support::versioned;
use crate::{Bytes, KvClient, Result, async_trait};

/// Records under compare-and-set, from which locks are made. The default is a [`KvClient`].
#[async_trait]
pub trait LockRegistry: Send + Sync + 'static {
    /// The record under `key`, as the last write that has returned left it.
    async fn read(&self, key: &str) -> Result<Option<(Bytes, Version)>>;

    /// Stores `record` if the key is at the version `expected`, or with `None` if it is absent.
    /// Otherwise it fails with `Conflict`. Each write has a new version, even of the same bytes.
    async fn write(&self, key: &str, record: Bytes, expected: Option<Version>) -> Result<Version>;
}

impl KvClient {
    /// What the keys of a registry or of a checkpoint store start with in this table.
    pub(crate) const OUR_KEYS: &str = "cloudbridge/";
}

#[async_trait]
impl LockRegistry for KvClient {
    async fn read(&self, key: &str) -> Result<Option<(Bytes, Version)>> {
        let entry = self.entry(&format!("{}{key}", Self::OUR_KEYS)).await?;
        Ok(entry.map(|entry| (entry.value, entry.version)))
    }

    async fn write(&self, key: &str, record: Bytes, expected: Option<Version>) -> Result<Version> {
        let options = PutOptions::expecting(expected);
        self.put_with(&format!("{}{key}", Self::OUR_KEYS), record, options).await
    }
}

/// One key of a registry.
#[derive(Clone)]
pub(crate) struct RegistryKey {
    pub(crate) registry: Arc<dyn LockRegistry>,
    pub(crate) key: String,
    pub(crate) caller: Caller,
}

impl RegistryKey {
    pub(crate) async fn read<T: DeserializeOwned>(&self) -> Result<Option<(T, Version)>> {
        let found = self.caller.once(self.registry.read(&self.key)).await?;
        found.map(|(record, version)| Ok((versioned::decode(&record)?, version))).transpose()
    }

    /// `None` if another write came first.
    pub(crate) async fn write(
        &self,
        record: &(impl Serialize + Sync),
        expected: Option<Version>,
    ) -> Result<Option<Version>> {
        let write = self.registry.write(&self.key, versioned::encode(record)?.into(), expected);
        unless_conflict(self.caller.once(write).await)
    }
}

impl fmt::Display for RegistryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.key.split_once('/').unwrap_or(("record", &self.key));
        f.write_str(&self.caller.hide_in(format!("the {kind} {name:?}")))
    }
}

/// How long something that another process keeps changing has stood still, on our own clock.
pub(crate) struct LastChange<T>(Option<(T, Instant)>);

impl<T> Default for LastChange<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone + PartialEq> LastChange<T> {
    /// `value` comes from a read that began at `asked_at`. Counting from the end of the first read
    /// to the start of the last, a slow answer or a pause of our own never adds to the time.
    pub(crate) fn unchanged_for(&mut self, value: &T, asked_at: Instant) -> Duration {
        self.0.take_if(|(seen, _)| seen != value);
        let (_, since) = self.0.get_or_insert_with(|| (value.clone(), Instant::now()));
        asked_at.saturating_duration_since(*since)
    }
}
