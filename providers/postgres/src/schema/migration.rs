//! Creates and upgrades the tables while other sessions use them.

use std::time::Duration;

use cloudbridge_core::{Error, ErrorKind, Result, clock};
use sqlx::Row;
use tokio::time::{Instant, sleep};

use super::{CURRENT, MIGRATIONS, Versions, version};
use crate::database::{Database, Load};
use crate::error::is_lock_conflict;

/// How long a call that cannot do without the migration waits for other transactions.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long one waits that can. It may be a `send_in`, whose own transaction is in the way.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

/// Instances take turns. The first key is `cbsc` in ASCII.
const LOCK: &str = "SET LOCAL lock_timeout = '2s';
    SELECT pg_advisory_xact_lock(1667396451, 0) AS cloudbridge_schema";

const MAY_ALTER: &str = "SELECT pg_has_role(relowner, 'USAGE')
        AND has_schema_privilege(relnamespace, 'CREATE')
    FROM pg_class WHERE oid = 'cloudbridge_messages'::regclass";

/// The transactions that use a table which a migration alters, each with words for an operator.
/// A vacuum's lock is left out, because an autovacuum gives way only to a session that asks.
const USERS: &str = "SELECT DISTINCT virtualtransaction,
        coalesce('pid ' || pid, 'a prepared transaction')
            || coalesce(' (' || nullif(application_name, '') || ')', '')
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relation IN (to_regclass('cloudbridge_schema'), to_regclass('cloudbridge_messages'))
        AND granted AND mode NOT IN ('ShareUpdateExclusiveLock', 'SIReadLock')";

/// Creates the tables, unless they exist in any version.
pub(crate) async fn create(database: &Database) -> Result<()> {
    if version(database).await? > 0 { Ok(()) } else { upgrade(database).await }
}

/// Creates the tables, or upgrades those that exist if that is allowed and nothing is in the way.
pub(crate) async fn create_or_try_upgrade(database: &Database) -> Result<()> {
    if version(database).await? == 0 {
        return upgrade(database).await;
    }
    match migrate(database, SHORT_PATIENCE).await {
        Err(error) if matches!(error.kind(), ErrorKind::Unauthorized | ErrorKind::Unavailable) => {
            // Its source can quote the URL, which may be a secret.
            tracing::warn!("{error}");
            Ok(())
        }
        outcome => outcome,
    }
}

/// Brings the tables up to date. Those that are so already need no lock, and no right to change them.
pub(crate) async fn upgrade(database: &Database) -> Result<()> {
    migrate(database, PATIENCE).await
}

async fn migrate(database: &Database, patience: Duration) -> Result<()> {
    let deadline = clock::after(patience);
    loop {
        match version(database).await? {
            CURRENT.. => return Ok(()),
            0 => {}
            found => {
                check_rights(database, found).await?;
                outwait_transactions(database, deadline).await?;
            }
        }
        let failed = |error: Error| error.context("cannot create or upgrade CloudBridge's tables");
        if apply(database).await.map_err(failed)? {
            // Another instance may have been first, and of a newer release.
            return version(database).await.map(drop);
        }
        if Instant::now() >= deadline {
            return Err(held_up("a vacuum, or one long transaction after another"));
        }
    }
}

async fn check_rights(database: &Database, found: usize) -> Result<()> {
    if database.value(Load::default(), sqlx::query(MAY_ALTER)).await? == Some(true) {
        return Ok(());
    }
    let problem = format!(
        "CloudBridge's tables have version {found}, receiving needs version {CURRENT}, and this user \
         may not upgrade them; as their owner, run `cloudbridge queue create QUEUE` once, or apply \
         `cloudbridge::postgres::MIGRATIONS[{found}..]` with your migration tool"
    );
    Err(Error::new(ErrorKind::Unauthorized, problem))
}

/// Waits for the transactions that use the tables now, without asking for a lock. While a migration
/// asks, every other call waits behind it, and a `pg_dump` can take hours.
async fn outwait_transactions(database: &Database, deadline: Instant) -> Result<()> {
    let read = |row: &sqlx::postgres::PgRow| Ok((row.try_get(0)?, row.try_get(1)?));
    let users = || database.all::<(String, String)>(sqlx::query(USERS), read);
    let mut open = users().await?;
    while !open.is_empty() {
        sleep(POLL).await;
        let now = users().await?;
        open.retain(|user| now.contains(user));
        if let Some((_, who)) = open.first().filter(|_| Instant::now() >= deadline) {
            return Err(held_up(who));
        }
    }
    Ok(())
}

fn held_up(by: &str) -> Error {
    let problem = format!(
        "cannot upgrade CloudBridge's tables to version {CURRENT} while they are held by {by}; try \
         again when that has ended"
    );
    // It has waited already, and another try would end in a timeout that explains nothing.
    Error::new(ErrorKind::Unavailable, problem).without_retry()
}

/// Applies what is missing, in one transaction. Returns false if a lock was in the way.
async fn apply(database: &Database) -> Result<bool> {
    let (mut lent, watchdog) = database.lend(Load::default()).await?;
    let change = async {
        let mut transaction = lent.begin().await?;
        // Before any read, whose lock on its table would hold up the instance that has the turn.
        sqlx::raw_sql(LOCK).execute(&mut *transaction).await?;
        let found = Versions::read(&mut transaction).await?.migrated_to;
        for migration in MIGRATIONS.iter().skip(found) {
            sqlx::raw_sql(*migration).execute(&mut *transaction).await?;
        }
        transaction.commit().await
    };
    let outcome = async {
        match change.await {
            Err(error) if is_lock_conflict(&error) => Ok(false),
            other => other.map(|()| true),
        }
    };
    watchdog.run(outcome).await
}
