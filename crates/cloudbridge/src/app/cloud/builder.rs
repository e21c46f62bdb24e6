use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use cloudbridge_core::Provider;
use tokio::sync::Semaphore;

use super::{Cloud, Inner, Links, kv_at};
use crate::app::providers;
use crate::app::settings::Settings;
use crate::config::{Config, Providers, Sources};
use crate::handler::{Interceptor, Services};
use crate::layers::babel::envelope::SchemaProvider;
use crate::layers::babel::{AsyncCipher, BabelQueue, Sealing, SealingOptions};
use crate::link::{Endpoints, open_secrets};
use crate::queue::QueueRegistry;
use crate::send::ClaimCheck;
use crate::telemetry::Recorder;
use crate::{Error, ErrorKind, Result};

/// Sets up a [`Cloud`]. It reads only what it is told to, so tests are safe from their environment.
#[derive(Clone)]
#[must_use]
pub struct CloudBuilder {
    sources: Sources,
    providers: Providers,
    sealing: SealingOptions,
    interceptors: Vec<Arc<dyn Interceptor>>,
    recorder: Option<Arc<dyn Recorder>>,
}

impl CloudBuilder {
    pub(super) fn new() -> Self {
        let (sources, sealing, interceptors) = Default::default();
        Self { sources, providers: providers::built_in(), sealing, interceptors, recorder: None }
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
        self.providers = self.providers.with(provider);
        self
    }

    #[cfg(any(feature = "testing", all(test, feature = "sqlite")))]
    pub(crate) fn only_provider(self, provider: impl Provider) -> Self {
        Self { providers: providers::none(), ..self }.provider(provider)
    }

    #[cfg(feature = "testing")]
    pub(crate) fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Validates envelopes against these schemas, and encrypts what they mark. It takes the place of
    /// `cloud.babelqueue.schemas`.
    pub fn schemas(mut self, schemas: impl SchemaProvider + 'static) -> Self {
        self.sealing.schemas = Some(Arc::new(schemas));
        self
    }

    /// Encrypts and decrypts marked fields with this, in place of `cloud.babelqueue.keys`.
    pub fn cipher(mut self, cipher: impl AsyncCipher) -> Self {
        self.sealing.cipher = Some(Arc::new(cipher));
        self
    }

    /// Loads and checks the configuration, with its secrets. No other service is contacted until it
    /// is used.
    pub async fn build(self) -> Result<Cloud> {
        let schema = Settings::schema(self.providers.schema()?)?;
        let config = Config::load(self.sources, schema, self.providers, open_secrets).await?;
        let settings = config.read("cloud", |cloud| Settings::read(&config, cloud))?;
        for warning in config.warnings() {
            tracing::warn!("{warning}");
        }

        let links = Links::new(&config, settings.messaging.call_timeout(), self.recorder.as_ref())?;
        let (babel, caller) = (settings.babelqueue.clone(), links.default.caller.clone());
        let sealing = Sealing::load(self.sealing, babel, &config, caller).await?;
        let babelqueue = Arc::new(BabelQueue { sealing });
        let of_queues = config.selection.queues.iter();
        let queues = Arc::new(QueueRegistry {
            messaging: settings.messaging.clone(),
            configured: settings.queues.clone(),
            named_for_dead_letters: settings.dead_letter_names().cloned().collect(),
            links: of_queues.map(|(name, target)| (name.clone(), links.to(Some(target)))).collect(),
            default_link: links.default.clone(),
            claim_check: Arc::new(claim_check(&config, &settings, &links)?),
            format: babelqueue.clone(),
            endpoints: Endpoints::new(),
        });
        let services = Arc::new(Services {
            format: babelqueue,
            claim_check: queues.claim_check.clone(),
            kv: kv_at(links.to(Some(&config.selection.storage)), &settings),
            call_timeout: settings.messaging.call_timeout(),
            interceptors: self.interceptors,
            threads: Arc::new(Semaphore::new(settings.messaging.listener.worker_threads.into())),
            solo_runs: Arc::new(Semaphore::new(1)),
        });
        let (streams, queue_listeners) = (Endpoints::new(), Default::default());
        Ok(Cloud(Arc::new(Inner {
            config,
            settings,
            links,
            queues,
            streams,
            services,
            queue_listeners,
        })))
    }
}

fn claim_check(config: &Config, settings: &Settings, links: &Links) -> Result<ClaimCheck> {
    let place = settings.messaging.large_payloads.clone().map(|url| links.object(config, url));
    let claim_check = ClaimCheck::new(place.transpose(), links.default.caller.clone())?;
    let mut of_queues = config.selection.queues.values().chain([&config.selection.default]);
    if claim_check.prefix.as_ref().is_some_and(|prefix| !prefix.link.is_durable())
        && of_queues.any(|target| links.to(Some(target)).is_durable())
    {
        let problem = "largePayloads: bodies in memory would be lost when this process ends, \
                       while their messages stay; name a folder or a bucket";
        return Err(config.locate("cloud.messaging", Error::new(ErrorKind::Config, problem)));
    }
    Ok(claim_check)
}

impl fmt::Debug for CloudBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CloudBuilder")
            .field("providers", &self.providers.names())
            .finish_non_exhaustive()
    }
}
