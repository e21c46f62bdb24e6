use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use cloudbridge_core::{Connection, Provider};

use super::{Cloud, Link};
use crate::Result;
use crate::babel::envelope::SchemaProvider;
use crate::babel::{AsyncCipher, Layers};
use crate::config::{Config, ProviderSchema, Schema, Sources};

/// Sets up a [`Cloud`]. It reads only what it is told to, so tests are safe from their environment.
#[must_use]
pub struct CloudBuilder {
    sources: Sources,
    providers: BTreeMap<&'static str, Box<dyn AnyProvider>>,
    layers: Layers,
}

impl CloudBuilder {
    pub(super) fn new() -> Self {
        let (sources, providers, layers) = Default::default();
        let builder = Self { sources, providers, layers };
        #[cfg(any(feature = "aws-sqs", feature = "aws-dynamodb"))]
        let builder = builder.provider(cloudbridge_aws::AwsProvider::new());
        #[cfg(any(feature = "azure-service-bus", feature = "azure-table"))]
        let builder = builder.provider(cloudbridge_azure::AzureProvider::new());
        #[cfg(any(feature = "gcp-firestore", feature = "gcp-pubsub"))]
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
        self.sources.variables.extend(variables.into_iter().map(|(k, v)| (k.into(), v.into())));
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

    /// Registers a provider under its name, in place of any other of that name.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.providers.insert(provider.name(), Box::new(provider));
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

    /// Loads and checks the configuration. No provider is contacted until it is used.
    pub async fn build(self) -> Result<Cloud> {
        let schemas = self.providers.iter().map(|(name, provider)| Ok((*name, provider.schema()?)));
        let mut config = Config::load(self.sources, schemas.collect::<Result<_>>()?).await?;
        for warning in config.warnings() {
            tracing::warn!("{warning}");
        }

        let mut links = BTreeMap::new();
        for target in config.selection.targets() {
            if let (false, Some(provider)) =
                (links.contains_key(target), self.providers.get(target.provider))
            {
                let connection = provider.connect(&config, &target.section())?;
                let link = Link::new(target, connection, config.settings.messaging.call_timeout());
                tracing::info!(connection = target.connection, "using {link}");
                links.insert(target.clone(), Arc::new(link));
            }
        }
        for (queue, target) in &config.selection.queues {
            let section = format!("cloud.queues.[{queue}].{}", target.provider);
            let provider = self.providers.get(target.provider);
            let own = provider.map(|provider| provider.queue_config(&config, &section));
            if let Some(settings) = config.settings.queues.get_mut(queue) {
                settings.of_provider = own.transpose()?;
            }
        }
        let layers = self.layers.complete(&config).await?;
        Cloud::new(config, links, layers)
    }
}

impl fmt::Debug for CloudBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CloudBuilder")
            .field("providers", &self.providers.keys())
            .finish_non_exhaustive()
    }
}

/// [`Provider`] without its configuration type.
trait AnyProvider: Send + Sync {
    fn schema(&self) -> Result<ProviderSchema>;
    fn queue_config(&self, config: &Config, section: &str) -> Result<Arc<dyn Any + Send + Sync>>;
    fn connect(&self, config: &Config, section: &str) -> Result<Arc<dyn Connection>>;
}

impl<P: Provider> AnyProvider for P {
    fn schema(&self) -> Result<ProviderSchema> {
        Ok(ProviderSchema {
            connection: Schema::of(&P::Config::default())?,
            queue: Schema::of(&P::QueueConfig::default())?,
        })
    }

    fn queue_config(&self, config: &Config, section: &str) -> Result<Arc<dyn Any + Send + Sync>> {
        Ok(Arc::new(config.get::<Option<P::QueueConfig>>(section)?.unwrap_or_default()))
    }

    fn connect(&self, config: &Config, section: &str) -> Result<Arc<dyn Connection>> {
        let settings = config.get::<Option<P::Config>>(section)?.unwrap_or_default();
        Provider::connect(self, settings).map_err(|error| config.locate(section, error))
    }
}
