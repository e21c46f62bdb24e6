use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::kv::{KvDriver, KvSpec};
use cloudbridge_core::outbox::OutboxStore;
use cloudbridge_core::queue::QueueDriver;
use cloudbridge_core::{Connection, NoConfig, Provider, Result, async_trait};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::database::Database;
use crate::kv::PostgresKv;
use crate::outbox::PostgresOutbox;
use crate::queue::PostgresQueues;
use crate::{PostgresConfig, schema};

/// The pool tries to connect until this has passed, and then tells no cause.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);

/// The provider `postgres`. Its connections are [`PostgresConnection`]s.
#[derive(Clone, Default)]
pub struct PostgresProvider {
    pool: Option<PgPool>,
}

impl PostgresProvider {
    /// A provider that connects to `cloud.postgres.url`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses the application's pool wherever the configuration has no `url`.
    #[must_use]
    pub fn pool(mut self, pool: PgPool) -> Self {
        self.pool = Some(pool);
        self
    }
}

impl Provider for PostgresProvider {
    type Config = PostgresConfig;
    type QueueConfig = NoConfig;

    fn name(&self) -> &'static str {
        "postgres"
    }

    fn connect(&self, config: PostgresConfig) -> Result<Arc<dyn Connection>> {
        let pool = match (config.url.get(), &self.pool) {
            (None, Some(given)) => given.clone(),
            _ => (PgPoolOptions::new().max_connections(config.max_connections.get()))
                .acquire_timeout(ACQUIRE_TIMEOUT)
                .connect_lazy_with(config.options()?),
        };
        let database = Database::new(pool, config.prepared_statements);
        let poll_interval = Duration::from_millis(config.poll_interval_ms.get().into());
        let queues = PostgresQueues::new(database.clone(), config.notify, poll_interval);
        Ok(Arc::new(PostgresConnection { database, queues, listens: config.notify }))
    }
}

/// One database.
pub struct PostgresConnection {
    database: Database,
    pub(crate) queues: PostgresQueues,
    listens: bool,
}

impl PostgresConnection {
    /// The pool, which the application may share.
    pub fn pool(&self) -> &PgPool {
        &self.database.pool
    }

    async fn prepare_tables(&self) -> Result<()> {
        self.database.check_isolation().await?;
        schema::migrate(&self.database).await
    }
}

#[async_trait]
impl Connection for PostgresConnection {
    fn describe(&self) -> String {
        let options = self.pool().connect_options();
        let database = options.get_database().unwrap_or(options.get_username());
        format!("{}:{}/{database}", options.get_host(), options.get_port())
    }

    async fn queues(&self) -> Result<Arc<dyn QueueDriver>> {
        self.prepare_tables().await?;
        Ok(Arc::new(self.queues.clone()))
    }

    async fn kv(&self, spec: &KvSpec) -> Result<Arc<dyn KvDriver>> {
        self.prepare_tables().await?;
        let table = spec.table.as_deref().unwrap_or(KvSpec::DEFAULT_TABLE).to_owned();
        Ok(Arc::new(PostgresKv { database: self.database.clone(), table }))
    }

    async fn outbox(&self) -> Result<Arc<dyn OutboxStore>> {
        self.database.check_isolation().await?;
        Ok(Arc::new(PostgresOutbox { database: self.database.clone(), listens: self.listens }))
    }
}

impl fmt::Debug for PostgresProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresProvider").finish_non_exhaustive()
    }
}

impl fmt::Debug for PostgresConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresConnection").field(&self.describe()).finish()
    }
}
