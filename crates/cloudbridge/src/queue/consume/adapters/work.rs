//! What a [`Sink`] is given, and the pump's side of it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::Sink;
use super::sinks::split;
use crate::Message;
use crate::handler::{Context, Held};
use crate::queue::consume::Shared;
use crate::queue::consume::core::{Event, Key, Member};
use crate::queue::consume::inbox::Mail;
use crate::support::catch;

/// A received message that is yet to be handled. Its lease is renewed while a sink keeps it, and
/// dropping it gives it back.
///
/// On an ordered queue it waits for those before it in its group, so a sink must start those
/// before it waits for the end of this one. If they are given back, so is this one.
pub struct Work {
    queue: Arc<Shared>,
    held: Arc<Held>,
    /// Taken once it has started, so that a sink which stops waiting for that gives it back.
    key: Option<Key>,
}

/// Work that is under way. It goes on if this is dropped.
#[derive(Debug)]
pub struct Started(Vec<oneshot::Receiver<bool>>);

impl Started {
    /// Waits for the end. True if all was acknowledged or dead-lettered, and false if any of it was
    /// given back, as for a retry.
    pub async fn finished(self) -> bool {
        let mut all_finished = true;
        for end in self.0 {
            all_finished &= end.await.unwrap_or(false);
        }
        all_finished
    }
}

impl Work {
    /// The broker's id of the message.
    pub fn id(&self) -> &str {
        &self.held.id
    }

    /// The message.
    pub fn message(&self) -> &Message {
        &self.held.unwrapped.message
    }

    /// Handles the message, and returns what [`Started::finished`] does.
    pub async fn run(self) -> bool {
        self.start().await.finished().await
    }

    /// Waits for a free handler slot, and starts the message in it. It does not wait for a message
    /// whose turn has not come.
    pub async fn start(self) -> Started {
        Self::start_batch(vec![self]).await
    }

    /// Like [`start`](Self::start), with one call of a batch handler for all of them.
    pub async fn start_batch(batch: Vec<Self>) -> Started {
        let call =
            |work: &Self| work.queue.plan.intake.batch.map(|_| Arc::as_ptr(&work.queue).addr());
        Self::start_each(split(batch, call)).await
    }

    /// Each of `calls` is of one queue.
    pub(super) async fn start_each(calls: impl IntoIterator<Item = Vec<Self>>) -> Started {
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        for members in calls {
            let keys = Vec::from_iter(members.iter().filter_map(|work| work.key));
            let (finished, receivers): (_, Vec<_>) =
                keys.iter().map(|_| oneshot::channel()).unzip();
            let (started, start) = oneshot::channel();
            if let Some(first) = members.first() {
                first.queue.inbox.post(Mail::Start { keys, started, finished });
            }
            starts.push((start, members));
            ends.extend(receivers);
        }
        for (start, members) in starts {
            // Nothing is ever sent: dropping the sender is the signal.
            start.await.ok();
            members.into_iter().for_each(|mut work| work.key = None);
        }
        Started(ends)
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.queue.inbox.post(Event::Dropped(key));
        }
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work")
            .field("id", &self.id())
            .field("message", self.message())
            .finish_non_exhaustive()
    }
}

pub(crate) struct SinkAdapter {
    queue: Arc<Shared>,
    /// Bounded by the core's budgets, like everything that holds work.
    polls: mpsc::UnboundedSender<Vec<Work>>,
    /// For each call that was started in this turn, under its first member.
    starts: HashMap<Key, oneshot::Sender<()>>,
    ends: HashMap<Key, oneshot::Sender<bool>>,
}

impl SinkAdapter {
    pub(crate) fn new(sink: Arc<dyn Sink>, queue: Arc<Shared>) -> Self {
        let (polls, mut offered) = mpsc::unbounded_channel();
        let (context, pause) = (queue.context.clone(), queue.plan.intake.error_backoff);
        tokio::spawn(async move {
            while let Some(poll) = offered.recv().await {
                if let Err(panic) = catch(async { sink.dispatch(poll).await }).await {
                    let Context { listener, queue, .. } = &*context;
                    tracing::error!(
                        listener,
                        queue,
                        panic,
                        "the sink panicked, and its messages are given back"
                    );
                    // They come straight back, so a sink that always panics would spin.
                    tokio::time::sleep(pause).await;
                }
            }
        });
        Self { queue, polls, starts: HashMap::new(), ends: HashMap::new() }
    }

    pub(crate) fn offer(&self, poll: &[(Key, Arc<Held>)]) {
        let work = |(key, held)| Work { queue: self.queue.clone(), held, key: Some(key) };
        // If its task is gone with the runtime, the work is dropped and so given back.
        self.polls.send(poll.iter().cloned().map(work).collect()).ok();
    }

    pub(crate) fn watch(
        &mut self,
        keys: &[Key],
        started: oneshot::Sender<()>,
        ends: Vec<oneshot::Sender<bool>>,
    ) {
        self.starts.extend(keys.iter().min().map(|first| (*first, started)));
        self.ends.extend(keys.iter().copied().zip(ends));
    }

    pub(crate) fn take_start(&mut self, members: &[Member]) -> Option<oneshot::Sender<()>> {
        self.starts.remove(&members.first()?.key)
    }

    /// What has not become a job waits for something other than a slot, so the sink goes on.
    pub(crate) fn end_turn(&mut self) {
        self.starts.clear();
    }

    pub(crate) fn end(&mut self, key: Key, is_finished: bool) {
        if let Some(end) = self.ends.remove(&key) {
            // An error only means that nobody waits for the answer.
            end.send(is_finished).ok();
        }
    }
}
