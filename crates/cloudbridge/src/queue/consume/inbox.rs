//! The one way to the pump. Workers, driver calls and adapters post here, from any thread.

use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::core::{Event, Key};
use crate::support::lock;

pub(super) enum Mail {
    Event(Event),
    /// A sink starts these together. The senders are dropped, or answered, as they get on.
    Start {
        keys: Vec<Key>,
        started: oneshot::Sender<()>,
        finished: Vec<oneshot::Sender<bool>>,
    },
    /// A processor sends these. The sender is dropped once the broker has answered for all.
    Acks {
        keys: Vec<Key>,
        answered: oneshot::Sender<()>,
    },
    SoloPermit(OwnedSemaphorePermit),
}

impl From<Event> for Mail {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

#[derive(Default)]
pub(super) struct Inbox(Mutex<State>);

#[derive(Default)]
struct State {
    /// A few for each message that the core holds, and so bounded by its budgets.
    mail: Vec<Mail>,
    /// Set while the pump sleeps.
    pump: Option<Waker>,
    is_closed: bool,
}

impl Inbox {
    pub(super) fn post(&self, mail: impl Into<Mail>) {
        self.post_all([mail.into()]);
    }

    /// Returns whether that has woken the pump.
    pub(super) fn post_all(&self, mail: impl IntoIterator<Item = Mail>) -> bool {
        let mut state = lock(&self.0);
        if state.is_closed {
            return false;
        }
        state.mail.extend(mail);
        let pump = state.pump.take();
        drop(state);
        pump.map(Waker::wake).is_some()
    }

    pub(super) fn poll_filled(&self, context: &Context<'_>) -> Poll<()> {
        let mut state = lock(&self.0);
        state.pump = state.mail.is_empty().then(|| context.waker().clone());
        if state.pump.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Exchanges the mail for `empty`, so that neither list is allocated anew.
    pub(super) fn swap(&self, empty: &mut Vec<Mail>) {
        std::mem::swap(&mut lock(&self.0).mail, empty);
    }

    /// Nobody waits for an answer to what is posted after this.
    pub(super) fn close(&self) {
        *lock(&self.0) = State { is_closed: true, ..State::default() };
    }
}
