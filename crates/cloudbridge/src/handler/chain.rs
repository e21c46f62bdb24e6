//! The interceptors, with the handler at their end.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};

use super::gather::BatchPlace;
use super::{
    Call, CallOne, Context, Delivery, Erased, Failure, FailureKind, HandlerFuture,
    ListenerSettings, Middleware, Services, Shape,
};
use crate::{BoxError, ErrorKind, Message, async_trait, support};

/// How long a handler has to wind up once its token is cancelled.
const GRACE: Duration = Duration::from_secs(1);

/// Middleware around each attempt at each message, also in a batch.
///
/// ```
/// use cloudbridge::listener::{Interceptor, Next};
/// use cloudbridge::{async_trait, prelude::*};
///
/// struct Timing;
///
/// #[async_trait]
/// impl Interceptor for Timing {
///     async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError> {
///         let began = std::time::Instant::now();
///         let result = next.run(delivery).await;
///         println!("took {:?}", began.elapsed());
///         result
///     }
/// }
/// ```
#[async_trait]
pub trait Interceptor: Send + Sync + 'static {
    /// Its result stands for the handler's. `Failure::from(error)` tells what kind an error is.
    async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError>;
}

pub(crate) struct Chain {
    /// Outermost first.
    interceptors: Vec<Arc<dyn Interceptor>>,
    pub(super) handler: Arc<Erased>,
}

impl Chain {
    pub(crate) async fn open(
        context: &Context,
        settings: &ListenerSettings,
        middleware: &Middleware,
        handler: &Arc<Erased>,
        keeps_poison: bool,
    ) -> crate::Result<Arc<Self>> {
        let Middleware { interceptors: own, after_hooks, error_handlers, idempotency } = middleware;
        let Services { interceptors: of_all, format, .. } = &*context.services;
        // These act on the way out, so the first registered must be the innermost.
        let outward = after_hooks.iter().rev().chain(error_handlers.iter().rev());
        let mut interceptors: Vec<_> = own.iter().chain(outward).chain(of_all).cloned().collect();

        // The engine's own steps come last.
        if context.has_envelopes {
            interceptors.push(format.gate(settings, handler, keeps_poison)?);
        }
        if let Some(idempotency) = idempotency {
            interceptors.push(idempotency.interceptor_for(context).await?);
        }
        if context.has_envelopes {
            interceptors.push(format.clone().unsealer());
        }
        Ok(Arc::new(Self { interceptors, handler: handler.clone() }))
    }

    /// The handler, if nothing has to come between it and this delivery.
    fn bare_handler(&self, delivery: &Delivery) -> Option<&CallOne> {
        let (Shape::Single(start), unwrapped) = (&self.handler.shape, &delivery.held().unwrapped)
        else {
            return None;
        };
        let is_plain = unwrapped.stored_bytes.is_none() && unwrapped.unreadable.is_none();
        (is_plain && self.interceptors.is_empty()).then_some(start)
    }

    /// How long an attempt goes on once it is interrupted. The handler has one period of grace, and
    /// interceptors another to see its failure.
    pub(super) fn grace(&self, delivery: &Delivery) -> Duration {
        if self.bare_handler(delivery).is_some() { GRACE } else { GRACE * 2 }
    }

    pub(super) async fn run_single(self: &Arc<Self>, delivery: &Delivery) -> Result<(), Failure> {
        match self.bare_handler(delivery) {
            Some(start) => call(delivery.call(), || start(delivery), std::future::pending()).await,
            None => Box::pin(self.run(delivery.clone(), None)).await,
        }
    }

    /// `place` is the delivery's place in its batch.
    pub(super) async fn run(
        self: &Arc<Self>,
        mut delivery: Delivery,
        place: Option<BatchPlace>,
    ) -> Result<(), Failure> {
        if delivery.held().unwrapped.stored_bytes.is_some() {
            *delivery.message_mut() = Box::pin(claim(&delivery)).await?;
        }
        let next = Next { chain: self.clone(), position: 0, place };
        support::catch(next.run(delivery)).await.map_err(Failure::panic)?.map_err(Failure::from)
    }
}

/// For each attempt anew, so that a message which waits holds no large body.
async fn claim(delivery: &Delivery) -> Result<Message, Failure> {
    let claimed =
        delivery.call().context.services.claim_check.claim(&delivery.held().unwrapped).await;
    claimed.map_err(|error| match error.kind() {
        ErrorKind::InvalidData => Failure::new(FailureKind::Decode, error),
        _ => Failure::new(FailureKind::Error, error),
    })
}

/// The rest of the chain: the inner interceptors, and the handler.
#[derive(Clone)]
pub struct Next {
    chain: Arc<Chain>,
    position: usize,
    place: Option<BatchPlace>,
}

impl Next {
    /// Runs it.
    pub fn run(self, delivery: Delivery) -> BoxFuture<'static, Result<(), BoxError>> {
        async move {
            match self.chain.interceptors.get(self.position).cloned() {
                Some(interceptor) => {
                    interceptor.around(delivery, Self { position: self.position + 1, ..self }).await
                }
                None => Ok(self.call_handler(delivery).await?),
            }
        }
        .boxed()
    }

    async fn call_handler(&self, delivery: Delivery) -> Result<(), Failure> {
        if let Some(error) = &delivery.held().unwrapped.unreadable {
            return Err(Failure::new(FailureKind::Decode, error.clone()));
        }
        match (&self.chain.handler.shape, &self.place) {
            (Shape::Single(start), _) => {
                let call = delivery.call();
                self::call(call, || start(&delivery), end_of_grace(call)).await
            }
            (Shape::Batch { decode, .. }, Some(place)) => {
                let member = extract(|| decode(&delivery))?;
                place.join(delivery, member).await
            }
            (Shape::Batch { .. }, None) => {
                Err(Failure::new(FailureKind::Error, "the message is in no batch"))
            }
        }
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

fn extract<T>(extract: impl FnOnce() -> Result<T, BoxError>) -> Result<T, Failure> {
    support::catch_sync(extract)
        .map_err(Failure::panic)?
        .map_err(|error| Failure::new(FailureKind::Decode, error))
}

pub(super) async fn end_of_grace(call: &Call) {
    call.interrupted().await;
    tokio::time::sleep(GRACE).await;
}

/// Runs the handler, and drops it once `give_up` completes. A panic or a timeout becomes a failure here, so that interceptors see it.
pub(super) async fn call(
    call: &Call,
    start: impl FnOnce() -> Result<HandlerFuture, BoxError>,
    give_up: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let mut result = Ok(());
    if call.interruption().is_none() {
        let running = extract(start)?;
        tokio::select! {
            biased;
            ended = support::catch(running) => {
                result = ended.map_err(Failure::panic).and_then(|ended| Ok(ended?));
            }
            () = give_up => {}
        }
    }
    // A handler that returns `Ok` after its token was cancelled may have left its work undone.
    call.interruption().cloned().map_or(result, Err)
}
