//! The dispatch stage: decides what is started together, and what one after another.

mod execute;
mod fan_out;
mod lane;
mod sinks;
mod slot;
mod work;

pub(crate) use self::execute::{bury, park};
pub(crate) use self::lane::{Lanes, Place};
pub use self::sinks::{BatchSink, FanOutSink, GroupingSink, OrderedSink, Sink};
pub(crate) use self::sinks::{split, usual_sink};
pub(crate) use self::slot::{Slot, Slots};
pub use self::work::{Started, Work};
