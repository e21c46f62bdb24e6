use std::fmt;
use std::path::Path;
use std::sync::Arc;

use cloudbridge_core::kv::{KvDriver, KvSpec};
use cloudbridge_core::outbox::OutboxStore;
use cloudbridge_core::queue::QueueDriver;
use cloudbridge_core::stream::StreamDriver;
use cloudbridge_core::{Connection, NoConfig, Provider, Result, async_trait};
use tokio::sync::OnceCell;

use crate::SqliteConfig;
use crate::database::Database;
use crate::file::DatabaseFile;
use crate::kv::SqliteKv;
use crate::outbox::SqliteOutbox;
use crate::queue::SqliteQueues;
use crate::stream::SqliteStreams;

/// The provider `sqlite`. Its connections are [`SqliteConnection`]s.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SqliteProvider {
    must_exist: bool,
}

impl SqliteProvider {
    /// The provider.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a listing, or the reading of a key, fail with `NotFound` where nothing has created the
    /// database. Otherwise it finds nothing. This is for a tool that may be run in the wrong folder.
    #[must_use]
    pub fn must_exist(mut self) -> Self {
        self.must_exist = true;
        self
    }
}

impl Provider for SqliteProvider {
    type Config = SqliteConfig;
    type QueueConfig = NoConfig;

    fn name(&self) -> &'static str {
        "sqlite"
    }

    fn connect(&self, config: SqliteConfig) -> Result<Arc<dyn Connection>> {
        let file = DatabaseFile::new(&config)?;
        Ok(Arc::new(SqliteConnection {
            file,
            must_exist: self.must_exist,
            database: OnceCell::new(),
        }))
    }
}

/// One database file, which is created with its first queue, stream, key or outbox.
pub struct SqliteConnection {
    file: DatabaseFile,
    must_exist: bool,
    database: OnceCell<Arc<Database>>,
}

impl SqliteConnection {
    /// The absolute path of the file.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Opens a connection of your own to the file, with the same settings. It creates the file.
    ///
    /// This blocks, as every rusqlite call does. While that connection is in a write transaction,
    /// CloudBridge's writes wait for it.
    pub fn open_native(&self) -> Result<rusqlite::Connection> {
        self.file.open().map_err(|failure| failure.into_error(self.path()))
    }

    async fn database(&self) -> Result<Arc<Database>> {
        let start = || Database::start(self.file.clone(), self.must_exist);
        self.database.get_or_try_init(start).await.cloned()
    }
}

impl fmt::Debug for SqliteConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteConnection").field("path", &self.path()).finish_non_exhaustive()
    }
}

#[async_trait]
impl Connection for SqliteConnection {
    fn describe(&self) -> String {
        self.path().display().to_string()
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn queues(&self) -> Result<Arc<dyn QueueDriver>> {
        Ok(Arc::new(SqliteQueues::new(self.database().await?)))
    }

    async fn streams(&self) -> Result<Arc<dyn StreamDriver>> {
        Ok(Arc::new(SqliteStreams(self.database().await?)))
    }

    async fn kv(&self, spec: &KvSpec) -> Result<Arc<dyn KvDriver>> {
        let table = spec.table.as_deref().unwrap_or(KvSpec::DEFAULT_TABLE);
        Ok(Arc::new(SqliteKv::new(self.database().await?, table)))
    }

    async fn outbox(&self) -> Result<Arc<dyn OutboxStore>> {
        Ok(Arc::new(SqliteOutbox(self.database().await?)))
    }
}
