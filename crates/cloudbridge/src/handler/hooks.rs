//! Closures as interceptors.

use super::{Delivery, Failure, FailureKind, Interceptor, Next};
use crate::{BoxError, async_trait};

pub(crate) struct Before<H>(pub(crate) H);

#[async_trait]
impl<H, F> Interceptor for Before<H>
where
    H: Fn(Delivery) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Delivery, BoxError>> + Send,
{
    async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError> {
        let delivery = self.0(delivery).await?;
        next.run(delivery).await
    }
}

pub(crate) struct After<H>(pub(crate) H);

#[async_trait]
impl<H, F> Interceptor for After<H>
where
    H: Fn(Delivery, Option<Failure>) -> F + Send + Sync + 'static,
    F: Future<Output = ()> + Send,
{
    async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError> {
        let result = next.run(delivery.clone()).await.map_err(Failure::from);
        self.0(delivery, result.clone().err()).await;
        Ok(result?)
    }
}

pub(crate) struct ErrorHandler<H>(pub(crate) H);

#[async_trait]
impl<H, F> Interceptor for ErrorHandler<H>
where
    H: Fn(Delivery, Failure) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), BoxError>> + Send,
{
    async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError> {
        match next.run(delivery.clone()).await.map_err(Failure::from) {
            Err(failure) if failure.kind() != FailureKind::Cancelled => {
                self.0(delivery, failure).await
            }
            result => Ok(result?),
        }
    }
}
