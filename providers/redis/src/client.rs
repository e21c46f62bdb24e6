//! Makes the `redis` crate's client from the configuration.

use std::fmt;
use std::time::Duration;

use cloudbridge_core::setting::Text;
use cloudbridge_core::setting::has_stray_at;
use cloudbridge_core::{Error, ErrorKind, Result};
use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates,
};
use tokio::sync::OnceCell;

use crate::RedisConfig;

/// Enough to follow a redirection. After that the engine's own retries take over.
const CLUSTER_RETRIES: u32 = 4;

/// A client of the `redis` crate.
#[derive(Clone)]
#[non_exhaustive]
pub enum RedisClient {
    /// For one server.
    Server(Box<Client>),
    /// For a cluster.
    Cluster(Box<ClusterClient>),
}

impl From<Client> for RedisClient {
    fn from(client: Client) -> Self {
        Self::Server(Box::new(client))
    }
}

impl From<ClusterClient> for RedisClient {
    fn from(client: ClusterClient) -> Self {
        Self::Cluster(Box::new(client))
    }
}

impl fmt::Debug for RedisClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Server(_)) { "Server(..)" } else { "Cluster(..)" })
    }
}

/// One server or cluster, and how to reach it.
pub(crate) struct Server {
    pub(crate) config: RedisConfig,
    /// With no secret in it.
    pub(crate) address: String,
    pub(crate) is_cluster: bool,
    nodes: Vec<ConnectionInfo>,
    client: OnceCell<RedisClient>,
}

impl Server {
    /// `given` is the application's client, which serves where there is no `url`.
    pub(crate) fn new(config: RedisConfig, given: Option<&RedisClient>) -> Result<Self> {
        if config.namespace.is_empty() || config.namespace.contains(['{', '}']) {
            return Err(mistake("namespace: expected a name without braces"));
        }
        let given = given.filter(|_| config.url.get().is_none());
        let nodes = if given.is_some() { Vec::new() } else { nodes(&config)? };
        let (address, is_cluster) = match given {
            Some(RedisClient::Server(client)) => (address_of(client.get_connection_info()), false),
            Some(RedisClient::Cluster(_)) => ("the application's cluster".to_owned(), true),
            None => (nodes.iter().map(address_of).collect::<Vec<_>>().join(" "), config.cluster),
        };
        Ok(Self { config, address, is_cluster, nodes, client: OnceCell::new_with(given.cloned()) })
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.config.timeout_ms.get().into())
    }

    pub(crate) async fn client(&self) -> Result<&RedisClient> {
        // The `redis` crate uses the process's default, and panics if the build has two candidates.
        if rustls::crypto::CryptoProvider::get_default().is_none() {
            // An error only means that another thread was first.
            rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        }
        self.client.get_or_try_init(|| self.build()).await
    }

    async fn build(&self) -> Result<RedisClient> {
        let built = match (self.nodes.as_slice(), certificates(&self.config).await?) {
            ([node], None) if !self.is_cluster => Client::open(node.clone()).map(Into::into),
            ([node], Some(certificates)) if !self.is_cluster => {
                Client::build_with_tls(node.clone(), certificates).map(Into::into)
            }
            (nodes, certificates) => {
                let builder = ClusterClient::builder(nodes.to_vec()).tcp_settings(tcp_settings());
                let builder = builder.retries(CLUSTER_RETRIES).min_retry_wait(20);
                let builder = builder.max_retry_wait(500).connection_timeout(self.timeout());
                certificates
                    .into_iter()
                    .fold(builder, |to, it| to.certs(it))
                    .build()
                    .map(Into::into)
            }
        };
        built.map_err(|error| {
            mistake("cloud.redis makes no client; check its URLs and TLS files").with_source(error)
        })
    }
}

fn nodes(config: &RedisConfig) -> Result<Vec<ConnectionInfo>> {
    let urls = config.url.get().unwrap_or_default().split_whitespace();
    // The parser's errors can quote the URL.
    let nodes: Option<Vec<_>> =
        urls.map(|url| url.into_connection_info().ok().filter(|_| !has_stray_at(url))).collect();
    let nodes = nodes.filter(|nodes| !nodes.is_empty()).ok_or_else(|| {
        mistake(
            "url: expected redis://USER:PASSWORD@HOST:PORT/DATABASE, or rediss:// for TLS, with \
             any special character of the password percent-encoded",
        )
    })?;
    if nodes.len() > 1 && !config.cluster {
        return Err(mistake("url: several are only for a cluster; set `cluster: true`"));
    }
    if config.cert_file.get().is_some() != config.key_file.get().is_some() {
        return Err(mistake("certFile: it and keyFile must be set together"));
    }
    let is_plain = |node: &ConnectionInfo| !matches!(node.addr(), ConnectionAddr::TcpTls { .. });
    if config.ca_file.get().or(config.cert_file.get()).is_some() && nodes.iter().any(is_plain) {
        return Err(mistake("url: certificates are set, so it must start with rediss://"));
    }
    Ok(nodes.into_iter().map(|node| with_settings(node, config)).collect())
}

fn with_settings(node: ConnectionInfo, config: &RedisConfig) -> ConnectionInfo {
    let mut login = node.redis_settings().clone();
    if let Some(username) = config.username.get() {
        login = login.set_username(username);
    }
    if let Some(password) = config.password.get() {
        login = login.set_password(password);
    }
    node.set_redis_settings(login).set_tcp_settings(tcp_settings())
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn address_of(node: &ConnectionInfo) -> String {
    format!("{}/{}", node.addr(), node.redis_settings().db())
}

async fn certificates(config: &RedisConfig) -> Result<Option<TlsCertificates>> {
    let root_cert = read("caFile", &config.ca_file).await?;
    let own = read("certFile", &config.cert_file).await?;
    let own = own.zip(read("keyFile", &config.key_file).await?);
    let client_tls =
        own.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    let has_any = root_cert.is_some() || client_tls.is_some();
    Ok(has_any.then_some(TlsCertificates { client_tls, root_cert }))
}

async fn read(key: &str, path: &Text) -> Result<Option<Vec<u8>>> {
    let Some(path) = path.get() else { return Ok(None) };
    // Not with the path, in case the key's own text was put in its place.
    tokio::fs::read(path).await.map(Some).map_err(|error| {
        mistake(format!("cannot read the file that cloud.redis.{key} names")).with_source(error)
    })
}

fn mistake(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, problem)
}
