//! Sizes an unordered queue's prefetch by what the engine asks for.
//!
//! The server fixes a consumer's prefetch when it starts, so a new size takes a new consumer. That
//! one begins with its whole window free, since the messages of the old do not count against it.

use std::time::Duration;

use tokio::time::Instant;

use super::buffer::MAX_BYTES;

pub(crate) const MAX_WINDOW: u16 = 2000;
/// Until a message has shown how large they are.
const FIRST_WINDOW: usize = 4;
/// Polls wait this long in all for a full window to open, as it does when acknowledgements leave.
const PATIENCE: Duration = Duration::from_millis(30);
const SHRINK_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Window {
    pub(super) number: u64,
    /// 0 while there is no consumer.
    size: usize,
    used: usize,
    opened_at: Instant,
    starved_for: Duration,
    starved_since: Option<Instant>,
    /// How many messages the engine expects to take within a second.
    pub(super) expected_demand: usize,
    /// `None` before the first message.
    mean_bytes: Option<usize>,
}

pub(super) enum Advice {
    Keep,
    AskAgainIn(Duration),
    Open(u16),
}

impl Window {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            number: 0,
            size: 0,
            used: 0,
            opened_at: now,
            starved_for: Duration::ZERO,
            starved_since: None,
            expected_demand: 0,
            mean_bytes: None,
        }
    }

    /// A size of 0 closes it.
    pub(super) fn open(&mut self, size: u16, now: Instant) {
        let (number, size) = (self.number + 1, size.into());
        (self.number, self.size, self.used, self.opened_at) = (number, size, 0, now);
        (self.starved_for, self.starved_since) = (Duration::ZERO, None);
    }

    pub(super) fn delivered(&mut self, window: u64, bytes: usize) {
        self.used += usize::from(window == self.number);
        self.mean_bytes = Some(self.mean_bytes.map_or(bytes, |mean| mean - mean / 4 + bytes / 4));
    }

    pub(super) fn settled(&mut self, window: u64, now: Instant) {
        self.used -= usize::from(window == self.number);
        self.end_starving(now);
    }

    /// `demand` is what polls wait for with nothing buffered.
    pub(super) fn advise(&mut self, demand: usize, now: Instant) -> Advice {
        self.end_starving(now);
        if demand == 0 {
            return Advice::Keep;
        }
        // A tenth of a second of the flow covers the time that acknowledgements take to free room.
        let flow = self.expected_demand.saturating_sub(demand) / 10;
        let fitting = self.mean_bytes.map_or(FIRST_WINDOW, |mean| MAX_BYTES / 2 / mean.max(1));
        let most = fitting.clamp(1, MAX_WINDOW.into());
        let wanted = (demand + flow).min(most);
        let open = Advice::Open(wanted as u16);
        match self.size.saturating_sub(self.used) {
            0 if wanted >= 2 * self.size || self.starved_for >= PATIENCE => open,
            0 => {
                self.starved_since = Some(now);
                Advice::AskAgainIn(PATIENCE - self.starved_for)
            }
            free if free > 2 * wanted && now >= self.opened_at + SHRINK_AFTER => open,
            _ => Advice::Keep,
        }
    }

    fn end_starving(&mut self, now: Instant) {
        self.starved_for += self.starved_since.take().map_or(Duration::ZERO, |since| now - since);
    }
}
