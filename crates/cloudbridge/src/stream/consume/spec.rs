//! Merges a stream listener's layers of settings, and refuses what cannot work.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::stream::StreamLimits;

use super::StreamOptions;
use super::assignment::ShardFilter;
use crate::Result;
use crate::config::{Config, DurationSetting};
use crate::handler::{
    Context, DeadLetterPublisher, Erased, ListenerSettings, OnExhausted, Scope, Services, States,
};
use crate::queue::QueueRegistry;
use crate::queue::consume::plan::{DEFAULT_MAX_DELIVERIES, refuse, time};
use crate::queue::options::{ListenerOptions, Parts};
use crate::store::lock::{DEFAULT_LEASE, DEFAULT_REFRESH};
use crate::stream::{
    CheckpointMode, ConsumerGroup, GroupSettings, StartPosition, StreamClient, check_name,
};

/// As it was registered.
pub(crate) struct StreamListener {
    pub(crate) stream: String,
    pub(crate) options: StreamOptions,
    pub(crate) handler: Arc<Erased>,
}

/// With all layers of its settings merged.
pub(crate) struct ConsumerSpec {
    pub(crate) context: Context,
    pub(crate) settings: ListenerSettings,
    pub(super) group: ConsumerGroup,
    pub(crate) parts: Parts,
    pub(super) handler: Arc<Erased>,
    sharing: GroupSettings,
    dead_letter: Option<String>,
    /// Where `dead_letter` is found.
    queues: Arc<QueueRegistry>,
    /// As set for this stream. What all listeners share is about queues.
    on_exhausted: Option<OnExhausted>,
}

/// The settings of a group's member, with their defaults.
pub(super) struct ConsumerConfig {
    pub(super) scope: ShardFilter,
    pub(super) start: StartPosition,
    pub(super) spring_table: Option<String>,
    pub(super) checkpoint_mode: CheckpointMode,
    pub(super) checkpoint_interval: Duration,
    pub(super) records_limit: usize,
    pub(super) concurrency: u32,
    pub(super) max_deliveries: u32,
    pub(super) idle_between_polls: Duration,
    pub(super) consumer_backoff: Duration,
    pub(super) lease: Duration,
    pub(super) refresh: Duration,
    pub(super) auto_startup: bool,
    pub(super) handlers_shutdown: Duration,
    pub(super) checkpoints_shutdown: Duration,
}

impl StreamListener {
    /// `stream` is the one that it names, and `shared` has what all listeners share.
    pub(crate) fn spec(
        &self,
        stream: StreamClient,
        config: &Config,
        shared: &ListenerOptions,
        states: &States,
        services: &Arc<Services>,
        queues: &Arc<QueueRegistry>,
    ) -> Result<ConsumerSpec> {
        let Self { options, handler, .. } = self;
        let name = stream.name().to_owned();
        let configured = &stream.endpoint.settings;
        let own = options.settings.or(&configured.listener);

        let mut sharing = options.sharing.clone();
        sharing.group = sharing.group.map(|group| config.expand(&group)).transpose()?;
        let sharing = sharing.or(configured.group.clone());
        let (mut group, source) = match &sharing.group {
            Some(group) => (stream.group(group), format!("{name}:{group}")),
            None => (ConsumerGroup::anonymous(stream.clone()), name.clone()),
        };
        group.checkpoints = options.checkpoints.clone().unwrap_or(group.checkpoints);
        group.registry = options.registry.clone().unwrap_or(group.registry);

        let id = options.id.clone().unwrap_or(source);
        let dead_letters = [&options.dead_letter, &configured.dead_letter, &shared.dead_letter];
        Ok(ConsumerSpec {
            context: Context {
                scope: Scope::of_stream(
                    &id,
                    &name,
                    &stream.endpoint.spec,
                    sharing.group.as_deref(),
                ),
                probe: stream.endpoint.probe.of_listener(&id, sharing.group.clone(), None),
                listener: id,
                queue: name,
                services: services.clone(),
                states: states.clone(),
                has_envelopes: handler.needs.envelopes,
            },
            settings: own.or(&shared.settings).or(&ListenerSettings::defaults()),
            group,
            parts: options.parts.over(&shared.parts),
            handler: handler.clone(),
            sharing,
            dead_letter: dead_letters.into_iter().find_map(Clone::clone),
            queues: queues.clone(),
            on_exhausted: own.on_exhausted,
        })
    }
}

impl ConsumerSpec {
    pub(crate) fn check(&self) -> Result<()> {
        let sharing = &self.sharing;
        if let Err(wrong) = sharing.check() {
            return refuse(format!("{}: expected {}", wrong.key, wrong.expected));
        }
        check_name("group", &self.group.name)?;
        let (count, has_group) = (sharing.instance_count.unwrap_or(1), sharing.group.is_some());
        let (lease, refresh) = self.lease_and_refresh();
        let is_brokers = |name: &String| ["native", "none"].contains(&&*name.to_lowercase());
        let mistakes = [
            (sharing.instance_index >= Some(count), "instanceIndex must be below instanceCount"),
            (
                sharing.shard_id.is_some() && count > 1,
                "shardId contradicts instanceCount; remove one of them",
            ),
            (count > 1 && !has_group, "instanceCount divides a group's shards; set `group` too"),
            (
                sharing.spring_checkpoint_table.is_some() && !has_group,
                "Spring's checkpoints belong to a group; set `group` to the binder's",
            ),
            (
                refresh > lease / 6,
                "locks.refreshPeriod must be at most a sixth of locks.leaseDuration",
            ),
            (
                sharing.checkpoint_mode == Some(CheckpointMode::Manual)
                    && !self.handler.needs.checkpoints,
                "checkpointMode is manual, so the handler must take a `Checkpointer`",
            ),
            (
                self.dead_letter.as_ref().is_some_and(is_brokers),
                "a stream has no dead letters of its own; set `deadLetter` to a queue's name",
            ),
            (
                self.on_exhausted == Some(OnExhausted::DeadLetter)
                    && self.dead_letter.is_none()
                    && self.parts.publisher.is_none(),
                "`onExhausted: deadLetter` needs a place; set `deadLetter` to a queue's name",
            ),
        ];
        mistakes.into_iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, why)| refuse(why))
    }

    pub(super) fn config(&self, limits: &StreamLimits) -> ConsumerConfig {
        let sharing = self.sharing.clone();
        let or_seconds =
            |time: Option<DurationSetting>, usual| time.map_or(Duration::from_secs(usual), |t| t.0);
        let (lease, refresh) = self.lease_and_refresh();
        ConsumerConfig {
            scope: match (sharing.shard_id, sharing.instance_count) {
                (Some(shard), _) => ShardFilter::Shard(shard),
                (_, Some(count @ 2..)) => {
                    ShardFilter::Index { count, index: sharing.instance_index.unwrap_or(0) }
                }
                _ => ShardFilter::All,
            },
            start: sharing.shard_iterator_type.unwrap_or(match sharing.group {
                Some(_) => StartPosition::Earliest,
                None => StartPosition::Latest,
            }),
            spring_table: sharing.spring_checkpoint_table,
            checkpoint_mode: sharing.checkpoint_mode.unwrap_or_default(),
            checkpoint_interval: or_seconds(sharing.checkpoint_interval, 5),
            records_limit: sharing.records_limit.unwrap_or(10_000).min(limits.max_read_batch),
            concurrency: self.settings.concurrency.unwrap_or(1).try_into().unwrap_or(u32::MAX),
            max_deliveries: self.settings.max_deliveries.unwrap_or(DEFAULT_MAX_DELIVERIES),
            idle_between_polls: or_seconds(sharing.idle_between_polls, 1),
            consumer_backoff: or_seconds(sharing.consumer_backoff, 1),
            lease,
            refresh,
            auto_startup: self.settings.auto_startup.unwrap_or_default(),
            handlers_shutdown: time(self.settings.listener_shutdown_timeout),
            checkpoints_shutdown: time(self.settings.acknowledgement_shutdown_timeout),
        }
    }

    /// `None` if a record that has used up its attempts holds its shard.
    pub(super) async fn open_dead_letters(&self) -> Result<Option<Arc<dyn DeadLetterPublisher>>> {
        match (&self.parts.publisher, &self.dead_letter) {
            _ if self.on_exhausted == Some(OnExhausted::Hold) => Ok(None),
            (None, Some(name)) => {
                let queue = self.queues.queue(name);
                queue.check_keeps_for(&self.group.stream.endpoint.link)?;
                let opened = queue.endpoint.open_to_keep().await;
                opened.map_err(queue.endpoint.failed_to("open the dead-letter"))?;
                Ok(Some(Arc::new(queue)))
            }
            (publisher, _) => Ok(publisher.clone()),
        }
    }

    fn lease_and_refresh(&self) -> (Duration, Duration) {
        let locks = &self.sharing.locks;
        let lease = locks.lease_duration.map_or(DEFAULT_LEASE, |time| time.0);
        (lease, locks.refresh_period.map_or(DEFAULT_REFRESH.min(lease / 10), |time| time.0))
    }
}
