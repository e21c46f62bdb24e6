use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cloudbridge_core::queue::{
    Outgoing, Purpose, Queue, QueueStats, SubscribeOptions, Subscription,
};
use cloudbridge_core::{AttemptStorage, Capabilities, Result, Support, async_trait, clock};

use crate::borrow::{Borrower, Browser, Situation};
use crate::consume::{MAX_WINDOW, PushSubscription, record_queue};
use crate::declaration::{Counts, Declared, Order};
use crate::delay::MAX_DELAY;
use crate::error::if_found;
use crate::limit::DeliveryLimit;
use crate::target::Target;
use crate::{hazards, message};

/// Longer than a message takes between two queues, or to a consumer, where no count has it.
const TRANSIT: Duration = Duration::from_millis(150);

pub(crate) struct OpenQueue {
    target: Arc<Target>,
    capabilities: Capabilities,
    declared: Declared,
    has_dead_letters: bool,
}

impl OpenQueue {
    pub(crate) fn new(target: Arc<Target>, declared: Declared, has_dead_letters: bool) -> Self {
        let mut capabilities = capabilities(&target, &declared);
        // Dead letters can always be given back by a copy.
        capabilities.uncounted_release |= has_dead_letters;
        Self { target, capabilities, declared, has_dead_letters }
    }

    async fn count(&self) -> Result<QueueStats> {
        let (target, mut stats) = (&self.target, QueueStats::default());
        // In the order in which messages move, so that one on its way is seldom missed.
        stats.delayed = match &target.ladder {
            _ if self.capabilities.ordering.is_supported() => None,
            Some(ladder) => ladder.count().await?,
            None => Some(0),
        };
        if let Some(Counts { ready, consumers }) = target.counts().await? {
            let held = target.held.load(Ordering::Relaxed);
            stats.ready = Some(ready + held);
            stats.in_flight = (consumers == 0 && held == 0).then_some(0);
        }
        Ok(stats)
    }

    /// The queue in which listeners keep this one's attempts, if that exists and the user may know.
    async fn existing_record(&self) -> Result<Option<String>> {
        let name = record_queue(&self.target.name).filter(|_| self.declared.order == Order::Kept);
        let Some(name) = name else { return Ok(None) };
        let counts = if_found(self.target.server.consuming.count(&name).await)?;
        Ok(counts.flatten().map(|_| name))
    }

    fn consumer(&self) -> Arc<dyn Subscription> {
        Arc::new(PushSubscription::new(self.target.clone(), self.declared.clone()))
    }

    async fn borrower(&self, purpose: Purpose) -> Result<Arc<dyn Subscription>> {
        let (target, declared) = (&self.target, &self.declared);
        let ready = target.counts().await?.map(|counts| counts.ready);
        let limit = DeliveryLimit::find(target, declared).await?;
        let ordered_prefetch = limit.ordered_prefetch(&target.server.config);
        let has_dead_letters = self.has_dead_letters;
        let situation =
            Situation { declared, limit, purpose, has_dead_letters, ready, ordered_prefetch };
        let Some(method) = situation.method()? else { return Ok(self.consumer()) };
        Ok(Arc::new(Borrower::new(Browser::open(target.clone(), &situation, method).await?)))
    }
}

#[async_trait]
impl Queue for OpenQueue {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        let frame = self.target.server.publishing.connection().await?.configuration().frame_max();
        let encoded: Vec<_> = batch.into_iter().map(|one| message::encode(one, frame)).collect();
        let sendable: Vec<_> = encoded.iter().flatten().map(|(_, one)| one).collect();
        let mut stored = self.target.store(&sendable).await.into_iter();
        let result = |one: Result<(String, _)>| match one {
            Ok((id, _)) => Some(stored.next()?.map(|()| id)),
            Err(error) => Some(Err(error)),
        };
        Ok(encoded.into_iter().filter_map(result).collect())
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        if options.purpose != Purpose::Listen {
            return self.borrower(options.purpose).await;
        }
        self.target.counts().await?;
        hazards::check(&self.target, &self.declared).await?;
        Ok(self.consumer())
    }

    async fn stats(&self) -> Result<QueueStats> {
        let stats = self.count().await?;
        if stats.total() > 0 {
            return Ok(stats);
        }
        // Callers act on an empty queue.
        tokio::time::sleep(TRANSIT).await;
        self.count().await
    }

    async fn purge(&self) -> Result<()> {
        if let Some(ladder) = &self.target.ladder {
            ladder.purge().await?;
        }
        if let Some(record) = self.existing_record().await? {
            self.target.server.consuming.purge(&record).await?;
        }
        self.target.server.consuming.purge(&self.target.name).await
    }

    async fn delete(&self) -> Result<()> {
        // The server deletes a missing queue without complaint.
        self.target.counts().await?;
        if let Some(ladder) = &self.target.ladder {
            ladder.delete().await?;
        }
        if let Some(record) = self.existing_record().await? {
            self.target.server.consuming.delete_queue(&record).await?;
        }
        self.target.server.consuming.delete_queue(&self.target.name).await
    }
}

fn capabilities(target: &Target, declared: &Declared) -> Capabilities {
    let (config, mut it) = (&target.server.config, Capabilities::default());
    it.interruptible_receive = true;
    it.counts_deliveries = true;
    if declared.order == Order::Kept {
        it.ordering = Support::Native;
        it.single_consumer = true;
        it.attempts = AttemptStorage::InPlace;
        // The engine holds a message for its wait, however long that is.
        it.limits.max_release_delay = clock::FOREVER;
        it.limits.delivery_limit = DeliveryLimit::declared(declared).known();
    } else {
        // A message that is given back is a new one to the server, so it never nears a limit there.
        it.attempts = AttemptStorage::Copy;
        it.prefetches = true;
        it.has_babelqueue_peers = true;
        if target.ladder.is_some() {
            it.delay = Support::Native;
            (it.limits.max_delay, it.limits.max_release_delay) = (MAX_DELAY, MAX_DELAY);
        }
    }
    it.uncounted_release = it.limits.delivery_limit.is_none();

    let limits = &mut it.limits;
    limits.max_message_bytes = config.max_message_bytes.get();
    limits.accepts_header = message::accepts_header;
    limits.types_header = Some(message::TYPES);
    limits.max_send_batch = 1000;
    limits.max_send_bytes = 4 << 20;
    limits.parallel_sends = 4;
    limits.max_receive_batch = MAX_WINDOW.into();
    // A full batch of acknowledgements leaves at once, and so keeps the window from running dry.
    limits.max_settle_batch = usize::from(MAX_WINDOW) / 4;
    limits.max_receive_wait = Duration::from_secs(60 * 60);
    limits.quiet_time = Duration::from_millis(500);
    limits.max_lease = clock::FOREVER;
    limits.max_hold = Some(config.consumer_timeout());
    it
}
