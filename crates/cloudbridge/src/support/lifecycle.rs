//! The life cycle of everything that runs in the background: queue listeners, consumer groups and
//! the outbox relay.
//!
//! ```text
//! Paused <--> Running
//!    \          /
//!     Stopping ----> Stopped
//! ```
//!
//! Anyone with a [`Lifecycle`] can pause, resume or stop, and that only changes the status. One task
//! has the [`LifecycleOwner`], and does the work that a change calls for. So a shutdown goes on if
//! its caller stops waiting, and it can be started from any thread and from a `Drop`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tokio::sync::{SetOnce, watch};

use crate::{Error, ErrorKind, Result};

/// What a listener has been told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It receives.
    Running,
    /// It receives nothing until it is resumed.
    Paused,
    /// It is finishing what it has started.
    Stopping,
    /// It has shut down.
    Stopped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        })
    }
}

/// Reads and changes the status. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Lifecycle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    status: watch::Sender<Status>,
    /// The same status. Workers read it for each message, and reading the channel takes a lock.
    lock_free_status: AtomicU8,
    outcome: SetOnce<Result<()>>,
}

impl Lifecycle {
    /// It begins paused.
    pub(crate) fn new() -> (Self, LifecycleOwner) {
        let (status, changes) = watch::channel(Status::Paused);
        let lock_free_status = AtomicU8::new(Status::Paused as u8);
        let shared = Arc::new(Shared { status, lock_free_status, outcome: SetOnce::new() });
        (Self(shared.clone()), LifecycleOwner { lifecycle: Self(shared), changes })
    }

    /// It shows a change as soon as the call that made it has returned.
    pub(crate) fn status(&self) -> Status {
        match self.0.lock_free_status.load(Ordering::Acquire) {
            status if status == Status::Running as u8 => Status::Running,
            status if status == Status::Paused as u8 => Status::Paused,
            status if status == Status::Stopping as u8 => Status::Stopping,
            _ => Status::Stopped,
        }
    }

    pub(crate) fn pause(&self) {
        self.change(&[Status::Running], Status::Paused);
    }

    pub(crate) fn resume(&self) {
        self.change(&[Status::Paused], Status::Running);
    }

    /// Begins the shutdown. After it, a pause or a resume does nothing.
    pub(crate) fn stop(&self) {
        self.change(&[Status::Running, Status::Paused], Status::Stopping);
    }

    /// For a future that runs this part: if it is cancelled, nothing else could stop the part.
    pub(crate) fn stop_on_drop(&self) -> StopOnDrop {
        StopOnDrop(self.clone())
    }

    /// Completes once the shutdown has begun.
    pub(crate) async fn stopping(&self) {
        let has_begun = |status: &Status| matches!(status, Status::Stopping | Status::Stopped);
        // It cannot fail, because `self` keeps the channel open.
        self.0.status.subscribe().wait_for(has_begun).await.ok();
    }

    /// Waits for the owner to finish. Every caller gets the same result.
    pub(crate) async fn stopped(&self) -> Result<()> {
        self.0.outcome.wait().await.clone()
    }

    fn change(&self, from: &[Status], to: Status) {
        self.0.status.send_if_modified(|status| {
            let applies = from.contains(status);
            if applies {
                *status = to;
                self.0.lock_free_status.store(to as u8, Ordering::Release);
            }
            applies
        });
    }

    /// The first outcome stands.
    fn finish(&self, outcome: Result<()>) {
        self.change(&[Status::Running, Status::Paused, Status::Stopping], Status::Stopped);
        self.0.outcome.set(outcome).ok();
    }
}

/// The side of the one task that acts on changes. Dropping it, as a panic does, finishes with an error.
pub(crate) struct LifecycleOwner {
    lifecycle: Lifecycle,
    changes: watch::Receiver<Status>,
}

impl LifecycleOwner {
    /// Waits for a change since the last call returned, and gives the latest status. That can be the
    /// same as before, after a quick pause and resume. Dropping the future loses no change.
    pub(crate) async fn changed(&mut self) -> Status {
        // It cannot fail, because `self` keeps the channel open.
        self.changes.changed().await.ok();
        self.latest()
    }

    /// The status now. `changed` then waits for a later change.
    pub(crate) fn latest(&mut self) -> Status {
        *self.changes.borrow_and_update()
    }

    /// Sets the status to `Stopped`, and gives `outcome` to all who wait for that.
    pub(crate) fn finish(self, outcome: Result<()>) {
        self.lifecycle.finish(outcome);
    }
}

impl Drop for LifecycleOwner {
    fn drop(&mut self) {
        let problem = "it ended without a clean shutdown, because its task panicked or its runtime \
                       was shut down";
        self.lifecycle.finish(Err(Error::new(ErrorKind::Other, problem)));
    }
}

/// Begins the shutdown when it is dropped.
#[must_use]
pub(crate) struct StopOnDrop(Lifecycle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_change_shows_at_once_and_wakes_the_owner_once() {
        let (lifecycle, mut owner) = Lifecycle::new();
        lifecycle.pause();
        assert_eq!((lifecycle.status(), owner.changed().now_or_never()), (Status::Paused, None));
        lifecycle.resume();
        assert_eq!(lifecycle.status(), Status::Running);
        assert_eq!(owner.changed().now_or_never(), Some(Status::Running));
        assert_eq!(owner.changed().now_or_never(), None);

        // A worker may have seen this pause, so the owner must hear of it.
        lifecycle.pause();
        lifecycle.resume();
        assert_eq!(owner.changed().now_or_never(), Some(Status::Running));
    }

    #[test]
    fn a_stop_is_final_and_every_caller_gets_its_outcome() {
        let (lifecycle, mut owner) = Lifecycle::new();
        assert_eq!(lifecycle.stopping().now_or_never(), None);
        drop(lifecycle.stop_on_drop());
        lifecycle.resume();
        lifecycle.pause();
        assert_eq!(owner.changed().now_or_never(), Some(Status::Stopping));
        assert_eq!(lifecycle.stopping().now_or_never(), Some(()));
        assert!(lifecycle.stopped().now_or_never().is_none());

        owner.finish(Err(Error::new(ErrorKind::Timeout, "late")));
        lifecycle.stop();
        assert_eq!(lifecycle.status(), Status::Stopped);
        for _ in 0..2 {
            let outcome = lifecycle.stopped().now_or_never().unwrap();
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout);
        }
    }

    #[test]
    fn an_owner_that_is_dropped_gives_an_error() {
        let (lifecycle, owner) = Lifecycle::new();
        lifecycle.resume();
        drop(owner);
        assert_eq!(lifecycle.status(), Status::Stopped);
        assert!(lifecycle.stopped().now_or_never().unwrap().is_err());
    }
}
