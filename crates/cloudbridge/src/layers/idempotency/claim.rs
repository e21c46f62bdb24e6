//! One key in the store: claimed while its handler runs, and then done or gone.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Scope;
use crate::handler::{Delivery, Failure, FailureKind};
use crate::store::kv::{PutOptions, Version};
use crate::{Error, ErrorKind, KvClient, Result, support};

const CLAIMED: &str = "v1:claimed";
const DONE: &str = "v1:done";
const TRIES: u32 = 3;

pub(super) fn key(scoped: &str) -> String {
    format!("cloudbridge/idempotency/{scoped}")
}

pub(super) enum Found {
    Ours(Claim),
    Taken,
    Done,
}

pub(super) struct Claim {
    store: KvClient,
    key: String,
    version: Version,
    lease: Duration,
    /// When the last write that succeeded began.
    written_at: Instant,
}

impl Claim {
    pub(super) async fn take(
        store: &KvClient,
        scope: &Scope,
        id: &str,
        lease: Duration,
    ) -> Result<Found> {
        let (own_key, written_at) = (key(&scope.key(id)), Instant::now());
        let options = PutOptions::new().if_absent().ttl(lease);
        let claim = match store.put_with(&own_key, CLAIMED, options).await {
            Ok(version) => Self { store: store.clone(), key: own_key, version, lease, written_at },
            Err(error) if error.kind() == ErrorKind::Conflict => {
                return Ok(look_up(store, &own_key).await?.unwrap_or(Found::Taken));
            }
            Err(error) => return Err(error),
        };
        // Only after our claim, so that of two instances with swapped scopes one sees the other's.
        let Some(other) = scope.other_key(id) else { return Ok(Found::Ours(claim)) };
        let Some(found) = look_up(store, &key(&other)).await.transpose() else {
            return Ok(Found::Ours(claim));
        };
        claim.end(None).await;
        found
    }

    /// Renews the claim until `work` ends. If that fails, the attempt is called off.
    pub(super) async fn keep_during<F: Future>(&mut self, work: F, of: &Delivery) -> F::Output {
        let mut work = pin!(work);
        loop {
            let due = pin!(sleep_until(self.written_at + self.lease / 3));
            if let Either::Left((output, _)) = select(work.as_mut(), due).await {
                return output;
            }
            // A renewal that is dropped may land all the same, and leave the version unknown.
            let lost = match select(work.as_mut(), pin!(self.renew())).await {
                Either::Left((output, renewal)) => return (output, renewal.await).0,
                Either::Right((renewed, _)) => renewed.err(),
            };
            if let Some(error) = lost {
                let (queue, id) = (of.queue(), of.id());
                tracing::warn!(queue, id, "lost the claim on an idempotency key: {error:#}");
                of.call().interrupt(Failure::new(FailureKind::Cancelled, error));
                return work.await;
            }
        }
    }

    /// Gives up while there is still time to stop the handler.
    async fn renew(&mut self) -> Result<()> {
        let (pause, deadline) = (self.lease / 20, self.written_at + self.lease * 9 / 10);
        let tries = async {
            let mut is_in_doubt = false;
            loop {
                let options = PutOptions::new().if_version(self.version.clone()).ttl(self.lease);
                let began = Instant::now();
                match self.store.put_with(&self.key, CLAIMED, options).await {
                    Ok(version) => return Ok((self.version, self.written_at) = (version, began)),
                    Err(error) if support::is_outage(&error) => {
                        tracing::warn!("{error:#}");
                        is_in_doubt = true;
                    }
                    // Our own renewal may have landed. Within our lease, no other claim can be there.
                    Err(error) if error.kind() == ErrorKind::Conflict && is_in_doubt => {
                        let entry = self.store.entry(&self.key).await?;
                        self.version = entry.filter(|it| it.value == CLAIMED).ok_or(error)?.version;
                        is_in_doubt = false;
                        continue;
                    }
                    Err(error) => return Err(error),
                }
                sleep(pause).await;
            }
        };
        let overdue = |_| Error::new(ErrorKind::Timeout, "it could not be renewed in time");
        timeout_at(deadline, tries).await.map_err(overdue)?
    }

    /// Records the key as done for `retention`, or without one frees it for the next attempt.
    pub(super) async fn end(self, retention: Option<Duration>) {
        let Some(retention) = retention else {
            let freed = self.store.delete_if_version(&self.key, self.version).await;
            if let Some(error) = freed.err().filter(|error| error.kind() != ErrorKind::Conflict) {
                tracing::warn!("the next attempt must wait for the claim to expire: {error:#}");
            }
            return;
        };
        for tries in 1..=TRIES {
            match self.store.put_with(&self.key, DONE, PutOptions::new().ttl(retention)).await {
                Ok(_) => return,
                Err(error) if tries < TRIES && error.is_retryable() => {
                    sleep(support::backoff(Duration::from_millis(100), self.lease, tries)).await;
                }
                Err(error) => {
                    return tracing::error!("a duplicate of a handled message will run: {error:#}");
                }
            }
        }
    }
}

async fn look_up(store: &KvClient, key: &str) -> Result<Option<Found>> {
    match store.get(key).await?.as_deref() {
        None => Ok(None),
        Some(DONE) => Ok(Some(Found::Done)),
        Some(CLAIMED) => Ok(Some(Found::Taken)),
        Some(_) => {
            let problem = format!("key {key:?} is in a later format; upgrade");
            Err(Error::new(ErrorKind::InvalidData, problem))
        }
    }
}
