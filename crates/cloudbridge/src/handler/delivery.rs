use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use tokio::sync::SetOnce;
use tokio_util::task::TaskTracker;

use super::{Ack, ClaimHandle, Failure, Held, Next, Verdict};
use crate::layers::babel::{Envelope, Secrets};
use crate::support::lock;
use crate::telemetry::Probe;
use crate::{CancellationToken, Cloud, Message};

pub(crate) type States = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

/// What all deliveries from one queue to one listener share.
pub(crate) struct Context {
    pub(crate) listener: String,
    pub(crate) queue: String,
    pub(crate) cloud: Cloud,
    pub(crate) states: States,
    pub(crate) has_envelopes: bool,
    /// Keeps apart the idempotency keys of listeners that get the same messages.
    pub(crate) scope: crate::layers::idempotency::Scope,
    pub(crate) probe: Probe,
}

/// One use of a handler slot, for one message or for a batch.
pub(crate) struct Call {
    pub(crate) context: Arc<Context>,
    token: CancellationToken,
    interruption: OnceLock<Failure>,
    threads: OnceLock<TaskTracker>,
    /// Here and not with the message, since one error can speak of all members of a batch.
    secrets: Mutex<Secrets>,
}

impl Call {
    pub(crate) fn new(context: Arc<Context>) -> Arc<Self> {
        let (interruption, threads, secrets) = Default::default();
        Arc::new(Self { context, token: CancellationToken::new(), interruption, threads, secrets })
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
        self.token.cancel();
        first
    }

    pub(crate) fn interruption(&self) -> Option<&Failure> {
        self.interruption.get()
    }

    pub(crate) async fn interrupted(&self) {
        self.token.cancelled().await;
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
    pub(super) verdict: SetOnce<Verdict>,
    /// How many [`Ack`]s there are.
    pub(super) handles: AtomicUsize,
    claim: OnceLock<ClaimHandle>,
    call: Arc<Call>,
    number: u32,
}

impl Attempt {
    pub(super) fn decide(&self, verdict: Verdict) {
        let verdict = match verdict {
            Verdict::Failure(failure) => Verdict::Failure(self.call.masked(failure)),
            other => other,
        };
        // An error only means that another verdict came first.
        self.verdict.set(verdict).ok();
    }
}

/// One attempt at one message: the message, and all that is known about it.
#[derive(Clone)]
pub struct Delivery {
    attempt: Arc<Attempt>,
    changed: Option<Message>,
    /// Set once it is accepted, and again once it is decrypted.
    pub(crate) envelope: Option<Arc<Envelope>>,
    /// Carries the rest of the chain through a tower service.
    pub(crate) next: Option<Next>,
}

impl Delivery {
    pub(crate) fn new(held: Arc<Held>, number: u32, call: Arc<Call>) -> Self {
        let (verdict, handles, claim) = Default::default();
        let attempt = Attempt { held, verdict, handles, claim, call, number };
        Self { attempt: Arc::new(attempt), changed: None, envelope: None, next: None }
    }

    /// The message.
    pub fn message(&self) -> &Message {
        self.changed.as_ref().unwrap_or(&self.held().parcel.message)
    }

    /// Lets an interceptor change what the handler gets. A retry or a dead letter is of the original.
    pub fn message_mut(&mut self) -> &mut Message {
        self.changed.get_or_insert_with(|| self.attempt.held.parcel.message.clone())
    }

    /// The BabelQueue envelope, on a listener that takes them and if the body is one. Only the
    /// handler sees its data decrypted.
    pub fn envelope(&self) -> Option<&Envelope> {
        let received = || self.held().reading.as_ref()?.as_ref().ok();
        self.envelope.as_ref().or_else(received).map(Arc::as_ref)
    }

    /// The broker's id, the same on every delivery of the message.
    pub fn id(&self) -> &str {
        &self.held().id
    }

    /// The number of this attempt, from 1. Where the broker counts deliveries, those that a crash
    /// cut short count too.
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
        self.call().token.child_token()
    }

    /// The value of this type that was given to [`Listeners::state`](crate::app::Listeners::state).
    pub fn state<T: Any>(&self) -> Option<&T> {
        self.call().context.states.get(&TypeId::of::<T>())?.downcast_ref()
    }

    /// A handle to settle this attempt by hand.
    pub fn ack_handle(&self) -> Ack {
        Ack::new(self.attempt.clone())
    }

    pub(crate) fn held(&self) -> &Held {
        &self.attempt.held
    }

    /// Set if this attempt has claimed an idempotency key.
    pub(crate) fn claim(&self) -> &OnceLock<ClaimHandle> {
        &self.attempt.claim
    }

    pub(crate) fn call(&self) -> &Call {
        &self.attempt.call
    }

    pub(crate) fn decide(&self, verdict: Verdict) {
        self.attempt.decide(verdict);
    }

    pub(crate) fn verdict(&self) -> &SetOnce<Verdict> {
        &self.attempt.verdict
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
