//! Wiring: turns configuration into clients.

mod builder;
mod objects;

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};

use cloudbridge_core::Connection;
use cloudbridge_core::kv::KvSpec;
use tokio::sync::Semaphore;

pub use self::builder::CloudBuilder;
use super::Listeners;
use crate::config::{Config, QueueSettings, Target, suggestion};
use crate::handler::Interceptor;
use crate::layers::babel::{Applied, Layers};
use crate::layers::outbox::Outbox;
use crate::link::Link;
use crate::queue::Endpoint;
use crate::store::lock::{Lock, RegistryKey};
use crate::support::lock;
use crate::{Error, ErrorKind, KvClient, QueueClient, Result, StreamClient, stream};

/// Past this many open queues or streams, those that no client holds are forgotten.
const KEPT_ENDPOINTS: usize = 4096;

/// The entry point: configuration, and clients for what it names. Clones share everything.
#[derive(Clone)]
pub struct Cloud(Arc<Inner>);

struct Inner {
    config: Config,
    default: Arc<Link>,
    links: BTreeMap<Target, Arc<Link>>,
    /// To providers that only an object URL names.
    further_links: Mutex<BTreeMap<Target, Arc<Link>>>,
    /// Kept so that all clients of a queue share their batches.
    queues: Mutex<HashMap<String, Arc<Endpoint>>>,
    streams: Mutex<HashMap<String, Arc<stream::Endpoint>>>,
    workers: Arc<Semaphore>,
    solo_runs: Arc<Semaphore>,
    layers: Layers,
    interceptors: Vec<Arc<dyn Interceptor>>,
}

impl Cloud {
    /// Reads `cloudbridge.yaml` and the `CLOUD_*` variables. With neither, uses embedded SQLite.
    pub async fn from_env() -> Result<Self> {
        Self::builder().environment().build().await
    }

    /// An isolated cloud in memory, on tokio's clock, that reads no file and no variable.
    #[cfg(feature = "memory")]
    pub async fn in_memory() -> Result<Self> {
        Self::builder().set("cloud.provider", "memory").build().await
    }

    /// For other sources of configuration, and for providers of your own.
    pub fn builder() -> CloudBuilder {
        CloudBuilder::new()
    }

    fn new(
        config: Config,
        links: BTreeMap<Target, Arc<Link>>,
        layers: Layers,
        interceptors: Vec<Arc<dyn Interceptor>>,
    ) -> Result<Self> {
        let default = links.get(&config.selection.default).cloned();
        let default =
            default.ok_or_else(|| Error::new(ErrorKind::Config, "no default provider"))?;
        let workers = Semaphore::new(config.settings.messaging.listener.worker_threads.into());
        let ((further_links, queues, streams), workers) = (Default::default(), Arc::new(workers));
        Ok(Self(Arc::new(Inner {
            config,
            default,
            links,
            further_links,
            queues,
            streams,
            workers,
            solo_runs: Arc::new(Semaphore::new(1)),
            layers,
            interceptors,
        })))
    }

    /// For every listener, inside its own.
    pub(crate) fn interceptors(&self) -> &[Arc<dyn Interceptor>] {
        &self.0.interceptors
    }

    /// The configuration, with the application's own keys.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// A client for the queue of this logical name. The queue is opened on first use.
    pub fn queue(&self, name: impl AsRef<str>) -> QueueClient {
        let name = name.as_ref();
        let endpoint = shared(&self.0.queues, name, || {
            let (link, settings) = match self.config().settings.queue(name) {
                Some((key, found)) => (self.link(self.config().selection.queues.get(key)), found),
                None => (self.0.default.clone(), &QueueSettings::default()),
            };
            Endpoint::new(name, link, settings, self.config().settings.messaging.missing_queue)
        });
        QueueClient::new(self.clone(), endpoint)
    }

    /// A client for the stream of this logical name. The stream is opened on first use.
    pub fn stream(&self, name: impl AsRef<str>) -> StreamClient {
        let (name, Config { settings, selection, .. }) = (name.as_ref(), self.config());
        let endpoint = shared(&self.0.streams, name, || {
            let (key, found) = settings.stream(name).unzip();
            let target = key.and_then(|key| selection.streams.get(key));
            let at = target.unwrap_or(&selection.default);
            let place = at.connection.as_deref().unwrap_or(at.provider);
            let found = found.cloned().unwrap_or_default();
            stream::Endpoint::new(
                name,
                (self.link(target), place),
                found,
                settings.messaging.missing_queue,
            )
        });
        StreamClient::new(self.clone(), endpoint)
    }

    /// The default provider's names for the streams that it has, sorted.
    pub async fn stream_names(&self) -> Result<Vec<String>> {
        let link = &self.0.default;
        sorted_names(link, "streams", async { link.streams().await?.list().await }).await
    }

    /// The default provider's names for the queues that it has, sorted.
    pub async fn queue_names(&self) -> Result<Vec<String>> {
        let link = &self.0.default;
        sorted_names(link, "queues", async { link.queues().await?.list().await }).await
    }

    /// A contender for the lock of this name, which is kept in [`Cloud::kv`].
    pub fn lock(&self, name: impl AsRef<str>) -> Lock {
        let (key, caller) = (format!("lock/{}", name.as_ref()), self.0.default.caller.clone());
        Lock::new(RegistryKey { registry: Arc::new(self.kv()), key, caller })
    }

    /// The key-value store that `cloud.storage` describes.
    pub fn kv(&self) -> KvClient {
        self.kv_at(&self.config().selection.storage)
    }

    /// The key-value store on an entry of `cloud.connections`.
    pub fn kv_on(&self, connection: &str) -> Result<KvClient> {
        self.named_target(connection).map(|target| self.kv_at(target))
    }

    /// The outbox that `cloud.outbox` describes.
    pub fn outbox(&self) -> Outbox {
        Outbox::new(self.clone(), self.link(Some(&self.config().selection.outbox)))
    }

    /// Starts a set of listeners.
    pub fn listeners(&self) -> Listeners {
        Listeners::new(self.clone())
    }

    /// The provider's own connection, for what CloudBridge does not cover: the one that
    /// `cloud.connections` has under `name`, or with `None` the top-level one of type `C`.
    pub fn connection<C: Connection>(&self, name: Option<&str>) -> Result<Arc<C>> {
        let name = name.map(|name| self.named_target(name)).transpose()?;
        let name = name.and_then(|target| target.connection.as_ref());
        let candidates =
            self.0.links.iter().filter(|(target, _)| target.connection.as_ref() == name);
        let mut candidates =
            candidates.map(|(_, link)| link.native().clone() as Arc<dyn Any + Send + Sync>);
        candidates.find_map(|connection| connection.downcast().ok()).ok_or_else(|| {
            let wanted = std::any::type_name::<C>();
            Error::new(ErrorKind::Config, format!("the configuration has no such {wanted} in use"))
        })
    }

    /// The default provider's drivers, with none of the engine's checks or behaviour around them.
    pub fn drivers(&self) -> Arc<dyn Connection> {
        self.0.default.native().clone()
    }

    pub(crate) fn hide_secrets(&self, error: Error) -> Error {
        self.0.default.hide_secrets(error)
    }

    /// One permit, to run a message that may kill the process. A crash then has only one suspect.
    pub(crate) fn solo_runs(&self) -> Arc<Semaphore> {
        self.0.solo_runs.clone()
    }

    /// Permits for blocking handlers, shared by all listeners.
    pub(crate) fn workers(&self) -> Arc<Semaphore> {
        self.0.workers.clone()
    }

    pub(crate) fn layers(&self) -> Applied<'_> {
        self.0.layers.with(&self.config().settings.babelqueue, &self.0.default)
    }

    fn kv_at(&self, target: &Target) -> KvClient {
        let table = self.config().settings.storage.table_name.clone();
        KvClient::new(self.link(Some(target)), KvSpec::new(table))
    }

    pub(crate) fn link(&self, target: Option<&Target>) -> Arc<Link> {
        target.and_then(|target| self.0.links.get(target)).unwrap_or(&self.0.default).clone()
    }

    fn named_target(&self, name: &str) -> Result<&Target> {
        let connections = &self.config().selection.connections;
        connections.get(name).ok_or_else(|| {
            let hint = suggestion(name, connections.keys().map(String::as_str));
            Error::new(ErrorKind::Config, format!("cloud.connections has no entry `{name}`{hint}"))
        })
    }
}

fn shared<T>(all: &Mutex<HashMap<String, Arc<T>>>, name: &str, new: impl FnOnce() -> T) -> Arc<T> {
    let mut all = lock(all);
    if let Some(endpoint) = all.get(name) {
        return endpoint.clone();
    }
    if all.len() >= KEPT_ENDPOINTS {
        all.retain(|_, endpoint| Arc::strong_count(endpoint) > 1);
    }
    all.entry(name.to_owned()).or_insert(Arc::new(new())).clone()
}

async fn sorted_names(
    link: &Link,
    of: &str,
    list: impl Future<Output = Result<Vec<String>>>,
) -> Result<Vec<String>> {
    let listed = list.await;
    let mut names = listed.map_err(|e| e.context(format_args!("cannot list {of} on {link}")))?;
    names.sort_unstable();
    Ok(names)
}

/// The default provider and where it leads: `SQLITE (.cloudbridge/cloudbridge.db)`.
impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.default.fmt(f)
    }
}

impl fmt::Debug for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cloud").field(&format_args!("{self}")).finish()
    }
}
