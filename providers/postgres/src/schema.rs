//! The version of the queue and key-value tables, and the way from each version to the next.

use cloudbridge_core::{Error, ErrorKind, Result};
use sqlx::{PgConnection, Row};

use crate::database::Database;
use crate::error::translate;

/// The SQL of the queues and the key-value store, for a migration tool. Entry `n` leads from version
/// `n` to `n + 1`, and a released entry never changes.
pub const MIGRATIONS: &[&str] = &[include_str!("schema_1.sql")];

/// The first key is `cbsc` in ASCII.
const LOCK: &str = "SELECT pg_advisory_xact_lock(1667396451, 0)";

/// Brings the schema up to date. One that is so already needs no lock, and no right to change it.
pub(crate) async fn migrate(database: &Database) -> Result<()> {
    let mut lent = database.lend().await?;
    let mut transaction = lent.begin().await?;
    let found = upgrade(&mut transaction).await.map_err(|error| {
        translate(error).context("cannot create or upgrade CloudBridge's tables")
    })?;
    transaction.commit().await.map_err(translate)?;
    if found > MIGRATIONS.len() {
        let problem = format!(
            "the tables have schema version {found}, and this CloudBridge knows versions up to {}; \
             upgrade CloudBridge",
            MIGRATIONS.len()
        );
        return Err(Error::new(ErrorKind::Unsupported, problem));
    }
    Ok(())
}

/// Returns the version that it found.
async fn upgrade(transaction: &mut PgConnection) -> sqlx::Result<usize> {
    let mut found = version(transaction).await?;
    if found < MIGRATIONS.len() {
        sqlx::raw_sql(LOCK).execute(&mut *transaction).await?;
        // Another instance may have been first.
        found = version(transaction).await?;
        for migration in MIGRATIONS.iter().skip(found) {
            sqlx::raw_sql(*migration).execute(&mut *transaction).await?;
        }
    }
    Ok(found)
}

async fn version(transaction: &mut PgConnection) -> sqlx::Result<usize> {
    // Unlike a lookup by name, this cannot be answered from a cache that is older than the lock.
    let table = sqlx::raw_sql(
        "SELECT FROM pg_tables
         WHERE schemaname = current_schema() AND tablename = 'cloudbridge_schema'",
    );
    if table.fetch_all(&mut *transaction).await?.is_empty() {
        return Ok(0);
    }
    let row =
        sqlx::raw_sql("SELECT version FROM cloudbridge_schema").fetch_one(transaction).await?;
    Ok(row.try_get::<i32, _>(0)?.try_into().unwrap_or(0))
}
