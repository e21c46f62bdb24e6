//! The ack stage: decides when acknowledgements leave, and which leave together.

mod batched;
mod feed;

use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::task::JoinHandle;

pub use self::batched::BatchedAcks;
pub use self::feed::Acks;
use self::feed::Feed;
use super::settler::{Broker, Errand, Settler};
use crate::handler::Context;
use crate::support::{self, lock};
use crate::{Message, async_trait};

/// Batches acknowledgements. The default is [`BatchedAcks`].
#[async_trait]
pub trait AckProcessor: Send + Sync + 'static {
    /// Sends what `acks` yields, and returns once it has ended. The engine ends it when it needs
    /// everything sent, as at shutdown, and calls this again for the acknowledgements after that.
    async fn run(&self, acks: Acks);
}

/// A finished message that the broker still has. Its lease is renewed while it waits, and dropping
/// it sends it.
pub struct PendingAck {
    held: Arc<crate::handler::Held>,
    errand: Option<Errand>,
    settler: Arc<Settler>,
}

impl PendingAck {
    /// The broker's id of the message.
    pub fn id(&self) -> &str {
        &self.held.id
    }

    /// The message as it was received.
    pub fn message(&self) -> &Message {
        &self.held.parcel.message
    }

    /// Sends these at once. The future completes when the broker has answered for all of them, and
    /// need not be awaited.
    pub fn send_all(mut acks: Vec<Self>) -> impl Future<Output = ()> + Send + 'static {
        let errands = acks.iter_mut().filter_map(|ack| ack.errand.as_mut());
        let replies: Vec<_> = errands.map(Errand::reply).collect();
        Self::send_unwatched(acks);
        async move {
            for reply in replies {
                // The settler reports failures; here only the end matters.
                reply.await.ok();
            }
        }
    }

    fn send_unwatched(mut acks: Vec<Self>) {
        for same_queue in acks.chunk_by_mut(|a, b| Arc::ptr_eq(&a.settler, &b.settler)) {
            let errands = same_queue.iter_mut().filter_map(|ack| ack.errand.take()).collect();
            same_queue[0].settler.remove(errands);
        }
    }
}

impl Drop for PendingAck {
    fn drop(&mut self) {
        if let Some(errand) = self.errand.take() {
            self.settler.remove(vec![errand]);
        }
    }
}

impl fmt::Debug for PendingAck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PendingAck").field(&self.id()).finish()
    }
}

/// Feeds the processor, and starts it when there is something to feed it.
pub(crate) struct AckStage {
    processor: Arc<dyn AckProcessor>,
    broker: Arc<Broker>,
    settler: Arc<Settler>,
    run: Mutex<Run>,
}

#[derive(Default)]
struct Run {
    feed: Option<Feed>,
    task: Option<JoinHandle<()>>,
}

impl AckStage {
    pub(crate) fn new(
        custom: Option<Arc<dyn AckProcessor>>,
        broker: Arc<Broker>,
        settler: Settler,
    ) -> Self {
        let plan = &broker.plan.acks;
        let usual = BatchedAcks::new(plan.interval, plan.threshold, plan.ordering);
        let processor = custom.unwrap_or_else(|| Arc::new(usual));
        Self { processor, broker, settler: Arc::new(settler), run: Mutex::default() }
    }

    pub(crate) fn push(&self, errand: Errand) {
        let ack = PendingAck {
            held: errand.held.clone(),
            errand: Some(errand),
            settler: self.settler.clone(),
        };
        let mut run = lock(&self.run);
        let refused = match &run.feed {
            Some(feed) => feed.push(ack),
            None => Some(ack),
        };
        if let Some(first) = refused {
            *run = self.start_after(run.task.take(), first);
        }
    }

    /// Makes the processor send all that it has.
    pub(crate) fn flush(&self) {
        lock(&self.run).feed = None;
    }

    fn start_after(&self, previous: Option<JoinHandle<()>>, first: PendingAck) -> Run {
        let (feed, acks) = Feed::open(self.broker.plan.limits().max_settle_batch.max(1));
        feed.push(first);
        let (processor, context) = (self.processor.clone(), self.broker.context.clone());
        let task = self.settler.runtime.spawn(async move {
            if let Some(previous) = previous {
                // It catches its own panics.
                previous.await.ok();
            }
            if let Err(panic) = support::catch(async { processor.run(acks).await }).await {
                let Context { listener, queue, .. } = &*context;
                tracing::error!(listener, queue, panic, "the acknowledgement processor panicked");
            }
        });
        Run { feed: Some(feed), task: Some(task) }
    }
}
