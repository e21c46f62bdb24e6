//! Skips a message that a listener has already handled.

mod claim;
mod options;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;

use self::claim::{Claim, Found};
use super::babel::Envelope;
use crate::handler::{Context, Delivery, Failure, FailureKind, Interceptor, Next, Scope, Verdict};
use crate::queue::consume::plan::refuse;
use crate::{BoxError, KvClient, Result, async_trait};

pub(crate) const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How long a duplicate waits before it looks at a claim again.
const RECHECK: Duration = Duration::from_secs(1);

type KeyFunction = dyn Fn(&Delivery) -> Option<String> + Send + Sync;

/// Runs a handler once for each message id, for
/// [`ListenerOptions::idempotency`](crate::listener::ListenerOptions::idempotency).
///
/// It claims the id in a key-value store while the handler runs, and records it after a success. A
/// crash between the handler's effect and that record repeats the effect; only the
/// [`Inbox`](crate::outbox::Inbox) rules that out.
#[derive(Clone)]
#[must_use]
pub struct Idempotency {
    store: Option<KvClient>,
    key: Option<Arc<KeyFunction>>,
    scope: Option<String>,
    retention: Duration,
    lease: Duration,
}

impl Default for Idempotency {
    fn default() -> Self {
        let (retention, lease) = (DEFAULT_RETENTION, Duration::from_secs(30));
        Self { store: None, key: None, scope: None, retention, lease }
    }
}

impl Idempotency {
    /// Keyed on an envelope's `meta.id`, in [`Cloud::kv`](crate::Cloud::kv).
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each message's key, which plain messages need. One with none always runs. Envelopes
    /// of different URNs never share one.
    pub fn key(
        mut self,
        key: impl Fn(&Delivery) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.key = Some(Arc::new(key));
        self
    }

    /// Keeps the keys in this store.
    pub fn store(mut self, store: KvClient) -> Self {
        self.store = Some(store);
        self
    }

    /// Names the set of keys. By default all listeners of a queue, a subscription or a consumer group
    /// share one.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// How long a handled key is remembered. Default 7 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// How long a claim outlasts a crash. It is renewed while the handler runs. Default 30 s.
    pub fn lease_duration(mut self, lease: Duration) -> Self {
        self.lease = lease.min(clock::FOREVER);
        self
    }

    pub(crate) async fn open(self, context: &Context) -> Result<Deduplicate> {
        if self.key.is_none() && !context.has_envelopes {
            return refuse("plain messages have no id of their own; set `Idempotency::key`");
        }
        if self.lease < Duration::from_secs(1) || self.retention.is_zero() {
            return refuse("idempotency needs a lease of at least 1s, and a retention above 0");
        }
        let store = self.store.clone().unwrap_or_else(|| context.services.kv.clone());
        let scope = self
            .scope
            .clone()
            .map_or_else(|| context.scope.clone(), |name| context.scope.named(name));
        // A missing table or right fails now, and not on the first message.
        store.entry(&claim::key(&scope.key(""))).await?;
        Ok(Deduplicate { settings: self, store, scope })
    }
}

/// A key of the user's own, such as an order's number, can recur in messages of other kinds.
pub(crate) fn chosen(urn: Option<&str>, key: String) -> String {
    match urn {
        Some(urn) if !key.is_empty() => format!("{urn} {key}"),
        _ => key,
    }
}

pub(crate) struct Deduplicate {
    settings: Idempotency,
    store: KvClient,
    scope: Scope,
}

#[async_trait]
impl Interceptor for Deduplicate {
    async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError> {
        let key = match &self.settings.key {
            // An interceptor is running the handler again within one attempt.
            _ if delivery.claim().get().is_some() => None,
            Some(key) => {
                key(&delivery).map(|key| chosen(delivery.envelope().map(Envelope::urn), key))
            }
            None => delivery.envelope().and_then(|envelope| envelope.id()).map(str::to_owned),
        };
        let Some(key) = key.filter(|key| !key.is_empty()) else { return next.run(delivery).await };
        let (queue, id) = (delivery.queue(), delivery.id());

        let problem = match Claim::take(&self.store, &self.scope, &key, self.settings.lease).await {
            Ok(Found::Ours(claim)) => {
                let hold = || claim.hold_for(&delivery, self.settings.retention);
                delivery.claim().get_or_init(hold);
                return next.run(delivery).await;
            }
            Ok(Found::Done) => {
                tracing::debug!(queue, id, "skipped a duplicate");
                delivery.decide(Verdict::Success);
                return Ok(());
            }
            Ok(Found::Taken) => None,
            Err(error) => {
                tracing::error!(queue, id, "cannot claim a message, so it waits: {error:#}");
                Some(format!("cannot check for duplicates: {error:#}"))
            }
        };
        delivery.decide(Verdict::Wait { time: RECHECK, problem });
        Err(Failure::new(FailureKind::Cancelled, "it waits for its idempotency key").into())
    }
}

impl fmt::Debug for Idempotency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotency")
            .field("scope", &self.scope)
            .field("retention", &self.retention)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
