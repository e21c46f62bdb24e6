//! The pump's calls to the driver. Each has a task of its own, and posts its result as an event.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cloudbridge_core::clock;
use cloudbridge_core::queue::{Action, Receive, Received, Settlement, Subscriber, Subscription};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Shared;
use super::copies::Copier;
use super::core::{Arrival, Event, PollAnswer, Renewal, Request, SettleAnswers};
use super::dead_letters::{self, Destination};
use crate::handler::{Context, Held, LeaseView};
use crate::support::{backoff, catch_sync};
use crate::telemetry::Count;
use crate::{CancellationToken, Error, ErrorKind, Message, QueueClient, Result, wire};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

pub(crate) type AckCallback = Arc<dyn Fn(&[AckResult]) + Send + Sync>;

/// How the acknowledgement of one message went.
pub struct AckResult {
    held: Arc<Held>,
    error: Option<Error>,
}

impl AckResult {
    /// The broker's id of the message.
    pub fn id(&self) -> &str {
        &self.held.id
    }

    /// The message as it was received.
    pub fn message(&self) -> &Message {
        &self.held.unwrapped.message
    }

    /// Why it failed. The message may then be delivered again.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

impl fmt::Debug for AckResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AckResult").field("id", &self.id()).field("error", &self.error).finish()
    }
}

pub(super) struct Calls {
    pub(super) shared: Arc<Shared>,
    pub(super) queue: QueueClient,
    pub(super) subscription: Arc<dyn Subscription>,
    pub(super) subscriber: Option<Subscriber>,
    pub(super) dead_letters: Destination,
    pub(super) copier: Copier,
    pub(super) ack_callbacks: Vec<AckCallback>,
    /// Renewals have calls of their own, so that slow acknowledgements cannot hold them up.
    pub(super) renewals: Semaphore,
    /// Ends any call that has outlasted the shutdown.
    pub(super) closed: CancellationToken,
}

impl Calls {
    pub(super) fn spawn<F>(self: &Arc<Self>, call: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(call(self.clone())));
    }

    pub(super) async fn poll(self: Arc<Self>, request: Receive) {
        let asked_at = Instant::now();
        let received = self.subscription.receive(request.clone()).await;
        match &received {
            Ok(received) => self.shared.context.probe.count(Count::Consumed, received.len()),
            Err(error) => Box::pin(self.queue.endpoint.restore_after(error)).await,
        }
        let arrivals = received.map(|all| all.into_iter().map(|one| self.unwrap(one)).collect());
        self.shared.inbox.post(Event::Polled(Box::new(PollAnswer { request, asked_at, arrivals })));
    }

    fn unwrap(&self, received: Received) -> Arrival {
        let Received { mut stored, receipt, lease_deadline, lease_lost, .. } = received;
        let wire_sent_at = stored.sent_at;
        let carried = wire::read_attempts(&mut stored, self.queue.destination());
        // Unwrapping can bring out a group that this queue does not keep in order.
        let is_ordered = stored.message.group().is_some();
        let unwrapped = wire::unwrap(stored.message);
        let has_body = unwrapped.unreadable.is_none() && unwrapped.stored_bytes.is_none();
        let reading = has_body.then(|| self.shared.context.read(&unwrapped.message)).flatten();
        let failures_in_body = reading.as_ref().map_or(0, |reading| reading.failures());
        let from_now = |due: SystemTime| due.duration_since(clock::now()).unwrap_or_default();
        let lease = LeaseView::new(lease_deadline, lease_lost);
        Arrival {
            lease_deadline,
            deliveries: stored.deliveries,
            stored: stored.attempts,
            carried,
            failures_in_body,
            not_before: unwrapped.not_before.map(|due| clock::after(from_now(due))),
            delay_deliveries: unwrapped
                .not_before
                .map_or(0, |due| self.deliveries_to_wait(wire_sent_at, due)),
            is_for_others: unwrapped.passes_by(self.subscriber.as_ref()),
            is_ordered,
            held: Arc::new(Held {
                id: stored.id,
                receipt,
                unwrapped,
                reading,
                shard: None,
                sent_at: stored.sent_at,
                lease,
            }),
        }
    }

    fn deliveries_to_wait(&self, sent_at: Option<SystemTime>, due: SystemTime) -> u32 {
        let Some(sent_at) = sent_at else { return u32::MAX };
        let delay = due.duration_since(sent_at).unwrap_or_default();
        let each = self.shared.plan.limits().max_release_delay.as_millis().max(1);
        // One more, since a broker that rounds can deliver it just too early.
        u32::try_from(delay.as_millis().div_ceil(each) + 1).unwrap_or(u32::MAX)
    }

    pub(super) async fn settle(self: Arc<Self>, mut batch: Vec<Request>) {
        // After this long, letting the lease run out is the surer way to an outcome.
        let give_up_at = clock::after(self.shared.plan.lease());
        for tries in 1.. {
            let results = self.call(&batch).await;
            let (may_retry, error) = (Instant::now() < give_up_at, first_fault(&results).cloned());
            let mut ended = Vec::with_capacity(batch.len());
            let (mut acknowledged, mut unmoved) = (Vec::new(), Vec::new());
            for (request, result) in std::mem::take(&mut batch).into_iter().zip(results) {
                if may_retry && result.as_ref().is_err_and(Error::is_retryable) {
                    batch.push(request);
                    continue;
                }
                if let (Action::Move { .. }, Some(letter), Err(error)) =
                    (&request.action, &request.letter, &result)
                    && error.kind() != ErrorKind::LeaseLost
                    && !error.is_retryable()
                {
                    tracing::debug!("a dead letter cannot be moved, so it is sent: {error:#}");
                    unmoved.push((request.key, letter.failure.clone()));
                    continue;
                }
                ended.push((request.key, result.is_ok()));
                self.report(&request, result.as_ref().err());
                if request.acknowledges && !self.ack_callbacks.is_empty() {
                    acknowledged.push(AckResult { held: request.held, error: result.err() });
                }
            }
            self.call_back(&acknowledged);
            let is_last = batch.is_empty();
            self.shared.inbox.post(Event::Settled(SettleAnswers {
                ended,
                unmoved,
                error,
                is_last,
            }));
            if is_last {
                return;
            }
            tokio::time::sleep(backoff(FIRST_BACKOFF, MAX_BACKOFF, tries)).await;
        }
    }

    pub(super) async fn renew(self: Arc<Self>, batch: Vec<Request>) {
        let _permit = self.renewals.acquire().await;
        let results = self.call(&batch).await;
        if let Some(error) = first_fault(&results) {
            let Context { listener, queue, .. } = &*self.shared.context;
            tracing::warn!(listener, queue, "cannot renew leases, and will try again: {error:#}");
        }
        let renewal = |(Request { key, held, attempts, .. }, result): (Request, Result<_>)| {
            if let Ok(Some(deadline)) = result {
                held.lease.extend(deadline);
            }
            Renewal { key, attempts, result }
        };
        self.shared
            .inbox
            .post(Event::Renewed(batch.into_iter().zip(results).map(renewal).collect()));
    }

    async fn call(&self, batch: &[Request]) -> Vec<Result<Option<Instant>>> {
        let settlement = |request: &Request| {
            let mut settlement =
                Settlement::new(request.held.receipt.clone(), request.action.clone());
            settlement.attempts = request.attempts;
            settlement
        };
        let results = self.subscription.settle(batch.iter().map(settlement).collect()).await;
        results.unwrap_or_else(|error| vec![Err(error); batch.len()])
    }

    fn report(&self, request: &Request, error: Option<&Error>) {
        let context @ Context { listener, queue, .. } = &*self.shared.context;
        match (error, &request.letter) {
            (Some(error), _) => tracing::warn!(
                listener,
                queue,
                id = request.held.id,
                "cannot {} a message, so it returns when its lease ends: {error:#}",
                if request.acknowledges { "acknowledge" } else { "give back" }
            ),
            (None, Some(letter)) => {
                if let Destination::Queue { queue, .. } = &self.dead_letters {
                    queue.endpoint.probe.count(Count::Sent, 1);
                }
                dead_letters::report(context, letter);
            }
            (None, None) => {}
        }
    }

    fn call_back(&self, results: &[AckResult]) {
        let Context { listener, queue, .. } = &*self.shared.context;
        for callback in self.ack_callbacks.iter().filter(|_| !results.is_empty()) {
            if let Err(panic) = catch_sync(|| callback(results)) {
                tracing::error!(listener, queue, panic, "the acknowledgement callback panicked");
            }
        }
    }
}

/// A lost lease is no fault of the broker's.
fn first_fault<T>(results: &[Result<T>]) -> Option<&Error> {
    results.iter().filter_map(|it| it.as_ref().err()).find(|it| it.kind() != ErrorKind::LeaseLost)
}
