//! Tells the broker how deliveries ended, in batches, and tries again while that may help.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use cloudbridge_core::queue::{Action, Settlement, Subscription};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::ledger::{Book, Ending, Ledger, Stage};
use super::plan::Plan;
use crate::handler::{Context, Held};
use crate::support::batcher::{Batcher, Carrier};
use crate::{Error, ErrorKind, Message, Result, support};

pub(crate) const PARALLEL_CALLS: usize = 16;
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
        &self.held.parcel.message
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

/// One thing to tell the broker.
pub(crate) struct Errand {
    pub(crate) held: Arc<Held>,
    pub(crate) action: Action,
    /// Each learns whether the broker did it.
    pub(crate) replies: Vec<oneshot::Sender<bool>>,
}

impl Errand {
    pub(crate) fn new(held: Arc<Held>, action: Action) -> Self {
        Self { held, action, replies: Vec::new() }
    }

    pub(crate) fn reply(&mut self) -> oneshot::Receiver<bool> {
        let (reply, receiver) = oneshot::channel();
        self.replies.push(reply);
        receiver
    }

    pub(crate) fn take(waiting: &mut VecDeque<Self>, plan: &Plan) -> Vec<Self> {
        waiting.drain(..plan.limits().max_settle_batch.max(1).min(waiting.len())).collect()
    }
}

/// A subscription, and the record of what is held from it.
pub(crate) struct Broker {
    pub(crate) subscription: Arc<dyn Subscription>,
    pub(crate) context: Arc<Context>,
    pub(crate) plan: Plan,
    pub(crate) ledger: Ledger,
}

impl Broker {
    pub(crate) async fn settle(&self, errands: &[Errand]) -> Vec<Result<Option<Instant>>> {
        let entry =
            |errand: &Errand| Settlement::new(errand.held.receipt.clone(), errand.action.clone());
        let call = self.subscription.settle(errands.iter().map(entry).collect());
        let results = support::per_entry(errands.len(), call.await);
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        let fault = errors.find(|error| error.kind() != ErrorKind::LeaseLost);
        self.ledger
            .write(|book| book.settle_error = fault.map(|error| (Instant::now(), error.clone())));
        results
    }
}

#[derive(Clone)]
pub(crate) struct Settler {
    broker: Arc<Broker>,
    batcher: Arc<Batcher<Calls>>,
    /// Work can be dropped, and a listener paused, on any thread.
    pub(crate) runtime: Handle,
}

impl Settler {
    pub(crate) fn new(broker: Arc<Broker>, callbacks: Vec<AckCallback>) -> Self {
        let batcher = Batcher::new(Calls { broker: broker.clone(), callbacks }, PARALLEL_CALLS);
        Self { broker, batcher, runtime: Handle::current() }
    }

    /// Acknowledges, or moves to the broker's own dead-letter queue.
    pub(crate) fn remove(&self, errands: Vec<Errand>) {
        self.broker.ledger.write(|book| {
            for errand in &errands {
                if let Some(entry) = book.entry(errand.held.key) {
                    entry.ending = Some(Ending::Removal);
                }
            }
        });
        self.send(errands);
    }

    /// Gives a message back, unless its delivery is already ending. The delivery counts if the
    /// handler has seen it, unless `counts` says otherwise.
    pub(crate) fn release(&self, key: u64, after: Duration, counts: Option<bool>) {
        let after = after.min(self.broker.plan.limits().max_release_delay);
        self.send(self.broker.ledger.write(|book| begin_release(book, key, after, counts)));
    }

    /// Gives back all that no handler has seen, wherever it is held.
    pub(crate) fn release_unstarted(&self) {
        self.send(self.broker.ledger.write(|book| {
            let unstarted = book.entries().filter(|entry| !entry.started);
            let keys: Vec<u64> = unstarted.map(|entry| entry.held.key).collect();
            let release = |key| begin_release(book, key, Duration::ZERO, None);
            keys.into_iter().filter_map(release).collect::<Vec<_>>()
        }));
    }

    /// Puts off giving anything back. Each of the last polls would take it in turn, and the broker
    /// may count every one as a delivery.
    pub(crate) fn withhold(&self) {
        self.broker.ledger.write(|book| book.withholds = true);
    }

    /// What is given back during `polls_left` stays hidden until that has passed.
    pub(crate) fn stop_withholding(&self, polls_left: Duration) {
        let hidden = polls_left.min(self.broker.plan.limits().max_release_delay);
        self.send(self.broker.ledger.write(|book| {
            (book.withholds, book.hide_until) = (false, Some(clock::after(hidden)));
            let (now, mut withheld) = (Instant::now(), Vec::new());
            for entry in book.entries_mut() {
                if let Some(Ending::Withheld { due, counts }) = entry.ending {
                    entry.ending = None;
                    withheld.push((entry.held.key, due.saturating_duration_since(now), counts));
                }
            }
            let release = |(key, after, counts)| begin_release(book, key, after, Some(counts));
            withheld.into_iter().filter_map(release).collect::<Vec<_>>()
        }));
    }

    pub(crate) fn send(&self, errands: impl IntoIterator<Item = Errand>) {
        // Entering the runtime would panic where a closed one drops work inside `tokio::spawn`.
        self.batcher.push_on(Some(&self.runtime), errands);
    }
}

fn begin_release(
    book: &mut Book,
    key: u64,
    after: Duration,
    counts: Option<bool>,
) -> Option<Errand> {
    let (withholds, hide_until) = (book.withholds, book.hide_until);
    let entry = book.entry(key).filter(|entry| entry.ending.is_none())?;
    if entry.lost {
        book.remove(key);
        return None;
    }
    let counts = counts.unwrap_or(entry.started);
    if withholds {
        entry.ending = Some(Ending::Withheld { due: clock::after(after), counts });
        book.restage(key, Stage::Settling);
        return None;
    }
    let hidden = hide_until.map(|until| until.saturating_duration_since(Instant::now()));
    let mut action = Some(Action::Release { after: after.max(hidden.unwrap_or_default()), counts });
    let errand =
        action.take_if(|_| entry.renewals_out == 0).map(|now| Errand::new(entry.held.clone(), now));
    entry.ending = Some(Ending::Release(action));
    book.restage(key, Stage::Settling);
    errand
}

struct Calls {
    broker: Arc<Broker>,
    callbacks: Vec<AckCallback>,
}

impl Carrier for Calls {
    type Item = Errand;

    fn is_worth_a_call(&self, waiting: usize) -> bool {
        // Where acknowledgements are immediate, a slot or a group waits for each.
        let plan = &self.broker.plan;
        plan.acks.immediate || waiting >= plan.limits().max_settle_batch
    }

    fn take(&self, waiting: &mut VecDeque<Errand>) -> Vec<Errand> {
        Errand::take(waiting, &self.broker.plan)
    }

    async fn carry(&self, mut batch: Vec<Errand>) {
        // After this long, letting the lease run out is the surer way to an outcome.
        let give_up_at = clock::after(self.broker.plan.lease());
        for tries in 1.. {
            let results = self.broker.settle(&batch).await;
            let may_retry = Instant::now() < give_up_at;
            let mut ended = Vec::with_capacity(batch.len());
            for (errand, result) in std::mem::take(&mut batch).into_iter().zip(results) {
                match result {
                    Err(error) if error.is_retryable() && may_retry => batch.push(errand),
                    result => ended.push((errand, result.err())),
                }
            }
            self.finish(ended);
            if batch.is_empty() {
                return;
            }
            tokio::time::sleep(support::backoff(FIRST_BACKOFF, MAX_BACKOFF, tries)).await;
        }
    }
}

impl Calls {
    fn finish(&self, ended: Vec<(Errand, Option<Error>)>) {
        self.report(&ended);
        self.broker.ledger.write(|book| {
            book.settled_by = book.settled_by.max(Some(Instant::now()));
            for (errand, error) in &ended {
                book.remove(errand.held.key);
                match (&errand.action, error) {
                    (Action::Release { after, .. }, _) => {
                        book.settled_by = book.settled_by.max(Some(clock::after(*after)));
                    }
                    (_, None) => book.totals.acknowledged += 1,
                    (_, Some(_)) => book.totals.failed_acks += 1,
                }
            }
        });
        for (errand, error) in ended {
            for reply in errand.replies {
                // An error only means that nobody waits for the answer.
                reply.send(error.is_none()).ok();
            }
        }
    }

    fn report(&self, ended: &[(Errand, Option<Error>)]) {
        let Context { listener, queue, .. } = &*self.broker.context;
        let mut results = Vec::new();
        for (Errand { held, action, .. }, error) in ended {
            let removes = !matches!(action, Action::Release { .. });
            if let Some(error) = error {
                let verb = if removes { "acknowledge" } else { "give back" };
                tracing::warn!(
                    listener,
                    queue,
                    id = held.id,
                    "cannot {verb} a message, so it returns when its lease ends: {error:#}"
                );
            }
            if removes && !self.callbacks.is_empty() {
                results.push(AckResult { held: held.clone(), error: error.clone() });
            }
        }
        for callback in self.callbacks.iter().filter(|_| !results.is_empty()) {
            if let Err(panic) = support::catch_sync(|| callback(&results)) {
                tracing::error!(listener, queue, panic, "the acknowledgement callback panicked");
            }
        }
    }
}
