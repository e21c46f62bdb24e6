use std::time::Duration;

use super::InboxTransaction;
use crate::handler::{Delivery, FromDelivery, Scope, permanent};
use crate::layers::idempotency::{DEFAULT_RETENTION, chosen};
use crate::{BoxError, Error, ErrorKind, Result, headers};

/// A handler's argument that records its message inside the handler's own SQL transaction, so that
/// what the transaction does takes effect exactly once.
///
/// The key is an envelope's `meta.id`, a stream record's id, or the id that an outbox gave a plain
/// message.
#[derive(Clone, Debug)]
#[must_use]
pub struct Inbox {
    scope: Scope,
    urn: Option<String>,
    key: Option<String>,
    retention: Duration,
}

impl FromDelivery for Inbox {
    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        let key = match delivery.envelope() {
            Some(envelope) => envelope.id(),
            None if delivery.record_id().is_some() => Some(delivery.id()),
            None => delivery.message().header(headers::MESSAGE_ID),
        };
        let (scope, key) = (delivery.call().context.scope.clone(), key.map(str::to_owned));
        let urn = delivery.envelope().map(|envelope| envelope.urn().to_owned());
        Ok(Self { scope, urn, key, retention: DEFAULT_RETENTION })
    }
}

impl Inbox {
    /// Uses this key, such as an order's number. Envelopes of different URNs never share one.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(chosen(self.urn.as_deref(), key.into()));
        self
    }

    /// Names the set of keys. By default all listeners of a queue, a subscription or a consumer group
    /// share one.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = self.scope.named(scope.into());
        self
    }

    /// How long the key is remembered. Default 7 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// Records the key in the open transaction, and returns false if the message is a duplicate. If
    /// another transaction has just recorded it, this waits to see whether that commits.
    ///
    /// A message that has no key is a [permanent](crate::handler::permanent) error.
    pub async fn is_new<Database>(&self, tx: impl InboxTransaction<Database>) -> Result<bool> {
        let Some(key) = self.key.as_deref().filter(|key| !key.is_empty()) else {
            let error = Error::new(ErrorKind::InvalidInput, "cannot record a message in the inbox");
            return Err(error.with_source(permanent("it has no id; set one with `Inbox::key`")));
        };
        // Under both scopes, so that a process of release 0.1.0 and this one exclude each other.
        // Sorted, since transactions that took them in another order could deadlock.
        let mut keys = Vec::from_iter(self.scope.other_key(key));
        keys.push(self.scope.key(key));
        keys.sort_unstable();
        let recorded = tx.remember(&keys, self.retention).await;
        recorded.map_err(|error| error.context("cannot record a message in the inbox"))
    }

    /// [`is_new`](Self::is_new), for a handler that is not async.
    pub fn is_new_blocking<Database>(&self, tx: impl InboxTransaction<Database>) -> Result<bool> {
        futures_executor::block_on(self.is_new(tx))
    }
}
