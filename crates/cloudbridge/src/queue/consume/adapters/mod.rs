//! The stages that an application can replace. None of this runs unless it sets one, or
//! one of the settings for batching acknowledgements.

mod acks;
mod back_pressure;
mod batched_acks;
mod sinks;
mod work;

pub(super) use self::acks::AckAdapter;
pub use self::acks::{AckProcessor, Acks, PendingAck};
pub use self::back_pressure::BackPressure;
pub use self::batched_acks::BatchedAcks;
pub use self::sinks::{BatchSink, FanOutSink, GroupingSink, OrderedSink, Sink};
pub(super) use self::work::SinkAdapter;
pub use self::work::{Started, Work};
