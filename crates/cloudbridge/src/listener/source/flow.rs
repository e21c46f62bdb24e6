//! The buffer's capacity, where the user has set none.

use std::time::Duration;

use tokio::time::Instant;

const USUAL_CAPACITY: usize = 100;
/// A buffer that lasts this long keeps the handlers busy through a poll, and hoards next to nothing.
const PERIOD: Duration = Duration::from_millis(50);

/// How many messages polls have lately brought in a [`PERIOD`].
pub(super) struct Flow {
    since: Instant,
    current: usize,
    last: usize,
}

impl Flow {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: now, current: 0, last: 0 }
    }

    pub(super) fn record(&mut self, messages: usize, now: Instant) {
        self.current += messages;
        let elapsed = now - self.since;
        if elapsed >= PERIOD {
            let last = self.current as f64 * PERIOD.div_duration_f64(elapsed);
            *self = Self { since: now, current: 0, last: last as usize };
        }
    }

    /// At most two polls' worth: one on its way, while the handlers work on the other.
    pub(super) fn capacity(&self, largest_poll: usize) -> usize {
        self.last.min(largest_poll.saturating_mul(2)).max(USUAL_CAPACITY)
    }
}
