//! Transactions on the thread's connection, and its manners towards other processes.

use std::time::{Duration, Instant};
use std::{fs, thread};

use cloudbridge_core::{Error, Result};
use rusqlite::{Connection, ffi};

use super::open::{Intent, Opener};
use crate::error::{Failure, Outcome};
use crate::file::{DatabaseFile, WAL_BYTES};
use crate::tx::Tx;
use crate::{Synchronous, queue, schema};

// SQLite's write lock has no queue, so a writer that takes it back at once would keep it for good.
// After each TURN of writing a connection therefore leaves it free for a REST, and one that wants
// it tries often enough to fall into that gap.
const TURN: Duration = Duration::from_millis(50);
const REST: Duration = Duration::from_micros(1500);
pub(super) const LOCK_RETRY: Duration = Duration::from_micros(500);

const WAL_CHECK: Duration = Duration::from_millis(100);
const WAL_CHECK_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How often cutting back the log tries for its locks: for about two turns.
const WAL_LOCK_TRIES: i32 = 200;

/// What a transaction under the write lock does to the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    /// Nothing, so an older schema is not migrated.
    None,
    /// Its commit does not wait for the disk.
    Unsynced,
    Durable,
}

pub(super) struct Session {
    opener: Opener,
    turn_started_at: Instant,
    unlocked_at: Instant,
    check_wal_at: Instant,
}

impl Session {
    /// Fails for a file that cannot be used, and not for one that is missing.
    pub(super) fn open(file: DatabaseFile) -> Result<Self> {
        let (opener, now) = (Opener::new(file), Instant::now());
        let mut session =
            Self { opener, turn_started_at: now, unlocked_at: now, check_wal_at: now };
        match session.opener.current(Intent::Read).map(drop) {
            Ok(()) | Err(Failure::NoFile) => Ok(session),
            Err(failure) => Err(session.explain(failure)),
        }
    }

    pub(super) fn busy_timeout(&self) -> Duration {
        self.opener.file.busy_timeout()
    }

    pub(super) fn explain(&self, failure: Failure) -> Error {
        failure.into_error(self.opener.file.path())
    }

    pub(super) fn read<T>(&mut self, work: impl FnOnce(&Tx<'_>) -> Outcome<T>) -> Outcome<T> {
        let open = self.opener.current(Intent::Read)?;
        execute(&open.connection, "BEGIN")?;
        end(&open.connection, work(&Tx::with_context(&open.connection, open.context)))
    }

    /// Makes the file, unless it exists.
    pub(super) fn create(&mut self) -> Outcome<()> {
        let outcome = self.opener.current(Intent::Create).map(drop);
        self.close_if_spoilt(outcome)
    }

    /// Commits `work` or nothing. If the write lock is taken, fails at once as busy.
    pub(super) fn write<T>(
        &mut self,
        change: Change,
        work: impl FnOnce(&Tx<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        self.rest_if_due();
        let outcome = self.transact(change, work);
        self.close_if_spoilt(outcome)
    }

    fn transact<T>(
        &mut self,
        change: Change,
        work: impl FnOnce(&Tx<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        let busy_timeout = self.busy_timeout();
        let (intent, synchronous) = match change {
            Change::None => (Intent::Read, Synchronous::Normal),
            Change::Unsynced => (Intent::Write, Synchronous::Normal),
            Change::Durable => (Intent::Write, self.opener.file.synchronous()),
        };
        let open = self.opener.current(intent)?;
        let connection = &open.connection;
        if open.synchronous != synchronous {
            connection.pragma_update(None, "synchronous", synchronous.keyword())?;
            open.synchronous = synchronous;
        }
        connection.busy_timeout(Duration::ZERO)?;
        let locked = execute(connection, "BEGIN IMMEDIATE");
        let restored = connection.busy_timeout(busy_timeout);
        locked?;
        let outcome = restored.map_err(Failure::from).and_then(|()| {
            if change == Change::None {
                return Ok((work(&Tx::with_context(connection, open.context))?, open.context));
            }
            // On every write, since a newer release may have migrated the file meanwhile.
            schema::upgrade(connection)?;
            let mut tx = Tx::with_context(connection, open.context);
            tx.context.is_migrated = true;
            tx.context.corrected = queue::correct_skew(&tx)?;
            Ok((work(&tx)?, tx.context))
        });
        let outcome = end(connection, outcome);
        self.unlocked_at = Instant::now();
        let (value, context) = outcome?;
        open.context = context;
        Ok(value)
    }

    fn close_if_spoilt<T>(&mut self, outcome: Outcome<T>) -> Outcome<T> {
        if outcome.as_ref().is_err_and(Failure::needs_new_connection) {
            self.opener.close();
        }
        outcome
    }

    /// Cuts back an overgrown log. SQLite starts the log afresh only if a writer finds all of it
    /// checkpointed, which never happens while several processes write without a pause.
    pub(super) fn bound_wal(&mut self) -> Outcome<()> {
        let started = Instant::now();
        if started < self.check_wal_at {
            return Ok(());
        }
        self.check_wal_at = started + WAL_CHECK;
        let wal = &self.opener.current(Intent::Read)?.wal_path;
        if !fs::metadata(wal).is_ok_and(|wal| wal.len() > WAL_BYTES) {
            return Ok(());
        }
        // A long read elsewhere blocks every attempt, and each one holds up the writers.
        if !self.checkpoint("PRAGMA wal_checkpoint(RESTART)")? && started.elapsed() > TURN {
            self.check_wal_at = Instant::now() + WAL_CHECK_AFTER_FAILURE;
        }
        Ok(())
    }

    /// Moves all of the log into the file, and cuts it to nothing. Fails as busy behind a long read.
    pub(super) fn empty_wal(&mut self) -> Outcome<()> {
        let busy = || rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None);
        // Cutting holds the write lock while it waits for readers, so this first finds out, without
        // that lock, whether one is behind.
        let connection = &self.opener.current(Intent::Read)?.connection;
        let (is_blocked, logged, moved): (bool, i64, i64) =
            connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.try_into())?;
        let is_done =
            !is_blocked && logged == moved && self.checkpoint("PRAGMA wal_checkpoint(TRUNCATE)")?;
        if is_done { Ok(()) } else { Err(busy().into()) }
    }

    /// Returns false if other connections were in the way.
    fn checkpoint(&mut self, pragma: &str) -> Outcome<bool> {
        let busy_timeout = self.busy_timeout();
        let connection = &mut self.opener.current(Intent::Read)?.connection;
        connection.busy_handler(Some(|tries| {
            thread::sleep(LOCK_RETRY);
            tries < WAL_LOCK_TRIES
        }))?;
        let was_blocked: rusqlite::Result<bool> =
            connection.query_row(pragma, [], |row| row.get(0));
        connection.busy_timeout(busy_timeout)?;
        Ok(!was_blocked?)
    }

    fn rest_if_due(&mut self) {
        let rest_left = REST.saturating_sub(self.unlocked_at.elapsed());
        if rest_left.is_zero() || self.turn_started_at.elapsed() >= TURN {
            thread::sleep(rest_left);
            self.turn_started_at = Instant::now();
        }
    }
}

fn end<T>(connection: &Connection, outcome: Outcome<T>) -> Outcome<T> {
    let outcome = outcome.and_then(|value| execute(connection, "COMMIT").map(|()| value));
    // After some errors SQLite has already rolled back.
    if !connection.is_autocommit()
        && let Err(failure) = execute(connection, "ROLLBACK")
    {
        tracing::error!("a transaction could not be undone: {failure}");
    }
    outcome
}

fn execute(connection: &Connection, sql: &str) -> Outcome<()> {
    connection.prepare_cached(sql)?.execute([])?;
    Ok(())
}
