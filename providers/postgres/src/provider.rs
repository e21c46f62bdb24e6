use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cloudbridge_core::kv::{KvDriver, KvSpec};
use cloudbridge_core::outbox::OutboxStore;
use cloudbridge_core::queue::QueueDriver;
use cloudbridge_core::{Connection, NoConfig, Provider, Result, async_trait};
use sqlx::PgPool;

use crate::database::Database;
use crate::kv::PostgresKv;
use crate::outbox::PostgresOutbox;
use crate::queue::PostgresQueues;
use crate::{PostgresConfig, durability, schema};

/// The provider `postgres`. Its connections are [`PostgresConnection`]s.
#[derive(Clone, Default)]
pub struct PostgresProvider {
    pool: Option<PgPool>,
    must_exist: bool,
}

impl PostgresProvider {
    /// A provider that connects to `cloud.postgres.url`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Connects as the application's pool does, with its hooks, wherever the configuration has no
    /// `url`. CloudBridge's own calls get as many connections again.
    #[must_use]
    pub fn pool(mut self, pool: PgPool) -> Self {
        self.pool = Some(pool);
        self
    }

    /// Makes a listing, or the reading of a key, fail with `NotFound` where nothing has created the
    /// tables. Otherwise it finds nothing. This is for a tool that may be given the wrong URL.
    #[must_use]
    pub fn must_exist(mut self) -> Self {
        self.must_exist = true;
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
        let database = Database::new(&config, self.pool.as_ref(), self.must_exist)?;
        let poll_interval = Duration::from_millis(config.poll_interval_ms.get().into());
        let queues = PostgresQueues::new(database.clone(), config.notify, poll_interval);
        let (listens, has_warned) = (config.notify, AtomicBool::new(false));
        Ok(Arc::new(PostgresConnection { database, queues, listens, has_warned }))
    }
}

/// One database.
pub struct PostgresConnection {
    database: Database,
    pub(crate) queues: PostgresQueues,
    listens: bool,
    has_warned: AtomicBool,
}

impl PostgresConnection {
    /// A pool for the application. CloudBridge's own calls never wait for its connections.
    pub fn pool(&self) -> &PgPool {
        self.database.application_pool()
    }

    async fn check_server(&self) -> Result<()> {
        self.database.check_isolation().await?;
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            durability::warn_of_risks(&self.database).await;
        }
        Ok(())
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
        self.check_server().await?;
        schema::version(&self.database).await?;
        Ok(Arc::new(self.queues.clone()))
    }

    async fn kv(&self, spec: &KvSpec) -> Result<Arc<dyn KvDriver>> {
        self.check_server().await?;
        schema::version(&self.database).await?;
        let table = spec.table.as_deref().unwrap_or(KvSpec::DEFAULT_TABLE).to_owned();
        Ok(Arc::new(PostgresKv { database: self.database.clone(), table }))
    }

    async fn outbox(&self) -> Result<Arc<dyn OutboxStore>> {
        self.check_server().await?;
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
