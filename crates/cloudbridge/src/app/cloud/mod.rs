//! Wiring: turns configuration into clients.

mod builder;
mod extract;
mod links;
mod objects;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use cloudbridge_core::Connection;
use cloudbridge_core::kv::KvSpec;

pub use self::builder::CloudBuilder;
use self::links::Links;
use super::Listeners;
use super::settings::Settings;
use super::warnings::QueueListeners;
use crate::config::{Config, Target, suggestion};
use crate::handler::Services;
use crate::layers::outbox::{Outbox, Record, ToQueues, Transport};
use crate::link::{Endpoints, Link};
use crate::queue::QueueRegistry;
use crate::store::lock::{Lock, RegistryKey};
use crate::{Error, ErrorKind, KvClient, QueueClient, Result, StreamClient, async_trait, stream};

/// The entry point: configuration, and clients for what it names. Clones share everything.
#[derive(Clone)]
pub struct Cloud(Arc<Inner>);

struct Inner {
    config: Config,
    settings: Settings,
    links: Links,
    queues: Arc<QueueRegistry>,
    streams: Endpoints<stream::StreamResource>,
    services: Arc<Services>,
    queue_listeners: QueueListeners,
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

    /// The configuration, with the application's own keys.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// A client for the queue of this logical name. The queue is opened on first use.
    pub fn queue(&self, name: impl AsRef<str>) -> QueueClient {
        self.0.queues.queue(name.as_ref())
    }

    /// A client for the stream of this logical name. The stream is opened on first use.
    pub fn stream(&self, name: impl AsRef<str>) -> StreamClient {
        let (name, settings, selection) =
            (name.as_ref(), self.settings(), &self.config().selection);
        let endpoint = self.0.streams.get_or(name, || {
            let (key, found) = settings.streams.get(name).unzip();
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
        StreamClient::new(self.kv(), endpoint)
    }

    /// The default provider's names for the streams that it has, sorted.
    pub async fn stream_names(&self) -> Result<Vec<String>> {
        let link = &self.0.links.default;
        sorted_names(link, "streams", async { link.streams().await?.list().await }).await
    }

    /// The default provider's names for the queues that it has, sorted.
    pub async fn queue_names(&self) -> Result<Vec<String>> {
        let link = &self.0.links.default;
        sorted_names(link, "queues", async { link.queues().await?.list().await }).await
    }

    /// A contender for the lock of this name, which is kept in [`Cloud::kv`].
    pub fn lock(&self, name: impl AsRef<str>) -> Lock {
        let (key, caller) =
            (format!("lock/{}", name.as_ref()), self.0.links.default.caller.clone());
        Lock::new(RegistryKey { registry: Arc::new(self.kv()), key, caller })
    }

    /// The key-value store that `cloud.storage` describes.
    pub fn kv(&self) -> KvClient {
        self.0.services.kv.clone()
    }

    /// The key-value store on an entry of `cloud.connections`.
    pub fn kv_on(&self, connection: &str) -> Result<KvClient> {
        self.named_target(connection).map(|target| kv_at(self.link(Some(target)), self.settings()))
    }

    /// The outbox that `cloud.outbox` describes.
    pub fn outbox(&self) -> Outbox {
        let link = self.link(Some(&self.config().selection.outbox));
        Outbox::new(self.0.queues.clone(), self.settings().outbox.clone(), link)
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
            self.0.links.configured.iter().filter(|(target, _)| target.connection.as_ref() == name);
        let mut candidates =
            candidates.map(|(_, link)| link.native().clone() as Arc<dyn Any + Send + Sync>);
        candidates.find_map(|connection| connection.downcast().ok()).ok_or_else(|| {
            let wanted = std::any::type_name::<C>();
            Error::new(ErrorKind::Config, format!("the configuration has no such {wanted} in use"))
        })
    }

    /// The default provider's drivers, with none of the engine's checks or behaviour around them.
    pub fn drivers(&self) -> Arc<dyn Connection> {
        self.0.links.default.native().clone()
    }

    pub(super) fn queues(&self) -> &Arc<QueueRegistry> {
        &self.0.queues
    }

    pub(super) fn services(&self) -> &Arc<Services> {
        &self.0.services
    }

    pub(super) fn queue_listeners(&self) -> &QueueListeners {
        &self.0.queue_listeners
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn link(&self, target: Option<&Target>) -> Arc<Link> {
        self.0.links.to(target)
    }

    fn named_target(&self, name: &str) -> Result<&Target> {
        let connections = &self.config().selection.connections;
        connections.get(name).ok_or_else(|| {
            let hint = suggestion(name, connections.keys().map(String::as_str));
            Error::new(ErrorKind::Config, format!("cloud.connections has no entry `{name}`{hint}"))
        })
    }
}

fn kv_at(link: Arc<Link>, settings: &Settings) -> KvClient {
    KvClient::new(link, KvSpec::new(settings.storage.table_name.clone()))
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

#[async_trait]
impl Transport for Cloud {
    async fn publish(&self, queue: &str, records: &[Record]) -> Vec<Result<()>> {
        ToQueues(self.0.queues.clone()).publish(queue, records).await
    }

    async fn stops_group_at_failure(&self, queue: &str) -> bool {
        ToQueues(self.0.queues.clone()).stops_group_at_failure(queue).await
    }
}

/// The default provider and where it leads: `SQLITE (.cloudbridge/cloudbridge.db)`.
impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.links.default.fmt(f)
    }
}

impl fmt::Debug for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cloud").field(&format_args!("{self}")).finish()
    }
}
