use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use cloudbridge_core::Provider;

use super::{Cloud, Link};
use crate::config::{Config, Providers, Sources};
use crate::handler::Interceptor;
use crate::layers::babel::envelope::SchemaProvider;
use crate::layers::babel::{AsyncCipher, Layers};
use crate::send::claim_check;
use crate::telemetry::Recorder;
use crate::{Error, ErrorKind, Result};

/// Sets up a [`Cloud`]. It reads only what it is told to, so tests are safe from their environment.
#[derive(Clone)]
#[must_use]
pub struct CloudBuilder {
    sources: Sources,
    providers: Providers,
    layers: Layers,
    interceptors: Vec<Arc<dyn Interceptor>>,
    recorder: Option<Arc<dyn Recorder>>,
}

impl CloudBuilder {
    pub(super) fn new() -> Self {
        let (sources, providers, layers, interceptors) = Default::default();
        let builder = Self { sources, providers, layers, interceptors, recorder: None };
        #[cfg(feature = "__aws")]
        let builder = builder.provider(cloudbridge_aws::AwsProvider::new());
        #[cfg(feature = "__azure")]
        let builder = builder.provider(cloudbridge_azure::AzureProvider::new());
        #[cfg(feature = "__gcp")]
        let builder = builder.provider(cloudbridge_gcp::GcpProvider::new());
        #[cfg(feature = "oci")]
        let builder = builder.provider(cloudbridge_oci::OciProvider::new());
        #[cfg(feature = "memory")]
        let builder = builder.provider(cloudbridge_memory::MemoryProvider::new());
        #[cfg(feature = "postgres")]
        let builder = builder.provider(cloudbridge_postgres::PostgresProvider::new());
        #[cfg(feature = "rabbitmq")]
        let builder = builder.provider(cloudbridge_rabbitmq::RabbitMqProvider::new());
        #[cfg(feature = "redis")]
        let builder = builder.provider(cloudbridge_redis::RedisProvider::new());
        #[cfg(feature = "sqlite")]
        let builder = builder.provider(cloudbridge_sqlite::SqliteProvider::new());
        builder
    }

    /// Reads the process's environment variables, and `cloudbridge.yaml` in the working directory
    /// unless another file is named.
    pub fn environment(mut self) -> Self {
        self.sources.default_file = true;
        let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
        self.variables(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    /// Adds variables as if they were in the environment.
    pub fn variables<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        // A file of variables that was saved on Windows leaves one at the end of each value.
        let without_cr = |value: String| value.trim_end_matches('\r').to_owned();
        let variables = variables.into_iter().map(|(k, v)| (k.into(), without_cr(v.into())));
        self.sources.variables.extend(variables);
        self
    }

    /// Reads this YAML file, which must exist. Overrides `CLOUDBRIDGE_CONFIG`.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.sources.file = Some(path.into());
        self
    }

    /// Also reads the file of this profile. Overrides `CLOUDBRIDGE_PROFILE`.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.sources.profile = Some(name.into());
        self
    }

    /// Sets a dotted key, over files and variables: `set("cloud.messaging.retry.maxAttempts", 5)`.
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.sources.code.push((key.into(), value.to_string()));
        self
    }

    /// Leaves out what files, secrets and variables say under a dotted key. What is [`set`](Self::set)
    /// there still counts.
    pub fn ignore(mut self, key: impl Into<String>) -> Self {
        self.sources.ignored.push(key.into());
        self
    }

    /// Makes this entry of `cloud.connections` the default, in place of `cloud.provider`.
    pub fn default_connection(mut self, name: impl Into<String>) -> Self {
        self.sources.connection = Some(name.into());
        self
    }

    /// Reports metrics to this provider. Without one there are none.
    #[cfg(feature = "opentelemetry")]
    pub fn meter_provider(
        mut self,
        provider: &(impl opentelemetry::metrics::MeterProvider + ?Sized),
    ) -> Self {
        self.recorder = Some(Arc::new(crate::telemetry::Instruments::new(provider)));
        self
    }

    /// Registers a provider under its name, in place of any other of that name.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.providers.add(provider);
        self
    }

    #[cfg(feature = "testing")]
    pub(crate) fn only_provider(self, provider: impl Provider) -> Self {
        Self { providers: Providers::default(), ..self }.provider(provider)
    }

    #[cfg(feature = "testing")]
    pub(crate) fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Validates envelopes against these schemas, and encrypts what they mark. It takes the place of
    /// `cloud.babelqueue.schemas`.
    pub fn schemas(mut self, schemas: impl SchemaProvider + 'static) -> Self {
        self.layers.schemas = Some(Arc::new(schemas));
        self
    }

    /// Encrypts and decrypts marked fields with this, in place of `cloud.babelqueue.keys`.
    pub fn cipher(mut self, cipher: impl AsyncCipher) -> Self {
        self.layers.cipher = Some(Arc::new(cipher));
        self
    }

    /// Loads and checks the configuration, with its secrets. No other service is contacted until it
    /// is used.
    pub async fn build(self) -> Result<Cloud> {
        let config = Config::load(self.sources, self.providers).await?;
        for warning in config.warnings() {
            tracing::warn!("{warning}");
        }

        let mut links = BTreeMap::new();
        for target in config.selection.targets() {
            if !links.contains_key(target) {
                let link =
                    Link::new(target, config.connect(target)?, &config, self.recorder.clone());
                tracing::info!(connection = target.connection, "using {link}");
                links.insert(target.clone(), link);
            }
        }
        let layers = self.layers.complete(&config).await?;
        let cloud = Cloud::new(config, links, layers, self.interceptors)?;
        let payloads = claim_check::prefix(&cloud)?;
        let selection = &cloud.config().selection;
        let is_durable = |target| cloud.link(Some(target)).is_durable();
        if payloads.is_some_and(|prefix| prefix.url().scheme() == "memory")
            && selection.queues.values().chain([&selection.default]).any(is_durable)
        {
            let problem = "largePayloads: bodies in memory would be lost when this process ends, \
                           while their messages stay; name a folder or a bucket";
            let error = Error::new(ErrorKind::Config, problem);
            return Err(cloud.config().locate("cloud.messaging", error));
        }
        Ok(cloud)
    }
}

impl fmt::Debug for CloudBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CloudBuilder")
            .field("providers", &self.providers.names())
            .finish_non_exhaustive()
    }
}
