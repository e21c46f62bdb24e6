//! Listening: handlers, their options, and the four stages that a message passes.
//!
//! | Stage | Job | Replace or extend with |
//! | --- | --- | --- |
//! | source | Receives as much as there is room for | [`BackPressure`] |
//! | dispatch | Starts messages one by one, in batches or by group | [`Sink`] |
//! | process | Runs the handler and judges its result | [`Interceptor`], [`RetryPolicy`], [`DeadLetterPublisher`] |
//! | ack | Batches acknowledgements | [`AckProcessor`] |
//!
//! Leases, order and settlement stay with the engine, so they hold under any extension.

pub use crate::app::{ListenerHandle, Listeners, Queues};
pub use crate::handler::{
    Ack, AckMode, AckOrdering, BackPressureMode, Batch, BatchAck, BatchArgument, Blocking,
    DeadLetter, DeadLetterPublisher, Delivery, Failure, FailureKind, FifoBatchGrouping,
    FromDelivery, Handler, HandlerResult, HandlerService, Health, Interceptor, Json, Needs, Next,
    OnExhausted, RetryPolicy, ShardHealth, State, Totals, blocking, permanent,
};
pub use crate::layers::idempotency::Idempotency;
pub use crate::queue::consume::{
    AckProcessor, AckResult, Acks, BackPressure, BatchSink, BatchedAcks, FanOutSink, GroupingSink,
    OrderedSink, PendingAck, Room, Sink, Started, Work,
};
pub use crate::queue::options::ListenerOptions;
pub use crate::support::{Status, shutdown_signal};
