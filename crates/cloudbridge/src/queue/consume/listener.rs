//! One listener on one queue: its start-up, and what its handle can ask of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cloudbridge_core::queue::SubscribeOptions;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Shared;
use super::adapters::{AckAdapter, AckProcessor, BatchedAcks, SinkAdapter};
use super::calls::Calls;
use super::core::{Core, Event, PARALLEL_CALLS};
use super::dead_letters::Destination;
use super::plan::{Plan, PlanInputs};
use super::pump::Pump;
use super::workers::Workers;
use crate::handler::running::Running;
use crate::handler::{
    AckMode, Chain, Context, Erased, Exhaustion, Health, ListenerSettings, Order, Retries, Runner,
};
use crate::queue::options::Parts;
use crate::support::{Lifecycle, lock};
use crate::{QueueClient, Result, async_trait};

/// A listener for one of its queues, with all layers of settings merged.
pub(crate) struct ListenerSpec {
    pub(crate) context: Context,
    pub(crate) queue: QueueClient,
    pub(crate) settings: ListenerSettings,
    pub(crate) dead_letter: Option<String>,
    pub(crate) parts: Parts,
    pub(crate) handler: Arc<Erased>,
}

pub(crate) struct QueueListener {
    shared: Arc<Shared>,
    calls: Arc<Calls>,
}

impl QueueListener {
    /// Opens the queue and its dead-letter queue, and subscribes. The listener is paused.
    pub(crate) async fn open(spec: ListenerSpec) -> Result<Arc<Self>> {
        let ListenerSpec { context, queue, settings, dead_letter, parts, handler } = spec;
        let endpoint = &queue.endpoint;
        if context.has_envelopes {
            endpoint.expect_envelopes();
        }
        let open = endpoint.open().await.map_err(endpoint.failed_to("open"))?;

        let mut retries = Retries::new(&settings, parts.retry_policy.clone());
        let inputs = PlanInputs {
            settings: &settings,
            parts: &parts,
            needs: &handler.needs,
            messaging: &queue.registry.messaging,
            max_attempts: retries.max_attempts,
        };
        let mut plan =
            Plan::new(&inputs, open.capabilities()).map_err(endpoint.failed_to("listen to"))?;
        let dead_letters = match &parts.publisher {
            _ if plan.acks.mode == AckMode::Always => Destination::None(Exhaustion::Acknowledge),
            Some(publisher) => Destination::Publisher(publisher.clone()),
            None => Destination::open(&queue, dead_letter.as_deref()).await?,
        };
        if let Destination::None(exhaustion) = dead_letters {
            plan.follow(exhaustion);
        }
        retries.exhaustion = plan.retries.exhaustion;

        let order = if plan.ordered { Order::ByGroup } else { Order::None };
        let runner = Runner {
            chain: Chain::open(
                &context,
                &settings,
                &parts.middleware,
                &handler,
                plan.capabilities.keeps_poison,
            )
            .await?,
            batch: plan.intake.batch.map(|_| order),
            timeout: plan.handler_timeout,
            is_manual: plan.acks.mode == AckMode::Manual,
        };
        let subscription =
            endpoint.subscribe(&SubscribeOptions::new(plan.visibility), &context.probe).await;
        let subscription = subscription.map_err(endpoint.failed_to("subscribe to"))?;
        for warning in &plan.warnings {
            tracing::warn!(listener = context.listener, queue = context.queue, "{warning}");
        }

        let threads = handler.needs.blocks.then(|| context.services.threads.clone());
        let (solo_runs, plan) = (context.services.solo_runs.clone(), Arc::new(plan));
        let ((lifecycle, owner), (inbox, running, snapshot, published)) =
            (Lifecycle::new(), Default::default());
        let shared = Arc::new(Shared {
            context: Arc::new(context),
            plan: plan.clone(),
            runner,
            retries,
            lifecycle,
            inbox,
            running,
            snapshot,
            published,
        });
        let calls = Arc::new(Calls {
            shared: shared.clone(),
            subscriber: open.driver.subscriber(),
            queue,
            subscription,
            dead_letters,
            copier: Default::default(),
            ack_callbacks: parts.ack_callbacks,
            renewals: Semaphore::new(PARALLEL_CALLS),
            closed: Default::default(),
        });
        let by_settings = || {
            Arc::new(BatchedAcks::new(plan.acks.interval, plan.acks.threshold, plan.acks.ordering))
                as Arc<dyn AckProcessor>
        };
        let processor = parts.ack_processor.or_else(|| plan.acks.has_processor.then(by_settings));
        let pump = Pump {
            workers: Workers::new(plan.intake.concurrency, threads),
            core: Core::new(plan, Instant::now()),
            shared: shared.clone(),
            calls: calls.clone(),
            back_pressure: parts.back_pressure,
            sink: parts.sink.map(|sink| SinkAdapter::new(sink, shared.clone())),
            acks: processor.map(|processor| AckAdapter::new(processor, shared.clone())),
            solo_runs,
            solo_permit: None,
            stop_polls: Default::default(),
        };
        tokio::spawn(pump.run(owner));
        Ok(Arc::new(Self { shared, calls }))
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.shared.plan.ordered
    }
}

#[async_trait]
impl Running for QueueListener {
    fn context(&self) -> &Context {
        &self.shared.context
    }

    fn lifecycle(&self) -> &Lifecycle {
        &self.shared.lifecycle
    }

    fn starts_by_itself(&self) -> bool {
        self.shared.plan.auto_startup
    }

    fn health(&self) -> Health {
        let Shared { context, lifecycle, snapshot, running, .. } = &*self.shared;
        let (snapshot, status, running) =
            (lock(snapshot).clone(), lifecycle.status(), running.load(Relaxed));
        Health {
            listener: context.listener.clone(),
            queue: context.queue.clone(),
            status,
            problems: [self.calls.subscription.problems(), snapshot.problems(status)].concat(),
            held_groups: snapshot.held_groups(),
            shards: Vec::new(),
            running,
            buffered: snapshot.buffered + snapshot.in_jobs.saturating_sub(running),
            waiting: snapshot.waiting,
            settling: snapshot.settling,
            bytes: snapshot.bytes,
            totals: snapshot.totals,
        }
    }

    fn set_draining(&self, is_draining: bool) {
        self.shared.inbox.post(Event::Draining(is_draining));
    }

    fn received_if_idle(&self) -> Option<u64> {
        let snapshot = lock(&self.shared.snapshot);
        (!snapshot.has_work).then_some(snapshot.totals.received)
    }

    async fn is_empty(&self, _since: Instant) -> Result<bool> {
        let (shared, Some(received)) = (&self.shared, self.received_if_idle()) else {
            return Ok(false);
        };
        // The broker counts what we have finished until it has our acknowledgements.
        shared.inbox.post(Event::FlushAcks);
        let is_settled = async {
            loop {
                let published = shared.published.notified();
                if lock(&shared.snapshot).settling == 0 || self.received_if_idle() != Some(received)
                {
                    return;
                }
                published.await;
            }
        };
        tokio::select! {
            () = is_settled => {}
            () = shared.lifecycle.stopping() => {}
        }
        let counted = self.calls.queue.own_stats().await?;
        // Counts that lag can be 0 while messages wait, so polls have to agree with them.
        let is_sure = shared.plan.capabilities.exact_stats || lock(&shared.snapshot).is_quiet;
        Ok(counted.total() == 0 && is_sure)
    }
}
