//! The two interceptors that a listener on envelopes has, one on each side of idempotency.

use std::sync::Arc;
use std::time::Duration;

use super::binding::{self, Rejection};
use super::format::Decoded;
use super::{BabelQueue, UnknownUrnStrategy as Strategy};
use crate::handler::{
    Delivery, Erased, Failure, FailureKind, Interceptor, ListenerFormat, ListenerSettings, Next,
    Verdict, trace,
};
use crate::queue::consume::plan::time;
use crate::wire::Reading;
use crate::{BoxError, Result, async_trait};

impl ListenerFormat for BabelQueue {
    fn gate(
        &self,
        settings: &ListenerSettings,
        handler: &Arc<Erased>,
        keeps_poison: bool,
    ) -> Result<Arc<dyn Interceptor>> {
        self.sealing.check(handler.needs.urns.as_ref())?;
        Ok(Arc::new(EnvelopeGate {
            handler: handler.clone(),
            strategy: settings.on_unknown_urn.unwrap_or_default(),
            release_delay: time(settings.unknown_urn_delay),
            keeps_poison,
        }))
    }

    fn unsealer(self: Arc<Self>) -> Arc<dyn Interceptor> {
        Arc::new(Unseal(self))
    }
}

/// Lets through only accepted envelopes that have a handler.
struct EnvelopeGate {
    handler: Arc<Erased>,
    strategy: Strategy,
    release_delay: Duration,
    keeps_poison: bool,
}

#[async_trait]
impl Interceptor for EnvelopeGate {
    async fn around(&self, mut delivery: Delivery, next: Next) -> Result<(), BoxError> {
        let held = delivery.held();
        let reading: Arc<dyn Reading> = match &held.reading {
            _ if held.unwrapped.unreadable.is_some() => return next.run(delivery).await,
            Some(reading) if *delivery.message() == held.unwrapped.message => reading.clone(),
            _ => Arc::new(Decoded(binding::read(delivery.message()))),
        };
        let envelope = match Decoded::of(&*reading).ok_or("the envelope is not BabelQueue's")? {
            Ok(envelope) => envelope,
            Err(Rejection::Poison(why)) => {
                return self.stop(&delivery, FailureKind::Poison, why.clone());
            }
            Err(Rejection::Version(why)) => {
                return self.stop(&delivery, FailureKind::Version, why.clone());
            }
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
        delivery.accepted = Some(reading);
        trace::within(trace, next.run(delivery)).await
    }
}

impl EnvelopeGate {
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
struct Unseal(Arc<BabelQueue>);

#[async_trait]
impl Interceptor for Unseal {
    async fn around(&self, mut delivery: Delivery, next: Next) -> Result<(), BoxError> {
        let original = delivery.clone();
        let (call, accepted) =
            (original.call(), original.accepted.as_deref().and_then(Decoded::of));
        let result = async {
            if let Some(Ok(sealed)) = accepted
                && let Some(clear) =
                    self.0.sealing.unseal(sealed, |it| call.keep_secret(it)).await?
            {
                delivery.accepted = Some(Arc::new(Decoded(Ok(clear))));
            }
            next.run(delivery).await
        };
        Ok(result.await.map_err(|error| call.masked(Failure::from(error)))?)
    }
}
