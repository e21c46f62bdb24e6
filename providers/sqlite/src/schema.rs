//! The schema's version, and the way from each version to the next.
//!
//! `cloudbridge_meta` has two numbers. `migrated_to` is the last migration that was applied, and
//! `schema_version` the oldest version whose code can still use the file. A migration that only adds
//! leaves the second alone, so that old and new processes run side by side.
//!
//! Every write transaction begins with [`upgrade`], so a write sees the current schema. A read never
//! migrates. One that needs something recent asks for the [`version`], and does without it.

use cloudbridge_core::ErrorKind;
use rusqlite::{Connection, TransactionBehavior};

use crate::error::{Failure, Outcome};
use crate::queue;
use crate::tx::Tx;

/// Entry `n` leads from version `n` to `n + 1`. A released entry never changes.
const MIGRATIONS: &[&str] =
    &[include_str!("schema_1.sql"), include_str!("schema_2.sql"), include_str!("schema_3.sql")];
const CURRENT: i64 = MIGRATIONS.len() as i64;
/// The oldest version whose code can use the current schema.
const OLDEST_COMPATIBLE: i64 = 3;
/// The first version with `cloudbridge_chunks`.
pub(crate) const WITH_CHUNKS: i64 = 3;

/// Whether the file has our tables. Fails if only a newer release can use them.
pub(crate) fn exists(connection: &Connection) -> Outcome<bool> {
    let mut find =
        connection.prepare("SELECT 1 FROM sqlite_master WHERE name = 'cloudbridge_meta'")?;
    Ok(find.exists([])? && version(connection)? > 0)
}

/// Creates the tables, unless they exist in any version.
pub(crate) fn create(connection: &mut Connection) -> Outcome<()> {
    if exists(connection)? {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Ask again under the lock, since another process may have been first.
    if !exists(&transaction)? {
        migrate_from(&transaction, 0)?;
    }
    Ok(transaction.commit()?)
}

/// Brings the tables up to date, as part of the open write transaction.
pub(crate) fn upgrade(connection: &Connection) -> Outcome<()> {
    match version(connection)? {
        CURRENT.. => Ok(()),
        older => migrate_from(connection, older),
    }
}

/// The version of a file that has our tables. Fails if only a newer release can use them.
pub(crate) fn version(connection: &Connection) -> Outcome<i64> {
    let (needed, migrated_to): (i64, Option<i64>) = connection
        .prepare_cached(
            "SELECT value, (SELECT value FROM cloudbridge_meta WHERE name = 'migrated_to')
             FROM cloudbridge_meta WHERE name = 'schema_version'",
        )?
        .query_row([], |row| row.try_into())?;
    if needed > CURRENT {
        let problem = format!(
            "has schema version {needed}, and this CloudBridge knows versions up to {CURRENT}; \
             upgrade CloudBridge, or change cloud.sqlite.path"
        );
        return Err(Failure::Incompatible(ErrorKind::Unsupported, problem));
    }
    Ok(migrated_to.unwrap_or(needed))
}

fn migrate_from(connection: &Connection, found: i64) -> Outcome<()> {
    for (version, sql) in (1..).zip(MIGRATIONS).filter(|&(version, _)| version > found) {
        connection.execute_batch(sql)?;
        if version == WITH_CHUNKS {
            queue::migrate(&Tx::new(connection))?;
        }
    }
    connection.execute(
        "REPLACE INTO cloudbridge_meta VALUES ('schema_version', ?1), ('migrated_to', ?2)",
        [OLDEST_COMPATIBLE, CURRENT],
    )?;
    Ok(())
}
