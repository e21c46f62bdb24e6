//! What follows a verdict. This is the one place that decides it, for queues and streams.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use cloudbridge_envelope::UnknownUrnStrategy;

use super::{Context, Delivery, Failure, FailureKind, ListenerSettings, RetryPolicy, Verdict};
use crate::support::catch_sync;
use crate::telemetry::Count;

/// Where a policy gives no wait, or one that would spin, for a message that never stops retrying.
const LEAST_ENDLESS_BACKOFF: Duration = Duration::from_secs(1);
/// Keeps a handler that gives every message back from spinning.
pub(crate) const REST: Duration = Duration::from_millis(100);

pub(crate) struct Decision {
    pub(crate) step: Step,
    /// Whether it has used up an attempt.
    pub(crate) has_failed: bool,
}

/// What happens to a message next.
pub(crate) enum Step {
    Ack,
    /// Its next attempt comes after this long.
    Retry(Duration),
    /// The same, past its last attempt. It blocks its group or shard, and health says so.
    Hold(Duration),
    DeadLetter(Failure),
    /// It goes back for this long, until the broker's own policy takes it.
    LeaveToBroker(Duration),
    /// It runs here again after this long. `problem` is for health to show.
    Wait {
        time: Duration,
        problem: Option<String>,
    },
    /// It goes back for this long, for another consumer.
    Release(Duration),
    /// It goes back at once, and this listener rests for [`REST`].
    GiveBack,
    /// It runs again as soon as its turn comes.
    Rerun,
}

/// What becomes of a message that has no attempt left.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exhaustion {
    DeadLetter,
    Hold,
    LeaveToBroker,
    /// The mode is `ALWAYS`, which has no retries either.
    Acknowledge,
}

/// A policy, with the rules that hold under any.
pub(crate) struct Retries {
    policy: Arc<dyn RetryPolicy>,
    pub(crate) max_attempts: u32,
    pub(crate) exhaustion: Exhaustion,
    of_unknown_urns: bool,
}

impl Retries {
    pub(crate) fn new(settings: &ListenerSettings, own: Option<Arc<dyn RetryPolicy>>) -> Self {
        let policy = own.unwrap_or_else(|| Arc::new(settings.retry.clone()));
        let of_unknown_urns = settings.on_unknown_urn != Some(UnknownUrnStrategy::DeadLetter);
        let (max_attempts, exhaustion) = (policy.max_attempts(), Exhaustion::DeadLetter);
        Self { policy, max_attempts, exhaustion, of_unknown_urns }
    }

    /// `attempt` counts from 1.
    pub(crate) fn decide(&self, attempt: u32, verdict: &Verdict) -> Decision {
        let step = match verdict {
            Verdict::Success => Step::Ack,
            Verdict::Failure(failure) => self.after_failure(attempt, failure),
            Verdict::GiveBack => Step::GiveBack,
            Verdict::Release(time) => Step::Release(REST.max(*time).min(clock::FOREVER)),
            Verdict::Wait { time, problem } => Step::Wait { time: *time, problem: problem.clone() },
            Verdict::Skipped => Step::Rerun,
        };
        Decision { step, has_failed: matches!(verdict, Verdict::Failure(_)) }
    }

    /// Whether `verdict` leads to [`Step::Ack`], without asking the policy.
    pub(crate) fn acknowledges(&self, verdict: &Verdict) -> bool {
        let is_always = self.exhaustion == Exhaustion::Acknowledge;
        matches!(verdict, Verdict::Success) || is_always && matches!(verdict, Verdict::Failure(_))
    }

    fn after_failure(&self, attempt: u32, failure: &Failure) -> Step {
        let may_retry = attempt < self.max_attempts
            && self.exhaustion != Exhaustion::Acknowledge
            && !failure.skips_retries()
            && (failure.kind() != FailureKind::UnknownUrn || self.of_unknown_urns);
        if let Some(wait) = may_retry.then(|| self.backoff(attempt, failure)).flatten() {
            return Step::Retry(wait);
        }
        match self.exhaustion {
            Exhaustion::DeadLetter => Step::DeadLetter(failure.clone()),
            Exhaustion::Hold => Step::Hold(self.endless_wait(attempt, failure)),
            Exhaustion::LeaveToBroker => Step::LeaveToBroker(self.endless_wait(attempt, failure)),
            Exhaustion::Acknowledge => Step::Ack,
        }
    }

    /// For a message that goes on past its last attempt. The wait stops growing, so that a mended
    /// message does not sit for days.
    pub(crate) fn endless_wait(&self, attempt: u32, failure: &Failure) -> Duration {
        let last_wait = self.backoff(attempt.min(self.max_attempts), failure);
        last_wait.unwrap_or_default().max(LEAST_ENDLESS_BACKOFF)
    }

    fn backoff(&self, attempt: u32, failure: &Failure) -> Option<Duration> {
        let wait = catch_sync(|| self.policy.backoff(attempt, failure)).unwrap_or_else(|panic| {
            tracing::error!(panic, "the retry policy panicked");
            Some(LEAST_ENDLESS_BACKOFF)
        });
        wait.map(|wait| wait.min(clock::FOREVER))
    }
}

impl Step {
    /// Logs and counts a failure of `delivery` that leads to this step. A dead letter is reported
    /// only once it is safe.
    pub(crate) fn report(&self, delivery: &Delivery) {
        let Some(Verdict::Failure(failure)) = delivery.verdict().get() else { return };
        let Context { listener, queue, probe, .. } = &*delivery.call().context;
        let (id, attempt, kind) = (delivery.id(), delivery.attempt(), failure.kind());
        let error = || format!("{failure:#}");
        match self {
            Self::Retry(wait) => {
                let retry_in =
                    humantime::format_duration(Duration::from_millis(wait.as_millis() as u64));
                tracing::warn!(listener, queue, id, attempt, %kind, error = error(), %retry_in, "an attempt failed");
                probe.count(Count::Retried, 1);
            }
            Self::Hold(_) => {
                let group = delivery.message().group();
                tracing::error!(
                    listener, queue, id, group, attempt, %kind, error = error(),
                    "a message has used up its attempts, and holds its group"
                );
                probe.count(Count::Retried, 1);
            }
            Self::LeaveToBroker(_) => tracing::error!(
                listener, queue, id, attempts = attempt, %kind, error = error(),
                "a message failed for good, and is left to the broker's policy"
            ),
            Self::Ack => tracing::warn!(
                listener, queue, id, %kind, error = error(),
                "a message failed, and is acknowledged because the mode is ALWAYS"
            ),
            _ => {}
        }
    }
}
