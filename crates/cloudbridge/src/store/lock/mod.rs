//! A lock that processes share, with a fencing token.
//!
//! ```
//! # use cloudbridge::prelude::*;
//! # async fn write_report(token: u64) {}
//! # #[tokio::main] async fn main() -> cloudbridge::Result<()> {
//! # let cloud = Cloud::in_memory().await?;
//! let held = cloud.lock("nightly-report").acquire().await?;
//! tokio::select! {
//!     () = write_report(held.token()) => {}
//!     () = held.lost() => eprintln!("another process may have the lock now"),
//! }
//! held.release().await
//! # }
//! ```
//!
//! No clock is compared with another. A holder rewrites the lock's record to renew it, and others
//! take it once they have watched that record stay the same for a whole lease.

mod held;
mod record;
mod registry;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use tokio::time::Instant;
use uuid::Uuid;

pub use self::held::HeldLock;
use self::record::{Holder, LockKey, Record};
pub use self::registry::LockRegistry;
pub(crate) use self::registry::{LastChange, RegistryKey};
use super::kv::Version;
use super::lease::{Lease, Validity};
use crate::{Error, ErrorKind, Result};

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(60);
pub(crate) const DEFAULT_REFRESH: Duration = Duration::from_secs(1);
pub(crate) const LEAST_LEASE: Duration = Duration::from_millis(100);

/// One contender for a lock, from [`Cloud::lock`](crate::Cloud::lock). Keep it between tries: it
/// remembers how long the holder has been silent.
#[must_use]
pub struct Lock {
    key: RegistryKey,
    owner: String,
    claim: String,
    lease: Duration,
    refresh: Duration,
    least_token: u64,
    last_change: LastChange<Version>,
    last: Option<Validity>,
}

impl Lock {
    pub(crate) fn new(key: RegistryKey) -> Self {
        Self {
            key,
            owner: owner_name(),
            claim: Uuid::new_v4().simple().to_string(),
            lease: DEFAULT_LEASE,
            refresh: DEFAULT_REFRESH,
            least_token: 1,
            last_change: LastChange::default(),
            last: None,
        }
    }

    /// How long the lock outlasts a crash. It is renewed while it is held. Default 60 s.
    pub fn lease_duration(mut self, lease: Duration) -> Self {
        self.lease = lease.min(clock::FOREVER);
        self
    }

    /// The wait between two tries of [`acquire`](Self::acquire). Default 1 s.
    pub fn refresh_period(mut self, period: Duration) -> Self {
        self.refresh = period;
        self
    }

    /// The name that others see while this holds the lock. By default that of the host and process.
    pub fn owner(mut self, name: impl Into<String>) -> Self {
        self.owner = name.into();
        self
    }

    /// Keeps the lock here, in place of [`Cloud::kv`](crate::Cloud::kv).
    pub fn registry(mut self, registry: impl LockRegistry) -> Self {
        self.key.registry = Arc::new(registry);
        self
    }

    /// Waits for the lock, also through errors that may pass. If it is dropped at the moment of
    /// success, the lock can stay taken for one lease.
    pub async fn acquire(&mut self) -> Result<HeldLock> {
        loop {
            match self.try_acquire().await {
                Ok(Some(held)) => return Ok(held),
                Ok(None) => {}
                Err(error) if error.kind().is_transient() => tracing::warn!("{error:#}"),
                Err(error) => return Err(error),
            }
            tokio::time::sleep(self.refresh).await;
        }
    }

    /// Takes the lock if it is free, or if earlier calls saw it unchanged for its whole lease.
    pub async fn try_acquire(&mut self) -> Result<Option<HeldLock>> {
        let taken = self.take().await;
        taken.map_err(|error| error.context(format_args!("cannot take {}", self.key)))
    }

    /// The name of whoever took the lock last and has not released it. It may have crashed since.
    pub async fn holder(&self) -> Result<Option<String>> {
        let found = self.key.read::<Record>().await;
        let found = found.map_err(|e| e.context(format_args!("cannot read {}", self.key)))?;
        Ok(found.and_then(|(record, _)| Some(record.holder?.owner)))
    }

    /// Makes the next token greater than this one, even if the lock's record has been lost.
    pub(crate) fn exceed(&mut self, token: u64) {
        self.least_token = self.least_token.max(token.saturating_add(1));
    }

    async fn take(&mut self) -> Result<Option<HeldLock>> {
        if self.lease < LEAST_LEASE || self.refresh.is_zero() {
            let problem = "a lock needs a lease of at least 100ms, and a refresh period above 0";
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        let asked_at = Instant::now();
        let (found, version) = self.key.read::<Record>().await?.unzip();
        let found = found.unwrap_or_default();
        if let Some((holder, version)) = found.holder.as_ref().zip(version.as_ref()) {
            let silence = self.last_change.unchanged_for(version, asked_at);
            let is_left_over =
                holder.claim == self.claim && !self.last.as_ref().is_some_and(Validity::holds);
            if !is_left_over && silence < Duration::from_millis(holder.lease_ms) {
                return Ok(None);
            }
        }

        self.exceed(found.token);
        let (owner, claim) = (self.owner.clone(), self.claim.clone());
        let holder = Holder { owner, claim, lease_ms: self.lease.as_millis() as u64 };
        let record = Record { token: self.least_token, holder: Some(holder) };
        let key = LockKey { key: self.key.clone(), record };
        let Some(lease) = Lease::take(key, version, self.lease).await? else { return Ok(None) };
        let held = HeldLock::new(lease, found.holder.is_some());
        self.last = Some(held.validity.clone());
        Ok(Some(held))
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock")
            .field("key", &self.key.key)
            .field("owner", &self.owner)
            .finish_non_exhaustive()
    }
}

/// Tells an operator where to look, and differs on each call.
pub(crate) fn owner_name() -> String {
    let host = std::env::var("HOSTNAME").map(|host| format!("{host:.64}-")).unwrap_or_default();
    format!("{host}{}-{:.8}", std::process::id(), Uuid::new_v4().simple().to_string())
}
