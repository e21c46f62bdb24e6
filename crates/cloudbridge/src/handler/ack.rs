use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::delivery::Attempt;
use super::{Failure, FailureKind};
use crate::BoxError;

/// How one attempt ended. The first that is given stands.
#[derive(Clone)]
pub(crate) enum Verdict {
    Success,
    Failure(Failure),
    /// The message goes back to the broker, with no failure to its name.
    GiveBack,
    /// It goes back to the broker for this long, unhandled.
    Release(Duration),
    /// It runs again after this long, with no attempt used. `problem` is for health to show.
    Wait {
        time: Duration,
        problem: Option<String>,
    },
    /// The handler never saw it, because an earlier member of its group failed in the same batch.
    Skipped,
}

/// Settles a message by hand. The first call wins, and beats whatever the handler returns.
///
/// Calls return at once, from any thread; the engine tells the broker. In
/// [manual mode](crate::listener::AckMode::Manual) an `Ack` may outlive its handler, and dropping
/// the last clone of it unused fails the attempt.
pub struct Ack(Arc<Attempt>);

impl Ack {
    pub(super) fn new(attempt: Arc<Attempt>) -> Self {
        attempt.add_handle();
        Self(attempt)
    }

    /// The message is done.
    pub fn ack(&self) {
        self.0.decide(Verdict::Success);
    }

    /// The attempt has failed. It is retried and dead-lettered like one that returned `cause`.
    pub fn nack(&self, cause: impl Into<BoxError>) {
        self.0.decide(Verdict::Failure(Failure::marked_or(FailureKind::Nack, cause.into())));
    }

    /// This process cannot handle the message, through no fault of the message. It can be received
    /// again at once, and uses up no attempt.
    pub fn give_back(&self) {
        self.0.decide(Verdict::GiveBack);
    }
}

impl Clone for Ack {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        if let Some(verdict) = self.0.drop_handle() {
            self.0.decide(verdict);
        }
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ack").field(&self.0.held.id).finish()
    }
}
