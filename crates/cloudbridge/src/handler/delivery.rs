use std::any::{Any, TypeId};
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task;
use std::time::SystemTime;

use futures_util::task::AtomicWaker;
use tokio::sync::SetOnce;
use tokio_util::task::TaskTracker;

use super::secrets::Secrets;
use super::{Ack, ClaimHandle, Context, Failure, FailureKind, Held, Next, Verdict};
use crate::support::lock;
use crate::wire::Reading;
use crate::{CancellationToken, Message};

/// One use of a handler slot, for one message or for a batch.
pub(crate) struct Call {
    pub(crate) context: Arc<Context>,
    /// Made only if someone asks for it.
    token: OnceLock<CancellationToken>,
    /// Set by each verdict that the task which runs the call may not know of.
    has_news: AtomicBool,
    task: AtomicWaker,
    interruption: OnceLock<Failure>,
    threads: OnceLock<TaskTracker>,
    /// Here and not with the message, since one error can speak of all members of a batch.
    secrets: Mutex<Secrets>,
}

impl Call {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let (token, has_news, task, interruption, threads, secrets) = Default::default();
        Self { context, token, has_news, task, interruption, threads, secrets }
    }

    /// Whether a verdict was given since the last look. If not, the next one wakes this task.
    pub(crate) fn poll_verdicts(&self, context: &task::Context<'_>) -> bool {
        self.task.register(context.waker());
        self.has_news.swap(false, Ordering::AcqRel)
    }

    fn token(&self) -> &CancellationToken {
        self.token.get_or_init(CancellationToken::new)
    }

    pub(crate) fn keep_secret(&self, json: &[u8]) {
        lock(&self.secrets).add(json);
    }

    /// The failure, printing nothing that was decrypted for this call.
    pub(crate) fn masked(&self, failure: Failure) -> Failure {
        if lock(&self.secrets).is_empty() {
            return failure;
        }
        let text = format!("{failure:#}");
        failure.printed_as(lock(&self.secrets).mask(&text))
    }

    pub(crate) fn interrupt(&self, why: Failure) -> &Failure {
        let first = self.interruption.get_or_init(|| why);
        self.token().cancel();
        first
    }

    pub(crate) fn interruption(&self) -> Option<&Failure> {
        self.interruption.get()
    }

    pub(crate) async fn interrupted(&self) {
        self.token().cancelled().await;
    }

    pub(super) fn threads(&self) -> &TaskTracker {
        self.threads.get_or_init(TaskTracker::new)
    }

    /// A blocking handler goes on when its future is dropped.
    pub(crate) async fn threads_ended(&self) {
        if let Some(threads) = self.threads.get() {
            threads.close();
            threads.wait().await;
        }
    }
}

pub(super) struct Attempt {
    pub(super) held: Arc<Held>,
    outcome: Outcome,
    call: Arc<Call>,
    number: u32,
}

#[derive(Default)]
struct Outcome {
    verdict: SetOnce<Verdict>,
    is_verdict_taken: AtomicBool,
    /// [`Ack`]s that were made, less those dropped and less one once the handler has returned. So
    /// an `Ack` that a failing handler drops does not hide the handler's error.
    handles: AtomicIsize,
    claim: OnceLock<ClaimHandle>,
}

impl Attempt {
    pub(super) fn decide(&self, verdict: Verdict) {
        self.set_verdict(verdict);
        self.call.has_news.store(true, Ordering::Release);
        self.call.task.wake();
    }

    pub(super) fn add_handle(&self) {
        self.outcome.handles.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns the verdict on an attempt that nothing can settle any more.
    pub(super) fn drop_handle(&self) -> Option<Verdict> {
        let is_abandoned = self.outcome.handles.fetch_sub(1, Ordering::AcqRel) == 0
            && !self.outcome.verdict.initialized();
        let cause = "the Ack was dropped without a call of ack() or nack()";
        is_abandoned.then(|| Verdict::Failure(Failure::new(FailureKind::Unsettled, cause)))
    }

    fn set_verdict(&self, verdict: Verdict) {
        let verdict = match verdict {
            Verdict::Failure(failure) => Verdict::Failure(self.call.masked(failure)),
            other => other,
        };
        // An error only means that another verdict came first.
        self.outcome.verdict.set(verdict).ok();
    }
}

/// One attempt at one message: the message, and all that is known about it.
#[derive(Clone)]
pub struct Delivery {
    attempt: Arc<Attempt>,
    changed: Option<Message>,
    /// Set once its envelope is accepted, and again once that is decrypted.
    pub(crate) accepted: Option<Arc<dyn Reading>>,
    /// Carries the rest of the chain through a tower service.
    pub(crate) next: Option<Next>,
}

impl Delivery {
    pub(crate) fn new(held: Arc<Held>, number: u32, call: Arc<Call>) -> Self {
        let attempt = Attempt { held, outcome: Outcome::default(), call, number };
        Self { attempt: Arc::new(attempt), changed: None, accepted: None, next: None }
    }

    /// The only delivery of a new call. It takes over the allocations of `spare`, an earlier such
    /// delivery, if nothing else still refers to them.
    pub(crate) fn lone(
        spare: Option<Self>,
        held: &Arc<Held>,
        number: u32,
        context: &Arc<Context>,
    ) -> Self {
        let call = Call::new(context.clone());
        if let Some(mut delivery) = spare
            && let Some(attempt) = Arc::get_mut(&mut delivery.attempt)
            && let Some(spare_call) = Arc::get_mut(&mut attempt.call)
        {
            *spare_call = call;
            (attempt.held, attempt.outcome, attempt.number) =
                (held.clone(), Outcome::default(), number);
            return delivery;
        }
        Self::new(held.clone(), number, Arc::new(call))
    }

    /// The message.
    pub fn message(&self) -> &Message {
        self.changed.as_ref().unwrap_or(&self.held().unwrapped.message)
    }

    /// Lets an interceptor change what the handler gets. A retry or a dead letter is of the original.
    pub fn message_mut(&mut self) -> &mut Message {
        self.changed.get_or_insert_with(|| self.attempt.held.unwrapped.message.clone())
    }

    /// The broker's id, the same on every delivery of the message.
    pub fn id(&self) -> &str {
        &self.held().id
    }

    /// The number of this attempt, from 1. Only failures raise it, and a crash or a give-back does not.
    pub fn attempt(&self) -> u32 {
        self.attempt.number
    }

    /// The logical name of the queue or stream.
    pub fn queue(&self) -> &str {
        &self.call().context.queue
    }

    /// The id of the listener.
    pub fn listener(&self) -> &str {
        &self.call().context.listener
    }

    /// When the broker took the message, if it tells.
    pub fn sent_at(&self) -> Option<SystemTime> {
        self.held().sent_at
    }

    /// Cancelled on a timeout, on a lost lease, or when the time to shut down has run out. An async
    /// handler then has a second before it is dropped, and does not count as a success any more.
    pub fn cancellation_token(&self) -> CancellationToken {
        self.call().token().child_token()
    }

    /// The value of this type that was given to [`Listeners::state`](crate::listener::Listeners::state).
    pub fn state<T: Any>(&self) -> Option<&T> {
        self.call().context.states.get(&TypeId::of::<T>())?.downcast_ref()
    }

    /// A handle to settle this attempt by hand.
    pub fn ack_handle(&self) -> Ack {
        Ack::new(self.attempt.clone())
    }

    /// Its envelope as far as the chain has come, or else as it was received.
    pub(crate) fn reading(&self) -> Option<&dyn Reading> {
        self.accepted.as_deref().or(self.held().reading.as_deref())
    }

    pub(crate) fn held(&self) -> &Held {
        &self.attempt.held
    }

    /// Set if this attempt has claimed an idempotency key.
    pub(crate) fn claim(&self) -> &OnceLock<ClaimHandle> {
        &self.attempt.outcome.claim
    }

    pub(crate) fn call(&self) -> &Arc<Call> {
        &self.attempt.call
    }

    pub(crate) fn decide(&self, verdict: Verdict) {
        self.attempt.decide(verdict);
    }

    /// For the task that has run the handler, and so needs no waking.
    pub(super) fn end_attempt(&self, verdict: Option<Verdict>) {
        let attempt = &self.attempt;
        if let Some(verdict) = verdict.or_else(|| attempt.drop_handle()) {
            attempt.set_verdict(verdict);
        }
    }

    /// The verdict, if there is one that this has not returned before.
    pub(crate) fn take_verdict(&self) -> Option<&Verdict> {
        let Outcome { verdict, is_verdict_taken, .. } = &self.attempt.outcome;
        verdict.get().filter(|_| !is_verdict_taken.swap(true, Ordering::Relaxed))
    }

    pub(crate) fn verdict(&self) -> &SetOnce<Verdict> {
        &self.attempt.outcome.verdict
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("queue", &self.queue())
            .field("id", &self.id())
            .field("attempt", &self.attempt())
            .field("message", self.message())
            .finish()
    }
}
