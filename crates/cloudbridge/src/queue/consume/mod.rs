//! Listening to a queue.

pub(crate) mod ack;
pub(crate) mod dispatch;
pub(crate) mod lease;
pub(crate) mod ledger;
pub(crate) mod outcome;
pub(crate) mod pipeline;
pub(crate) mod plan;
pub(crate) mod settler;
pub(crate) mod source;

pub use self::ack::{AckProcessor, Acks, BatchedAcks, PendingAck};
pub use self::dispatch::{BatchSink, FanOutSink, GroupingSink, OrderedSink, Sink, Started, Work};
pub use self::settler::AckResult;
pub use self::source::{BackPressure, Room};
