//! Runs statements, each in a transaction of its own.

mod cutoff;
mod failover;
mod lender;
mod listening;
mod pools;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use cloudbridge_core::{ErrorKind, Result, clock};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{PgPool, Postgres, Row, SqlSafeStr};

use self::cutoff::answers;
use self::lender::Lent;
pub(crate) use self::listening::Listening;
use self::pools::{OwnPool, Pools};
use self::watchdog::Watchdog;
use crate::PostgresConfig;
use crate::error::translate;

pub(crate) type Statement<'a> = Query<'a, Postgres, PgArguments>;

#[derive(Clone)]
pub(crate) struct Database {
    pools: Arc<Pools>,
    prepares: bool,
    must_exist: bool,
    is_read_committed: Arc<AtomicBool>,
    /// The version that the tables in the first schema of `search_path` last had; 0 for none.
    pub(crate) seen_version: Arc<AtomicUsize>,
}

/// What sets a call apart from a small one that waits for nothing of the application's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// The size of the bodies or values that it sends.
    pub(crate) bytes: usize,
    /// Whether a transaction of the application's can hold it up.
    pub(crate) is_blockable: bool,
}

impl Database {
    pub(crate) fn new(
        config: &PostgresConfig,
        given: Option<&PgPool>,
        must_exist: bool,
    ) -> Result<Self> {
        let pools = match (config.url.get(), given) {
            (None, Some(given)) => Pools::beside(given.clone()),
            _ => Pools::at(config.parse_url()?, config.max_connections.get()),
        };
        let (pools, prepares) = (Arc::new(pools), config.prepared_statements);
        let (is_read_committed, seen_version) = Default::default();
        Ok(Self { pools, prepares, must_exist, is_read_committed, seen_version })
    }

    pub(crate) fn application_pool(&self) -> &PgPool {
        &self.pools.application
    }

    /// Our statements take a lock and then read what was committed before it, which a stricter
    /// isolation would hide. Until this has found that sessions have none, each statement says so.
    pub(crate) async fn check_isolation(&self) -> Result<()> {
        let rows = self.script("SHOW transaction_isolation").await?;
        let is_so = rows.iter().any(|row| matches!(row.try_get(0), Ok("read committed")));
        self.is_read_committed.store(is_so, Ordering::Relaxed);
        Ok(())
    }

    /// A connection that has just answered, or else one of the pool that replaces its own.
    pub(crate) async fn lend(&self, load: Load) -> Result<(Lent, Watchdog<'_>)> {
        let (pools, mut permit, mut is_replaced) = (&*self.pools, None, false);
        if load.is_blockable {
            permit = pools.blockable.clone().acquire_owned().await.ok();
        }
        loop {
            let OwnPool { lender, made_at, .. } = pools.own();
            let mut lent = tokio::select! {
                biased;
                lent = lender.lend() => lent.map_err(translate)?,
                () = pools.cutoff.passes(made_at) => continue,
            };
            if is_replaced || lent.has_just_answered() || answers(lent.connection()).await {
                lent.hold(permit);
                return Ok((lent, Watchdog::new(pools, made_at, load.bytes)));
            }
            pools.cutoff.advance(made_at);
            is_replaced = true;
        }
    }

    /// Runs statements that have no parameters, in one round trip.
    pub(crate) async fn script(&self, sql: impl SqlSafeStr) -> Result<Vec<PgRow>> {
        let (mut lent, watchdog) = self.lend(Load::default()).await?;
        let rows =
            watchdog.run(watchdog.collect(sqlx::raw_sql(sql).fetch(lent.connection()))).await?;
        lent.keep_at_hand();
        Ok(rows)
    }

    /// Where there are no tables yet, a listing or the reading of a key finds nothing.
    pub(crate) fn or_nothing<T: Default>(&self, found: Result<T>) -> Result<T> {
        match found {
            Err(e) if e.kind() == ErrorKind::NotFound && !self.must_exist => Ok(T::default()),
            found => found,
        }
    }

    /// The statement, as it may be sent on any connection to this database.
    pub(crate) fn adapt<'a>(&self, statement: Statement<'a>) -> Statement<'a> {
        statement.persistent(self.prepares)
    }

    pub(crate) async fn rows(&self, statement: Statement<'_>) -> Result<Vec<PgRow>> {
        self.rows_with(Load::default(), statement).await
    }

    pub(crate) async fn rows_with(
        &self,
        load: Load,
        statement: Statement<'_>,
    ) -> Result<Vec<PgRow>> {
        let (mut lent, watchdog) = self.lend(load).await?;
        let call = async {
            if self.prepares && self.is_read_committed.load(Ordering::Relaxed) {
                return watchdog.collect(statement.fetch(lent.connection())).await;
            }
            // An unnamed statement takes two round trips, which a pooler keeps together only so.
            let mut transaction = lent.begin().await?;
            let rows = watchdog.collect(self.adapt(statement).fetch(&mut *transaction)).await?;
            transaction.commit().await.map(|()| rows)
        };
        let rows = watchdog.run(call).await?;
        lent.keep_at_hand();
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
    pub(crate) async fn value<T>(&self, load: Load, statement: Statement<'_>) -> Result<Option<T>>
    where
        T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres>,
    {
        let rows = self.rows_with(load, statement).await?;
        rows.last().map(|row| row.try_get(0).map_err(translate)).transpose()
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
