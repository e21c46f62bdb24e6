//! An open queue, topic, subscription or dead-letter queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use cloudbridge_core::queue::{
    Outgoing, Purpose, Queue, QueueSpec, QueueStats, Stored, SubscribeOptions, Subscriber,
    Subscription,
};
use cloudbridge_core::{Capabilities, Cursor, Error, ErrorKind, Page, Result, async_trait};
use cloudbridge_http::reqwest::Url;

use super::address::{Address, DEAD_LETTERS};
use super::admin::Admin;
use super::amqp::Slot;
use super::description::Kind;
use super::entity::Entity;
use super::inlet::Source;
use super::message::Origin;
use super::outlet::Outlet;
use super::profile::Profile;
use super::sessions::Sessions;
use super::subscription::Plain;
use super::{browse, patiently};
use crate::AzureQueueConfig;

const MAX_PARTITIONS: usize = 16;

pub(super) struct ServiceBusQueue {
    source: Arc<Source>,
    admin: Arc<Admin>,
    outlet: Slot<Outlet>,
    profile: Profile,
    capabilities: Capabilities,
    /// It is a topic that had no subscription when it was last asked.
    drops_messages: AtomicBool,
}

impl ServiceBusQueue {
    pub(super) async fn open(
        entity: Entity,
        admin: Arc<Admin>,
        ordered: bool,
        config: &AzureQueueConfig,
    ) -> Result<Self> {
        let profile = Profile::find(&entity, &admin, ordered, config).await?;
        let (origin, outlet) = (profile.origin(&entity), Slot::new());
        // Only a sending link tells the largest message.
        let max_bytes = match (outlet.get(Outlet::attach(&entity)).await, &profile.refusal) {
            (Ok(outlet), _) => outlet.max_bytes,
            // We may be here only to listen, and a send will say why it fails.
            (Err(error), None) if !error.is_retryable() => None,
            (Err(error), Some(refusal)) if error.kind() == ErrorKind::Unauthorized => {
                let tells_more = refusal.kind() != ErrorKind::Unauthorized;
                return Err(if tells_more { refusal.clone() } else { error });
            }
            (Err(error), _) => return Err(error),
        };
        let capabilities = profile.capabilities(origin, max_bytes);
        let longest_lock = capabilities.limits.max_lease;
        let (entity, has_warned_of_state) = (Arc::new(entity), false.into());
        let source = Arc::new(Source { entity, origin, longest_lock, has_warned_of_state });
        let drops_messages = (profile.subscription_count == Some(0)).into();
        Ok(Self { source, admin, outlet, profile, capabilities, drops_messages })
    }

    fn address(&self) -> &Address {
        &self.source.entity.address
    }

    fn is_bare_topic(&self) -> bool {
        self.profile.kind == Some(Kind::Topic) && self.address().subscription.is_none()
    }

    fn check_holds_messages(&self) -> Result<()> {
        let problem = "it is a topic, whose messages are in its subscriptions; set `subscription`";
        if self.is_bare_topic() { Err(Error::new(ErrorKind::Config, problem)) } else { Ok(()) }
    }

    fn check_is_not_dead_letters(&self) -> Result<()> {
        let problem = "a $DeadLetterQueue can only be read and purged; only the broker fills it";
        match self.address().is_dead_letters {
            true => Err(Error::new(ErrorKind::Unsupported, problem)),
            false => Ok(()),
        }
    }

    /// Service Bus would confirm a send that nobody gets.
    async fn check_is_heard(&self) -> Result<()> {
        if self.drops_messages.load(Ordering::Relaxed) {
            if self.audience().await? == Some(0) {
                let problem = "it is a topic with no subscription, so it would drop what it is \
                               sent; give it one";
                return Err(Error::new(ErrorKind::Config, problem));
            }
            self.drops_messages.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn purge_since(&self, began: SystemTime, stats: QueueStats) -> Result<()> {
        let entity = &self.source.entity;
        // A subscription's scheduled messages are the topic's, and are for others too.
        let has_scheduled = stats.delayed != Some(0) && self.address().subscription.is_none();
        if has_scheduled {
            browse::cancel_scheduled(entity, began).await?;
        }
        let options = SubscribeOptions::default().with_purpose(Purpose::Transfer);
        let subscription = patiently(|| self.subscribe(&options)).await?;
        let removed = browse::remove(&*subscription, stats.ready.unwrap_or(0), began).await;
        removed.and(subscription.close().await)?;
        // A pass skips partitions. Once only scheduled messages are left, each pass clears one.
        let passes = if has_scheduled && self.profile.is_partitioned { MAX_PARTITIONS } else { 0 };
        for _ in 0..passes {
            if !browse::cancel_scheduled(entity, began).await? {
                break;
            }
        }
        browse::check_none_stays(entity, began).await
    }

    async fn outlet(&self) -> Result<Arc<Outlet>> {
        self.outlet.get(Outlet::attach(&self.source.entity)).await
    }
}

#[async_trait]
impl Queue for ServiceBusQueue {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        self.check_is_not_dead_letters()?;
        self.check_is_heard().await?;
        Ok(self.outlet().await?.send(&batch).await)
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        self.check_holds_messages()?;
        Ok(match self.source.origin {
            Origin::Sessions => {
                Arc::new(Sessions::start(self.source.clone(), options.purpose).await?)
            }
            _ => Arc::new(Plain::start(self.source.clone()).await?),
        })
    }

    async fn stats(&self) -> Result<QueueStats> {
        let (address, mut stats) = (self.address(), QueueStats::default());
        if !self.profile.is_described {
            return Ok(stats);
        }
        let counts = self.admin.describe(&address.entity()).await?.1.count_details;
        if address.is_dead_letters {
            (stats.ready, stats.delayed) = (counts.dead, Some(0));
        } else if self.is_bare_topic() {
            stats.delayed = counts.scheduled;
        } else {
            (stats.ready, stats.dead) = (counts.active, counts.dead);
            stats.delayed = match address.subscription {
                // They wait in the topic.
                Some(_) => self.admin.describe(&address.name).await?.1.count_details.scheduled,
                None => counts.scheduled,
            };
        }
        Ok(stats)
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        self.check_holds_messages()?;
        browse::peek(&self.source.entity, self.source.origin, from).await
    }

    async fn audience(&self) -> Result<Option<usize>> {
        if self.address().is_dead_letters {
            return Ok(Some(1));
        }
        // What we may not send reaches nobody, and that is better learnt at start-up.
        self.outlet().await?;
        Ok(match self.profile.kind {
            Some(Kind::Topic) if self.profile.is_described => {
                self.admin.describe(&self.address().name).await?.1.subscription_count
            }
            Some(Kind::Queue) => Some(1),
            _ => None,
        })
    }

    /// Even a topic's only subscription may have a rule that drops or changes the copy.
    async fn returns_copies(&self) -> Result<bool> {
        Ok(self.profile.kind == Some(Kind::Queue) && !self.address().is_dead_letters)
    }

    fn subscriber(&self) -> Option<Subscriber> {
        let Address { name, subscription, is_dead_letters } = self.address();
        let subscription = subscription.as_ref().filter(|_| !is_dead_letters)?;
        Some(Subscriber::new(name.to_lowercase(), subscription.to_lowercase()))
    }

    fn native_dead_letters(&self) -> Option<QueueSpec> {
        if self.address().is_dead_letters || self.is_bare_topic() {
            return None;
        }
        let target = self.profile.forwards_dead_letters_to.as_deref().filter(|it| !it.is_empty());
        Some(QueueSpec::new(match target.map(|target| (target, Url::parse(target))) {
            Some((_, Ok(url))) => url.path().trim_matches('/').to_owned(),
            Some((name, Err(_))) => name.to_owned(),
            None => self.address().entity() + DEAD_LETTERS,
        }))
    }

    fn source_name(&self) -> Option<String> {
        Some(self.address().entity().to_lowercase())
    }

    fn purge_time(&self) -> Duration {
        browse::PURGE_TIME
    }

    async fn purge(&self) -> Result<()> {
        let (began, stats) = (SystemTime::now(), self.stats().await?);
        // Begun anew, a purge would also take what has been sent since.
        self.purge_since(began, stats).await.map_err(|error| match error.kind() {
            ErrorKind::Throttled => {
                Error::new(ErrorKind::Unavailable, "only some are removed").with_source(error)
            }
            _ => error,
        })
    }

    async fn delete(&self) -> Result<()> {
        self.check_is_not_dead_letters()?;
        self.admin.delete(&self.address().entity()).await
    }
}
