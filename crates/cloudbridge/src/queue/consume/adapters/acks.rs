//! What an [`AckProcessor`] is given, and the pump's side of it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::handler::{Context, Held};
use crate::queue::consume::Shared;
use crate::queue::consume::core::{Event, Key};
use crate::queue::consume::inbox::Mail;
use crate::support::catch;
use crate::{Message, async_trait};

/// Batches acknowledgements. The settings for that stand for a [`BatchedAcks`](super::BatchedAcks).
#[async_trait]
pub trait AckProcessor: Send + Sync + 'static {
    /// Sends what `acks` yields, and returns once it has ended. The engine ends it when it needs
    /// everything sent, as at shutdown, and calls this again for the acknowledgements after that.
    async fn run(&self, acks: Acks);
}

/// The acknowledgements of one queue, in the order in which their messages were finished.
#[derive(Debug)]
pub struct Acks {
    /// Bounded by the core, which stops receiving when too many wait.
    finished: mpsc::UnboundedReceiver<PendingAck>,
    max_batch: usize,
}

impl Acks {
    /// The next acknowledgement, or `None` at the end. It is safe to cancel.
    pub async fn next(&mut self) -> Option<PendingAck> {
        self.finished.recv().await
    }

    /// The most that the broker takes in one request. More are split into overlapping requests.
    pub fn max_batch(&self) -> usize {
        self.max_batch
    }
}

/// A finished message that the broker still has. Its lease is renewed while it waits, and dropping
/// it sends it.
pub struct PendingAck {
    queue: Arc<Shared>,
    held: Arc<Held>,
    /// Taken when it is sent.
    key: Option<Key>,
}

impl PendingAck {
    /// The broker's id of the message.
    pub fn id(&self) -> &str {
        &self.held.id
    }

    /// The message as it was received.
    pub fn message(&self) -> &Message {
        &self.held.unwrapped.message
    }

    /// Sends these at once. The future completes when the broker has answered for all of them, and
    /// need not be awaited.
    pub fn send_all(mut acks: Vec<Self>) -> impl Future<Output = ()> + Send + 'static {
        let mut answers = Vec::new();
        for same_queue in acks.chunk_by_mut(|a, b| Arc::ptr_eq(&a.queue, &b.queue)) {
            let keys = same_queue.iter_mut().filter_map(|ack| ack.key.take()).collect();
            let (answered, answer) = oneshot::channel();
            same_queue[0].queue.inbox.post(Mail::Acks { keys, answered });
            answers.push(answer);
        }
        async move {
            for answer in answers {
                // Nothing is ever sent: dropping the sender is the signal.
                answer.await.ok();
            }
        }
    }
}

impl Drop for PendingAck {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.queue.inbox.post(Event::SendAcks(vec![key]));
        }
    }
}

impl fmt::Debug for PendingAck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PendingAck").field(&self.id()).finish()
    }
}

/// Feeds the processor, and starts it when there is something to feed it.
pub(crate) struct AckAdapter {
    processor: Arc<dyn AckProcessor>,
    queue: Arc<Shared>,
    feed: Option<mpsc::UnboundedSender<PendingAck>>,
    task: Option<JoinHandle<()>>,
    /// The members of one `send_all` share a sender, which is dropped with the last of them.
    unanswered: HashMap<Key, Arc<oneshot::Sender<()>>>,
}

impl AckAdapter {
    pub(crate) fn new(processor: Arc<dyn AckProcessor>, queue: Arc<Shared>) -> Self {
        Self { processor, queue, feed: None, task: None, unanswered: HashMap::new() }
    }

    pub(crate) fn push(&mut self, key: Key, held: Arc<Held>) {
        let feed =
            self.feed.take().filter(|feed| !feed.is_closed()).unwrap_or_else(|| self.start());
        // If the processor has just let go of its end, this drops the acknowledgement and so sends it.
        feed.send(PendingAck { queue: self.queue.clone(), held, key: Some(key) }).ok();
        self.feed = Some(feed);
    }

    /// Makes the processor send all that it has.
    pub(crate) fn flush(&mut self) {
        self.feed = None;
    }

    pub(crate) fn watch(&mut self, keys: &[Key], answered: oneshot::Sender<()>) {
        let answered = Arc::new(answered);
        self.unanswered.extend(keys.iter().map(|key| (*key, answered.clone())));
    }

    pub(crate) fn answer(&mut self, keys: impl Iterator<Item = Key>) {
        keys.for_each(|key| drop(self.unanswered.remove(&key)));
    }

    fn start(&mut self) -> mpsc::UnboundedSender<PendingAck> {
        let (feed, finished) = mpsc::unbounded_channel();
        let acks = Acks { finished, max_batch: self.queue.plan.limits().max_settle_batch.max(1) };
        let (processor, context, previous) =
            (self.processor.clone(), self.queue.context.clone(), self.task.take());
        self.task = Some(tokio::spawn(async move {
            if let Some(previous) = previous {
                // It catches its own panics.
                previous.await.ok();
            }
            if let Err(panic) = catch(async { processor.run(acks).await }).await {
                let Context { listener, queue, .. } = &*context;
                tracing::error!(listener, queue, panic, "the acknowledgement processor panicked");
            }
        }));
        feed
    }
}
