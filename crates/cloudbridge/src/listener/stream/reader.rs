//! Reads a shard one page ahead of its handler, within the stream's limits and the listener's memory.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use cloudbridge_core::stream::{Read, Records};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::Consumer;
use crate::stream::{Position, StartPosition};
use crate::{ErrorKind, Result, guard};

/// About what the engine adds to each record that it holds.
const RECORD_BYTES: usize = 512;
const MAX_ERROR_BACKOFF: Duration = Duration::from_secs(10);
/// Other readers share a shard's limits, so a few refusals in a row are no problem.
const ORDINARY_THROTTLES: u32 = 3;

/// `maxBufferedBytes`, in KiB, which shards get in the order in which they ask.
pub(super) struct Budget {
    free: Arc<Semaphore>,
    total: usize,
}

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        let total = bytes.div_ceil(1024).min(1 << 28);
        Self { free: Arc::new(Semaphore::new(total)), total }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.free.available_permits() == 0
    }

    fn units(&self, bytes: usize) -> usize {
        bytes.div_ceil(1024).clamp(1, self.total)
    }

    async fn reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().acquire_many_owned(self.units(bytes) as u32).await.ok()
    }

    /// Records that are in memory already cannot wait for room, so it takes only what is free.
    fn correct(&self, room: &mut OwnedSemaphorePermit, bytes: usize) {
        let (needed, held) = (self.units(bytes), room.num_permits());
        drop(room.split(held.saturating_sub(needed)));
        let more = needed.saturating_sub(held).min(self.free.available_permits());
        if let Ok(more) = self.free.clone().try_acquire_many_owned(more as u32) {
            room.merge(more);
        }
    }
}

pub(super) struct Page {
    pub(super) records: Records,
    pub(super) asked_at: Instant,
    pub(super) bytes: usize,
    pub(super) room: Option<OwnedSemaphorePermit>,
}

pub(super) struct Reader<'a> {
    consumer: &'a Arc<Consumer>,
    read: Read,
    due: Instant,
    /// How much the next page is taken to need: as much as the last.
    expected_bytes: usize,
    ahead: Option<AbortOnDropHandle<Result<Page>>>,
    failures: u32,
}

impl<'a> Reader<'a> {
    pub(super) fn new(consumer: &'a Arc<Consumer>, shard: &str, start: StartPosition) -> Self {
        Self {
            consumer,
            read: Read::new(shard, start, consumer.plan.records_limit),
            due: Instant::now(),
            expected_bytes: consumer.stream.driver.limits().max_read_bytes,
            ahead: None,
            failures: 0,
        }
    }

    /// Tries until it succeeds. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Page {
        loop {
            let fetched = guard::joined(self.fetch().await);
            self.ahead = None;
            match fetched {
                Ok(page) => {
                    self.go_past(&page);
                    return page;
                }
                Err(error) => self.back_off(&error),
            }
        }
    }

    /// Forgets what was read after `last`, to read it again when it is wanted.
    pub(super) fn rewind(&mut self, last: Position) {
        (self.read.start, self.read.cursor, self.ahead) = (StartPosition::After(last), None, None);
    }

    fn fetch(&mut self) -> &mut AbortOnDropHandle<Result<Page>> {
        self.ahead.get_or_insert_with(|| {
            let (consumer, read) = (self.consumer.clone(), self.read.clone());
            let (due, expected_bytes) = (self.due, self.expected_bytes);
            AbortOnDropHandle::new(tokio::spawn(async move {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                let mut room = consumer.budget.reserve(expected_bytes).await;
                let asked_at = Instant::now();
                let records = consumer.stream.read(read).await?;
                let bytes = records.items.iter().map(|record| record.content.size()).sum();
                let weight = bytes + records.items.len() * RECORD_BYTES;
                room.iter_mut().for_each(|room| consumer.budget.correct(room, weight));
                Ok(Page { records, asked_at, bytes, room })
            }))
        })
    }

    fn go_past(&mut self, Page { records, bytes, asked_at, .. }: &Page) {
        let Consumer { plan, stream, context, board, .. } = &**self.consumer;
        if std::mem::take(&mut self.failures) > 0 {
            board.set_problem(&self.read.shard, None);
        }
        if records.has_gap {
            tracing::warn!(
                listener = context.listener,
                shard = self.read.shard,
                from = %self.read.start,
                "the shard no longer has that position, so records may be lost; \
                 reading goes on at the oldest that it has"
            );
        }
        let limits = stream.driver.limits();
        let wait = match (records.items.is_empty(), records.is_caught_up) {
            (false, _) => plan.idle_between_polls,
            (true, true) => plan.consumer_backoff,
            (true, false) => Duration::ZERO,
        };
        let per_byte = |rate| Duration::from_secs_f64(*bytes as f64 / u64::max(rate, 1) as f64);
        let least = limits.read_interval.max(limits.read_rate.map_or(Duration::ZERO, per_byte));
        self.due = clock::after(least).max(*asked_at + wait);
        self.expected_bytes = bytes + records.items.len() * RECORD_BYTES;
        self.read.advance(records);
        if records.next.is_some() {
            self.fetch();
        }
    }

    fn back_off(&mut self, error: &crate::Error) {
        let (Consumer { plan, stream, context, board, .. }, shard) =
            (&**self.consumer, &self.read.shard);
        self.failures = self.failures.saturating_add(1);
        if error.kind() == ErrorKind::Throttled && self.failures <= ORDINARY_THROTTLES {
            tracing::debug!(listener = context.listener, shard, "throttled: {error:#}");
        } else {
            tracing::error!(listener = context.listener, shard, "cannot read: {error:#}");
            board.set_problem(shard, Some(format!("cannot read: {error:#}")));
        }
        self.read.cursor.take_if(|_| !error.is_retryable());
        let least = plan.consumer_backoff.max(stream.driver.limits().read_interval);
        self.due = clock::after(guard::backoff(least, MAX_ERROR_BACKOFF, self.failures).max(least));
    }
}
