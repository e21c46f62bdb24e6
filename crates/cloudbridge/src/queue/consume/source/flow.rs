//! The buffer's capacity, where the user has set none.

use std::time::Duration;

use tokio::time::Instant;

const USUAL_CAPACITY: usize = 100;
/// A buffer that lasts this long keeps the handlers busy through a poll, and hoards next to nothing.
const PERIOD: Duration = Duration::from_millis(50);

/// How many messages have lately left the handlers in a [`PERIOD`]. What polls bring would not do:
/// filling the buffer would count as a reason to grow it.
pub(super) struct Flow {
    since: Instant,
    passed_before: u64,
    last: usize,
}

impl Flow {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: now, passed_before: 0, last: 0 }
    }

    /// `passed` counts from the listener's start.
    pub(super) fn observe(&mut self, passed: u64, now: Instant) {
        let elapsed = now - self.since;
        if elapsed >= PERIOD {
            let lately = passed.saturating_sub(self.passed_before);
            let last = lately as f64 * PERIOD.div_duration_f64(elapsed);
            *self = Self { since: now, passed_before: passed, last: last as usize };
        }
    }

    /// At most two polls' worth: one on its way, while the handlers work on the other.
    pub(super) fn capacity(&self, largest_poll: usize) -> usize {
        self.last.min(largest_poll.saturating_mul(2)).max(USUAL_CAPACITY)
    }
}
