//! Carries acknowledgements to their processor. Unlike a channel it can wake the processor once for
//! a batch, and a wake-up costs as much as a quick handler does.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::PendingAck;
use crate::support::lock;

/// Dropping it ends its [`Acks`], after those that wait.
pub(super) struct Feed(Arc<Shared>);

/// The acknowledgements of one queue, in the order in which their messages were finished.
#[derive(Debug)]
pub struct Acks {
    shared: Arc<Shared>,
    max_batch: usize,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    filled: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// Bounded by the ledger, which stops receiving when too many wait.
    waiting: VecDeque<PendingAck>,
    /// How many the processor sleeps for.
    wanted: usize,
    is_closed: bool,
}

impl Feed {
    pub(super) fn open(max_batch: usize) -> (Self, Acks) {
        let shared = Arc::<Shared>::default();
        (Self(shared.clone()), Acks { shared, max_batch })
    }

    /// Hands it back if the processor has dropped its end.
    pub(super) fn push(&self, ack: PendingAck) -> Option<PendingAck> {
        let mut state = lock(&self.0.state);
        if state.is_closed {
            return Some(ack);
        }
        state.waiting.push_back(ack);
        if state.waiting.len() == state.wanted {
            self.0.filled.notify_one();
        }
        None
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        lock(&self.0.state).is_closed = true;
        self.0.filled.notify_one();
    }
}

impl Acks {
    /// The next acknowledgement, or `None` at the end. It is safe to cancel.
    pub async fn next(&mut self) -> Option<PendingAck> {
        self.until(1).await;
        lock(&self.shared.state).waiting.pop_front()
    }

    /// The most that the broker takes in one request. More are split into overlapping requests.
    pub fn max_batch(&self) -> usize {
        self.max_batch
    }

    /// Waits until this many can be taken. False if the end comes first.
    pub(super) async fn until(&self, count: usize) -> bool {
        tokio::task::consume_budget().await;
        loop {
            {
                let mut state = lock(&self.shared.state);
                if state.waiting.len() >= count || state.is_closed {
                    return state.waiting.len() >= count;
                }
                state.wanted = count;
            }
            self.shared.filled.notified().await;
        }
    }

    pub(super) fn take(&self, most: usize) -> Vec<PendingAck> {
        let waiting = &mut lock(&self.shared.state).waiting;
        waiting.drain(..most.min(waiting.len())).collect()
    }
}

impl Drop for Acks {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closed = true;
        PendingAck::send_unwatched(self.take(usize::MAX));
    }
}
