//! Publishes one claimed batch, and tells the store what became of each row.

use std::collections::{BTreeMap, HashSet};
use std::ops::AddAssign;

use futures_util::future::{FutureExt, join_all};
use tokio::time::Instant;

use super::{Failed, Record, Relay, Row, RowId};
use crate::support::{self, lock};
use crate::{ErrorKind, Result};

/// With this many such failures and no success, it is the queue that fails.
const TELLING_FAILURES: usize = 10;

/// What a relay has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flushed {
    /// Rows that the broker has accepted.
    pub published: u64,
    /// Failed attempts. Those rows stay, and the rows behind them in their groups are not tried.
    pub failed: u64,
}

impl AddAssign for Flushed {
    fn add_assign(&mut self, more: Self) {
        self.published += more.published;
        self.failed += more.failed;
    }
}

#[derive(Default)]
struct Outcome {
    published: Vec<RowId>,
    failed: Vec<Failed>,
    untried: Vec<RowId>,
    /// Failures that are no fault of their rows.
    outages: usize,
}

/// Ends a batch's entry in the relay's brokers, also if it is dropped midway.
struct Sending<'a> {
    relay: &'a Relay,
    queue: &'a str,
    began: Instant,
    down_at: Option<RowId>,
}

impl<'a> Sending<'a> {
    fn begin(relay: &'a Relay, queue: &'a str) -> Self {
        let began = Instant::now();
        lock(&relay.brokers).begin(queue, began);
        Self { relay, queue, began, down_at: None }
    }
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        let pause = self.down_at.map(|row| (self.relay.settings.max_backoff.0, row));
        lock(&self.relay.brokers).end(self.queue, self.began, pause);
    }
}

impl Relay {
    pub(super) async fn publish(&self, rows: Vec<Row>) -> Result<Flushed> {
        let mut by_queue = BTreeMap::<String, Vec<Row>>::new();
        for row in rows {
            by_queue.entry(row.record.queue.clone()).or_default().push(row);
        }
        // Each queue's rows are marked by themselves, so that a slow queue holds up no other's.
        let queues = by_queue.into_iter().map(|(queue, rows)| async move {
            let mut sending = Sending::begin(self, &queue);
            let outcome = self.publish_to(&queue, rows).await;
            let is_down = outcome.published.is_empty() && outcome.outages >= TELLING_FAILURES;
            sending.down_at = outcome.failed.iter().map(|it| it.id).max().filter(|_| is_down);
            drop(sending);
            self.mark(&queue, outcome).await
        });
        let mut total = Flushed::default();
        for flushed in join_all(queues).await {
            total += flushed?;
        }
        Ok(total)
    }

    async fn publish_to(&self, queue: &str, mut rows: Vec<Row>) -> Outcome {
        // Past this, another relay could claim the rows before they are sent.
        let deadline = Instant::now() + self.settings.lease.0 / 2;
        let has_groups = rows.iter().any(|row| group(row).is_some());
        let asked = self.call(self.transport.stops_group_at_failure(queue));
        let sends_whole = !has_groups || asked.await.unwrap_or(false);
        let (mut outcome, mut stopped) = (Outcome::default(), HashSet::<String>::new());

        while !rows.is_empty() {
            let wave = next_wave(&mut rows, sends_whole);
            let mut results = self.send(queue, &wave).await.into_iter();
            for row in wave {
                let result = row.unreadable.clone().map(Err).or_else(|| results.next());
                match result {
                    Some(Ok(())) => outcome.published.push(row.id),
                    Some(Err(error)) if group(&row).is_none_or(|it| stopped.insert(it.into())) => {
                        use ErrorKind::{NotFound, Unauthorized};
                        let is_missing = matches!(error.kind(), NotFound | Unauthorized);
                        outcome.outages += usize::from(error.kind().is_transient() || is_missing);
                        let wait = self.settings.backoff_after(row.attempts);
                        outcome.failed.push(Failed::new(row.id, &error, wait));
                    }
                    _ => outcome.untried.push(row.id),
                }
            }
            let is_late = Instant::now() >= deadline;
            let waits =
                |row: &mut Row| is_late || group(row).is_some_and(|it| stopped.contains(it));
            outcome.untried.extend(rows.extract_if(.., waits).map(|row| row.id));
        }
        outcome
    }

    /// A result for each row that can be read.
    async fn send(&self, queue: &str, wave: &[Row]) -> Vec<Result<()>> {
        let record = |row: &Row| {
            let mut record = row.record.clone();
            record.delay = record.delay.saturating_sub(row.age);
            record
        };
        let records: Vec<Record> =
            wave.iter().filter(|row| row.unreadable.is_none()).map(record).collect();
        if records.is_empty() {
            return Vec::new();
        }
        support::per_entry(records.len(), self.call(self.transport.publish(queue, &records)).await)
    }

    async fn call<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        let limit = self.settings.lease.0.max(self.outbox.link.caller.timeout());
        support::with_deadline(limit, call.map(Ok)).await
    }

    /// In this order, so that a group is never free while an earlier row of it is still to be held.
    async fn mark(&self, queue: &str, outcome: Outcome) -> Result<Flushed> {
        let (Outcome { published, failed, untried, .. }, outbox) = (outcome, &self.outbox);
        let marks = async {
            let store = outbox.opened_store().await?;
            if !published.is_empty() {
                store.mark_published(&published).await?;
            }
            if let [Failed { id, error, .. }, ..] = failed.as_slice() {
                tracing::warn!(queue, rows = failed.len(), first = id, error, "outbox rows failed");
                store.mark_failed(&failed).await?;
            }
            if !untried.is_empty() {
                store.release(&untried).await?;
            }
            Ok(Flushed { published: published.len() as u64, failed: failed.len() as u64 })
        };
        outbox.call("mark rows of", marks).await
    }
}

fn group(row: &Row) -> Option<&str> {
    row.record.message.group()
}

/// Takes the rows that can be sent together without one overtaking another of its group.
fn next_wave(rows: &mut Vec<Row>, sends_whole: bool) -> Vec<Row> {
    let mut closed = HashSet::new();
    let joins = |row: &mut Row| match group(row) {
        Some(group) if !sends_whole || row.unreadable.is_some() => closed.insert(group.to_owned()),
        Some(group) => !closed.contains(group),
        None => true,
    };
    rows.extract_if(.., joins).collect()
}
