//! Leasing messages, and waiting for them.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cloudbridge_core::queue::{
    Action, Receipt, Receive, Received, Settlement, Stored, Subscription,
};
use cloudbridge_core::store::{MAX_BATCH, ids_of};
use cloudbridge_core::{Result, async_trait, clock};
use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::time::{Instant, sleep_until};

use super::settle::{self, Lease};
use super::skew::SkewCheck;
use super::wake::Waker;
use super::{PostgresQueues, row};
use crate::database::{duration, millis};
use crate::error::translate;

/// What is due and was not leased is locked by another receive, which will soon have committed.
const SHORTEST_WAIT: Duration = Duration::from_millis(5);
/// How long a backlog can hide a message behind the bookmark, such as one whose commit came late.
const BOOKMARK_LASTS: Duration = Duration::from_millis(250);

/// What [`leased`] reads.
macro_rules! select_leased {
    () => {
        concat!(
            "SELECT ",
            row::columns!(),
            ", lease, 'cloudbridge_messages'::regclass::oid::bigint"
        )
    };
}

pub(super) struct PostgresSubscription {
    queues: PostgresQueues,
    name: String,
    lease: Duration,
    waker: Waker,
    skew: SkewCheck,
    /// Where the last full receive began, and when the next must look from the start again.
    bookmark: Mutex<Option<(i64, Instant)>>,
}

enum Claim {
    Leased(Vec<Received>),
    /// With the time until the next message is due.
    Nothing(Option<Duration>),
}

impl PostgresSubscription {
    pub(super) fn new(queues: PostgresQueues, name: &str, lease: Duration) -> Self {
        let waker = queues.wakers.of(name, queues.notifies.then_some(&queues.database));
        let (skew, bookmark) = (SkewCheck::new(), Mutex::default());
        Self { queues, name: name.to_owned(), lease, waker, skew, bookmark }
    }

    fn bookmark(&self) -> MutexGuard<'_, Option<(i64, Instant)>> {
        self.bookmark.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn claim(&self, request: &Receive) -> Result<Claim> {
        let sql = concat!(
            select_leased!(),
            ", wait_ms, bookmark FROM cloudbridge_receive_2($1, $2, $3, $4, $5, $6)"
        );
        let (from, ends) = self.bookmark().filter(|(_, ends)| Instant::now() < *ends).unzip();
        let receive = sqlx::query(sql)
            .bind(&self.name)
            .bind(request.max.clamp(1, MAX_BATCH) as i32)
            .bind(i64::try_from(request.max_bytes.max(1)).unwrap_or(i64::MAX))
            .bind(request.max_per_group.clamp(1, MAX_BATCH) as i32)
            .bind(millis(self.lease))
            .bind(from);
        let deadline = clock::after(self.lease);
        let rows = self.queues.database.rows(receive).await?;
        let reached = rows.first().map(|row| row.try_get::<Option<i64>, _>(11)).transpose();
        let ends = ends.unwrap_or_else(|| clock::after(BOOKMARK_LASTS));
        *self.bookmark() = reached.map_err(translate)?.flatten().map(|place| (place, ends));
        read(&rows, deadline).map_err(translate)
    }
}

fn read(rows: &[PgRow], deadline: Instant) -> sqlx::Result<Claim> {
    match rows {
        [only] if only.try_get::<Option<i64>, _>(0)?.is_none() => {
            Ok(Claim::Nothing(only.try_get::<Option<i64>, _>(10)?.map(duration)))
        }
        rows => leased(rows, deadline).map(Claim::Leased),
    }
}

fn leased(rows: &[PgRow], deadline: Instant) -> sqlx::Result<Vec<Received>> {
    let mut leased = Vec::with_capacity(rows.len());
    for row in rows {
        let (id, stored) = (row.try_get(0)?, row::stored(row)?);
        let (group, number, table) = (row.try_get(3)?, row.try_get(8)?, row.try_get(9)?);
        let receipt = Receipt::new(Lease { table, id, number, group });
        leased.push((id, Received::new(stored, receipt, Some(deadline))));
    }
    leased.sort_unstable_by_key(|(id, _)| *id);
    Ok(leased.into_iter().map(|(_, received)| received).collect())
}

#[async_trait]
impl Subscription for PostgresSubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        let deadline = clock::after(request.wait);
        while !request.stop.is_cancelled() {
            // Taken before the claim, so that no change can slip in unnoticed.
            let woken = self.waker.next();
            let next_due = match self.claim(&request).await? {
                Claim::Leased(received) => return Ok(received),
                Claim::Nothing(next_due) => next_due,
            };
            if next_due.is_some() && self.skew.run_if_due(&self.queues.database, &self.name).await {
                continue;
            }
            let next_due = next_due.unwrap_or(Duration::MAX);
            let again = clock::after(next_due.max(SHORTEST_WAIT).min(self.queues.poll_interval));
            tokio::select! {
                biased;
                () = request.stop.cancelled() => {}
                () = sleep_until(deadline) => break,
                () = woken => {}
                () = sleep_until(again) => {}
            }
        }
        Ok(Vec::new())
    }

    async fn pick(&self, wanted: &[Stored]) -> Result<Vec<Received>> {
        self.skew.run_if_due(&self.queues.database, &self.name).await;
        let sql = concat!(select_leased!(), " FROM cloudbridge_pick($1, $2, $3)");
        let pick = sqlx::query(sql).bind(&self.name).bind(ids_of(wanted)).bind(millis(self.lease));
        let deadline = clock::after(self.lease);
        leased(&self.queues.database.rows(pick).await?, deadline).map_err(translate)
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        let results = settle::settle(&self.queues, &self.name, &batch).await;
        // What is given back at once keeps its place.
        if batch.iter().any(|it| matches!(it.action, Action::Release { after: Duration::ZERO, .. }))
        {
            *self.bookmark() = None;
        }
        results
    }
}
