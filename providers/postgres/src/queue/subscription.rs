//! Leasing messages, and waiting for them.

use std::time::Duration;

use cloudbridge_core::queue::{Receipt, Receive, Received, Settlement, Subscription};
use cloudbridge_core::store::MAX_BATCH;
use cloudbridge_core::{Result, async_trait, clock};
use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::time::{Instant, sleep_until};

use super::settle::{self, Lease};
use super::wake::Waker;
use super::{PostgresQueues, row};
use crate::database::{duration, millis};
use crate::error::translate;

/// What is due and was not leased is locked by another receive, which will soon have committed.
const SHORTEST_WAIT: Duration = Duration::from_millis(5);

pub(super) struct PostgresSubscription {
    queues: PostgresQueues,
    name: String,
    lease: Duration,
    waker: Waker,
}

enum Claim {
    Leased(Vec<Received>),
    /// With the time until the next message is due.
    Nothing(Option<Duration>),
}

impl PostgresSubscription {
    pub(super) fn new(queues: PostgresQueues, name: &str, lease: Duration) -> Self {
        let waker = queues.wakers.of(name, queues.notifies.then_some(&queues.database));
        Self { queues, name: name.to_owned(), lease, waker }
    }

    async fn claim(&self, request: &Receive) -> Result<Claim> {
        let sql = concat!(
            "SELECT ",
            row::columns!(),
            ", lease, wait_ms FROM cloudbridge_receive($1, $2, $3, $4, $5)"
        );
        let receive = sqlx::query(sql)
            .bind(&self.name)
            .bind(request.max.clamp(1, MAX_BATCH) as i32)
            .bind(i64::try_from(request.max_bytes.max(1)).unwrap_or(i64::MAX))
            .bind(request.max_per_group.clamp(1, MAX_BATCH) as i32)
            .bind(millis(self.lease));
        let deadline = clock::after(self.lease);
        read(&self.queues.database.rows(receive).await?, deadline).map_err(translate)
    }
}

fn read(rows: &[PgRow], deadline: Instant) -> sqlx::Result<Claim> {
    let mut leased = Vec::with_capacity(rows.len());
    for row in rows {
        let Some(id) = row.try_get(0)? else {
            return Ok(Claim::Nothing(row.try_get::<Option<i64>, _>(7)?.map(duration)));
        };
        let stored = row::stored(row)?;
        let group = stored.message.group().map(str::to_owned);
        let receipt = Receipt::new(Lease { id, number: row.try_get(6)?, group });
        leased.push((id, Received::new(stored, receipt, Some(deadline))));
    }
    leased.sort_unstable_by_key(|(id, _)| *id);
    Ok(Claim::Leased(leased.into_iter().map(|(_, received)| received).collect()))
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
                Claim::Nothing(next_due) => next_due.unwrap_or(Duration::MAX),
            };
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

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        settle::settle(&self.queues, &self.name, &batch).await
    }
}
