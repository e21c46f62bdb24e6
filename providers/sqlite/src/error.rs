use std::path::Path;

use cloudbridge_core::{Error, ErrorKind};
use rusqlite::ErrorCode;

/// The result of work inside a transaction.
pub(crate) type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The answer is no, and the call has written nothing, so the transaction can go on.
    Refused(Error),
    /// The call may be half done, so the transaction must be rolled back.
    Sqlite(rusqlite::Error),
    /// The file is not one that this release may use.
    Incompatible(ErrorKind, String),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Failure {
    /// Whether another connection's lock was in the way.
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Sqlite(e) if e.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
    }

    pub(crate) fn into_error(self, path: &Path) -> Error {
        let about_file = |kind, problem: &str| {
            Error::new(kind, format!("the SQLite file {} {problem}", path.display()))
        };
        match self {
            Self::Refused(error) => error,
            Self::Incompatible(kind, problem) => about_file(kind, &problem),
            Self::Sqlite(error) => {
                let (kind, problem) = explain(&error);
                about_file(kind, problem).with_source(error)
            }
        }
    }
}

fn explain(error: &rusqlite::Error) -> (ErrorKind, &'static str) {
    use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType};

    if let FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..) =
        error
    {
        return (ErrorKind::InvalidData, "has a row that cannot be read; repair or remove it");
    }
    match error.sqlite_error_code() {
        Some(
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed,
        ) => (
            ErrorKind::Timeout,
            "stayed locked by another connection; end its transaction, or raise \
             cloud.sqlite.busyTimeoutMs",
        ),
        Some(ErrorCode::DiskFull) => {
            (ErrorKind::Unavailable, "cannot grow because the disk is full; free some space")
        }
        Some(ErrorCode::SystemIoFailure) => {
            (ErrorKind::Unavailable, "cannot be read or written; check the disk and its free space")
        }
        Some(ErrorCode::OutOfMemory) => {
            (ErrorKind::Unavailable, "cannot be used because the process is out of memory")
        }
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            (ErrorKind::Unauthorized, "is read-only; let this user write to it and to its folder")
        }
        Some(ErrorCode::CannotOpen) => (
            ErrorKind::Config,
            "cannot be opened; set cloud.sqlite.path to a file that this user may write, in a \
             folder that this user may write",
        ),
        Some(ErrorCode::NotADatabase) => {
            (ErrorKind::InvalidData, "is not a database; move it away, or change cloud.sqlite.path")
        }
        Some(ErrorCode::DatabaseCorrupt) => (
            ErrorKind::InvalidData,
            "is corrupt; restore a backup, or salvage it with `.recover` in the sqlite3 shell",
        ),
        Some(ErrorCode::TooBig) => (ErrorKind::TooLarge, "cannot hold a row of this size"),
        _ => (ErrorKind::Other, "could not carry out a statement"),
    }
}
