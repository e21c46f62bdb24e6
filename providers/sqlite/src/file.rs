//! Opening the database file.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use cloudbridge_core::{Error, ErrorKind, Result};
use rusqlite::{Connection, OpenFlags};

use crate::error::{Failure, Outcome};
use crate::{SqliteConfig, Synchronous, disk, schema};

/// The size to which the write-ahead log is cut back.
pub(crate) const WAL_BYTES: u64 = 32 << 20;

/// SQLite takes its timeout as an `i32` of milliseconds.
const MAX_BUSY_TIMEOUT_MS: u64 = i32::MAX as u64;

#[derive(Clone)]
pub(crate) struct DatabaseFile {
    path: PathBuf,
    synchronous: Synchronous,
    busy_timeout: Duration,
}

impl DatabaseFile {
    pub(crate) fn new(config: &SqliteConfig) -> Result<Self> {
        if config.path.as_os_str().is_empty() || config.path == Path::new(":memory:") {
            return Err(Error::new(
                ErrorKind::Config,
                "path: expected the name of a file; to keep nothing, use the memory provider",
            ));
        }
        let at_home = config.path.strip_prefix("~").ok().zip(std::env::home_dir());
        let path = at_home.map_or_else(|| config.path.clone(), |(rest, home)| home.join(rest));
        // An absolute path survives a change of working directory, and is never taken for a URI.
        let path = std::path::absolute(path).map_err(|error| {
            Error::new(ErrorKind::Config, "path: it cannot be resolved; make it absolute")
                .with_source(error)
        })?;
        let busy_timeout = Duration::from_millis(config.busy_timeout_ms.min(MAX_BUSY_TIMEOUT_MS));
        Ok(Self { path, synchronous: config.synchronous, busy_timeout })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn busy_timeout(&self) -> Duration {
        self.busy_timeout
    }

    pub(crate) fn synchronous(&self) -> Synchronous {
        self.synchronous
    }

    /// Opens the file, creating it and our tables if need be.
    pub(crate) fn open(&self) -> Outcome<Connection> {
        disk::create(&self.path)?;
        let mut connection = self.open_as_it_is()?;
        self.prepare(&mut connection)?;
        Ok(connection)
    }

    /// Opens a file that exists, and changes nothing in it.
    pub(crate) fn open_as_it_is(&self) -> Outcome<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(self.busy_timeout)?;
        connection.set_prepared_statement_cache_capacity(64);
        // It refuses the file of a newer release.
        self.patiently(|| schema::exists(&connection))?;

        connection.pragma_update(None, "synchronous", self.synchronous.keyword())?;
        // On macOS a plain fsync leaves the data in the drive's cache.
        connection.pragma_update(None, "fullfsync", true)?;
        // Also for acknowledgements, or a purged dead letter could be read where it was before.
        connection.pragma_update(None, "secure_delete", true)?;
        connection.pragma_update(None, "cache_size", -8192)?;
        connection.pragma_update(None, "mmap_size", 0)?;
        // About 16 MB. Each checkpoint costs two syncs, so the default of 1,000 pages is slower.
        connection.pragma_update(None, "wal_autocheckpoint", 4000)?;
        connection.pragma_update(None, "journal_size_limit", WAL_BYTES.cast_signed())?;
        Ok(connection)
    }

    /// Makes the file ready for writes: in WAL mode, and with our tables.
    pub(crate) fn prepare(&self, connection: &mut Connection) -> Outcome<()> {
        if let Err(error) = disk::ignore_in_git(&self.path) {
            tracing::warn!("cannot put a .gitignore beside the SQLite file: {error}");
        }
        self.patiently(|| {
            let mode: String =
                connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
            if mode != "wal" {
                let problem = "cannot have a write-ahead log; put it on a local file system";
                return Err(Failure::Incompatible(ErrorKind::Config, problem.to_owned()));
            }
            schema::create(connection)
        })
    }

    /// The switch to WAL upgrades a read lock, for which SQLite never waits by itself.
    fn patiently<T>(&self, mut attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
        let started = Instant::now();
        loop {
            match attempt() {
                Err(failure) if failure.is_busy() && started.elapsed() < self.busy_timeout => {
                    thread::sleep(Duration::from_millis(2));
                }
                outcome => return outcome,
            }
        }
    }
}
