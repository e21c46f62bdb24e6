//! A tower layer as an interceptor.

use std::future::poll_fn;
use std::task::{Context, Poll};

use futures_util::future::{self, BoxFuture};
use tokio::sync::Mutex;
use tower_layer::Layer;
use tower_service::Service;

use super::{Delivery, Interceptor, Next};
use crate::{BoxError, async_trait};

/// What a tower layer wraps: the inner interceptors, and the handler.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HandlerService;

impl Service<Delivery> for HandlerService {
    type Response = ();
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut delivery: Delivery) -> Self::Future {
        match delivery.next.take() {
            Some(next) => next.run(delivery),
            None => {
                Box::pin(future::err("a layer must pass on the delivery that it was given".into()))
            }
        }
    }
}

/// One service takes all deliveries, because a rate limit keeps its state there and has no clone.
pub(crate) struct Layered<S>(Mutex<S>);

impl<S> Layered<S> {
    pub(crate) fn new(layer: impl Layer<HandlerService, Service = S>) -> Self {
        Self(Mutex::new(layer.layer(HandlerService)))
    }
}

#[async_trait]
impl<S> Interceptor for Layered<S>
where
    S: Service<Delivery, Response = (), Error: Into<BoxError>, Future: Send> + Send + 'static,
{
    async fn around(&self, mut delivery: Delivery, next: Next) -> Result<(), BoxError> {
        delivery.next = Some(next);
        let running = {
            let mut service = self.0.lock().await;
            poll_fn(|context| service.poll_ready(context)).await.map_err(Into::into)?;
            service.call(delivery)
        };
        running.await.map_err(Into::into)
    }
}
