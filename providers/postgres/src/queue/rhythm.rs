//! Paces a subscription's occasional work, whose cost depends on what is in the database.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cloudbridge_core::clock;
use tokio::time::Instant;

pub(super) struct Rhythm {
    every: Duration,
    share: u32,
    next: Mutex<Instant>,
}

/// Sets the time of the next turn when it is dropped, also by a call that has timed out.
pub(super) struct Turn<'a> {
    rhythm: &'a Rhythm,
    began: Instant,
}

impl Rhythm {
    /// The work is due at once, then `every` so often, but takes at most one part in `share` of the time.
    pub(super) fn new(every: Duration, share: u32) -> Self {
        Self { every, share, next: Mutex::new(Instant::now()) }
    }

    /// `None` if the work is not due, or under way.
    pub(super) fn turn(&self) -> Option<Turn<'_>> {
        let (mut next, began) = (self.next(), Instant::now());
        (began >= *next).then(|| {
            *next = clock::after(clock::FOREVER);
            Turn { rhythm: self, began }
        })
    }

    fn next(&self) -> MutexGuard<'_, Instant> {
        self.next.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Rhythm { every, share, .. } = *self.rhythm;
        *self.rhythm.next() = clock::after(every.max(self.began.elapsed().saturating_mul(share)));
    }
}
