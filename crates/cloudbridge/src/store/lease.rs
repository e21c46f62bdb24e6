//! A lease on one key of a store with compare-and-set. Locks, the leases of shards and idempotency
//! claims are all made of it, and differ only in the [`LeasedKey`] that says what is stored.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::kv::Version;
use crate::support::lock;
use crate::{CancellationToken, Error, ErrorKind, Result, async_trait};

/// A key, and the value that a holder keeps in it. It prints as a log should name it.
#[async_trait]
pub(crate) trait LeasedKey: fmt::Display + Send + Sync {
    /// Whether the value differs from that of every other holder.
    const NAMES_ITS_HOLDER: bool;

    /// Stores the value if the key is at `expected`, or with `None` if it is absent. It returns
    /// `None` if another write came first.
    async fn write(&self, expected: Option<Version>) -> Result<Option<Version>>;

    /// Frees the key if it is at `expected`. It returns false if another write came first.
    async fn free(&self, expected: Version) -> Result<bool>;

    /// The key's version, if it has the value.
    async fn find(&self) -> Result<Option<Version>>;
}

pub(crate) struct Lease<K> {
    pub(crate) key: K,
    pub(crate) validity: Validity,
    version: Version,
    duration: Duration,
    renew_at: Instant,
    /// A renewal got no answer, so it may have been stored under a version that we do not know.
    is_in_doubt: bool,
}

impl<K: LeasedKey> Lease<K> {
    /// `None` if the key is no longer at `expected`.
    pub(crate) async fn take(
        key: K,
        expected: Option<Version>,
        duration: Duration,
    ) -> Result<Option<Self>> {
        let sent_at = Instant::now();
        let Some(version) = key.write(expected).await? else { return Ok(None) };
        let deadline = Arc::new(Mutex::new(sent_at));
        let validity = Validity { deadline, lost: CancellationToken::new() };
        let mut lease =
            Self { key, validity, version, duration, renew_at: sent_at, is_in_doubt: false };
        lease.extend(sent_at);
        Ok(Some(lease))
    }

    /// Renews the lease until `done` completes, or fails as soon as the lease is lost. Either way,
    /// and also if this future is dropped, its validity ends.
    pub(crate) async fn renew_until(&mut self, done: impl Future) -> Result<()> {
        let (_ends_validity, mut done) = (self.validity.lost.clone().drop_guard(), pin!(done));
        let lost = |why| Err(Error::new(ErrorKind::LeaseLost, why));
        loop {
            let deadline = self.validity.deadline();
            tokio::select! {
                biased;
                _ = &mut done => return Ok(()),
                () = sleep_until(self.renew_at.min(deadline)) => {}
            }
            if !self.validity.holds() {
                return lost("it could not be renewed in time");
            }
            let sent_at = Instant::now();
            self.renew_at = sent_at + self.duration / 12;
            match timeout_at(deadline.min(sent_at + self.duration / 3), self.renew()).await {
                Ok(Ok(true)) if self.validity.holds() => self.extend(sent_at),
                Ok(Ok(false)) => return lost("its key has been taken or deleted"),
                Ok(Err(error)) => tracing::warn!("cannot renew {}: {error:#}", self.key),
                _ => tracing::warn!("cannot renew {}: no answer in time", self.key),
            }
        }
    }

    /// Frees the key, unless another holder has it.
    pub(crate) async fn release(mut self) -> Result<()> {
        let freed = async {
            while !self.key.free(self.version.clone()).await? && self.find_own_write().await? {}
            Ok(())
        };
        let freed: Result<()> = freed.await;
        freed.map_err(|error| error.context(format_args!("cannot release {}", self.key)))
    }

    /// Counts from when a write was sent, since the store may have counted from then. The last tenth
    /// allows for clocks that run at different speeds, and for the holder to stop.
    fn extend(&mut self, sent_at: Instant) {
        *lock(&self.validity.deadline) = sent_at + (self.duration - self.duration / 10);
        self.renew_at = sent_at + self.duration / 3;
    }

    /// False if the key is no longer ours.
    async fn renew(&mut self) -> Result<bool> {
        loop {
            // It stays set if the write fails or is dropped.
            let was_in_doubt = std::mem::replace(&mut self.is_in_doubt, true);
            if let Some(version) = self.key.write(Some(self.version.clone())).await? {
                (self.version, self.is_in_doubt) = (version, false);
                return Ok(true);
            }
            self.is_in_doubt = was_in_doubt;
            if !self.find_own_write().await? {
                return Ok(false);
            }
        }
    }

    /// The write that came first may be one of ours whose answer was lost. If so, takes its version.
    async fn find_own_write(&mut self) -> Result<bool> {
        let found = self.key.find().await?.filter(|version| *version != self.version);
        // A value that names nobody is ours only while no other holder can have written it.
        let is_ours =
            K::NAMES_ITS_HOLDER || self.is_in_doubt && Instant::now() < self.validity.deadline();
        let Some(version) = found.filter(|_| is_ours) else { return Ok(false) };
        (self.version, self.is_in_doubt) = (version, false);
        Ok(true)
    }
}

/// Whether a lease can still be relied on, for any task to ask.
#[derive(Clone)]
pub(crate) struct Validity {
    deadline: Arc<Mutex<Instant>>,
    lost: CancellationToken,
}

impl Validity {
    /// Asks the clock, because after the process was suspended the renewal may not have run yet.
    pub(crate) fn holds(&self) -> bool {
        !self.lost.is_cancelled() && Instant::now() < self.deadline()
    }

    pub(crate) async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// For a holder that has learnt of a later one.
    pub(crate) fn end(&self) {
        self.lost.cancel();
    }

    fn deadline(&self) -> Instant {
        *lock(&self.deadline)
    }
}
