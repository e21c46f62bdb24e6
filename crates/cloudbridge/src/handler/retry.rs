//! How often and how soon a failed message is tried again.

use std::time::Duration;

use cloudbridge_core::clock;
use serde::{Deserialize, Serialize};

use super::Failure;
use crate::config::OutOfRange;

/// Takes the place of the `retry` settings.
///
/// It is not asked about a permanent error or a body that cannot be decoded: those skip the retries.
pub trait RetryPolicy: Send + Sync + 'static {
    /// The most handler runs for one message, the first included.
    fn max_attempts(&self) -> u32;

    /// How long to wait after attempt number `attempt`, from 1, has failed. `None` gives up early.
    fn backoff(&self, attempt: u32, failure: &Failure) -> Option<Duration>;
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RetrySettings {
    pub(crate) max_attempts: Option<u32>,
    pub(crate) backoff_ms: Option<u64>,
    pub(crate) multiplier: Option<f64>,
    pub(crate) max_backoff_ms: Option<u64>,
    pub(crate) jitter: Option<f64>,
}

impl RetrySettings {
    pub(crate) fn defaults() -> Self {
        Self {
            max_attempts: Some(3),
            backoff_ms: Some(2000),
            multiplier: Some(1.0),
            max_backoff_ms: None,
            jitter: Some(0.0),
        }
    }

    pub(crate) fn or(&self, weaker: &Self) -> Self {
        Self {
            max_attempts: self.max_attempts.or(weaker.max_attempts),
            backoff_ms: self.backoff_ms.or(weaker.backoff_ms),
            multiplier: self.multiplier.or(weaker.multiplier),
            max_backoff_ms: self.max_backoff_ms.or(weaker.max_backoff_ms),
            jitter: self.jitter.or(weaker.jitter),
        }
    }

    /// Whether the waits between the attempts, of the first million, can add up to `limit`.
    pub(crate) fn outlasts(&self, limit: Duration) -> bool {
        let mut total = Duration::ZERO;
        (1..self.max_attempts().min(1_000_000)).any(|attempt| {
            total += self.longest_wait(attempt);
            total >= limit
        })
    }

    fn longest_wait(&self, attempt: u32) -> Duration {
        let growth = self.multiplier.unwrap_or(1.0).powf(attempt.saturating_sub(1).into());
        let longest = self.max_backoff_ms.map_or(clock::FOREVER, Duration::from_millis);
        let millis = self.backoff_ms.unwrap_or(0) as f64 * growth.min(f64::MAX);
        let wait = Duration::try_from_secs_f64(millis / 1000.0).unwrap_or(longest);
        wait.min(longest).min(clock::FOREVER)
    }

    pub(crate) fn check(&self) -> Result<(), OutOfRange> {
        OutOfRange::first([
            ("retry.maxAttempts", self.max_attempts != Some(0), "at least 1"),
            (
                "retry.multiplier",
                self.multiplier.is_none_or(|n| n >= 1.0 && n.is_finite()),
                "at least 1",
            ),
            ("retry.jitter", self.jitter.is_none_or(|n| (0.0..=1.0).contains(&n)), "0 to 1"),
        ])
    }
}

impl RetryPolicy for RetrySettings {
    fn max_attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(1)
    }

    fn backoff(&self, attempt: u32, _: &Failure) -> Option<Duration> {
        let kept = 1.0 - self.jitter.unwrap_or(0.0) * fastrand::f64();
        Some(self.longest_wait(attempt).mul_f64(kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::handler::FailureKind;

    fn wait(settings: &RetrySettings, attempt: u32) -> Duration {
        settings.backoff(attempt, &Failure::new(FailureKind::Error, "no")).unwrap()
    }

    #[test]
    fn the_wait_grows_to_its_cap_and_never_overflows() {
        let mut settings = RetrySettings { multiplier: Some(3.0), ..RetrySettings::defaults() };
        assert_eq!(wait(&settings, u32::MAX), clock::FOREVER);
        settings.max_backoff_ms = Some(30_000);
        let waits = [1, 2, 3, 4, u32::MAX].map(|attempt| wait(&settings, attempt).as_secs());
        assert_eq!(waits, [2, 6, 18, 30, 30]);
        settings.backoff_ms = Some(0);
        assert_eq!(wait(&settings, u32::MAX), Duration::ZERO);
    }

    #[test]
    fn jitter_takes_off_at_most_its_share() {
        fastrand::seed(1);
        let settings = RetrySettings { jitter: Some(0.25), ..RetrySettings::defaults() };
        let waits: Vec<_> = (0..200).map(|_| wait(&settings, 1).as_millis()).collect();
        assert!((1500..1550).contains(waits.iter().min().unwrap()));
        assert!((1950..=2000).contains(waits.iter().max().unwrap()));
    }
}
