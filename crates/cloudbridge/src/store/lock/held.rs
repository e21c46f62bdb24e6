//! A lock while it is held.

use std::fmt;

use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::record::LockKey;
use crate::store::lease::{Lease, Validity};
use crate::{CancellationToken, Result, support};

/// A lock that is renewed in the background. Dropping it releases the lock, also in the background.
#[must_use = "the lock is released when this is dropped"]
pub struct HeldLock {
    token: u64,
    /// The holder before this one never released it.
    pub(crate) follows_a_crash: bool,
    pub(crate) validity: Validity,
    release: DropGuard,
    renewal: JoinHandle<Result<()>>,
}

impl HeldLock {
    pub(super) fn new(mut lease: Lease<LockKey>, follows_a_crash: bool) -> Self {
        let (token, validity) = (lease.key.record.token, lease.validity.clone());
        let released = CancellationToken::new();
        let release = released.clone().drop_guard();
        let renewal = tokio::spawn(async move {
            if let Err(why) = lease.renew_until(released.cancelled()).await {
                // There is nothing left to release, and `lost` has told the holder.
                tracing::debug!("lost {}: {why}", lease.key);
                return Ok(());
            }
            lease.release().await.inspect_err(|error| tracing::warn!("{error:#}"))
        });
        Self { token, follows_a_crash, validity, release, renewal }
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
        self.validity.lost().await;
    }

    /// Lets others take the lock at once. After an error they wait for the lease to end.
    pub async fn release(self) -> Result<()> {
        drop(self.release);
        support::joined(self.renewal.await)
    }
}

impl fmt::Debug for HeldLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldLock").field("token", &self.token).finish_non_exhaustive()
    }
}
