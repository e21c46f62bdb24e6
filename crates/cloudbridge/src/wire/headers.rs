//! The names of the headers that CloudBridge sets.

pub use cloudbridge_core::headers::*;

/// All that dead-lettering adds, and a redrive removes.
pub(crate) const CAUSE: [&str; 6] =
    [SOURCE_QUEUE, ERROR_TYPE, ERROR_MESSAGE, ATTEMPTS, FAILED_AT, SOURCE_ID];

pub(super) const PREFIX: &str = "x-cloudbridge-";
pub(super) const WRAP: &str = "x-cloudbridge-wrap";
pub(super) const ONLY_FOR: &str = "x-cloudbridge-only-for";
pub(super) const CARRIED_ATTEMPTS: &str = "x-cloudbridge-v1-attempts";
pub(super) const NOT_BEFORE: &str = "x-cloudbridge-not-before";
