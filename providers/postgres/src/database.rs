//! Runs statements, each in a transaction of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cloudbridge_core::{Result, clock};
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgListener, PgPoolOptions, PgRow};
use sqlx::query::Query;
use sqlx::{Connection, PgConnection, PgPool, Postgres, Row, Transaction};

use crate::error::translate;

pub(crate) type Statement<'a> = Query<'a, Postgres, PgArguments>;

/// The timeout frees the locks of a client that stalls before its commit.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '30s'";
const RETURN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) pool: PgPool,
    prepares: bool,
    is_read_committed: Arc<AtomicBool>,
}

impl Database {
    pub(crate) fn new(pool: PgPool, prepares: bool) -> Self {
        Self { pool, prepares, is_read_committed: Arc::default() }
    }

    /// Our statements take a lock and then read what was committed before it, which a stricter
    /// isolation would hide. Until this has found that sessions have none, each statement says so.
    pub(crate) async fn check_isolation(&self) -> Result<()> {
        let mut lent = self.lend().await?;
        let level = sqlx::raw_sql("SHOW transaction_isolation").fetch_one(lent.connection()).await;
        let level: String = level.and_then(|row| row.try_get(0)).map_err(translate)?;
        self.is_read_committed.store(level == "read committed", Ordering::Relaxed);
        Ok(())
    }

    pub(crate) async fn lend(&self) -> Result<Lent> {
        self.pool.acquire().await.map(Lent).map_err(translate)
    }

    /// The statement, as it may be sent on any connection to this database.
    pub(crate) fn adapt<'a>(&self, statement: Statement<'a>) -> Statement<'a> {
        statement.persistent(self.prepares)
    }

    pub(crate) async fn rows(&self, statement: Statement<'_>) -> Result<Vec<PgRow>> {
        let mut lent = self.lend().await?;
        if self.prepares && self.is_read_committed.load(Ordering::Relaxed) {
            return statement.fetch_all(lent.connection()).await.map_err(translate);
        }
        // An unnamed statement takes two round trips, which a pooler keeps together only like this.
        let mut transaction = lent.begin().await?;
        let rows = self.adapt(statement).fetch_all(&mut *transaction).await.map_err(translate)?;
        transaction.commit().await.map_err(translate)?;
        Ok(rows)
    }

    /// Each row, as `read` makes it.
    pub(crate) async fn all<T>(
        &self,
        statement: Statement<'_>,
        read: impl Fn(&PgRow) -> sqlx::Result<T>,
    ) -> Result<Vec<T>> {
        self.rows(statement).await?.iter().map(|row| read(row).map_err(translate)).collect()
    }

    /// The first column of the only row, if there is one.
    pub(crate) async fn value<T>(&self, statement: Statement<'_>) -> Result<Option<T>>
    where
        T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres>,
    {
        Ok(self.all(statement, |row| row.try_get(0)).await?.pop())
    }

    /// Listening keeps a connection for good, which a small pool could not spare.
    pub(crate) async fn listen(&self, channel: &str) -> Result<PgListener> {
        let own = PgPoolOptions::new().max_connections(1);
        let own = own.connect_lazy_with((*self.pool.connect_options()).clone());
        let mut listener = PgListener::connect_with(&own).await.map_err(translate)?;
        listener.listen(channel).await.map_err(translate)?;
        Ok(listener)
    }
}

/// A connection of the pool, which gets its place back even if the server never answers again.
pub(crate) struct Lent(PoolConnection<Postgres>);

impl Lent {
    pub(crate) fn connection(&mut self) -> &mut PgConnection {
        &mut self.0
    }

    pub(crate) async fn begin(&mut self) -> Result<Transaction<'_, Postgres>> {
        self.0.begin_with(BEGIN).await.map_err(translate)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // sqlx pings a connection that comes back, with no deadline. Dropping that closes it.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(tokio::time::timeout(RETURN_TIMEOUT, self.0.return_to_pool()));
        }
    }
}

/// Rounded up, so that nothing happens early.
pub(crate) fn millis(time: Duration) -> i64 {
    time.min(clock::FOREVER).as_nanos().div_ceil(1_000_000) as i64
}

pub(crate) fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

/// Text that is stored as bytes.
pub(crate) fn text(bytes: Vec<u8>) -> sqlx::Result<String> {
    String::from_utf8(bytes).map_err(|error| sqlx::Error::Decode(error.utf8_error().into()))
}
