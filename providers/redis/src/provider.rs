use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::kv::{KvDriver, KvSpec};
use cloudbridge_core::queue::QueueDriver;
use cloudbridge_core::{Connection, Provider, Result, async_trait};
use tokio::sync::OnceCell;

use crate::babelqueue::Clock;
use crate::client::Server;
use crate::info::check_durability;
use crate::kv::RedisKv;
use crate::line::Line;
use crate::queues::RedisQueues;
use crate::{RedisClient, RedisConfig, RedisQueueConfig};

/// The provider `redis`. Its connections are [`RedisConnection`]s.
#[derive(Clone, Default)]
pub struct RedisProvider {
    client: Option<RedisClient>,
    clock: Option<Clock>,
}

impl RedisProvider {
    /// A provider that connects to `cloud.redis.url`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses the application's `Client` or `ClusterClient` wherever the configuration has no `url`.
    #[must_use]
    pub fn client(mut self, client: impl Into<RedisClient>) -> Self {
        self.client = Some(client.into());
        self
    }

    /// For BabelQueue's conformance suite: epoch milliseconds, in place of the server's clock.
    #[doc(hidden)]
    #[must_use]
    pub fn babelqueue_clock(mut self, clock: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        self.clock = Some(Arc::new(clock));
        self
    }
}

impl Provider for RedisProvider {
    type Config = RedisConfig;
    type QueueConfig = RedisQueueConfig;

    fn name(&self) -> &'static str {
        "redis"
    }

    fn connect(&self, config: RedisConfig) -> Result<Arc<dyn Connection>> {
        let server = Arc::new(Server::new(config, self.client.as_ref())?);
        let line = Arc::new(Line::new(server, Duration::ZERO));
        Ok(Arc::new(RedisConnection {
            line,
            clock: self.clock.clone(),
            is_checked: OnceCell::new(),
        }))
    }
}

/// One server or cluster.
pub struct RedisConnection {
    line: Arc<Line>,
    clock: Option<Clock>,
    is_checked: OnceCell<()>,
}

impl RedisConnection {
    /// The client, with the configured address, login and certificates. Under Sentinel it is for
    /// the server that is the primary now.
    pub async fn client(&self) -> Result<RedisClient> {
        Ok(self.line.server.locate().await?.0)
    }

    async fn checked_line(&self) -> Result<Arc<Line>> {
        self.is_checked.get_or_try_init(|| check_durability(&self.line)).await?;
        Ok(self.line.clone())
    }
}

#[async_trait]
impl Connection for RedisConnection {
    fn describe(&self) -> String {
        self.line.server.address.clone()
    }

    async fn queues(&self) -> Result<Arc<dyn QueueDriver>> {
        Ok(Arc::new(RedisQueues::new(self.checked_line().await?, self.clock.clone())))
    }

    async fn kv(&self, spec: &KvSpec) -> Result<Arc<dyn KvDriver>> {
        let table = spec.table.as_deref().unwrap_or(KvSpec::DEFAULT_TABLE);
        Ok(Arc::new(RedisKv::new(self.checked_line().await?, table)))
    }
}

impl fmt::Debug for RedisProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisProvider").finish_non_exhaustive()
    }
}

impl fmt::Debug for RedisConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisConnection").field(&self.describe()).finish()
    }
}
