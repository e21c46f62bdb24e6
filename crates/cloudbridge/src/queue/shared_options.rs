//! The options that listeners on queues and on streams both have.

/// A method for each of these members of `$field`.
macro_rules! setters {
    ($field:ident: $($(#[$doc:meta])* $name:ident: $kind:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $kind) -> Self {
            self.$field.$name = Some(value.into());
            self
        }
    )*};
}

/// For a type that has the fields `settings` and `parts`.
macro_rules! shared_options {
    ($Options:ty) => {
        const _: () = {
            use std::sync::Arc;
            use std::time::Duration;

            use tower_layer::Layer;
            use tower_service::Service;
            use $crate::BoxError;
            use $crate::handler::{After, Before, ErrorHandler, Layered};
            use $crate::handler::{
                DeadLetterPublisher, Delivery, Failure, HandlerService, Interceptor, RetryPolicy,
            };

            fn millis(duration: Duration) -> u64 {
                u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
            }

            /// Retries and middleware.
            impl $Options {
                /// Sets nothing.
                pub fn new() -> Self {
                    Self::default()
                }

                /// Handler runs for one message, the first included. Default 3.
                pub fn max_attempts(mut self, attempts: u32) -> Self {
                    self.settings.retry.max_attempts = Some(attempts);
                    self
                }

                /// The wait before the first retry. Default 2 s.
                pub fn backoff(mut self, wait: Duration) -> Self {
                    self.settings.retry.backoff_ms = Some(millis(wait));
                    self
                }

                /// Each wait is this many times the one before. Default 1.
                pub fn multiplier(mut self, factor: f64) -> Self {
                    self.settings.retry.multiplier = Some(factor);
                    self
                }

                /// The longest wait before a retry.
                pub fn max_backoff(mut self, wait: Duration) -> Self {
                    self.settings.retry.max_backoff_ms = Some(millis(wait));
                    self
                }

                /// Up to this share of each wait, from 0 to 1, is taken off at random. Default 0.
                pub fn jitter(mut self, share: f64) -> Self {
                    self.settings.retry.jitter = Some(share);
                    self
                }

                /// Adds middleware. The first that is added is the outermost.
                pub fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
                    self.parts.middleware.interceptors.push(Arc::new(interceptor));
                    self
                }

                /// Adds a tower layer as an interceptor. Its service is built once, and sees every attempt.
                pub fn layer<L>(self, layer: L) -> Self
                where
                    L: Layer<HandlerService>,
                    L::Service:
                        Service<Delivery, Response = (), Error: Into<BoxError>, Future: Send>,
                    L::Service: Send + 'static,
                {
                    self.interceptor(Layered::new(layer))
                }

                /// Adds an interceptor that runs before the handler, and may change the message.
                pub fn before<F>(self, hook: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Self
                where
                    F: Future<Output = Result<Delivery, BoxError>> + Send,
                {
                    self.interceptor(Before(hook))
                }

                /// Adds a hook that runs after the handler and the error handlers, and sees any failure that
                /// remains. Hooks run in the order in which they are added.
                pub fn after<F>(
                    mut self,
                    hook: impl Fn(Delivery, Option<Failure>) -> F + Send + Sync + 'static,
                ) -> Self
                where
                    F: Future<Output = ()> + Send,
                {
                    self.parts.middleware.after_hooks.push(Arc::new(After(hook)));
                    self
                }

                /// Adds a handler for failures. If it returns `Ok`, the attempt counts as a success; its error
                /// goes to the next error handler.
                pub fn error_handler<F>(
                    mut self,
                    handler: impl Fn(Delivery, Failure) -> F + Send + Sync + 'static,
                ) -> Self
                where
                    F: Future<Output = Result<(), BoxError>> + Send,
                {
                    self.parts.middleware.error_handlers.push(Arc::new(ErrorHandler(handler)));
                    self
                }

                /// Replaces the retry settings.
                pub fn retry_policy(mut self, policy: impl RetryPolicy) -> Self {
                    self.parts.retry_policy = Some(Arc::new(policy));
                    self
                }

                /// Replaces the dead-letter queue.
                pub fn dead_letter_publisher(
                    mut self,
                    publisher: impl DeadLetterPublisher,
                ) -> Self {
                    self.parts.publisher = Some(Arc::new(publisher));
                    self
                }
            }
        };
    };
}

pub(crate) use {setters, shared_options};
