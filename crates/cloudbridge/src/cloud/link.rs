use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::Connection;
use cloudbridge_core::kv::{KvDriver, KvSpec};
use cloudbridge_core::object::ObjectDriver;
use cloudbridge_core::outbox::OutboxStore;
use cloudbridge_core::queue::QueueDriver;
use cloudbridge_core::stream::StreamDriver;
use tokio::sync::OnceCell;

use crate::config::{Config, Hidden, Part, Target, explain_absence};
use crate::telemetry::Recorder;
use crate::{Error, Result, guard};

/// A connection, and its services once they have been built.
pub(crate) struct Link {
    /// In upper case, as messages show it.
    pub(crate) provider: String,
    pub(crate) connection: Arc<dyn Connection>,
    pub(crate) call_timeout: Duration,
    /// What any of our settings has from imported secrets.
    hidden: Hidden,
    is_set_by_secret: bool,
    pub(crate) recorder: Option<Arc<dyn Recorder>>,
    queues: OnceCell<Arc<dyn QueueDriver>>,
    streams: OnceCell<Arc<dyn StreamDriver>>,
    kv: OnceCell<Arc<dyn KvDriver>>,
    outbox: OnceCell<Arc<dyn OutboxStore>>,
    objects: OnceCell<Arc<dyn ObjectDriver>>,
}

impl Link {
    pub(super) fn new(
        target: &Target,
        connection: Arc<dyn Connection>,
        config: &Config,
        recorder: Option<Arc<dyn Recorder>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            provider: target.provider.to_uppercase(),
            connection,
            call_timeout: config.settings.messaging.call_timeout(),
            hidden: config.hidden_in("cloud"),
            is_set_by_secret: !config.hidden_in(&target.section()).is_empty(),
            recorder,
            queues: OnceCell::new(),
            streams: OnceCell::new(),
            kv: OnceCell::new(),
            outbox: OnceCell::new(),
            objects: OnceCell::new(),
        })
    }

    pub(crate) async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        guard::call(self.call_timeout, call).await.map_err(|error| self.hide_secrets(error))
    }

    pub(crate) fn hide_secrets(&self, error: Error) -> Error {
        self.hidden.error(error)
    }

    /// For messages: `"orders" (destination "prod-orders") on AWS`.
    pub(crate) fn place_of(&self, name: &str, destination: &str) -> String {
        let alias = (name != destination).then(|| format!(" (destination {destination:?})"));
        self.hidden.text(format!("{name:?}{}", alias.unwrap_or_default())) + " on " + &self.provider
    }

    async fn build<T>(&self, part: Part, build: impl Future<Output = Result<T>>) -> Result<T> {
        self.call(build).await.map_err(|error| explain_absence(&self.provider, part, error))
    }

    pub(crate) async fn queues(&self) -> Result<&Arc<dyn QueueDriver>> {
        self.queues.get_or_try_init(|| self.build(Part::Queues, self.connection.queues())).await
    }

    pub(crate) async fn streams(&self) -> Result<&Arc<dyn StreamDriver>> {
        self.streams.get_or_try_init(|| self.build(Part::Streams, self.connection.streams())).await
    }

    pub(crate) async fn kv(&self, spec: &KvSpec) -> Result<&Arc<dyn KvDriver>> {
        self.kv.get_or_try_init(|| self.build(Part::Kv, self.connection.kv(spec))).await
    }

    pub(crate) async fn outbox(&self) -> Result<&Arc<dyn OutboxStore>> {
        self.outbox.get_or_try_init(|| self.call(self.connection.outbox())).await
    }

    pub(crate) async fn objects(&self) -> Result<&Arc<dyn ObjectDriver>> {
        self.objects.get_or_try_init(|| self.call(self.connection.objects())).await
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_set_by_secret {
            false => write!(f, "{} ({})", self.provider, self.connection.describe()),
            true => {
                write!(f, "{} (address hidden, as a setting comes from a secret)", self.provider)
            }
        }
    }
}
