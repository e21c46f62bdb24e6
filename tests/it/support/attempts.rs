//! For the brokers that store no attempts.

use std::future::{Ready, ready};

use cloudbridge::listener::{Delivery, ListenerOptions};
use cloudbridge_conformance::Report;

use super::{Log, options, secs};

/// Such a driver skips all of those cases.
pub(crate) fn skipped_beside_attempts(report: &Report) -> Vec<&str> {
    report.skipped().filter(|case| !case.starts_with("attempts/")).collect()
}

/// A handler that records each attempt, and fails.
pub(crate) fn failing(
    attempts: &Log<u32>,
) -> impl Fn(Delivery) -> Ready<Result<(), &'static str>> + use<> {
    let attempts = attempts.clone();
    move |delivery| {
        attempts.push(delivery.attempt());
        ready(Err("no"))
    }
}

/// Each retry waits for over half a lease, so it leaves as a copy wherever one may be sent.
pub(crate) fn slow_retries() -> ListenerOptions {
    options().message_visibility(secs(4)).backoff(secs(3))
}
