//! One listener on one stream: its parts, and its life from start-up to shutdown.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::clock;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use super::blueprint::{Blueprint, Plan};
use super::board::{Board, LOSS};
use super::listing::ShardMap;
use super::reader::Budget;
use super::roster::{Roster, Scope};
use super::{coordinator, drain};
use crate::handler::retry::Retries;
use crate::handler::running::Running;
use crate::handler::{
    Chain, Context, DeadLetterPublisher, Health, ListenerSettings, Order, Runner,
};
use crate::queue::consume::plan::{refuse, time};
use crate::store::lock::owner_name;
use crate::stream::{ConsumerGroup, Open, StartPosition};
use crate::support::{Status, lock};
use crate::{CancellationToken, Error, ErrorKind, Result, async_trait};

pub(crate) struct Consumer {
    /// As a member of its group.
    pub(super) name: String,
    pub(super) context: Arc<Context>,
    pub(super) plan: Plan,
    pub(super) group: ConsumerGroup,
    pub(super) stream: Arc<Open>,
    pub(super) shards: ShardMap,
    pub(super) runner: Runner,
    pub(super) retries: Retries,
    pub(super) dead_letters: Option<Arc<dyn DeadLetterPublisher>>,
    pub(super) slots: Semaphore,
    /// Threads, for a blocking handler.
    pub(super) workers: Option<Arc<Semaphore>>,
    pub(super) budget: Budget,
    pub(super) board: Board,
    /// Held from joining the group to the last handover, so that a resume waits for the pause.
    pub(super) membership: tokio::sync::Mutex<()>,
    /// Cancels handlers, when the time to shut down has run out.
    pub(super) overdue: CancellationToken,
    settings: ListenerSettings,
    state: Mutex<(Status, CancellationToken)>,
    coordinators: TaskTracker,
    closed: CancellationToken,
    runtime: Handle,
}

impl Consumer {
    /// Opens the stream, the group's stores and the dead-letter queue.
    pub(crate) async fn open(blueprint: Blueprint) -> Result<Arc<Self>> {
        let endpoint = blueprint.group.stream.endpoint.clone();
        let stream = endpoint.open().await.map_err(endpoint.failed_to("open"))?;
        let shards = ShardMap::open(stream.clone()).await.map_err(endpoint.failed_to("open"))?;
        let mut plan = blueprint.plan(stream.driver.limits());
        let dead_letters = blueprint.open_dead_letters().await?;

        let Blueprint { context, settings, group, parts, handler, .. } = blueprint;
        let runner = Runner {
            chain: Chain::open(&context, &settings, &parts, &handler, false).await?,
            batch: handler.needs.batches.then_some(Order::Whole),
            timeout: settings.handler_timeout.map(|written| written.0),
            is_manual: false,
        };
        let start = settle_start(&plan, &group, &stream, &shards).await;
        plan.start = start.map_err(endpoint.failed_to("listen to"))?;
        Ok(Arc::new(Self {
            name: owner_name(),
            retries: Retries::new(&settings, parts.retry_policy),
            slots: Semaphore::new(plan.concurrency as usize),
            workers: handler.needs.blocks.then(|| context.cloud.workers()),
            budget: Budget::new(
                settings.max_buffered_bytes.unwrap_or_default(),
                stream.driver.limits(),
            ),
            context: Arc::new(context),
            board: Board::default(),
            membership: Default::default(),
            overdue: CancellationToken::new(),
            state: Mutex::new((Status::Paused, CancellationToken::new())),
            coordinators: TaskTracker::new(),
            closed: CancellationToken::new(),
            runtime: Handle::current(),
            plan,
            group,
            stream,
            shards,
            runner,
            dead_letters,
            settings,
        }))
    }

    pub(super) fn report_loss(&self, shard: &str) {
        if self.board.note_loss(shard) {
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

    fn status(&self) -> Status {
        lock(&self.state).0
    }
}

/// Checks the start against the stream, and that each store can be read. `LATEST` becomes a time
/// that the whole group shares, so that no shard has a gap however late it is first read.
async fn settle_start(
    plan: &Plan,
    group: &ConsumerGroup,
    stream: &Open,
    shards: &ShardMap,
) -> Result<StartPosition> {
    let (listing, register) = (shards.current(), group.roster());
    let some_shard = listing.shards.first().map_or("", |shard| &shard.id);
    let mut stored = register.read::<Roster>().await?;
    group.load(some_shard).await?;
    if let Some(table) = &plan.spring_table {
        group.spring_checkpoint(table, some_shard).await?;
    }

    let is_one_shard = matches!(plan.scope, Scope::Shard(_)) || listing.shards.len() == 1;
    match (&plan.start, &plan.scope) {
        (_, Scope::Shard(id)) if listing.get(id).is_none() => {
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
            let (roster, version) = stored.unzip();
            let mut roster = roster.unwrap_or_default();
            if let Some(millis) = roster.latest {
                return Ok(StartPosition::Since(clock::from_epoch_millis(millis)));
            }
            roster.latest = Some(clock::epoch_millis(stream.driver.present().await?));
            register.write(&roster, version).await?;
            stored = register.read().await?;
        },
        (start, _) => Ok(start.clone()),
    }
}

#[async_trait]
impl Running for Consumer {
    fn context(&self) -> &Context {
        &self.context
    }

    fn runtime(&self) -> &Handle {
        &self.runtime
    }

    fn starts_by_itself(&self) -> bool {
        self.settings.auto_startup.unwrap_or_default()
    }

    fn health(&self) -> Health {
        self.board.health(&self.context, self.status())
    }

    fn resume(self: Arc<Self>) {
        let mut state = lock(&self.state);
        if state.0 == Status::Paused {
            *state = (Status::Running, CancellationToken::new());
            let coordinator = coordinator::run(self.clone(), state.1.clone());
            let coordinator = self.closed.clone().run_until_cancelled_owned(coordinator);
            self.coordinators.spawn_on(coordinator, &self.runtime);
            let (listener, group, member) = (self.id(), &self.group.name, &self.name);
            tracing::info!(listener, group, member, "listening to {}", self.group.stream.endpoint);
        }
    }

    fn halt(&self, status: Status) {
        let mut state = lock(&self.state);
        if matches!(state.0, Status::Running | Status::Paused) {
            self.board.notes().unsaved = None;
            state.0 = status;
            state.1.cancel();
        }
    }

    fn received_if_idle(&self) -> Option<u64> {
        let notes = self.board.notes();
        let is_idle = notes.shards.values().all(|it| it.pending == 0 || it.hold.is_some());
        is_idle.then_some(notes.totals.acknowledged)
    }

    async fn is_empty(&self, since: Instant) -> Result<bool> {
        if self.status() != Status::Running {
            return Ok(true);
        }
        drain::is_drained(self, since).await.map_err(self.group.stream.endpoint.failed_to("drain"))
    }

    async fn shut_down(&self) -> Result<()> {
        let ends_within = async |limit: Duration| timeout(limit, self.coordinators.wait()).await;
        let (listener, stream) = (self.id(), &self.context.queue);
        self.coordinators.close();
        let mut ended = ends_within(time(self.settings.listener_shutdown_timeout)).await;
        if ended.is_err() {
            tracing::warn!(
                listener,
                stream,
                "listenerShutdownTimeout has passed, so what still runs is cancelled"
            );
            self.overdue.cancel();
            ended = ends_within(time(self.settings.acknowledgement_shutdown_timeout)).await;
        }
        self.closed.cancel();
        lock(&self.state).0 = Status::Stopped;
        tracing::info!(listener, stream, "stopped");

        let late = "its shards were not handed over within acknowledgementShutdownTimeout";
        let late = ended.err().map(|_| Error::new(ErrorKind::Timeout, late));
        late.or(self.board.notes().unsaved.take()).map_or(Ok(()), |error| {
            let error = error.context("records since the last checkpoints will be handled again");
            Err(self.group.stream.endpoint.failed_to("cleanly stop listening to")(error))
        })
    }
}
