use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cloudbridge_core::queue::{
    Outgoing, Queue, QueueSpec, QueueStats, SubscribeOptions, Subscriber, Subscription,
};
use cloudbridge_core::{Capabilities, Error, ErrorKind, Result, async_trait, clock};

use super::acks::Acks;
use super::capabilities::{self, dead_letter_policy};
use super::client::Client;
use super::lookup::Found;
use super::names::Names;
use super::publish::Publisher;
use super::pull::Puller;
use super::recheck::{Ration, Recheck};
use super::rpc::api;
use super::subscription::PubSubSubscription;

/// A producer may have only the topic, and a listener only the subscription.
pub(super) struct PubSubQueue {
    client: Client,
    names: Names,
    /// The subscription as it was when the queue was opened, if it could be read.
    settings: Option<api::Subscription>,
    capabilities: Capabilities,
    /// The subscription is known to get all that is sent to our topic, unchanged.
    gets_all: bool,
    exists: Recheck,
    /// When it was last asked, the topic had no subscription, and kept no messages itself.
    drops_messages: AtomicBool,
    listings: Ration,
}

impl PubSubQueue {
    pub(super) async fn open(client: Client, names: Names, spec: &QueueSpec) -> Result<Self> {
        let (topic, subscription) = find(&client, &names).await?;
        let (name, mut drops_messages) = (&names.subscription, false);
        match (&subscription, topic.read()) {
            (Found::Read(known), Some(topic)) if known.topic != topic.name => {
                let (from, to) = (&known.topic, &topic.name);
                tracing::warn!("{name} receives from {from}, but this queue sends to {to}");
            }
            (Found::Unreadable(denial), _) => tracing::warn!(
                "taking {name} to keep messages for 7 days, to have no dead-letter policy, and to \
                 be ordered only if the configuration says so: {denial:#}"
            ),
            (Found::Read(known), _) if spec.dead_letters_of.is_some() && expires(known) => {
                tracing::warn!(
                    "Pub/Sub deletes {name} and its dead letters once it has been idle for long; \
                     update it with --expiration-period=never"
                );
            }
            (Found::Unusable(_), Some(topic)) if topic.message_retention_duration.is_none() => {
                drops_messages = has_no_subscription(&client, &topic.name).await?;
            }
            _ => {}
        }
        let settings = subscription.read().cloned();
        let gets_all = settings.as_ref().zip(topic.read()).is_some_and(|(known, topic)| {
            known.topic == topic.name
                && known.filter.is_empty()
                && known.message_transforms.is_empty()
                && topic.message_transforms.is_empty()
        });
        let is_emulator = client.address.is_emulator;
        let capabilities = capabilities::of(settings.as_ref(), spec.ordered, is_emulator);
        let (exists, drops_messages) = (Recheck::default(), drops_messages.into());
        let listings = Ration::default();
        Ok(Self {
            client,
            names,
            settings,
            capabilities,
            gets_all,
            exists,
            drops_messages,
            listings,
        })
    }

    /// Pub/Sub would confirm a send that nobody gets.
    async fn check_is_heard(&self, topic: &str) -> Result<()> {
        if self.drops_messages.load(Ordering::Relaxed) {
            if !self.listings.allows_one().await || has_no_subscription(&self.client, topic).await?
            {
                let problem = format!(
                    "{topic} has no subscription, so it would drop what it is sent; create one \
                     with `cloudbridge queue create`, or have the topic retain messages"
                );
                return Err(Error::new(ErrorKind::NotFound, problem));
            }
            self.drops_messages.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The subscription's topic, if that is known not to be the one that this queue sends to.
    fn other_topic(&self) -> Option<&str> {
        let attached = self.settings.as_ref().map(|known| known.topic.as_str());
        attached.filter(|attached| Some(*attached) != self.names.topic.as_deref())
    }

    /// Sending to a subscription's topic unasked would reach its other subscribers too.
    fn explain(&self, error: Error) -> Error {
        match self.other_topic().filter(|_| error.kind() == ErrorKind::NotFound) {
            Some(topic) => error.context(format_args!(
                "this names a subscription; to send to its topic, set `destination` to {topic} \
                 and `subscription` to {}",
                self.names.subscription
            )),
            None => error,
        }
    }

    fn topic(&self) -> Result<&str> {
        self.names.topic.as_deref().ok_or_else(|| self.explain(no_topic()))
    }
}

async fn has_no_subscription(client: &Client, topic: &str) -> Result<bool> {
    Ok(client.subscribers(topic).await?.is_some_and(|all| all.is_empty()))
}

fn expires(subscription: &api::Subscription) -> bool {
    subscription.expiration_policy.is_some_and(|policy| policy.ttl.is_some())
}

fn no_topic() -> Error {
    Error::new(ErrorKind::NotFound, "no topic is named")
}

/// Fails unless there is something to send to or to listen on.
async fn find(
    client: &Client,
    names: &Names,
) -> Result<(Found<api::Topic>, Found<api::Subscription>)> {
    let topic = async {
        match &names.topic {
            Some(topic) => client.topic(topic).await,
            None => Ok(Found::Unusable(no_topic())),
        }
    };
    let (topic, subscription) = tokio::try_join!(topic, client.subscription(&names.subscription))?;
    match (topic.usable(), subscription.usable()) {
        (_, Err(error)) if names.is_subscription_named && subscription.is_missing() => Err(error),
        (Err(first), Err(second)) if topic.is_missing() => Err(second.context(first)),
        (Err(first), Err(second)) => Err(first.context(second)),
        _ => Ok((topic, subscription)),
    }
}

fn check_pullable(subscription: &api::Subscription) -> Result<()> {
    let api::Subscription { push_config, bigquery_config, cloud_storage_config, .. } = subscription;
    let delivers_itself = push_config.as_ref().is_some_and(|push| !push.push_endpoint.is_empty())
        || bigquery_config.as_ref().is_some_and(|export| !export.table.is_empty())
        || cloud_storage_config.as_ref().is_some_and(|export| !export.bucket.is_empty());
    let problem = match (delivers_itself, subscription.detached) {
        (true, _) => "pushes or exports its messages",
        (_, true) => "is detached from its topic",
        _ => return Ok(()),
    };
    let problem = format!("{} {problem}; name a pull subscription", subscription.name);
    Err(Error::new(ErrorKind::Config, problem))
}

#[async_trait]
impl Queue for PubSubQueue {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        let topic = self.topic()?;
        self.check_is_heard(topic).await?;
        let results = Publisher { client: &self.client, topic }.send(&batch).await;
        Ok(results.into_iter().map(|sent| sent.map_err(|error| self.explain(error))).collect())
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        let found = self.client.subscription(&self.names.subscription).await?;
        found.usable().map_err(|error| match found.is_missing() {
            true => error.context(
                "create the subscription, or name another with cloud.queues.<name>.subscription",
            ),
            false => error,
        })?;
        found.read().map_or(Ok(()), check_pullable)?;
        let limits = &self.capabilities.limits;
        let lease = options.lease.unwrap_or(limits.default_lease);
        let subscription = self.names.subscription.clone();
        Ok(Arc::new(PubSubSubscription::new(Puller {
            acks: Acks { client: self.client.clone(), subscription },
            for_pulls: self.client.apart(),
            lease: lease.clamp(limits.min_lease, limits.max_lease),
            has_groups: found.read().is_none_or(|known| known.enable_message_ordering),
            answered: tokio::sync::Notify::new(),
        })))
    }

    /// Only Cloud Monitoring has counts, minutes late. So this tells only that the queue exists.
    async fn stats(&self) -> Result<QueueStats> {
        let check = async {
            match self.client.subscription(&self.names.subscription).await?.usable() {
                Ok(()) => Ok(()),
                Err(_) => find(&self.client, &self.names).await.map(drop),
            }
        };
        self.exists.run(check).await.map(|()| QueueStats::default())
    }

    async fn audience(&self) -> Result<Option<usize>> {
        let all = self.client.subscribers(self.topic()?).await.map_err(|e| self.explain(e))?;
        // A lone subscriber that is not this one must not pass for it.
        let is_stranger = |all: &[String]| matches!(all, [one] if *one != self.names.subscription);
        Ok(all.filter(|all| !is_stranger(all)).map(|all| all.len()))
    }

    async fn returns_copies(&self) -> Result<bool> {
        Ok(self.gets_all && self.audience().await? == Some(1))
    }

    fn subscriber(&self) -> Option<Subscriber> {
        let topic = self.other_topic().or(self.names.topic.as_deref())?;
        Some(Subscriber::new(topic, &self.names.subscription))
    }

    fn native_dead_letters(&self) -> Option<QueueSpec> {
        Some(QueueSpec::new(&dead_letter_policy(self.settings.as_ref()?)?.dead_letter_topic))
    }

    fn source_name(&self) -> Option<String> {
        self.names.subscription.rsplit('/').next().map(str::to_owned)
    }

    async fn purge(&self) -> Result<()> {
        let target = Some(api::seek_request::Target::Time(clock::now().into()));
        let subscription = self.names.subscription.clone();
        self.client.call(api::SeekRequest { subscription, target }).await.map(drop)
    }

    /// The topic goes too only if one name stands for both, and nobody else subscribes to it.
    async fn delete(&self) -> Result<()> {
        let subscription = self.names.subscription.clone();
        let deleted = self.client.call(api::DeleteSubscriptionRequest { subscription }).await;
        self.exists.forget().await;
        let is_ours = |topic: &&String| {
            !self.names.is_subscription_named
                && self.other_topic().is_none()
                && topic.split('/').nth(1) == self.names.subscription.split('/').nth(1)
        };
        let may_go_on = deleted.as_ref().err().is_none_or(|e| e.kind() == ErrorKind::NotFound);
        let Some(topic) = self.names.topic.as_ref().filter(is_ours).filter(|_| may_go_on) else {
            return deleted;
        };
        let subscribers = match self.client.subscribers(topic).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return deleted,
            subscribers => subscribers?,
        };
        // The listing can lag behind the deletion.
        if subscribers.is_some_and(|all| all.iter().all(|one| *one == self.names.subscription)) {
            return self.client.call(api::DeleteTopicRequest { topic: topic.clone() }).await;
        }
        let kept = format!("{topic} is kept, because others may subscribe to it");
        deleted.map_err(|_| Error::new(ErrorKind::Conflict, &kept))?;
        tracing::info!("{kept}");
        Ok(())
    }
}
