//! The only way to a driver.
//!
//! A [`Link`] keeps its connection to itself, and hands out each service inside a [`Supervised`]. So
//! every call has a deadline, is repeated where that is safe, and shows no secret in its error.

mod call;
mod endpoint;
mod lazy;
mod object;
mod queue;
mod secret;
mod store;
mod stream;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::Connection;
use cloudbridge_core::kv::{KvDriver, KvSpec};
use cloudbridge_core::object::ObjectDriver;
use cloudbridge_core::outbox::OutboxStore;
use cloudbridge_core::queue::QueueDriver;
use cloudbridge_core::stream::StreamDriver;

pub(crate) use self::call::{Caller, Repeat, Supervised, Tries};
pub(crate) use self::endpoint::{Endpoint, Endpoints, MissingQueue, Resource};
use self::lazy::Lazy;
pub(crate) use self::secret::open_secrets;
pub(crate) use self::stream::Change;
use crate::config::{Config, OptionalService, Service, Target};
use crate::telemetry::{Probe, Recorder};
use crate::{Error, ErrorKind, Result};

/// A connection, and its services once they have been built.
pub(crate) struct Link {
    /// In upper case, as messages show it.
    pub(crate) provider: String,
    pub(crate) caller: Caller,
    connection: Arc<dyn Connection>,
    optional_services: &'static [OptionalService],
    is_set_by_secret: bool,
    recorder: Option<Arc<dyn Recorder>>,
    queues: Lazy<Supervised<dyn QueueDriver>>,
    streams: Lazy<Supervised<dyn StreamDriver>>,
    kv: Lazy<Supervised<dyn KvDriver>>,
    outbox: Lazy<Supervised<dyn OutboxStore>>,
    objects: Lazy<Supervised<dyn ObjectDriver>>,
}

impl Link {
    pub(crate) fn new(
        target: &Target,
        connection: Arc<dyn Connection>,
        config: &Config,
        call_timeout: Duration,
        recorder: Option<Arc<dyn Recorder>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            provider: target.provider.to_uppercase(),
            caller: Caller::new(call_timeout, config.hidden_in("cloud")),
            connection,
            optional_services: config
                .providers
                .known_as(target.provider)
                .map_or(&[], |it| it.services),
            is_set_by_secret: !config.hidden_in(&target.section()).is_empty(),
            recorder,
            queues: Lazy::default(),
            streams: Lazy::default(),
            kv: Lazy::default(),
            outbox: Lazy::default(),
            objects: Lazy::default(),
        })
    }

    /// The bare connection, to hand to the application or to its transaction.
    pub(crate) fn native(&self) -> &Arc<dyn Connection> {
        &self.connection
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.connection.is_durable()
    }

    pub(crate) fn is_local(&self) -> bool {
        self.connection.is_local()
    }

    pub(crate) fn queue_probe(&self, name: &str) -> Probe {
        let system = self.connection.messaging_system().unwrap_or(&self.provider);
        Probe::new(self.recorder.clone(), system, name)
    }

    pub(crate) fn stream_probe(&self, name: &str) -> Probe {
        Probe::new(self.recorder.clone(), &self.provider, name)
    }

    pub(crate) async fn queues(&self) -> Result<&Supervised<dyn QueueDriver>> {
        self.queues.get(|| self.build(Some(Service::Queues), || self.connection.queues())).await
    }

    pub(crate) async fn streams(&self) -> Result<&Supervised<dyn StreamDriver>> {
        self.streams.get(|| self.build(Some(Service::Streams), || self.connection.streams())).await
    }

    pub(crate) async fn kv(&self, spec: &KvSpec) -> Result<&Supervised<dyn KvDriver>> {
        self.kv.get(|| self.build(Some(Service::Kv), || self.connection.kv(spec))).await
    }

    pub(crate) async fn outbox(&self) -> Result<&Supervised<dyn OutboxStore>> {
        self.outbox.get(|| self.build(None, || self.connection.outbox())).await
    }

    pub(crate) async fn objects(&self) -> Result<&Supervised<dyn ObjectDriver>> {
        self.objects.get(|| self.build(None, || self.connection.objects())).await
    }

    async fn build<D: ?Sized, F: Future<Output = Result<Arc<D>>>>(
        &self,
        service: Option<Service>,
        build: impl Fn() -> F,
    ) -> Result<Supervised<D>> {
        let built = self.caller.call(Repeat::Safe, build).await;
        Ok(self.caller.supervise(built.map_err(|error| self.name_missing_feature(service, error))?))
    }

    /// A provider that was built without a service can only say that it has none.
    fn name_missing_feature(&self, service: Option<Service>, error: Error) -> Error {
        match self.optional_services.iter().find(|it| Some(it.service) == service && !it.is_built) {
            Some(OptionalService { name, feature, .. })
                if error.kind() == ErrorKind::Unsupported =>
            {
                let problem = format!("this build has no {name}; turn on the feature `{feature}`");
                Error::new(ErrorKind::Unsupported, problem)
            }
            _ => error,
        }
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
