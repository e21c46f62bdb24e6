//! Reads a shard one page ahead of its handler, within the stream's limits and the listener's memory.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::stream::{Read, Record, Records, StreamLimits};
use cloudbridge_core::{Cursor, clock};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::Consumer;
use crate::{ErrorKind, Result, support};

/// About what the engine adds to each record that it holds.
const RECORD_BYTES: usize = 512;
const MAX_ERROR_BACKOFF: Duration = Duration::from_secs(10);
/// Other readers share a shard's limits, so a few refusals in a row are no problem.
const ORDINARY_THROTTLES: u32 = 3;

/// `maxBufferedBytes`. Each shard has an equal part, so that a slow one holds up no other.
pub(super) struct Budget {
    bytes: usize,
    /// For a shard's first read, which can return as much as the driver allows.
    first_reads: Semaphore,
}

impl Budget {
    pub(super) fn new(bytes: usize, limits: &StreamLimits) -> Self {
        let at_once = (bytes / limits.max_read_bytes.max(1)).clamp(1, 1000);
        Self { bytes, first_reads: Semaphore::new(at_once) }
    }
}

pub(super) struct Page {
    pub(super) records: Records,
    pub(super) asked_at: Instant,
    pub(super) bytes: usize,
}

pub(super) struct Reader<'a> {
    consumer: &'a Arc<Consumer>,
    read: Read,
    is_first: bool,
    due: Instant,
    ahead: Option<AbortOnDropHandle<Result<Fetched>>>,
    failures: u32,
}

struct Fetched {
    page: Page,
    /// As the service counts them, with those that were not kept.
    read_bytes: usize,
    /// How many records of this size would fit a page.
    fitting: Option<usize>,
    /// More would have come, were there room.
    is_cut_short: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(consumer: &'a Arc<Consumer>, mut read: Read) -> Self {
        read.max = consumer.config.records_limit;
        Self { consumer, read, is_first: true, due: Instant::now(), ahead: None, failures: 0 }
    }

    /// Tries until it succeeds. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Page {
        loop {
            let fetched = support::joined(self.read_ahead().await);
            self.ahead = None;
            match fetched {
                Ok(fetched) => {
                    self.go_past(&fetched);
                    return fetched.page;
                }
                Err(error) => self.back_off(&error),
            }
        }
    }

    fn read_ahead(&mut self) -> &mut AbortOnDropHandle<Result<Fetched>> {
        self.ahead.get_or_insert_with(|| {
            let next = fetch(self.consumer.clone(), self.read.clone(), self.is_first, self.due);
            AbortOnDropHandle::new(tokio::spawn(next))
        })
    }

    fn go_past(&mut self, fetched: &Fetched) {
        let Consumer { config, stream, state, .. } = &**self.consumer;
        let Page { records, asked_at, .. } = &fetched.page;
        if std::mem::take(&mut self.failures) > 0 {
            state.set_problem(&self.read.shard, None);
        }
        let wait = match (records.items.is_empty(), records.is_caught_up) {
            (true, true) => config.consumer_backoff,
            (false, _) if !fetched.is_cut_short => config.idle_between_polls,
            _ => Duration::ZERO,
        };
        let (limits, bytes) = (stream.driver.limits(), fetched.read_bytes as f64);
        let per_byte = |rate: u64| Duration::from_secs_f64(bytes / rate.max(1) as f64);
        let least = limits.read_interval.max(limits.read_rate.map_or(Duration::ZERO, per_byte));
        (self.due, self.is_first) = (clock::after(least).max(*asked_at + wait), false);

        self.read.advance(records);
        self.read.max = fetched.fitting.unwrap_or(self.read.max).clamp(1, config.records_limit);
        self.read.cursor.take_if(|cursor| cursor.as_str().is_empty());
        if records.next.is_some() {
            self.read_ahead();
        }
    }

    fn back_off(&mut self, error: &crate::Error) {
        let (Consumer { config, stream, context, state, .. }, shard) =
            (&**self.consumer, &self.read.shard);
        self.failures = self.failures.saturating_add(1);
        if error.kind() == ErrorKind::Throttled && self.failures <= ORDINARY_THROTTLES {
            tracing::debug!(listener = context.listener, shard, "throttled: {error:#}");
        } else {
            tracing::error!(listener = context.listener, shard, "cannot read: {error:#}");
            state.set_problem(shard, Some(format!("cannot read: {error:#}")));
        }
        self.read.cursor.take_if(|_| !error.is_retryable());
        let least = config.consumer_backoff.max(stream.driver.limits().read_interval);
        self.due =
            clock::after(support::backoff(least, MAX_ERROR_BACKOFF, self.failures).max(least));
    }
}

async fn fetch(
    consumer: Arc<Consumer>,
    read: Read,
    is_first: bool,
    due: Instant,
) -> Result<Fetched> {
    let Consumer { budget, stream, state, config, .. } = &*consumer;
    if due > Instant::now() {
        sleep_until(due).await;
    }
    let _turn = if is_first { budget.first_reads.acquire().await.ok() } else { None };
    let (asked_at, asked_for) = (Instant::now(), read.max);
    let records = stream.driver.read_once(read).await;
    if let Err(error) = &records {
        consumer.restore_after(error).await;
    }
    let mut records = records?;

    // A shard holds two pages: the one in hand, and the one read ahead.
    let room = budget.bytes / 2 / state.lock().shards.len().max(1);
    let (mut count, mut weight, mut kept) = (0, 0, 0);
    // The parts of an aggregated record are kept together, since they are read together.
    for parts in records.items.chunk_by(|one, next| one.position.sequence == next.position.sequence)
    {
        weight += size(parts) + parts.len() * RECORD_BYTES;
        kept += if count == 0 || weight <= room { parts.len() } else { 0 };
        count += 1;
    }
    let (read_bytes, is_too_large) = (size(&records.items), kept < records.items.len());
    if is_too_large {
        records.items.truncate(kept);
        records.items.shrink_to_fit();
        // An empty cursor says that the shard goes on, from the last record that was kept.
        (records.next, records.is_caught_up) = (Some(Cursor::new("")), false);
    }
    Ok(Fetched {
        read_bytes,
        // With a margin, so that most pages need not be cut.
        fitting: weight.checked_div(count).map(|each| room / 8 * 7 / each),
        is_cut_short: is_too_large || count == asked_for && asked_for < config.records_limit,
        page: Page { bytes: size(&records.items), records, asked_at },
    })
}

fn size(records: &[Record]) -> usize {
    records.iter().map(|record| record.content.size()).sum()
}
