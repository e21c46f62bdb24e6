//! The version of the queue and key-value tables.
//!
//! `cloudbridge_schema` has two numbers. `migrated_to` is the last migration that was applied, and
//! `version` the oldest version whose code may still open the tables. A migration leaves the second
//! alone if each call of that code then either works or fails with an error.
//!
//! A call that needs the current version begins with [`upgrade`]. All others work on every version:
//! they begin with [`require`], or choose their statement by [`has_runs`]. So a read
//! never migrates, and a sender needs no right to.

mod migration;

use std::sync::atomic::Ordering;

use cloudbridge_core::{Error, ErrorKind, Result};
use sqlx::{PgConnection, Row};

pub(crate) use self::migration::{create, create_or_try_upgrade, upgrade};
use crate::database::{Database, Load};

/// The SQL of the queues and the key-value store, for a migration tool. Entry `n` leads from version
/// `n` to `n + 1`, and a released entry never changes.
pub const MIGRATIONS: &[&str] = &[
    include_str!("../schema_1.sql"),
    concat!(
        include_str!("../schema_2/tables.sql"),
        include_str!("../schema_2/runs.sql"),
        include_str!("../schema_2/groups.sql"),
        include_str!("../schema_2/send.sql"),
        include_str!("../schema_2/receive.sql"),
        include_str!("../schema_2/settle.sql"),
        include_str!("../schema_2/cleaning.sql"),
        include_str!("../schema_2/version_1.sql"),
        include_str!("../schema_2/upgrade.sql"),
    ),
];

const CURRENT: usize = MIGRATIONS.len();
/// The first version that keeps offers and leases in runs.
const WITH_RUNS: usize = 2;

/// Fails with `NotFound` unless the tables exist, and changes nothing. Without this a statement
/// could find another service's tables, further along `search_path`.
pub(crate) async fn require(database: &Database) -> Result<()> {
    if database.seen_version.load(Ordering::Relaxed) > 0 || version(database).await? > 0 {
        return Ok(());
    }
    let problem = "the database has no tables of CloudBridge's; check its name and `search_path` \
                   in cloud.postgres.url";
    Err(Error::new(ErrorKind::NotFound, problem))
}

pub(crate) async fn has_runs(database: &Database) -> Result<bool> {
    let seen = database.seen_version.load(Ordering::Relaxed);
    Ok(seen >= WITH_RUNS || version(database).await? >= WITH_RUNS)
}

/// 0 if there are no tables. Fails if only a newer release can use them.
pub(crate) async fn version(database: &Database) -> Result<usize> {
    let (mut lent, watchdog) = database.lend(Load::default()).await?;
    let read = async {
        let mut transaction = lent.begin().await?;
        let found = Versions::read(&mut transaction).await?;
        transaction.commit().await.map(|()| found)
    };
    let Versions { needed, migrated_to } = watchdog.run(read).await?;
    if needed > CURRENT {
        let problem = format!(
            "the tables have schema version {needed}, and this CloudBridge knows versions up to \
             {CURRENT}; upgrade CloudBridge"
        );
        return Err(Error::new(ErrorKind::Unsupported, problem));
    }
    database.seen_version.store(migrated_to, Ordering::Relaxed);
    Ok(migrated_to)
}

#[derive(Default)]
struct Versions {
    needed: usize,
    migrated_to: usize,
}

impl Versions {
    async fn read(transaction: &mut PgConnection) -> sqlx::Result<Self> {
        // Unlike a lookup by name, this cannot be answered from a cache that is older than the
        // migration's lock.
        let table = sqlx::raw_sql(
            "SELECT FROM pg_tables
             WHERE schemaname = current_schema() AND tablename = 'cloudbridge_schema'",
        );
        if table.fetch_all(&mut *transaction).await?.is_empty() {
            return Ok(Self::default());
        }
        // Version 1 has no column `migrated_to`.
        let numbers = sqlx::raw_sql(
            "SELECT version, greatest(version, (to_json(it) ->> 'migrated_to')::integer)
             FROM cloudbridge_schema AS it",
        );
        let row = numbers.fetch_one(transaction).await?;
        let number = |column| row.try_get::<i32, usize>(column).map(|n| n.try_into().unwrap_or(0));
        Ok(Self { needed: number(0)?, migrated_to: number(1)? })
    }
}
