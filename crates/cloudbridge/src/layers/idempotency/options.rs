//! Idempotency as an option of a listener.

use std::sync::Arc;

use super::Idempotency;
use crate::handler::{Context, Interceptor, OpenInterceptor};
use crate::queue::options::ListenerOptions;
use crate::stream::StreamOptions;
use crate::{Result, async_trait};

#[async_trait]
impl OpenInterceptor for Idempotency {
    async fn interceptor_for(&self, context: &Context) -> Result<Arc<dyn Interceptor>> {
        Ok(Arc::new(self.clone().open(context).await?))
    }
}

impl ListenerOptions {
    /// Skips messages that this listener has already handled.
    pub fn idempotency(mut self, idempotency: Idempotency) -> Self {
        self.parts.middleware.idempotency = Some(Arc::new(idempotency));
        self
    }
}

impl StreamOptions {
    /// Skips records that this listener has already handled.
    pub fn idempotency(mut self, idempotency: Idempotency) -> Self {
        self.parts.middleware.idempotency = Some(Arc::new(idempotency));
        self
    }
}
