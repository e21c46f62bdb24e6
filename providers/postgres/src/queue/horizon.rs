//! Finds an id below which no send to a queue can still commit.
//!
//! A sender takes a lock before it draws its ids, and has it until it ends. So once all who had that
//! lock while some id was already stored have ended, no lower id can appear.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cloudbridge_core::Result;
use sqlx::FromRow;

use super::rhythm::Rhythm;
use crate::database::Database;

/// A lagging horizon only makes a lookup pass over the messages that were received since.
const MESSAGES_BETWEEN_LOOKS: usize = 100;

/// The highest stored id, of any queue, and the transactions that are sending to the queue `$1`.
/// A transaction changes its name when it is prepared, so a prepared one has none here.
const LOOK: &str = "SELECT cloudbridge_era(), (
        SELECT id FROM cloudbridge_stored WHERE id >= $2 ORDER BY id DESC LIMIT 1
    ), ARRAY(
        SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
        WHERE locktype = 'advisory' AND classid = 'cloudbridge_queues'::regclass AND objid = q.id::oid
    ) FROM cloudbridge_queues AS q WHERE name = $1";

pub(super) struct Horizon {
    rhythm: Rhythm,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What `cloudbridge_era` said. The ids mean nothing in another.
    era: String,
    safe: i64,
    /// An id that is safe once these transactions have ended.
    awaited: (i64, Vec<Option<String>>),
    highest_received: i64,
    received_since_look: usize,
}

impl Horizon {
    pub(super) fn new() -> Self {
        Self { rhythm: Rhythm::new(Duration::from_millis(50), 20), state: Mutex::default() }
    }

    pub(super) fn note_received(&self, era: &str, ids: &[i64]) {
        let mut state = self.state();
        if state.era != era {
            *state = State { era: era.to_owned(), ..State::default() };
        }
        state.highest_received = ids.iter().copied().fold(state.highest_received, i64::max);
        state.received_since_look += ids.len();
    }

    /// The era and the id, after a new look if one is due.
    pub(super) async fn get(&self, database: &Database, queue: &str) -> Result<(String, i64)> {
        let is_wanted = self.state().received_since_look >= MESSAGES_BETWEEN_LOOKS;
        if is_wanted && let Some(_turn) = self.rhythm.turn() {
            let (era, received) = self.state().begin_look();
            let look = sqlx::query(LOOK).bind(queue).bind(received);
            let found: Option<(String, Option<i64>, _)> =
                database.all(look, |row| FromRow::from_row(row)).await?.pop();
            let mut state = self.state();
            if let Some((_, stored, senders)) = found.filter(|it| it.0 == era && state.era == era) {
                state.advance(stored.unwrap_or(received), senders);
            }
        }
        let state = self.state();
        Ok((state.era.clone(), state.safe))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn begin_look(&mut self) -> (String, i64) {
        self.received_since_look = 0;
        (self.era.clone(), self.highest_received)
    }

    /// `stored` was committed before `senders` were read.
    fn advance(&mut self, stored: i64, senders: Vec<Option<String>>) {
        let (awaited, earlier) = &self.awaited;
        if senders.iter().any(|sender| sender.is_none() || earlier.contains(sender)) {
            return;
        }
        self.safe = self.safe.max(if senders.is_empty() { stored } else { *awaited });
        self.awaited = (stored, senders);
    }
}

#[cfg(test)]
mod tests {
    use super::State;

    #[test]
    fn an_id_is_safe_once_the_senders_of_its_time_have_ended() {
        let mut state = State::default();
        let mut look = |stored, senders: &[Option<&str>]| {
            state.advance(stored, senders.iter().map(|it| it.map(str::to_owned)).collect());
            state.safe
        };
        assert_eq!(look(10, &[]), 10);
        assert_eq!(look(20, &[Some("a")]), 10);
        assert_eq!(look(30, &[Some("a"), Some("b")]), 10);
        assert_eq!(look(40, &[None]), 10, "it may have been prepared");
        assert_eq!(look(50, &[Some("b")]), 20);
        assert_eq!(look(60, &[]), 60);
    }
}
