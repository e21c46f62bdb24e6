//! A connection that is made on first use, and again after it breaks.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::Result;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterConfig;
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisError, RedisResult};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::client::{RedisClient, Server};
use crate::error::{timed_out, translate};

/// A call cannot be repeated blindly, so a connection that has rested for this long is tried first.
const TRUSTED_REST: Duration = Duration::from_secs(2);

pub(crate) struct Line {
    pub(crate) server: Arc<Server>,
    timeout: Duration,
    open: Mutex<Option<Open>>,
}

#[derive(Clone)]
struct Open {
    socket: Socket,
    /// Also tells this connection from the next.
    opened_at: Instant,
    used_at: Instant,
}

#[derive(Clone)]
enum Socket {
    Server(MultiplexedConnection),
    /// It mends itself, and knows more nodes than the configuration does, so it is never replaced.
    Cluster(ClusterConnection),
}

impl Line {
    /// `blocks_for` is how long the server may hold a reply on purpose.
    pub(crate) fn new(server: Arc<Server>, blocks_for: Duration) -> Self {
        Self { timeout: server.timeout() + blocks_for, server, open: Mutex::default() }
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.exchange(command).await?.map_err(|error| translate(error, &self.server.address))
    }

    /// The inner error is as the `redis` crate gave it.
    pub(crate) async fn exchange<T: FromRedisValue>(
        &self,
        command: &Cmd,
    ) -> Result<RedisResult<T>> {
        let late = |_| timed_out(&self.server.address);
        let mut open = timeout(self.timeout, self.open()).await.map_err(late)??;
        let reply = timeout(self.timeout, open.socket.query(command)).await;
        let is_sound =
            reply.as_ref().is_ok_and(|reply| !reply.as_ref().is_err_and(ends_connection));
        if !is_sound && matches!(open.socket, Socket::Server(_)) {
            // Whoever has the lock is replacing it, or the next failure comes here again.
            if let Ok(mut current) = self.open.try_lock() {
                current.take_if(|current| current.opened_at == open.opened_at);
            }
        }
        reply.map_err(late)
    }

    async fn open(&self) -> Result<Open> {
        let mut current = self.open.lock().await;
        // Taken out, so that one which never answers is gone when this call times out.
        let kept = match current.take() {
            Some(mut open) => open.is_alive().await.then_some(open),
            None => None,
        };
        let open = match kept {
            Some(open) => Open { used_at: Instant::now(), ..open },
            // Boxed to keep every call's future small.
            None => Box::pin(self.connect()).await?,
        };
        Ok(current.insert(open).clone())
    }

    async fn connect(&self) -> Result<Open> {
        let socket = match self.server.client().await? {
            RedisClient::Server(client) => {
                let config = AsyncConnectionConfig::new().set_connection_timeout(None);
                let config = config.set_response_timeout(None);
                let connected = client.get_multiplexed_async_connection_with_config(&config);
                connected.await.map(Socket::Server)
            }
            RedisClient::Cluster(client) => {
                let config = ClusterConfig::new().set_response_timeout(self.timeout);
                client.get_async_connection_with_config(config).await.map(Socket::Cluster)
            }
        };
        let socket = socket.map_err(|error| translate(error, &self.server.address))?;
        Ok(Open { socket, opened_at: Instant::now(), used_at: Instant::now() })
    }
}

impl Open {
    async fn is_alive(&mut self) -> bool {
        self.used_at.elapsed() < TRUSTED_REST
            || matches!(self.socket, Socket::Cluster(_))
            || !self
                .socket
                .query::<()>(&redis::cmd("PING"))
                .await
                .is_err_and(|e| ends_connection(&e))
    }
}

impl Socket {
    async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Server(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }
}

/// After a failover, the host's name leads to the new primary only on a new connection.
fn ends_connection(error: &RedisError) -> bool {
    error.is_io_error() || error.is_unrecoverable_error() || error.code() == Some("READONLY")
}
