//! A lock while it is held, and its renewal.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::DropGuard;

use super::{Record, Register};
use crate::store::kv::Version;
use crate::support::{self, lock};
use crate::{CancellationToken, Result};

/// A lock that is renewed in the background. Dropping it releases the lock, also in the background.
#[must_use = "the lock is released when this is dropped"]
pub struct HeldLock {
    token: u64,
    pub(super) follows_a_crash: bool,
    validity: Validity,
    release: DropGuard,
    keeper: JoinHandle<Result<()>>,
}

impl HeldLock {
    /// `sent_at` is when the write that took the lock began.
    pub(super) fn keep(
        register: Register,
        (record, version): (Record, Version),
        lease: Duration,
        sent_at: Instant,
    ) -> Self {
        let deadline = Arc::new(Mutex::new(sent_at + trusted(lease)));
        let validity = Validity { deadline, lost: CancellationToken::new() };
        let (token, release) = (record.token, CancellationToken::new());
        let keeper = Keeper { register, record, version, lease, validity: validity.clone() };
        let keeper = tokio::spawn(keeper.run(sent_at, release.clone()));
        Self { token, follows_a_crash: false, validity, release: release.drop_guard(), keeper }
    }

    /// Greater than that of every earlier holder. A holder can be paused at any moment, so give it
    /// to what you write to, and have that refuse a token below the greatest that it has seen.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether the lease is sure to be running still.
    pub fn is_held(&self) -> bool {
        self.validity.holds()
    }

    /// Completes when the lease has run out without a renewal, or another holder is found.
    pub async fn lost(&self) {
        self.validity.lost.cancelled().await;
    }

    /// Lets others take the lock at once. After an error they wait for the lease to end.
    pub async fn release(self) -> Result<()> {
        drop(self.release);
        support::joined(self.keeper.await)
    }

    /// Whether the holder before this one never released it.
    pub(crate) fn follows_a_crash(&self) -> bool {
        self.follows_a_crash
    }

    pub(crate) fn validity(&self) -> &Validity {
        &self.validity
    }
}

impl fmt::Debug for HeldLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldLock").field("token", &self.token).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) struct Validity {
    deadline: Arc<Mutex<Instant>>,
    lost: CancellationToken,
}

impl Validity {
    /// Asks the clock, because after a pause the keeper may not have run yet.
    pub(crate) fn holds(&self) -> bool {
        !self.lost.is_cancelled() && Instant::now() < *lock(&self.deadline)
    }

    /// For a holder that has learnt of a later one.
    pub(crate) fn end(&self) {
        self.lost.cancel();
    }
}

/// The rest allows for clocks that run at different speeds, and for the holder to stop.
fn trusted(lease: Duration) -> Duration {
    lease - lease / 10
}

struct Keeper {
    register: Register,
    record: Record,
    version: Version,
    lease: Duration,
    validity: Validity,
}

impl Keeper {
    async fn run(mut self, taken_at: Instant, release: CancellationToken) -> Result<()> {
        let lost = self.validity.lost.clone().drop_guard();
        let mut renew_at = taken_at + self.lease / 3;
        loop {
            let deadline = *lock(&self.validity.deadline);
            let is_released =
                release.run_until_cancelled(sleep_until(renew_at.min(deadline))).await.is_none();
            if is_released {
                break;
            }
            if !self.validity.holds() {
                return Ok(());
            }
            let (sent_at, record) = (Instant::now(), self.record.clone());
            let limit = deadline.min(sent_at + self.lease / 3);
            renew_at = sent_at + self.lease / 12;
            match timeout_at(limit, self.overwrite(&record)).await {
                Ok(Ok(true)) if self.validity.holds() => {
                    *lock(&self.validity.deadline) = sent_at + trusted(self.lease);
                    renew_at = sent_at + self.lease / 3;
                }
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) => tracing::warn!("cannot renew {}: {error:#}", self.register),
                Err(_) => tracing::warn!("cannot renew {}: no answer in time", self.register),
            }
        }
        drop(lost);
        let freed = self.overwrite(&Record { token: self.record.token, holder: None }).await;
        let freed = freed.map_err(|e| e.context(format_args!("cannot release {}", self.register)));
        freed.map(drop).inspect_err(|error| tracing::warn!("{error:#}"))
    }

    /// False if the lock is no longer ours.
    async fn overwrite(&mut self, record: &Record) -> Result<bool> {
        loop {
            if let Some(version) = self.register.write(record, Some(self.version.clone())).await? {
                self.version = version;
                return Ok(true);
            }
            // The write that came first may be one of ours, whose answer was lost.
            match self.register.read::<Record>().await? {
                Some((found, version))
                    if version != self.version
                        && (found.token, &found.holder)
                            == (self.record.token, &self.record.holder) =>
                {
                    self.version = version;
                }
                _ => return Ok(false),
            }
        }
    }
}
