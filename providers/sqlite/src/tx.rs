//! What a call sees of the database: statements inside an open transaction, at one point in time.

use std::time::{Duration, Instant, SystemTime};

use cloudbridge_core::clock;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Result, Row};

use crate::error::Outcome;
use crate::queue::Corrected;
use crate::schema;

/// Milliseconds since the Unix epoch. Only the wall clock means the same in every process.
pub(crate) type Millis = i64;

pub(crate) fn now() -> Millis {
    Millis::try_from(clock::epoch_millis(SystemTime::now())).unwrap_or(Millis::MAX)
}

pub(crate) fn system_time(time: Millis) -> SystemTime {
    clock::from_epoch_millis(time.try_into().unwrap_or(0))
}

/// What the thread knows of the file that it has open.
#[derive(Clone, Copy, Default)]
pub(crate) struct Context {
    /// Counts the files that it has opened. Ids start anew in each.
    pub(crate) opening: u64,
    /// Whether a write has found the current schema, or brought it.
    pub(crate) is_migrated: bool,
    pub(crate) corrected: Corrected,
}

pub(crate) struct Tx<'a> {
    connection: &'a Connection,
    pub(crate) context: Context,
    /// Read just before `now`.
    instant: Instant,
    pub(crate) now: Millis,
}

impl<'a> Tx<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        Self::with_context(connection, Context::default())
    }

    pub(crate) fn with_context(connection: &'a Connection, context: Context) -> Self {
        Self { connection, context, instant: Instant::now(), now: now() }
    }

    /// The time to store for the end of `wait`. It is rounded up, so that nothing ends early.
    pub(crate) fn after(&self, wait: Duration) -> Millis {
        if wait.is_zero() {
            return self.now;
        }
        let millis = wait.min(clock::FOREVER).as_nanos().div_ceil(1_000_000) + 1;
        self.now.saturating_add(Millis::try_from(millis).unwrap_or(Millis::MAX))
    }

    /// An instant that is no later than [`Tx::after`] for the same `wait`.
    pub(crate) fn deadline(&self, wait: Duration) -> tokio::time::Instant {
        (self.instant + wait.min(clock::FOREVER)).into()
    }

    /// Whether the file has an older schema than `version`, which only a read can find.
    pub(crate) fn is_before(&self, version: i64) -> Outcome<bool> {
        Ok(!self.context.is_migrated && schema::version(self.connection)? < version)
    }

    pub(crate) fn prepare(&self, sql: &str) -> Result<CachedStatement<'a>> {
        self.connection.prepare_cached(sql)
    }

    /// Runs a statement, and returns how many rows it changed.
    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare(sql)?.execute(params)
    }

    pub(crate) fn execute_batch(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql)
    }

    /// The first row of a query.
    pub(crate) fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.prepare(sql)?.query_row(params, read).optional()
    }

    /// Takes `count` numbers from a counter in `cloudbridge_meta`, and returns the first.
    pub(crate) fn reserve(&self, counter: &str, count: usize) -> Result<i64> {
        let last: i64 = self
            .prepare("SELECT value FROM cloudbridge_meta WHERE name = ?1")?
            .query_row([counter], |row| row.get(0))?;
        let new_last = last.saturating_add_unsigned(count as u64);
        self.execute(
            "UPDATE cloudbridge_meta SET value = ?2 WHERE name = ?1",
            (counter, new_last),
        )?;
        Ok(last.saturating_add(1))
    }
}
