//! What code can set on a listener.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_envelope::UnknownUrnStrategy;

use super::consume::{AckCallback, AckProcessor, AckResult, BackPressure, Sink};
use super::shared_options::{setters, shared_options};
use crate::handler::{
    AckMode, AckOrdering, BackPressureMode, DeadLetterPublisher, FifoBatchGrouping,
    ListenerSettings, Middleware, OnExhausted, RetryPolicy,
};

/// A listener's settings and extensions. What is not set here comes from the configuration, whose
/// keys have the same names.
#[derive(Clone, Default)]
#[must_use]
pub struct ListenerOptions {
    pub(crate) id: Option<String>,
    pub(crate) dead_letter: Option<String>,
    pub(crate) settings: ListenerSettings,
    pub(crate) parts: Parts,
}

/// The extensions. Lists are in the order of registration.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    pub(crate) back_pressure: Vec<Arc<dyn BackPressure>>,
    pub(crate) sink: Option<Arc<dyn Sink>>,
    pub(crate) middleware: Middleware,
    pub(crate) retry_policy: Option<Arc<dyn RetryPolicy>>,
    pub(crate) publisher: Option<Arc<dyn DeadLetterPublisher>>,
    pub(crate) ack_processor: Option<Arc<dyn AckProcessor>>,
    pub(crate) ack_callbacks: Vec<AckCallback>,
}

impl Parts {
    /// A listener's own parts replace the shared ones, or follow them where there can be several.
    pub(crate) fn over(&self, shared: &Self) -> Self {
        let (own, shared) = (self.clone(), shared.clone());
        Self {
            back_pressure: [shared.back_pressure, own.back_pressure].concat(),
            sink: own.sink.or(shared.sink),
            middleware: own.middleware.over(shared.middleware),
            retry_policy: own.retry_policy.or(shared.retry_policy),
            publisher: own.publisher.or(shared.publisher),
            ack_processor: own.ack_processor.or(shared.ack_processor),
            ack_callbacks: [shared.ack_callbacks, own.ack_callbacks].concat(),
        }
    }
}

shared_options!(ListenerOptions);

/// Settings.
impl ListenerOptions {
    /// The name for health, pause and resume. By default it is the name of the function under
    /// `#[queue_listener]`, or else the names of the queues, joined by commas.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Where dead letters go: a queue's name, `native` or `none`.
    pub fn dead_letter(mut self, destination: impl Into<String>) -> Self {
        self.dead_letter = Some(destination.into());
        self
    }

    setters! {
        settings:
        /// Handler calls at once, for each queue. Default 1.
        concurrency: usize,
        /// A fixed limit on the messages that are running or buffered. Alone, it also sets
        /// `concurrency`. By default the buffer follows the handlers' speed instead.
        max_concurrent_messages: usize,
        /// The most that one poll asks for, and so the size of a batch handler's batch. By default
        /// all that there is room for, or 10 for a batch handler.
        max_messages_per_poll: usize,
        /// The longest wait for room for a full batch. Default 10 s.
        max_delay_between_polls: Duration,
        /// The most messages that wait for a handler slot. By default 100, or as many as the
        /// listener has lately got through in 50 ms, up to two full polls.
        queue_capacity: usize,
        /// Receiving pauses while this many messages wait in the process for a retry, for a manual
        /// acknowledgement or for their turn in a group. Default 1,000.
        max_waiting_messages: usize,
        /// Receiving pauses while the messages held add up to this. Default 32 MiB.
        max_buffered_bytes: usize,
        /// When to poll.
        back_pressure_mode: BackPressureMode,
        /// How long one poll waits for a message. Default `cloud.messaging.receiveWaitSeconds`.
        poll_timeout: Duration,
        /// The pause after a failed poll, doubled after each further one. Default 1 s.
        poll_error_backoff: Duration,
        /// The longest pause after a failed poll. Default 10 s.
        max_poll_error_backoff: Duration,
        /// The length of a lease, which is renewed while the message is held. It is how long a
        /// message stays away after a crash. By default the queue's own.
        message_visibility: Duration,
        /// Fails an attempt that takes longer. By default there is no limit.
        handler_timeout: Duration,
        /// Dead-letters a message that has been delivered this often without an outcome, as when
        /// it kills the process. Default 20, or twice `max_attempts` if that is more.
        max_deliveries: u32,
        /// What becomes of an ordered message that has used up its attempts.
        on_exhausted: OnExhausted,
        /// What becomes of an envelope whose URN has no handler.
        on_unknown_urn: UnknownUrnStrategy,
        /// How long such an envelope stays away, if it is released. Default 5 s.
        unknown_urn_delay: Duration,
        /// What a batch handler gets from an ordered queue.
        fifo_batch_grouping_strategy: FifoBatchGrouping,
        /// When a message is acknowledged.
        acknowledgement_mode: AckMode,
        /// The longest wait of an acknowledgement for its batch; zero turns the timer off.
        acknowledgement_interval: Duration,
        /// Sends acknowledgements once this many wait; 0 turns the count off.
        acknowledgement_threshold: usize,
        /// Which acknowledgement requests may overlap.
        acknowledgement_ordering: AckOrdering,
        /// How long a shutdown waits for running handlers. Default 20 s.
        listener_shutdown_timeout: Duration,
        /// How long a shutdown then waits for acknowledgements. Default 5 s.
        acknowledgement_shutdown_timeout: Duration,
        /// False starts the listener paused.
        auto_startup: bool,
    }
}

/// Extensions.
impl ListenerOptions {
    /// Adds a limit on receiving. The smallest grant wins.
    pub fn back_pressure(mut self, policy: impl BackPressure) -> Self {
        self.parts.back_pressure.push(Arc::new(policy));
        self
    }

    /// Replaces the dispatch stage.
    pub fn sink(mut self, sink: impl Sink) -> Self {
        self.parts.sink = Some(Arc::new(sink));
        self
    }

    /// Replaces the batching of acknowledgements.
    pub fn ack_processor(mut self, processor: impl AckProcessor) -> Self {
        self.parts.ack_processor = Some(Arc::new(processor));
        self
    }

    /// Adds a callback that learns which acknowledgements of a request succeeded. It must not block.
    pub fn on_ack_result(
        mut self,
        callback: impl Fn(&[AckResult]) + Send + Sync + 'static,
    ) -> Self {
        self.parts.ack_callbacks.push(Arc::new(callback));
        self
    }
}

impl fmt::Debug for ListenerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenerOptions")
            .field("id", &self.id)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
