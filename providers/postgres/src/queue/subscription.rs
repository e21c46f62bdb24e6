//! Leasing messages, and waiting for them.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cloudbridge_core::queue::{Receive, Received, Settlement, Stored, Subscription};
use cloudbridge_core::store::{MAX_BATCH, ids_of};
use cloudbridge_core::{Result, async_trait, clock};
use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::time::{Instant, sleep_until};

use super::horizon::Horizon;
use super::rhythm::Rhythm;
use super::row::Lease;
use super::skew::SkewCheck;
use super::time::Timestamp;
use super::wake::Waker;
use super::{PostgresQueues, row, settle};
use crate::database::{duration, millis};
use crate::error::{Refusal, translate};

/// What is due and was not leased is locked by another receive, which will soon have committed.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
const CLEARING_TIME: Duration = Duration::from_secs(5);

pub(super) struct PostgresSubscription {
    queues: PostgresQueues,
    name: String,
    lease: Duration,
    waker: Waker,
    skew: SkewCheck,
    horizon: Horizon,
    bookmark: Mutex<Bookmark>,
    /// A bookmark misses runs that were restored from a dump, so now and then a receive has none.
    fresh_look: Rhythm,
}

/// Where `cloudbridge_receive_2` may start to look. Any that it has returned stays true.
#[derive(Clone, Default)]
struct Bookmark {
    era: Option<String>,
    seen: Option<String>,
    starts: Option<Vec<Timestamp>>,
}

enum Claim {
    Leased(Vec<Received>),
    /// It has only cleared the way, or has met a settlement.
    Again,
    /// With the time until the next message may be due.
    Nothing(Option<Duration>),
}

impl PostgresSubscription {
    pub(super) fn new(queues: PostgresQueues, name: &str, lease: Duration) -> Self {
        Self {
            waker: queues.wakers.of(name, queues.notifies.then_some(&queues.database)),
            queues,
            name: name.to_owned(),
            lease,
            skew: SkewCheck::new(),
            horizon: Horizon::new(),
            bookmark: Mutex::default(),
            fresh_look: Rhythm::new(Duration::from_secs(10), 100),
        }
    }

    fn bookmark(&self) -> MutexGuard<'_, Bookmark> {
        self.bookmark.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn claim(&self, request: &Receive) -> Result<Claim> {
        let database = &self.queues.database;
        let (horizon_era, horizon) = self.horizon.get(database, &self.name).await?;
        let fresh_look = self.fresh_look.turn();
        let from = if fresh_look.is_some() { Bookmark::default() } else { self.bookmark().clone() };
        let limit = |most: usize| most.clamp(1, MAX_BATCH) as i32;
        let receive = sqlx::query(
            "SELECT * FROM cloudbridge_receive_2($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        )
        .bind(&self.name)
        .bind(limit(request.max))
        .bind(i64::try_from(request.max_bytes.max(1)).unwrap_or(i64::MAX))
        .bind(limit(request.max_groups))
        .bind(limit(request.max_per_group))
        .bind(millis(self.lease))
        .bind(from.era)
        .bind(from.seen)
        .bind(from.starts)
        .bind(horizon_era)
        .bind(horizon);
        let deadline = clock::after(self.lease);
        match database.rows(receive).await {
            Ok(rows) => self.read(&rows, deadline).map_err(translate),
            Err(error) if Refusal::of(&error) == Some(Refusal::Raced) => Ok(Claim::Again),
            Err(error) => Err(error),
        }
    }

    fn read(&self, rows: &[PgRow], deadline: Instant) -> sqlx::Result<Claim> {
        let call = rows.last().ok_or(sqlx::Error::RowNotFound)?;
        let era: &str = call.try_get("era")?;
        let (seen, starts) = (call.try_get("seen")?, call.try_get("starts")?);
        *self.bookmark() = Bookmark { era: Some(era.to_owned()), seen, starts };

        let leased = row::leased(rows, deadline)?;
        let Some(first) = leased.first() else {
            return Ok(match call.try_get("wait_ms")? {
                Some(0) => Claim::Again,
                wait => Claim::Nothing(wait.map(duration)),
            });
        };
        if let (Some(_), Some(lease)) = (first.stored.message.group(), first.receipt.get::<Lease>())
        {
            self.horizon.note_received(era, &lease.ids);
        }
        Ok(Claim::Leased(leased))
    }
}

#[async_trait]
impl Subscription for PostgresSubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        let deadline = clock::after(request.wait);
        // Even a poll that may not wait gets this long to pass over offers that are out of date.
        let last_try = clock::after(request.wait.max(CLEARING_TIME));
        while !request.stop.is_cancelled() {
            // Taken before the claim, so that no change can slip in unnoticed.
            let woken = self.waker.next();
            let next_due = match self.claim(&request).await? {
                Claim::Leased(received) => return Ok(received),
                Claim::Again if Instant::now() < last_try => continue,
                Claim::Again => break,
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
        let pick = sqlx::query("SELECT * FROM cloudbridge_pick_2($1, $2, $3)");
        let pick = pick.bind(&self.name).bind(ids_of(wanted)).bind(millis(self.lease));
        let deadline = clock::after(self.lease);
        row::leased(&self.queues.database.rows(pick).await?, deadline).map_err(translate)
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        settle::settle(&self.queues, &self.name, &batch).await
    }
}
