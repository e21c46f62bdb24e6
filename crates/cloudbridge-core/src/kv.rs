//! The key-value contract.

use std::fmt;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Cursor, Page, Result};

/// The longest key, in bytes. The engine refuses longer and empty ones; drivers take all others.
pub const MAX_KEY_BYTES: usize = 1024;

/// A table of keys and values. A read sees every write that has returned, and an expired entry is
/// absent for every call, conditions included.
#[async_trait]
pub trait KvDriver: Send + Sync {
    /// The entry under `key`.
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// Stores `value`, replacing the old value and its expiry, and returns the new version. Fails
    /// with `Conflict`, and changes nothing, if `condition` does not hold.
    async fn put(
        &self,
        key: &str,
        value: Bytes,
        ttl: Option<Duration>,
        condition: Condition,
    ) -> Result<Version>;

    /// Removes `key`; a missing key is no error. With `version`, fails with `Conflict` unless the
    /// key exists at that version.
    async fn delete(&self, key: &str, version: Option<Version>) -> Result<()>;

    /// The entries whose keys start with `prefix`, taken literally. In any order, each once.
    async fn list(&self, prefix: &str, from: Option<Cursor>) -> Result<Page<Entry>>;
}

/// Which table to open.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KvSpec {
    /// `cloud.storage.tableName`, if it is set.
    pub table: Option<String>,
}

impl KvSpec {
    /// The table to use when neither this spec nor the provider's configuration names one.
    pub const DEFAULT_TABLE: &str = "cloud_bridge_kv";

    /// A spec for `table`.
    pub fn new(table: Option<String>) -> Self {
        Self { table }
    }
}

/// When a write may happen. It is exhaustive, so that no driver can pass over a condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    /// Whatever is there.
    #[default]
    Always,
    /// Only if the key is absent.
    Absent,
    /// Only if the key is at this version.
    Version(Version),
}

/// Identifies one write of a key. A key never has the same version twice, even after a delete.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version(String);

impl Version {
    /// Wraps a driver's token.
    pub fn new(token: impl Into<String>) -> Self {
        Self(token.into())
    }

    /// The token, which means nothing except to the store that made it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A stored value. `Debug` leaves the value out.
#[derive(Clone)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    pub key: String,
    /// The bytes as stored.
    pub value: Bytes,
    /// For compare-and-set.
    pub version: Version,
    /// When the entry disappears.
    pub expires_at: Option<SystemTime>,
}

impl Entry {
    /// An entry as read from a store.
    pub fn new(
        key: String,
        value: Bytes,
        version: Version,
        expires_at: Option<SystemTime>,
    ) -> Self {
        Self { key, value, version, expires_at }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("key", &self.key)
            .field("version", &self.version)
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}
