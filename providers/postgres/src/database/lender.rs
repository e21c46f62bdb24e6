//! Lends the connections of our own pool.
//!
//! sqlx pings each connection that comes back, and we ping each that goes out. So one that has just
//! answered a call is kept at hand instead, and under load a call is a single round trip.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Connection, PgConnection, PgPool, Postgres, Transaction};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::cutoff::SILENCE;

/// The timeout frees the locks of a client that stalls before its commit.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '30s'";

/// How long an answer vouches for its connection.
const JUST: Duration = Duration::from_millis(100);
/// Even a busy connection goes back after this long, so that the pool can retire it.
const LONGEST_AWAY: Duration = Duration::from_secs(30);

pub(super) struct Lender {
    pub(super) pool: PgPool,
    /// Calls wait here and not in the pool, where a connection that is kept would not reach them.
    turns: Arc<Semaphore>,
    at_hand: Mutex<AtHand>,
}

#[derive(Default)]
struct AtHand {
    /// Each with the time of its last answer, the latest last.
    connections: Vec<(Away, Instant)>,
    is_watched: bool,
}

/// A connection of the pool, which gets its place back even if the server never answers again.
struct Away {
    connection: PoolConnection<Postgres>,
    since: Instant,
    /// Held until it is back in the pool, or at hand.
    permits: Vec<OwnedSemaphorePermit>,
}

pub(crate) struct Lent {
    away: Away,
    lender: Arc<Lender>,
    answered_at: Option<Instant>,
}

impl Lender {
    pub(super) fn new(pool: PgPool) -> Arc<Self> {
        let turns = Arc::new(Semaphore::new(pool.options().get_max_connections() as usize));
        Arc::new(Self { pool, turns, at_hand: Mutex::default() })
    }

    pub(super) async fn lend(self: Arc<Self>) -> sqlx::Result<Lent> {
        let lending = async {
            let turn = self.turns.clone().acquire_owned().await;
            let kept = self.at_hand().connections.pop();
            let (mut away, answered_at) = match kept {
                Some((away, answered_at)) => (away, Some(answered_at)),
                None => {
                    let connection = self.pool.acquire().await?;
                    (Away { connection, since: Instant::now(), permits: Vec::new() }, None)
                }
            };
            away.permits.extend(turn);
            Ok(Lent { away, lender: self.clone(), answered_at })
        };
        let patience = self.pool.options().get_acquire_timeout();
        timeout(patience, lending).await.unwrap_or(Err(sqlx::Error::PoolTimedOut))
    }

    fn at_hand(&self) -> MutexGuard<'_, AtHand> {
        self.at_hand.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives the pool those connections back that are no longer in demand, and all if the runtime ends.
struct Watch(Option<Arc<Lender>>);

impl Watch {
    async fn run(mut self) {
        while let Some(lender) = self.0.clone() {
            sleep(JUST).await;
            let mut at_hand = lender.at_hand();
            at_hand.connections.retain(|(_, answered_at)| answered_at.elapsed() < JUST);
            if at_hand.connections.is_empty() {
                (at_hand.is_watched, self.0) = (false, None);
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(lender) = &self.0 {
            let _given_back = std::mem::take(&mut *lender.at_hand());
        }
    }
}

impl Lent {
    pub(super) fn connection(&mut self) -> &mut PgConnection {
        &mut self.away.connection
    }

    pub(super) fn has_just_answered(&self) -> bool {
        self.answered_at.is_some_and(|time| time.elapsed() < JUST)
    }

    pub(super) fn hold(&mut self, permit: Option<OwnedSemaphorePermit>) {
        self.away.permits.extend(permit);
    }

    pub(crate) async fn begin(&mut self) -> sqlx::Result<Transaction<'_, Postgres>> {
        self.connection().begin_with(BEGIN).await
    }

    /// Only for a connection whose call has succeeded and was read to its end.
    pub(super) fn keep_at_hand(self) {
        let Self { mut away, lender, .. } = self;
        if away.since.elapsed() >= LONGEST_AWAY {
            return;
        }
        let _until_it_is_at_hand = std::mem::take(&mut away.permits);
        let mut at_hand = lender.at_hand();
        at_hand.connections.push((away, Instant::now()));
        let was_watched = std::mem::replace(&mut at_hand.is_watched, true);
        drop(at_hand);
        if !was_watched {
            tokio::spawn(Watch(Some(lender)).run());
        }
    }
}

impl Drop for Away {
    fn drop(&mut self) {
        // sqlx pings a connection that comes back, with no deadline. Dropping that closes it.
        let (returning, permits) =
            (self.connection.return_to_pool(), std::mem::take(&mut self.permits));
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move {
                let _until_it_is_back = permits;
                timeout(SILENCE, returning).await
            });
        }
    }
}
