//! Keeps the thread's connection on the file that is at the path now.

use std::path::PathBuf;

use cloudbridge_core::ErrorKind;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::Synchronous;
use crate::disk::{self, Identity};
use crate::error::{Failure, Outcome};
use crate::file::DatabaseFile;
use crate::tx::Context;

/// What a call may do to the file before it runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    /// Nothing.
    Read,
    /// Switch it to WAL mode, and add our tables.
    Write,
    /// That, and make it if it is missing.
    Create,
}

pub(super) struct Opener {
    pub(super) file: DatabaseFile,
    open: Option<OpenFile>,
    openings: u64,
}

pub(super) struct OpenFile {
    pub(super) connection: Connection,
    pub(super) context: Context,
    /// What the connection is set to.
    pub(super) synchronous: Synchronous,
    pub(super) wal_path: PathBuf,
    identity: Identity,
    /// `None` while the file is not in WAL mode.
    wal_identity: Option<Identity>,
    is_prepared: bool,
}

impl Opener {
    pub(super) fn new(file: DatabaseFile) -> Self {
        Self { file, open: None, openings: 0 }
    }

    pub(super) fn current(&mut self, intent: Intent) -> Outcome<&mut OpenFile> {
        if let Some(open) = &self.open
            && open.is_gone(&self.file)?
        {
            self.close();
        }
        if intent == Intent::Create && !self.open.as_ref().is_some_and(|open| open.is_prepared) {
            disk::create(self.file.path())?;
        }
        let open = match &mut self.open {
            Some(open) => open,
            closed => {
                self.openings += 1;
                closed.insert(OpenFile::new(&self.file, self.openings)?)
            }
        };
        if intent != Intent::Read && !open.is_prepared {
            self.file.prepare(&mut open.connection)?;
            (open.wal_identity, open.is_prepared) = (disk::identity(&open.wal_path)?, true);
        }
        Ok(open)
    }

    pub(super) fn close(&mut self) {
        self.open = None;
    }
}

impl OpenFile {
    fn new(file: &DatabaseFile, opening: u64) -> Outcome<Self> {
        // Taken first, so that a file which is replaced meanwhile is noticed by the next call.
        let identity = disk::identity(file.path())?.ok_or(Failure::NoFile)?;
        let connection = file.open_as_it_is()?;
        // Otherwise SQLite plans a statement anew whenever the time bound to it has changed.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // Temporary files would hold copies of bodies.
        connection.pragma_update(None, "temp_store", "MEMORY")?;
        let wal_path = disk::side_file(file.path(), "-wal");
        let wal_identity = disk::identity(&wal_path)?;
        let context = Context { opening, ..Context::default() };
        Ok(Self {
            connection,
            context,
            synchronous: file.synchronous(),
            wal_path,
            identity,
            wal_identity,
            is_prepared: false,
        })
    }

    /// SQLite would go on writing to a deleted file, where nobody can find it. This fails where the
    /// database and its log have been parted, since opening them again could corrupt it.
    fn is_gone(&self, file: &DatabaseFile) -> Outcome<bool> {
        let identity = disk::identity(file.path())?;
        let is_same = identity == Some(self.identity);
        let Some(wal) = self.wal_identity else { return Ok(!is_same) };
        let problem = match (identity, disk::identity(&self.wal_path)? == Some(wal)) {
            (_, has_same_wal) if has_same_wal == is_same => return Ok(!is_same),
            (None, _) => {
                // If it was only moved, it gets the commits that are in the log left behind.
                self.connection.query_row("PRAGMA wal_checkpoint(FULL)", [], |_| Ok(()))?;
                return Ok(true);
            }
            (Some(_), true) => {
                "was replaced without its -wal and -shm files; stop every process that uses it, \
                 and remove those two"
            }
            (Some(_), false) => {
                "has lost its -wal file; stop every process that uses it, then start them again"
            }
        };
        Err(Failure::Incompatible(ErrorKind::Other, problem.to_owned()))
    }
}
