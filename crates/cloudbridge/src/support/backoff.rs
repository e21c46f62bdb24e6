//! Waiting for a service that is failing.

use std::time::Duration;

/// The wait after `failures` broker errors in a row: doubling from `first` up to `max`, less up to
/// a quarter at random so that instances do not return in step.
pub(crate) fn backoff(first: Duration, max: Duration, failures: u32) -> Duration {
    let doubled = first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(max).mul_f64(1.0 - fastrand::f64() / 4.0)
}
