//! The two interceptors that a listener on envelopes has, one on each side of idempotency.

use std::sync::Arc;
use std::time::Duration;

use super::binding::{self, Unfit};
use super::{UnknownUrnStrategy as Strategy, trace};
use crate::handler::{Delivery, Erased, Failure, FailureKind, Interceptor, Next, Verdict};
use crate::{BoxError, async_trait};

/// Lets through only accepted envelopes that have a handler.
pub(crate) struct Gate {
    pub(crate) handler: Arc<Erased>,
    pub(crate) strategy: Strategy,
    pub(crate) release_delay: Duration,
    pub(crate) keeps_poison: bool,
}

#[async_trait]
impl Interceptor for Gate {
    async fn around(&self, mut delivery: Delivery, next: Next) -> Result<(), BoxError> {
        let held = delivery.held();
        let reading = match &held.reading {
            _ if held.parcel.unreadable.is_some() => return next.run(delivery).await,
            Some(reading) if *delivery.message() == held.parcel.message => reading.clone(),
            _ => binding::read(delivery.message()).map(Arc::new),
        };
        let envelope = match reading {
            Ok(envelope) => envelope,
            Err(Unfit::Poison(why)) => return self.stop(&delivery, FailureKind::Poison, why),
            Err(Unfit::Version(why)) => return self.stop(&delivery, FailureKind::Version, why),
        };
        for warning in envelope.warnings() {
            let (queue, id) = (delivery.queue(), delivery.id());
            tracing::warn!(queue, id, "{warning}");
        }
        if self.handler.needs.urns.as_ref().is_some_and(|urns| !urns.contains(envelope.urn())) {
            let why = format!("no handler takes the URN {:?}", format!("{:.200}", envelope.urn()));
            return self.stop(&delivery, FailureKind::UnknownUrn, why);
        }
        let trace = envelope.trace_id().map(Arc::from);
        delivery.envelope = Some(envelope);
        trace::within(trace, next.run(delivery)).await
    }
}

impl Gate {
    fn stop(
        &self,
        delivery: &Delivery,
        kind: FailureKind,
        why: impl Into<BoxError>,
    ) -> Result<(), BoxError> {
        let (failure, queue, id) = (Failure::new(kind, why), delivery.queue(), delivery.id());
        match (self.strategy, kind) {
            (_, FailureKind::Poison) if self.keeps_poison => Err(failure.into()),
            (Strategy::Delete, _) => {
                tracing::warn!(queue, id, %kind, "dropped, as onUnknownUrn says: {failure:#}");
                delivery.decide(Verdict::Success);
                Ok(())
            }
            (Strategy::Release, FailureKind::UnknownUrn) => {
                tracing::debug!(queue, id, "given back: {failure:#}");
                delivery.decide(Verdict::Release(self.release_delay));
                Err(Failure::new(FailureKind::Cancelled, failure).into())
            }
            _ => Err(failure.into()),
        }
    }
}

/// Decrypts and validates.
pub(crate) struct Unseal;

#[async_trait]
impl Interceptor for Unseal {
    async fn around(&self, mut delivery: Delivery, next: Next) -> Result<(), BoxError> {
        let (call, original) = (delivery.clone(), delivery.envelope.clone());
        let call = call.call();
        let result = async {
            let Some(sealed) = &original else { return next.run(delivery).await };
            let layers = call.context.cloud.layers();
            if let Some(clear) = layers.unseal(sealed, |value| call.keep_secret(value)).await? {
                delivery.envelope = Some(Arc::new(clear));
            }
            next.run(delivery).await
        };
        Ok(result.await.map_err(|error| call.masked(Failure::from(error)))?)
    }
}
