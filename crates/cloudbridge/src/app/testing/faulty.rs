use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::kv::{KvDriver, KvSpec};
use cloudbridge_core::object::ObjectDriver;
use cloudbridge_core::outbox::OutboxStore;
use cloudbridge_core::queue::{
    Outgoing, Queue, QueueDriver, QueueSpec, QueueStats, Receipt, Receive, Received, Settlement,
    Stored, SubscribeOptions, Subscriber, Subscription,
};
use cloudbridge_core::secret::SecretDriver;
use cloudbridge_core::stream::StreamDriver;
use cloudbridge_core::{Connection, Cursor, Page, Provider};
use tokio::time::Instant;

use crate::{Capabilities, Result, async_trait};

/// Stands in the way of a driver's calls. Each method is given the queue's destination and the
/// real driver, and by default passes the call on.
#[async_trait]
pub trait Faults: Send + Sync + 'static {
    /// Changes what the queue claims that it can do.
    fn capabilities(&self, _queue: &str, _capabilities: &mut Capabilities) {}

    /// In place of [`Queue::send`].
    async fn send(
        &self,
        _queue: &str,
        real: &dyn Queue,
        batch: Vec<Outgoing>,
    ) -> Result<Vec<Result<String>>> {
        real.send(batch).await
    }

    /// In place of [`Queue::can_move_to`]. By default nothing is moved, so that dead letters pass
    /// through [`send`](Self::send) like any other message.
    fn can_move_to(&self, _real: &dyn Queue, _other: &QueueSpec) -> bool {
        false
    }

    /// In place of [`Subscription::receive`].
    async fn receive(
        &self,
        _queue: &str,
        real: &dyn Subscription,
        request: Receive,
    ) -> Result<Vec<Received>> {
        real.receive(request).await
    }

    /// In place of [`Subscription::settle`].
    async fn settle(
        &self,
        _queue: &str,
        real: &dyn Subscription,
        batch: Vec<Settlement>,
    ) -> Result<Vec<Result<Option<Instant>>>> {
        real.settle(batch).await
    }

    /// The stream service to use in place of the real one.
    fn streams(&self, real: Arc<dyn StreamDriver>) -> Arc<dyn StreamDriver> {
        real
    }

    /// The key-value table to use in place of the real one.
    fn kv(&self, real: Arc<dyn KvDriver>) -> Arc<dyn KvDriver> {
        real
    }

    /// The object storage to use in place of the real one.
    fn objects(&self, real: Arc<dyn ObjectDriver>) -> Arc<dyn ObjectDriver> {
        real
    }
}

/// A provider with the name and the configuration of another, and [`Faults`] in between.
pub struct Faulty<P> {
    real: P,
    faults: Arc<dyn Faults>,
}

impl<P> Faulty<P> {
    /// Wraps `provider`.
    pub fn new(provider: P, faults: impl Faults) -> Self {
        Self::shared(provider, Arc::new(faults))
    }

    /// Wraps `provider` with faults that the test keeps a hold of.
    pub fn shared(provider: P, faults: Arc<dyn Faults>) -> Self {
        Self { real: provider, faults }
    }

    fn around<T>(&self, real: T) -> Arc<Faulty<T>> {
        Arc::new(Faulty { real, faults: self.faults.clone() })
    }
}

impl<P> fmt::Debug for Faulty<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faulty").finish_non_exhaustive()
    }
}

impl<P: Provider> Provider for Faulty<P> {
    type Config = P::Config;
    type QueueConfig = P::QueueConfig;

    fn name(&self) -> &'static str {
        self.real.name()
    }

    fn object_schemes(&self) -> &'static [&'static str] {
        self.real.object_schemes()
    }

    fn secret_schemes(&self) -> &'static [&'static str] {
        self.real.secret_schemes()
    }

    fn connect(&self, config: P::Config) -> Result<Arc<dyn Connection>> {
        Ok(self.around(RealConnection(self.real.connect(config)?)))
    }
}

struct RealConnection(Arc<dyn Connection>);

#[async_trait]
impl Connection for Faulty<RealConnection> {
    fn describe(&self) -> String {
        self.real.0.describe()
    }

    fn messaging_system(&self) -> Option<&'static str> {
        self.real.0.messaging_system()
    }

    fn is_durable(&self) -> bool {
        self.real.0.is_durable()
    }

    fn is_local(&self) -> bool {
        self.real.0.is_local()
    }

    async fn queues(&self) -> Result<Arc<dyn QueueDriver>> {
        Ok(self.around(RealDriver(self.real.0.queues().await?)))
    }

    async fn streams(&self) -> Result<Arc<dyn StreamDriver>> {
        Ok(self.faults.streams(self.real.0.streams().await?))
    }

    async fn kv(&self, spec: &KvSpec) -> Result<Arc<dyn KvDriver>> {
        Ok(self.faults.kv(self.real.0.kv(spec).await?))
    }

    async fn outbox(&self) -> Result<Arc<dyn OutboxStore>> {
        self.real.0.outbox().await
    }

    async fn objects(&self) -> Result<Arc<dyn ObjectDriver>> {
        Ok(self.faults.objects(self.real.0.objects().await?))
    }

    async fn secrets(&self, scheme: &str) -> Result<Arc<dyn SecretDriver>> {
        self.real.0.secrets(scheme).await
    }
}

struct RealDriver(Arc<dyn QueueDriver>);

#[async_trait]
impl QueueDriver for Faulty<RealDriver> {
    async fn list(&self) -> Result<Vec<String>> {
        self.real.0.list().await
    }

    async fn create(&self, spec: &QueueSpec) -> Result<()> {
        self.real.0.create(spec).await
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>> {
        let queue = self.real.0.open(spec).await?;
        let mut capabilities = queue.capabilities().clone();
        self.faults.capabilities(&spec.destination, &mut capabilities);
        Ok(self.around(RealQueue { name: spec.destination.clone(), queue, capabilities }))
    }

    fn creation_time(&self) -> Duration {
        self.real.0.creation_time()
    }

    fn creates_on_first_use(&self) -> bool {
        self.real.0.creates_on_first_use()
    }

    fn foresee(&self, spec: &QueueSpec) -> Option<Capabilities> {
        let mut capabilities = self.real.0.foresee(spec)?;
        self.faults.capabilities(&spec.destination, &mut capabilities);
        Some(capabilities)
    }

    fn listed_name(&self, spec: &QueueSpec) -> String {
        self.real.0.listed_name(spec)
    }

    fn dead_letter_name(&self, spec: &QueueSpec, suffix: &str) -> Result<String> {
        self.real.0.dead_letter_name(spec, suffix)
    }
}

struct RealQueue {
    name: String,
    queue: Arc<dyn Queue>,
    capabilities: Capabilities,
}

#[async_trait]
impl Queue for Faulty<RealQueue> {
    fn capabilities(&self) -> &Capabilities {
        &self.real.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        self.faults.send(&self.real.name, &*self.real.queue, batch).await
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        let subscription = self.real.queue.subscribe(options).await?;
        Ok(self.around(RealSubscription { name: self.real.name.clone(), subscription }))
    }

    async fn stats(&self) -> Result<QueueStats> {
        self.real.queue.stats().await
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        self.real.queue.peek(from).await
    }

    async fn audience(&self) -> Result<Option<usize>> {
        self.real.queue.audience().await
    }

    async fn returns_copies(&self) -> Result<bool> {
        self.real.queue.returns_copies().await
    }

    fn subscriber(&self) -> Option<Subscriber> {
        self.real.queue.subscriber()
    }

    fn native_dead_letters(&self) -> Option<QueueSpec> {
        self.real.queue.native_dead_letters()
    }

    fn can_move_to(&self, other: &QueueSpec) -> bool {
        self.faults.can_move_to(&*self.real.queue, other)
    }

    fn purge_time(&self) -> Duration {
        self.real.queue.purge_time()
    }

    fn source_name(&self) -> Option<String> {
        self.real.queue.source_name()
    }

    async fn purge(&self) -> Result<()> {
        self.real.queue.purge().await
    }

    async fn delete(&self) -> Result<()> {
        self.real.queue.delete().await
    }
}

struct RealSubscription {
    name: String,
    subscription: Arc<dyn Subscription>,
}

#[async_trait]
impl Subscription for Faulty<RealSubscription> {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        self.faults.receive(&self.real.name, &*self.real.subscription, request).await
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        self.faults.settle(&self.real.name, &*self.real.subscription, batch).await
    }

    async fn pick(&self, wanted: &[Stored]) -> Result<Vec<Received>> {
        self.real.subscription.pick(wanted).await
    }

    async fn pass_over(&self, receipts: &[Receipt]) -> Result<()> {
        self.real.subscription.pass_over(receipts).await
    }

    fn expect_demand(&self, messages: usize) {
        self.real.subscription.expect_demand(messages);
    }

    fn problems(&self) -> Vec<String> {
        self.real.subscription.problems()
    }

    async fn close(&self) -> Result<()> {
        self.real.subscription.close().await
    }
}
