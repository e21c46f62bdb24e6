use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::kv::{KvDriver, KvSpec};
use crate::object::ObjectDriver;
use crate::outbox::OutboxStore;
use crate::queue::QueueDriver;
use crate::secret::SecretDriver;
use crate::stream::StreamDriver;
use crate::{Error, ErrorKind, Result};

/// A backend that `cloud.provider` can name.
pub trait Provider: Send + Sync + 'static {
    /// The section `cloud.<name>` of the configuration.
    ///
    /// Its default value, serialised, lists the section's keys and their defaults: that is how
    /// unknown keys are refused, environment variables are matched and `config show` is filled.
    /// So serialise every field, with camelCase names, and avoid `#[serde(flatten)]`.
    type Config: DeserializeOwned + Serialize + Default;

    /// The section `cloud.queues.<queue>.<name>`, under the same rules; [`NoConfig`] if there is
    /// none. The driver gets it from [`QueueSpec::config`](crate::queue::QueueSpec::config).
    type QueueConfig: DeserializeOwned + Serialize + Default + Send + Sync;

    /// The name, in lower case: `sqlite`.
    fn name(&self) -> &'static str;

    /// The schemes of its object URLs, in lower case: `s3`.
    fn object_schemes(&self) -> &'static [&'static str] {
        &[]
    }

    /// The schemes by which `cloud.config.import` names its secrets, in lower case.
    fn secret_schemes(&self) -> &'static [&'static str] {
        &[]
    }

    /// Checks `config` and makes a connection, without any I/O. Called for the top-level section,
    /// for each entry of `cloud.connections` that uses this provider, and for imports. An error
    /// that reads `key: problem` gets the key's file and line.
    fn connect(&self, config: Self::Config) -> Result<Arc<dyn Connection>>;
}

/// A section that has no keys.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct NoConfig {}

/// One account, server or file. Each service is built when it is first needed, and the engine
/// keeps it. Applications reach a provider's native client by downcasting its connection.
#[async_trait]
pub trait Connection: Any + Send + Sync {
    /// Where this leads, for the start-up log: a path or an endpoint, with no secret in it.
    fn describe(&self) -> String;

    /// OpenTelemetry's `messaging.system` for its queues, if that is not the provider's name.
    fn messaging_system(&self) -> Option<&'static str> {
        None
    }

    /// Whether what it stores outlasts this process.
    fn is_durable(&self) -> bool {
        true
    }

    /// Whether only processes on this machine can reach what it stores.
    fn is_local(&self) -> bool {
        !self.is_durable()
    }

    /// The queue service.
    async fn queues(&self) -> Result<Arc<dyn QueueDriver>> {
        Err(Error::new(ErrorKind::Unsupported, "this provider has no queues"))
    }

    /// The service of sharded streams.
    async fn streams(&self) -> Result<Arc<dyn StreamDriver>> {
        Err(Error::new(
            ErrorKind::Unsupported,
            "this provider has no streams; set cloud.streams.<name>.provider to SQLITE, MEMORY or \
             AWS (with the feature `aws-kinesis`)",
        ))
    }

    /// A key-value table.
    async fn kv(&self, _spec: &KvSpec) -> Result<Arc<dyn KvDriver>> {
        Err(Error::new(
            ErrorKind::Unsupported,
            "this provider has no key-value store; set cloud.storage.provider to one that has",
        ))
    }

    /// The outbox table.
    async fn outbox(&self) -> Result<Arc<dyn OutboxStore>> {
        Err(Error::new(
            ErrorKind::Unsupported,
            "this provider has no outbox table; set cloud.outbox.provider to POSTGRES or SQLITE",
        ))
    }

    /// The storage behind [`Provider::object_schemes`].
    async fn objects(&self) -> Result<Arc<dyn ObjectDriver>> {
        Err(Error::new(ErrorKind::Unsupported, "this provider has no object storage"))
    }

    /// The service behind one of [`Provider::secret_schemes`].
    async fn secrets(&self, _scheme: &str) -> Result<Arc<dyn SecretDriver>> {
        Err(Error::new(ErrorKind::Unsupported, "this provider has no secrets"))
    }
}
