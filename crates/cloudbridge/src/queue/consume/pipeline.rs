//! One listener on one queue: its parts, and its life from start-up to shutdown.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::clock;
use cloudbridge_core::queue::{SubscribeOptions, Subscriber};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::ack::AckStage;
use super::dispatch::{Lanes, Slots, usual_sink};
use super::ledger::{Book, Ledger};
use super::plan::{Plan, Wishes};
use super::settler::{Broker, Settler};
use super::{BackPressure, Sink, lease, source};
use crate::handler::dead_letter::{Destination, Neighbour};
use crate::handler::options::Parts;
use crate::handler::retry::Retries;
use crate::handler::running::Running;
use crate::handler::{AckMode, Chain, Context, Erased, Health, ListenerSettings, Order, Runner};
use crate::queue::DeadLetterRoute;
use crate::support::{Lifecycle, LifecycleOwner, Status, lock};
use crate::{CancellationToken, Error, ErrorKind, QueueClient, Result, async_trait};

/// A listener for one of its queues, with all layers of settings merged.
pub(crate) struct Blueprint {
    pub(crate) context: Context,
    pub(crate) queue: QueueClient,
    pub(crate) settings: ListenerSettings,
    pub(crate) dead_letter: Option<String>,
    pub(crate) parts: Parts,
    pub(crate) handler: Arc<Erased>,
}

pub(crate) struct Pipeline {
    pub(crate) queue: QueueClient,
    pub(crate) subscriber: Option<Subscriber>,
    pub(crate) broker: Arc<Broker>,
    pub(crate) back_pressure: Vec<Arc<dyn BackPressure>>,
    pub(crate) sink: Arc<dyn Sink>,
    pub(crate) lanes: Lanes,
    pub(crate) slots: Slots,
    pub(crate) runner: Runner,
    pub(crate) retries: Retries,
    pub(crate) dead_letters: Destination,
    pub(crate) acks: AckStage,
    pub(crate) settler: Settler,
    numbers: AtomicU64,
    lifecycle: Lifecycle,
    state: Mutex<State>,
    sources: TaskTracker,
    /// Ends lease renewal, and any poll that has outlasted the shutdown.
    closed: CancellationToken,
}

struct State {
    status: Status,
    /// Cancelled unless it is running.
    intake: CancellationToken,
    /// The source outlasts a halt while it has polls out, and a resume takes it up again.
    has_source: bool,
}

impl Pipeline {
    /// Opens the queue and its dead-letter queue, and subscribes. The pipeline is paused.
    pub(crate) async fn open(blueprint: Blueprint) -> Result<Arc<Self>> {
        let Blueprint { context, queue, settings, dead_letter, parts, handler } = blueprint;
        let endpoint = &queue.endpoint;
        if context.has_envelopes {
            endpoint.expect_envelopes();
        }
        let open = endpoint.open().await.map_err(endpoint.failed_to("open"))?;

        let retries = Retries::new(&settings, parts.retry_policy.clone());
        let wishes = Wishes {
            settings: &settings,
            parts: &parts,
            needs: &handler.needs,
            messaging: &context.cloud.config().settings.messaging,
            max_attempts: retries.max_attempts,
        };
        let plan =
            Plan::new(&wishes, open.capabilities()).map_err(endpoint.failed_to("listen to"))?;
        let dead_letters = match &parts.publisher {
            _ if plan.acks.mode == AckMode::Always => Destination::Nowhere,
            Some(publisher) => Destination::Publisher(publisher.clone()),
            None => open_dead_letters(&queue, dead_letter.as_deref()).await?,
        };

        let keeps_poison = plan.capabilities.keeps_poison;
        let order = if plan.ordered { Order::ByGroup } else { Order::None };
        let runner = Runner {
            chain: Chain::open(&context, &settings, &parts, &handler, keeps_poison).await?,
            batch: plan.intake.batch.map(|_| order),
            timeout: plan.handler_timeout,
            is_manual: plan.acks.mode == AckMode::Manual,
        };

        let options = SubscribeOptions::new(plan.visibility);
        let subscription = endpoint.subscribe(&options, &context.probe).await;
        let subscription = subscription.map_err(endpoint.failed_to("subscribe to"))?;
        for warning in &plan.warnings {
            tracing::warn!(listener = context.listener, queue = context.queue, "{warning}");
        }

        let workers = handler.needs.blocks.then(|| context.cloud.workers());
        let broker = Arc::new(Broker {
            subscription,
            context: Arc::new(context),
            plan,
            ledger: Ledger::default(),
        });
        let settler = Settler::new(broker.clone(), parts.ack_callbacks.clone());
        let closed = CancellationToken::new();
        tokio::spawn(
            closed.clone().run_until_cancelled_owned(lease::keep(broker.clone(), settler.clone())),
        );
        let (lifecycle, owner) = Lifecycle::new();
        let pipeline = Arc::new(Self {
            lifecycle,
            runner,
            back_pressure: parts.back_pressure,
            sink: parts.sink.unwrap_or_else(|| usual_sink(&broker.plan)),
            lanes: Lanes::default(),
            slots: Slots::new(broker.clone(), workers),
            acks: AckStage::new(parts.ack_processor, broker.clone(), settler.clone()),
            numbers: AtomicU64::new(0),
            state: Mutex::new(State {
                status: Status::Paused,
                intake: CancellationToken::new(),
                has_source: false,
            }),
            sources: TaskTracker::new(),
            subscriber: open.driver.subscriber(),
            queue,
            broker,
            retries,
            dead_letters,
            settler,
            closed,
        });
        tokio::spawn(pipeline.clone().follow_status(owner));
        Ok(pipeline)
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.broker.plan
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.broker.ledger
    }

    pub(crate) fn context(&self) -> &Context {
        &self.broker.context
    }

    /// The first of `count` numbers that are not given out again, for polls and ledger keys.
    pub(crate) fn next_numbers(&self, count: u64) -> u64 {
        self.numbers.fetch_add(count, Ordering::Relaxed)
    }

    /// For a source that has been halted: the token to go on with, or `None` if it is to end.
    pub(crate) fn latest_intake(&self, has_polls: bool) -> Option<CancellationToken> {
        let mut state = lock(&self.state);
        if has_polls || state.status == Status::Running {
            return Some(state.intake.clone());
        }
        state.has_source = false;
        self.settler.stop_withholding(Duration::ZERO);
        None
    }

    /// Waits for `condition`, and meanwhile lets no acknowledgement wait for a batch.
    pub(crate) async fn flush_until(&self, condition: impl Fn(&Book) -> bool) {
        loop {
            let changed = self.ledger().changed();
            self.acks.flush();
            if self.ledger().read(&condition) {
                return;
            }
            changed.await;
        }
    }
}

#[async_trait]
impl Running for Pipeline {
    fn context(&self) -> &Context {
        Pipeline::context(self)
    }

    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    fn starts_by_itself(&self) -> bool {
        self.plan().auto_startup
    }

    fn health(&self) -> Health {
        Health::read(&self.broker, self.lifecycle.status())
    }

    fn set_draining(&self, is_draining: bool) {
        self.ledger().write(|book| match is_draining {
            true => book.drainers += 1,
            false => book.drainers -= 1,
        });
    }

    fn received_if_idle(&self) -> Option<u64> {
        self.ledger().read(|book| (!book.has_work()).then_some(book.totals.received))
    }

    async fn is_empty(&self, _since: Instant) -> Result<bool> {
        self.flush_until(|book| book.is_empty() || book.has_work()).await;
        let (counted, capabilities) = (self.queue.own_stats().await?, &self.plan().capabilities);
        // Counts that lag can be 0 while messages wait, so polls have to agree with them.
        let is_sure = capabilities.exact_stats
            || self.ledger().read(|book| book.has_been_quiet(capabilities.limits.quiet_time));
        Ok(counted.total() == 0 && is_sure)
    }
}

impl Pipeline {
    async fn follow_status(self: Arc<Self>, mut owner: LifecycleOwner) {
        loop {
            match owner.changed().await {
                Status::Running => {
                    self.halt(Status::Paused);
                    self.clone().resume();
                }
                Status::Paused => self.halt(Status::Paused),
                _ => break,
            }
        }
        self.halt(Status::Stopping);
        owner.finish(self.shut_down().await);
    }

    fn resume(self: Arc<Self>) {
        let mut state = lock(&self.state);
        if state.status == Status::Paused {
            (state.status, state.intake) = (Status::Running, CancellationToken::new());
            if std::mem::replace(&mut state.has_source, true) {
                self.settler.stop_withholding(Duration::ZERO);
            } else {
                let source = source::run(self.clone(), state.intake.clone());
                self.sources.spawn_on(
                    self.closed.clone().run_until_cancelled_owned(source),
                    &self.settler.runtime,
                );
            }
            let (listener, concurrency) =
                (&self.context().listener, self.plan().intake.concurrency);
            tracing::info!(listener, concurrency, "listening to {}", self.queue.endpoint);
        }
    }

    fn halt(&self, status: Status) {
        let mut state = lock(&self.state);
        if matches!(state.status, Status::Running | Status::Paused) {
            state.status = status;
            if state.has_source {
                self.settler.withhold();
            }
            state.intake.cancel();
            self.settler.release_unstarted();
            self.acks.flush();
        }
    }

    async fn shut_down(&self) -> Result<()> {
        let (plan, ledger) = (self.plan(), self.ledger());
        let Context { listener, queue, .. } = self.context();
        self.sources.close();
        let handlers_ended = async {
            self.flush_until(|book| !book.has_work()).await;
            self.sources.wait().await;
        };
        if timeout(plan.handlers_shutdown, handlers_ended).await.is_err() {
            tracing::warn!(
                listener,
                queue,
                "listenerShutdownTimeout has passed, so what still runs is cancelled"
            );
            let stops: Vec<_> =
                ledger.read(|book| book.entries().map(|entry| entry.held.stop.clone()).collect());
            stops.iter().for_each(CancellationToken::cancel);
        }
        if lock(&self.state).has_source {
            let polls_left = plan.intake.poll_wait.saturating_sub(plan.handlers_shutdown);
            self.settler.stop_withholding(polls_left);
        }

        let deadline = clock::after(plan.acks_shutdown);
        let settled = timeout_at(deadline, self.flush_until(Book::is_empty)).await;
        self.closed.cancel();
        let closed = timeout_at(deadline, self.broker.subscription.close()).await;
        lock(&self.state).status = Status::Stopped;
        tracing::info!(listener, queue, "stopped");

        let timed_out = |problem: String| Err(Error::new(ErrorKind::Timeout, problem));
        let result = match (settled, closed) {
            (Err(_), _) => timed_out(format!(
                "{} messages were not settled within acknowledgementShutdownTimeout, \
                 and return when their leases end",
                ledger.read(Book::len)
            )),
            (_, Err(_)) => timed_out("the subscription did not close in time".to_owned()),
            (_, Ok(closed)) => closed,
        };
        result.map_err(self.queue.endpoint.failed_to("cleanly stop listening to"))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

async fn open_dead_letters(queue: &QueueClient, chosen: Option<&str>) -> Result<Destination> {
    Ok(match queue.dead_letter_route(chosen).await? {
        DeadLetterRoute::Native => Destination::Native,
        DeadLetterRoute::LeftToBroker => {
            queue.check_native_dead_letters().await?;
            Destination::LeftToBroker
        }
        DeadLetterRoute::Queue(dead_letters) => {
            let endpoint = &dead_letters.endpoint;
            endpoint.open_to_keep().await.map_err(endpoint.failed_to("open the dead-letter"))?;
            match Neighbour::of(queue, &dead_letters).await? {
                Some(neighbour) => Destination::Neighbour(neighbour),
                None => Destination::Queue(dead_letters),
            }
        }
    })
}
