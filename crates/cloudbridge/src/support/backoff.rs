//! Waiting for a service that is failing.

use std::time::Duration;

use crate::{Error, ErrorKind};

/// The wait after `failures` broker errors in a row: doubling from `first` up to `max`, less up to
/// a quarter at random so that instances do not return in step.
pub(crate) fn backoff(first: Duration, max: Duration, failures: u32) -> Duration {
    let doubled = first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(max).mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// Whether the service may be back soon, also if this very call must not be repeated as it is.
pub(crate) fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Throttled | ErrorKind::Unavailable | ErrorKind::Timeout)
}
