//! What an entity is like: from its description, or else from what its links give away.

use std::time::Duration;

use cloudbridge_core::{AttemptStorage, Capabilities, Error, ErrorKind, Result, Support, clock};

use super::address::Address;
use super::admin::{Admin, is_closed, is_unreachable};
use super::description::{Kind, MAX_LOCK, MIN_LOCK, USUAL_LOCK};
use super::entity::Entity;
use super::message::{MAX_ID_BYTES, Origin};
use super::types::TYPES_HEADER;
use crate::AzureQueueConfig;

/// Of the Standard tier, for an identity that may not open the link that would tell.
const USUAL_MAX_BYTES: usize = 256 << 10;
const USUAL_DELIVERY_COUNT: u32 = 10;
/// Also on a queue that takes larger messages.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH: usize = 100;
/// A message's ids, schedule and framing.
const OVERHEAD_BYTES: usize = 512;
/// The service's 32 KiB for one property, less its framing.
const MAX_HEADER_BYTES: usize = 32_000;

#[derive(Default)]
pub(super) struct Profile {
    /// Whether its description can be read, and so its counts.
    pub(super) is_described: bool,
    /// Of the queue or topic, if that can be told.
    pub(super) kind: Option<Kind>,
    pub(super) forwards_dead_letters_to: Option<String>,
    pub(super) is_partitioned: bool,
    /// Of a topic.
    pub(super) subscription_count: Option<usize>,
    /// Why a receiver was refused, if that was the only sign of the entity. It may then be missing.
    pub(super) refusal: Option<Error>,
    has_sessions: bool,
    detects_duplicates: bool,
    lock: Option<Duration>,
    delivery_limit: Option<u32>,
}

impl Profile {
    /// `ordered` and `config` are what to believe where the service will not say.
    pub(super) async fn find(
        entity: &Entity,
        admin: &Admin,
        ordered: bool,
        config: &AzureQueueConfig,
    ) -> Result<Self> {
        let (describe, blockage) = (|| Self::describe(entity, admin, ordered), admin.blockage());
        let closed = match blockage.clone() {
            Some(error) => error,
            None => match describe().await {
                Err(error) if is_closed(&error) || is_unreachable(&error) => error,
                described => return described,
            },
        };
        let mut profile = Self::probe(entity, ordered).await?;
        // AMQP gets through, so either the network has come back or only this port is blocked.
        if blockage.is_none() && is_unreachable(&closed) {
            match describe().await {
                Err(error) if is_unreachable(&error) => admin.note_blockage(error),
                Err(error) if is_closed(&error) => {}
                described => return described,
            }
        }
        profile.detects_duplicates = config.duplicate_detection.unwrap_or(false);
        profile.lock = config.lock_seconds.map(Duration::from_secs);
        profile.delivery_limit = Some(config.max_delivery_count.unwrap_or(USUAL_DELIVERY_COUNT));
        tracing::warn!(
            duplicate_detection = profile.detects_duplicates,
            max_delivery_count = profile.delivery_limit,
            "cannot read the settings of {:?}, so it has no counts and these are assumed; state \
             them under cloud.queues.<name>.azure if they are wrong: {closed}",
            entity.address.source()
        );
        Ok(profile)
    }

    /// What a receiver's link gives away.
    async fn probe(entity: &Entity, ordered: bool) -> Result<Self> {
        let Address { subscription, is_dead_letters, .. } = &entity.address;
        let may_be_topic = subscription.is_none() && !is_dead_letters;
        let error = match entity.has_sessions().await {
            Ok(has_sessions) => {
                let kind = Some(if subscription.is_some() { Kind::Topic } else { Kind::Queue });
                return Ok(Self { kind, has_sessions, ..Self::default() });
            }
            Err(error) => error,
        };
        // To a receiver, a topic is not found. A sending link tells it from what is missing.
        let is_missing = error.kind() == ErrorKind::NotFound;
        if error.is_retryable() || is_missing && !may_be_topic {
            return Err(error);
        }
        let kind = is_missing.then_some(Kind::Topic);
        Ok(Self { kind, has_sessions: ordered, refusal: Some(error), ..Self::default() })
    }

    async fn describe(entity: &Entity, admin: &Admin, ordered: bool) -> Result<Self> {
        let address = &entity.address;
        let (kind, mut description) = admin.describe(&address.name).await?;
        let detects_duplicates = description.requires_duplicate_detection;
        let (is_partitioned, subscription_count) =
            (description.enable_partitioning, description.subscription_count);
        match (kind, &address.subscription) {
            (Kind::Topic, Some(_)) => description = admin.describe(&address.entity()).await?.1,
            // Each subscription decides for itself, and needs only that messages have a group.
            (Kind::Topic, None) => description.requires_session = ordered,
            (_, Some(_)) => {
                let problem = "it is a queue, and only a topic has subscriptions";
                return Err(Error::new(ErrorKind::Config, problem));
            }
            (_, None) => {}
        }
        Ok(Self {
            is_described: true,
            kind: Some(kind),
            is_partitioned,
            subscription_count,
            refusal: None,
            has_sessions: description.requires_session,
            detects_duplicates,
            lock: description.lock(),
            delivery_limit: description.max_delivery_count,
            forwards_dead_letters_to: description.forward_dead_lettered_messages_to,
        })
    }

    pub(super) fn origin(&self, entity: &Entity) -> Origin {
        match (entity.address.is_dead_letters, self.has_sessions) {
            (true, _) => Origin::DeadLetters,
            (false, true) => Origin::Sessions,
            (false, false) => Origin::Plain,
        }
    }

    pub(super) fn capabilities(&self, origin: Origin, max_bytes: Option<usize>) -> Capabilities {
        let native_if = |is_native| if is_native { Support::Native } else { Support::Unsupported };
        let is_live = origin != Origin::DeadLetters;
        let mut capabilities = Capabilities::default();
        // A scheduled message joins its session only when it is due, so later ones would overtake.
        capabilities.delay = native_if(origin == Origin::Plain);
        capabilities.ordering = native_if(origin == Origin::Sessions);
        capabilities.deduplication = native_if(self.detects_duplicates);
        // With one id for all its tries, a send whose answer was lost is stored once.
        capabilities.requires_deduplication_id = self.detects_duplicates;
        capabilities.may_deduplicate = !self.is_described;
        capabilities.has_babelqueue_peers = true;
        capabilities.dead_letter = native_if(is_live);
        // Each peek is answered by one partition, so paging by sequence number would skip others.
        capabilities.peek = native_if(!self.is_partitioned);
        capabilities.counts_deliveries = is_live;
        capabilities.uncounted_release = true;
        if origin == Origin::Sessions {
            capabilities.attempts = AttemptStorage::InPlace;
        }
        capabilities.interruptible_receive = true;

        let (limits, max_bytes) = (&mut capabilities.limits, max_bytes.unwrap_or(USUAL_MAX_BYTES));
        limits.max_message_bytes = max_bytes.saturating_sub(OVERHEAD_BYTES);
        limits.header_overhead = 10;
        limits.types_header = Some(TYPES_HEADER);
        limits.accepts_header =
            |name, value| !name.is_empty() && name.len() + value.len() <= MAX_HEADER_BYTES;
        limits.accepts_id = |id| id.len() <= MAX_ID_BYTES && !id.contains(char::is_control);
        limits.max_send_batch = MAX_BATCH;
        limits.max_send_bytes =
            max_bytes.min(MAX_BATCH_BYTES).saturating_sub((MAX_BATCH + 1) * OVERHEAD_BYTES);
        limits.max_receive_batch = MAX_BATCH;
        limits.max_receive_wait = Duration::from_secs(60);
        limits.quiet_time = Duration::from_secs(1);
        limits.max_settle_batch = MAX_BATCH;
        // `retention` stays unset: a time to live starts only when the message is due.
        limits.max_delay = if origin == Origin::Plain { clock::FOREVER } else { Duration::ZERO };
        limits.min_lease = self.lock.unwrap_or(MIN_LOCK);
        limits.default_lease = self.lock.unwrap_or(USUAL_LOCK);
        limits.max_lease = self.lock.unwrap_or(MAX_LOCK);
        limits.delivery_limit = self.delivery_limit.filter(|_| is_live);
        capabilities
    }
}
