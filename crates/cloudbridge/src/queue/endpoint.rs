//! What is particular to a queue's endpoint.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::Capabilities;
use cloudbridge_core::queue::{Queue, QueueSpec, SubscribeOptions, Subscription};
use tokio::time::Instant;

use super::QueueSettings;
use super::producer::QueueProducer;
use crate::link::{self, Link, MissingQueue, Resource};
use crate::send::sender::Sender;
use crate::support::lock;
use crate::telemetry::Probe;
use crate::{Error, ErrorKind, Result};

/// An idle subscription can expire, so a topic is checked again after this long.
const AUDIENCE_LASTS: Duration = Duration::from_secs(2);

pub(crate) type Endpoint = link::Endpoint<QueueResource>;

#[derive(Default)]
pub(crate) struct QueueResource {
    /// False for a dead-letter queue, which is created like its source but works either way.
    needs_order: bool,
    /// The broker's own dead-letter policy leads here.
    is_named_by_broker: bool,
    /// Whether a call or a handler has used envelopes here.
    has_envelopes: AtomicBool,
    had_audience_at: Mutex<Option<Instant>>,
}

pub(crate) struct Open {
    pub(crate) driver: Arc<dyn Queue>,
    pub(super) sender: Sender<QueueProducer>,
}

impl Open {
    pub(crate) fn capabilities(&self) -> &Capabilities {
        self.driver.capabilities()
    }
}

impl Resource for QueueResource {
    const NOUN: &str = "queue";
    type Spec = QueueSpec;
    type Settings = QueueSettings;
    type Open = Open;

    fn destination(spec: &QueueSpec) -> &str {
        &spec.destination
    }

    async fn open(at: &Endpoint) -> Result<Open> {
        at.check_name()?;
        let driver = Arc::new(at.link.queues().await?.open(&at.spec_in_use()).await?);
        if at.resource.needs_order && !driver.capabilities().ordering.is_supported() {
            let problem = "it is configured as ordered, but the queue that exists cannot keep order; \
                           create an ordered queue and move the messages there, or remove `ordered`";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        let producer = QueueProducer(driver.reporting_to(&at.probe));
        Ok(Open { sender: Sender::new(producer, &at.link), driver })
    }

    async fn create(at: &Endpoint) -> Result<()> {
        at.check_name()?;
        at.link.queues().await?.create(&at.spec_in_use()).await?;
        tracing::debug!("created {at}");
        Ok(())
    }

    async fn is_created_by_default(link: &Link) -> Result<bool> {
        Ok(link.queues().await?.creates_on_first_use())
    }
}

impl Endpoint {
    pub(crate) fn new(
        name: &str,
        link: Arc<Link>,
        settings: &QueueSettings,
        missing: Option<MissingQueue>,
    ) -> Self {
        let mut spec = QueueSpec::new(settings.destination.as_deref().unwrap_or(name));
        if let Some(config) = &settings.of_provider {
            spec = spec.with_config(config.clone());
        }
        spec.subscription.clone_from(&settings.subscription);
        spec.ordered = settings.ordered == Some(true)
            || name.ends_with(".fifo")
            || spec.destination.ends_with(".fifo");
        spec.has_envelopes = settings.is_babelqueue() == Some(true);
        let resource = QueueResource { needs_order: spec.ordered, ..QueueResource::default() };
        let probe = link.queue_probe(name);
        Self::of(resource, name, (link, probe), (spec, settings.clone()), missing)
    }

    /// A queue beside this one, on the same connection, for its dead letters.
    pub(super) fn sibling(&self, name: &str, capabilities: &Capabilities) -> Self {
        let mut settings = QueueSettings::default();
        if capabilities.dead_letters_share_settings {
            settings.of_provider.clone_from(&self.settings.of_provider);
        }
        let mut sibling = Self::new(name, self.link.clone(), &settings, self.missing);
        sibling.spec.ordered |= capabilities.ordering.is_supported();
        sibling.spec.dead_letters_of = Some(Box::new(self.spec_in_use()));
        sibling
    }

    /// A queue that the broker has named, on the same connection. It is never created.
    pub(super) fn named_by_broker(&self, spec: QueueSpec) -> Self {
        let (settings, missing) = (QueueSettings::default(), Some(MissingQueue::Fail));
        let mut named = Self::new(&spec.destination, self.link.clone(), &settings, missing);
        (named.spec, named.resource.needs_order) = (spec, false);
        named.resource.is_named_by_broker = true;
        named
    }

    pub(super) fn is_named_by_broker(&self) -> bool {
        self.resource.is_named_by_broker
    }

    /// A call or a handler is about to use envelopes here, which matters if that creates the queue.
    pub(crate) fn expect_envelopes(&self) {
        let has_envelopes = &self.resource.has_envelopes;
        // Every publish comes here, and a write would make their cores share a cache line.
        if !has_envelopes.load(Ordering::Relaxed) && self.settings.is_babelqueue().is_none() {
            has_envelopes.store(true, Ordering::Relaxed);
        }
    }

    fn spec_in_use(&self) -> QueueSpec {
        let mut spec = self.spec.clone();
        spec.has_envelopes |= self.resource.has_envelopes.load(Ordering::Relaxed);
        spec
    }

    /// Opens a queue that will have the only copy of what is sent to it.
    pub(crate) async fn open_to_keep(&self) -> Result<()> {
        let had_audience_at = &self.resource.had_audience_at;
        if lock(had_audience_at).is_some_and(|time| time.elapsed() < AUDIENCE_LASTS) {
            return Ok(());
        }
        let audience = self.open().await?.driver.audience().await;
        // If it has been deleted since it was opened, the next try is a first use.
        if audience.inspect_err(|_| self.forget())? == Some(0) {
            let problem = "it is a topic with no subscription, so it would drop what it is sent; \
                           give it one";
            return Err(Error::new(ErrorKind::Config, problem));
        }
        *lock(had_audience_at) = Some(Instant::now());
        Ok(())
    }

    /// For the listener that `probe` reports on. A topic opens without its subscription, which is
    /// then created if the configuration says so.
    pub(crate) async fn subscribe(
        &self,
        options: &SubscribeOptions,
        probe: &Probe,
    ) -> Result<Arc<dyn Subscription>> {
        let subscribe = || async {
            self.existing().await?.sender.producer().0.reporting_to(probe).subscribe(options).await
        };
        match subscribe().await {
            Err(error) if error.kind() == ErrorKind::NotFound && self.creates().await? => {
                self.create().await?;
                subscribe().await
            }
            subscribed => subscribed,
        }
    }

    pub(super) async fn create(&self) -> Result<()> {
        QueueResource::create(self).await?;
        self.forget();
        Ok(())
    }

    pub(crate) fn check_name(&self) -> Result<()> {
        if self.spec.destination.trim().is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a queue's name cannot be blank"));
        }
        if self.spec.ordered && self.settings.ordered == Some(false) {
            let problem = "a name that ends in .fifo is ordered; remove `ordered: false`";
            return Err(Error::new(ErrorKind::Config, problem));
        }
        Ok(())
    }
}
