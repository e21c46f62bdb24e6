//! One listener on one stream: the parts that its shards share, and their start-up.

use std::sync::Arc;

use cloudbridge_core::clock;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::assignment::{Assignment, ShardFilter};
use super::listing::ShardCache;
use super::reader::Budget;
use super::spec::{ConsumerConfig, ConsumerSpec};
use super::state::{LOSS, SharedState};
use super::{coordinator, drain};
use crate::handler::running::Running;
use crate::handler::{
    Chain, Context, DeadLetterPublisher, Exhaustion, Health, Order, Retries, Runner,
};
use crate::queue::consume::plan::refuse;
use crate::store::lock::owner_name;
use crate::stream::{ConsumerGroup, Open, StartPosition};
use crate::support::Lifecycle;
use crate::{CancellationToken, Error, ErrorKind, Result, async_trait};

pub(crate) struct Consumer {
    /// As a member of its group.
    pub(super) name: String,
    pub(super) context: Arc<Context>,
    pub(super) config: ConsumerConfig,
    pub(super) group: ConsumerGroup,
    pub(super) stream: Arc<Open>,
    pub(super) shards: ShardCache,
    pub(super) runner: Runner,
    pub(super) retries: Retries,
    pub(super) dead_letters: Option<Arc<dyn DeadLetterPublisher>>,
    pub(super) slots: Semaphore,
    /// Threads, for a blocking handler.
    pub(super) workers: Option<Arc<Semaphore>>,
    pub(super) budget: Budget,
    pub(super) state: SharedState,
    pub(super) lifecycle: Lifecycle,
    /// Cancels handlers, when the time to shut down has run out.
    pub(super) overdue: CancellationToken,
}

impl Consumer {
    /// Opens the stream, the group's stores and the dead-letter queue. It begins paused.
    pub(crate) async fn open(spec: ConsumerSpec) -> Result<Arc<Self>> {
        let endpoint = spec.group.stream.endpoint.clone();
        let stream = endpoint.open().await.map_err(endpoint.failed_to("open"))?;
        let shards = ShardCache::open(stream.clone()).await.map_err(endpoint.failed_to("open"))?;
        let mut config = spec.config(stream.driver.limits());
        let dead_letters = spec.open_dead_letters().await?;

        let ConsumerSpec { context, settings, group, parts, handler, .. } = spec;
        let runner = Runner {
            chain: Chain::open(&context, &settings, &parts.middleware, &handler, false).await?,
            batch: handler.needs.batches.then_some(Order::Whole),
            timeout: settings.handler_timeout.map(|written| written.0),
            is_manual: false,
        };
        let start = resolve_start(&config, &group, &stream, &shards).await;
        config.start = start.map_err(endpoint.failed_to("listen to"))?;
        let mut retries = Retries::new(&settings, parts.retry_policy);
        if dead_letters.is_none() {
            retries.exhaustion = Exhaustion::Hold;
        }
        let (lifecycle, owner) = Lifecycle::new();
        let consumer = Arc::new(Self {
            name: owner_name(),
            retries,
            slots: Semaphore::new(config.concurrency as usize),
            workers: handler.needs.blocks.then(|| context.services.threads.clone()),
            budget: Budget::new(
                settings.max_buffered_bytes.unwrap_or_default(),
                stream.driver.limits(),
            ),
            context: Arc::new(context),
            state: SharedState::default(),
            overdue: CancellationToken::new(),
            lifecycle,
            config,
            group,
            stream,
            shards,
            runner,
            dead_letters,
        });
        tokio::spawn(coordinator::run(consumer.clone(), owner));
        Ok(consumer)
    }

    pub(super) fn report_loss(&self, shard: &str) {
        if self.state.record_loss(shard) {
            tracing::error!(listener = self.id(), stream = self.context.queue, shard, "{LOSS}");
        }
    }

    /// Creates the stream again if it is gone. A read fails in the same way when only its shard is.
    pub(super) async fn restore_after(&self, error: &Error) {
        if error.kind() == ErrorKind::NotFound
            && let Err(error) = self.shards.fresh().await
        {
            self.group.stream.endpoint.restore_after(&error).await;
        }
    }
}

/// Checks the start against the stream, and that each store can be read. `LATEST` becomes a time
/// that the whole group shares, so that no shard has a gap however late it is first read.
async fn resolve_start(
    config: &ConsumerConfig,
    group: &ConsumerGroup,
    stream: &Open,
    shards: &ShardCache,
) -> Result<StartPosition> {
    let (listing, key) = (shards.current(), group.assignment_key());
    let some_shard = listing.shards.first().map_or("", |shard| &shard.id);
    let mut stored = key.read::<Assignment>().await?;
    group.load(some_shard).await?;
    if let Some(table) = &config.spring_table {
        group.spring_checkpoint(table, some_shard).await?;
    }

    let is_one_shard = matches!(config.scope, ShardFilter::Shard(_)) || listing.shards.len() == 1;
    match (&config.start, &config.scope) {
        (_, ShardFilter::Shard(id)) if listing.get(id).is_none() => {
            refuse(format!("it has no shard {id:?}; an id looks like {some_shard:?}"))
        }
        (start, _) if start.position().is_some() && !is_one_shard => match stored {
            // The stream has been resharded since the group began, or the group has been widened.
            Some(_) => Ok(StartPosition::Earliest),
            None => {
                refuse("a sequence number belongs to one shard; set shardId, or start at a time")
            }
        },
        (StartPosition::Since(time), _) if *time > stream.driver.present().await? => {
            refuse("the time to start at is in the future")
        }
        (StartPosition::Latest, _) => loop {
            let (assignment, version) = stored.unzip();
            let mut assignment = assignment.unwrap_or_default();
            if let Some(millis) = assignment.latest {
                return Ok(StartPosition::Since(clock::from_epoch_millis(millis)));
            }
            assignment.latest = Some(clock::epoch_millis(stream.driver.present().await?));
            key.write(&assignment, version).await?;
            stored = key.read().await?;
        },
        (start, _) => Ok(start.clone()),
    }
}

#[async_trait]
impl Running for Consumer {
    fn context(&self) -> &Context {
        &self.context
    }

    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    fn starts_by_itself(&self) -> bool {
        self.config.auto_startup
    }

    fn health(&self) -> Health {
        self.state.health(&self.context, self.lifecycle.status())
    }

    fn received_if_idle(&self) -> Option<u64> {
        let state = self.state.lock();
        let is_idle = state.shards.values().all(|it| it.pending == 0 || it.blocked.is_some());
        is_idle.then_some(state.totals.acknowledged)
    }

    async fn is_empty(&self, since: Instant) -> Result<bool> {
        drain::is_drained(self, since).await.map_err(self.group.stream.endpoint.failed_to("drain"))
    }
}
