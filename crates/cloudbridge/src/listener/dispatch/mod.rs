//! The dispatch stage: decides what is started together, and what one after another.

mod execute;
mod fan_out;
mod lane;
mod sinks;
mod slot;
mod work;

pub(super) use self::execute::{bury, park};
pub(super) use self::lane::{Lanes, Place};
pub use self::sinks::{BatchSink, FanOutSink, GroupingSink, OrderedSink, Sink};
pub(super) use self::sinks::{split, usual_sink};
pub(super) use self::slot::{Slot, Slots};
pub use self::work::{Started, Work};
