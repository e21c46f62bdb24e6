//! One key in the store: claimed while its handler runs, and then done or gone.

use std::fmt;
use std::time::Duration;

use tokio::time::sleep;

use crate::handler::{ClaimHandle, Delivery, Failure, FailureKind, Scope};
use crate::store::kv::{PutOptions, Version, unless_conflict};
use crate::store::lease::{Lease, LeasedKey};
use crate::{Error, ErrorKind, KvClient, Result, async_trait, support};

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

pub(super) struct Claim(Lease<ClaimKey>);

impl Claim {
    pub(super) async fn take(
        store: &KvClient,
        scope: &Scope,
        id: &str,
        lease: Duration,
    ) -> Result<Found> {
        let name = key(&scope.key(id));
        let own_key = ClaimKey { store: store.clone(), name: name.clone(), lease };
        let Some(claim) = Lease::take(own_key, None, lease).await?.map(Self) else {
            return Ok(look_up(store, &name).await?.unwrap_or(Found::Taken));
        };
        // Only after our claim, so that of two instances with swapped scopes one sees the other's.
        let Some(other) = scope.other_key(id) else { return Ok(Found::Ours(claim)) };
        let Some(found) = look_up(store, &key(&other)).await.transpose() else {
            return Ok(Found::Ours(claim));
        };
        claim.release().await;
        found
    }

    /// Renews the claim in a task of its own until the attempt ends, and cancels the attempt if the
    /// claim is lost. A success is remembered for `retention`.
    pub(super) fn hold_for(mut self, delivery: &Delivery, retention: Duration) -> ClaimHandle {
        let handle = ClaimHandle::default();
        let (succeeded, on_end) = (handle.succeeded.clone(), handle.ended.clone().drop_guard());
        // Not the delivery itself, which has the handle and so would keep it from being dropped.
        let (call, id) = (delivery.call().clone(), delivery.id().to_owned());
        tokio::spawn(async move {
            let attempt_ended = async {
                succeeded.wait().await;
                call.threads_ended().await;
            };
            if let Err(why) = self.0.renew_until(attempt_ended).await {
                tracing::warn!(queue = call.context.queue, id, "lost {}: {why}", self.0.key);
                call.interrupt(Failure::new(FailureKind::Cancelled, why));
            }
            match succeeded.wait().await {
                true => self.record_as_done(retention).await,
                false => self.release().await,
            }
            drop(on_end);
        });
        handle
    }

    async fn release(self) {
        if let Err(error) = self.0.release().await {
            tracing::warn!("the next attempt must wait for the claim to expire: {error:#}");
        }
    }

    /// On no condition, because the message has been handled even if the claim was lost.
    async fn record_as_done(self, retention: Duration) {
        let ClaimKey { store, name, lease } = self.0.key;
        for tries in 1..=TRIES {
            match store.put_with(&name, DONE, PutOptions::new().ttl(retention)).await {
                Ok(_) => return,
                Err(error) if tries < TRIES && error.is_retryable() => {
                    sleep(support::backoff(Duration::from_millis(100), lease, tries)).await;
                }
                Err(error) => {
                    return tracing::error!("a duplicate of a handled message will run: {error:#}");
                }
            }
        }
    }
}

/// The store drops it at the end of its lease.
struct ClaimKey {
    store: KvClient,
    name: String,
    lease: Duration,
}

#[async_trait]
impl LeasedKey for ClaimKey {
    const NAMES_ITS_HOLDER: bool = false;

    async fn write(&self, expected: Option<Version>) -> Result<Option<Version>> {
        let options = PutOptions::expecting(expected).ttl(self.lease);
        unless_conflict(self.store.put_with(&self.name, CLAIMED, options).await)
    }

    async fn free(&self, expected: Version) -> Result<bool> {
        Ok(unless_conflict(self.store.delete_if_version(&self.name, expected).await)?.is_some())
    }

    async fn find(&self) -> Result<Option<Version>> {
        let entry = self.store.entry(&self.name).await?;
        Ok(entry.filter(|entry| entry.value == CLAIMED).map(|entry| entry.version))
    }
}

impl fmt::Display for ClaimKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the claim on an idempotency key")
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
