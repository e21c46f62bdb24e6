use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::batch_size::{self, BatchSize};
use super::brokers::Brokers;
use super::transport::ToQueues;
use super::{Claim, Flushed, Outbox, Row, RowId, Transport};
use crate::config::{DurationSetting, OutOfRange};
use crate::support::lock;
use crate::{Error, ErrorKind, Result};

const MAX_PASSES: u32 = 10_000;

/// The section `cloud.outbox`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OutboxSettings {
    batch_size: Option<usize>,
    pub(super) lease: DurationSetting,
    pub(super) poll_interval: DurationSetting,
    pub(super) backoff: DurationSetting,
    pub(super) max_backoff: DurationSetting,
}

impl Default for OutboxSettings {
    fn default() -> Self {
        let millis = |millis| Duration::from_millis(millis).into();
        Self {
            batch_size: None,
            lease: millis(30_000),
            poll_interval: millis(1000),
            backoff: millis(50),
            max_backoff: millis(5000),
        }
    }
}

impl OutboxSettings {
    pub(crate) fn check(&self) -> Result<(), OutOfRange> {
        OutOfRange::first([
            ("batchSize", (1..=10_000).contains(&self.batch_size()), "1 to 10000"),
            ("lease", self.lease.0 >= Duration::from_secs(1), "at least 1s"),
            ("pollInterval", !self.poll_interval.0.is_zero(), "more than 0"),
            ("backoff", !self.backoff.0.is_zero(), "more than 0"),
            ("maxBackoff", self.max_backoff.0 >= self.backoff.0, "at least `backoff`"),
        ])
    }

    fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(batch_size::USUAL)
    }

    pub(super) fn backoff_after(&self, earlier_attempts: u32) -> Duration {
        self.backoff.0.saturating_mul(earlier_attempts.saturating_add(1)).min(self.max_backoff.0)
    }
}

/// Publishes an outbox's rows, at least once each. Any number can run at once, in any process.
#[derive(Clone)]
#[must_use = "a relay does nothing until it is flushed, drained or started"]
pub struct Relay {
    pub(super) outbox: Outbox,
    pub(super) transport: Arc<dyn Transport>,
    pub(super) settings: OutboxSettings,
    sweep: Arc<Mutex<Option<Sweep>>>,
    pub(super) brokers: Arc<std::sync::Mutex<Brokers>>,
}

/// A pass through the table, over the rows that were there when it began.
#[derive(Clone, Copy)]
struct Sweep {
    began: Instant,
    reached: RowId,
}

impl Relay {
    pub(super) fn new(outbox: Outbox) -> Self {
        let settings = outbox.settings.clone();
        let (sweep, brokers) = Default::default();
        Self {
            transport: Arc::new(ToQueues(outbox.queues.clone())),
            outbox,
            settings,
            sweep,
            brokers,
        }
    }

    /// Publishes through this, in place of the configured queues.
    pub fn transport(mut self, transport: impl Transport) -> Self {
        self.transport = Arc::new(transport);
        // What it calls may have a limit of its own.
        self.settings.batch_size.get_or_insert(batch_size::USUAL);
        self
    }

    /// The most rows in one batch, in place of `cloud.outbox.batchSize`.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.settings.batch_size = Some(rows);
        self
    }

    /// Publishes one batch. A row that fails is counted and waits; an error is the store's.
    pub async fn flush(&self) -> Result<Flushed> {
        self.publish(self.claim(self.settings.batch_size(), Vec::new()).await?).await
    }

    /// Flushes until all that is left has failed, waits or is with another relay. It makes at most
    /// `max_passes`, where 0 means 10,000.
    pub async fn drain(&self, max_passes: u32) -> Result<Flushed> {
        *self.sweep.lock().await = None;
        let (mut total, mut highest) = (Flushed::default(), 0);
        for _ in 0..if max_passes == 0 { MAX_PASSES } else { max_passes } {
            let rows = self.claim(self.settings.batch_size(), Vec::new()).await?;
            let last = rows.last().map_or(0, |row| row.id);
            let flushed = self.publish(rows).await?;
            total += flushed;
            if flushed.published == 0 && last <= highest {
                break;
            }
            highest = highest.max(last);
        }
        Ok(total)
    }

    pub(super) fn batch_sizes(&self) -> BatchSize {
        let most = self.settings.batch_size.unwrap_or(batch_size::LARGEST);
        BatchSize::between(self.settings.batch_size(), most)
    }

    /// For a relay that keeps running, and so can afford to leave a queue for later.
    pub(super) async fn claim_healthy(&self, rows: usize) -> Result<Vec<Row>> {
        let (except, resume) = lock(&self.brokers).advice();
        if let Some(reached) = resume {
            *self.sweep.lock().await = Some(Sweep { began: Instant::now(), reached });
        }
        self.claim(rows, except).await
    }

    /// The next batch of the sweep. Empty only if the whole table has nothing to offer.
    async fn claim(&self, rows: usize, except: Vec<String>) -> Result<Vec<Row>> {
        self.settings.check().map_err(|OutOfRange { key, expected }| {
            Error::new(ErrorKind::Config, format!("the relay's {key}: expected {expected}"))
        })?;
        let mut kept = self.sweep.lock().await;
        loop {
            let Sweep { began, reached } =
                kept.take().unwrap_or(Sweep { began: Instant::now(), reached: 0 });
            let mut claim = Claim::new(reached, rows, self.settings.lease.0);
            claim.except.clone_from(&except);
            let swept_for = began.elapsed();
            let claimed = async { self.outbox.opened_store().await?.claim(claim).await };
            let rows = self.outbox.call("claim rows of", claimed).await?;
            // Under endless writes the table has no end, and retries and late commits lie behind us.
            let last = rows.last().filter(|last| last.age >= swept_for);
            *kept = last.map(|last| Sweep { began, reached: last.id });
            if reached == 0 || !rows.is_empty() {
                return Ok(rows);
            }
        }
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("outbox", &self.outbox).finish_non_exhaustive()
    }
}
