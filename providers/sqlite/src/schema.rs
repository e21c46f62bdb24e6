//! The schema's version, and the way from each version to the next.

use cloudbridge_core::ErrorKind;
use rusqlite::{Connection, TransactionBehavior};

use crate::error::{Failure, Outcome};

/// Entry `n` leads from version `n` to `n + 1`. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema_1.sql"), include_str!("schema_2.sql")];
const VERSION: i64 = MIGRATIONS.len() as i64;

/// Whether the file needs no migration. Fails if a newer release has written it.
pub(crate) fn is_current(connection: &Connection) -> Outcome<bool> {
    Ok(version_or_zero(connection)? == VERSION)
}

pub(crate) fn migrate(connection: &mut Connection) -> Outcome<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Read again under the lock, since another process may have been first.
    let found = version_or_zero(&transaction)?;
    for (version, sql) in (1..).zip(MIGRATIONS).filter(|&(version, _)| version > found) {
        transaction.execute_batch(sql)?;
        transaction.execute(
            "UPDATE cloudbridge_meta SET value = ?1 WHERE name = 'schema_version'",
            [version],
        )?;
    }
    Ok(transaction.commit()?)
}

/// The version of a file that has our tables. Fails if a newer release has written it.
pub(crate) fn supported_version(connection: &Connection) -> Outcome<i64> {
    let found = connection
        .prepare_cached("SELECT value FROM cloudbridge_meta WHERE name = 'schema_version'")?
        .query_row([], |row| row.get(0))?;
    if found > VERSION {
        let problem = format!(
            "has schema version {found}, and this CloudBridge knows versions up to {VERSION}; \
             upgrade CloudBridge, or change cloud.sqlite.path"
        );
        return Err(Failure::Incompatible(ErrorKind::Unsupported, problem));
    }
    Ok(found)
}

fn version_or_zero(connection: &Connection) -> Outcome<i64> {
    let mut find =
        connection.prepare("SELECT 1 FROM sqlite_master WHERE name = 'cloudbridge_meta'")?;
    if find.exists([])? { supported_version(connection) } else { Ok(0) }
}
