//! What can stand between a delivery and its handler.

use std::sync::Arc;

use super::{Context, Erased, Interceptor, ListenerSettings};
use crate::wire::Format;
use crate::{Result, async_trait};

/// What a listener's options add to its chain. Lists are in the order of registration.
#[derive(Clone, Default)]
pub(crate) struct Middleware {
    pub(crate) interceptors: Vec<Arc<dyn Interceptor>>,
    pub(crate) after_hooks: Vec<Arc<dyn Interceptor>>,
    pub(crate) error_handlers: Vec<Arc<dyn Interceptor>>,
    pub(crate) idempotency: Option<Arc<dyn OpenInterceptor>>,
}

impl Middleware {
    /// A listener's own follows what is shared, or replaces it where there can be only one.
    pub(crate) fn over(self, shared: Self) -> Self {
        Self {
            interceptors: [shared.interceptors, self.interceptors].concat(),
            after_hooks: [shared.after_hooks, self.after_hooks].concat(),
            error_handlers: [shared.error_handlers, self.error_handlers].concat(),
            idempotency: self.idempotency.or(shared.idempotency),
        }
    }
}

/// An interceptor that is made for each listener, and can refuse it at start-up.
#[async_trait]
pub(crate) trait OpenInterceptor: Send + Sync {
    async fn interceptor_for(&self, context: &Context) -> Result<Arc<dyn Interceptor>>;
}

/// What a format adds to the chain of a listener that takes envelopes.
pub(crate) trait ListenerFormat: Format {
    /// Stops what the handler must not get. It comes before idempotency, which needs a valid id.
    fn gate(
        &self,
        settings: &ListenerSettings,
        handler: &Arc<Erased>,
        keeps_poison: bool,
    ) -> Result<Arc<dyn Interceptor>>;

    /// Makes the data fit for the handler. It comes last, so nothing else sees what it decrypts.
    fn unsealer(self: Arc<Self>) -> Arc<dyn Interceptor>;
}
