//! How many rows a running relay claims at once.
//!
//! Each batch costs the database two commits, so a backlog goes faster in large ones. But a crash
//! repeats all that is in hand, so batches grow only while they are through in a moment.

use std::time::Duration;

use super::Flushed;

pub(super) const USUAL: usize = 100;
pub(super) const LARGEST: usize = 1000;
const MOMENT: Duration = Duration::from_millis(250);

pub(super) struct BatchSize {
    pub(super) rows: usize,
    least: usize,
    most: usize,
}

impl BatchSize {
    pub(super) fn between(least: usize, most: usize) -> Self {
        Self { rows: least, least, most }
    }

    pub(super) fn learn(&mut self, Flushed { published, failed }: Flushed, took: Duration) {
        let rows = if failed > 0 {
            self.least
        } else if took > MOMENT * 2 {
            self.rows / 2
        } else if took < MOMENT && published >= self.rows as u64 {
            self.rows * 2
        } else {
            self.rows
        };
        self.rows = rows.clamp(self.least, self.most);
    }
}
