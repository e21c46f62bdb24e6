//! How the thread waits for its next call.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::MAX_JOBS;
use super::job::Job;

/// Waking a thread can take as long as a commit. So while calls follow their answers within this
/// time, as those of a loop do, the thread yields in place of going to sleep.
const LINGER: Duration = Duration::from_micros(100);

pub(super) struct Inbox {
    jobs: Receiver<Job>,
    /// Whether the last wait was no longer than [`LINGER`].
    is_busy: bool,
}

impl Inbox {
    pub(super) fn new(jobs: Receiver<Job>) -> Self {
        Self { jobs, is_busy: false }
    }

    /// The calls that are waiting, once there is one.
    pub(super) fn take(
        &mut self,
        wait: Duration,
    ) -> Result<impl Iterator<Item = Job>, RecvTimeoutError> {
        let (started, mut first) = (Instant::now(), None);
        while self.is_busy && first.is_none() && started.elapsed() < LINGER.min(wait) {
            first = self.jobs.try_recv().inspect_err(|_| thread::yield_now()).ok();
        }
        let first = first.map_or_else(|| self.jobs.recv_timeout(wait), Ok);
        self.is_busy = first.as_ref().is_ok_and(|job| job.submitted_at <= started + LINGER);
        Ok(std::iter::once(first?).chain(self.jobs.try_iter().take(MAX_JOBS)))
    }
}
