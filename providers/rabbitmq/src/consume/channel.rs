//! One channel, and all that was delivered on it.

use std::sync::{Arc, Mutex, MutexGuard};

use cloudbridge_core::queue::{Receipt, Receive, Received};
use cloudbridge_core::{CancellationToken, Error, Result};
use lapin::Channel;
use tokio::sync::{Notify, RwLock};
use tokio::time::Instant;

use super::buffer::Buffer;
use super::record::AttemptRecord;
use super::unacked::Unacked;
use super::window::Window;
use crate::declaration::Order;
use crate::limit::DeliveryLimit;
use crate::lock;
use crate::message::Arrival;
use crate::target::Target;

pub(super) struct ConsumerChannel {
    pub(super) target: Arc<Target>,
    pub(super) amqp: Channel,
    pub(super) info: QueueInfo,
    /// Only an ordered queue has one.
    pub(super) record: Option<AttemptRecord>,
    /// Wakes the polls.
    pub(super) arrived: Notify,
    /// Wakes the pump.
    pub(super) wanted: Notify,
    /// Shared by those who end a delivery. The pump takes it to stop the flow of a consumer.
    pub(super) credit: RwLock<()>,
    pub(super) ended: CancellationToken,
    state: Mutex<State>,
}

/// What the queue was like when the channel was opened.
pub(super) struct QueueInfo {
    pub(super) order: Order,
    pub(super) is_auto_delete: bool,
    pub(super) is_classic: bool,
    /// These two hold only for an ordered queue.
    pub(super) limit: DeliveryLimit,
    pub(super) prefetch: u16,
}

pub(super) struct State {
    pub(super) unacked: Unacked,
    pub(super) buffer: Buffer,
    pub(super) window: Window,
    /// How many messages the waiting polls ask for.
    pub(super) demand: usize,
    /// The engine has said anew what it expects, and the pump is yet to look for a surplus.
    has_new_demand: bool,
    /// The last poll was cancelled, so no other is about to come.
    pub(super) is_poll_cancelled: bool,
    /// The channel is being closed, for the next poll to open another.
    pub(super) is_renewing: bool,
    /// The subscription was dropped and not closed, so nobody waits for the channel's end.
    pub(super) is_abandoned: bool,
    /// How many deliveries have been acknowledged.
    pub(super) acknowledged: usize,
    pub(super) problems: Vec<String>,
    end: Option<Error>,
}

/// What a receipt holds.
pub(super) struct Lease {
    pub(super) channel: Arc<ConsumerChannel>,
    pub(super) arrival: Arc<Arrival>,
    pub(super) number: u64,
}

/// A poll that waits, for as long as this lives.
pub(super) struct Demand<'a> {
    channel: &'a ConsumerChannel,
    request: &'a Receive,
}

impl ConsumerChannel {
    pub(super) fn new(target: Arc<Target>, amqp: Channel, info: QueueInfo) -> Self {
        let state = Mutex::new(State {
            unacked: Unacked::new(target.held.clone()),
            buffer: Buffer::default(),
            window: Window::new(Instant::now()),
            demand: 0,
            has_new_demand: false,
            is_poll_cancelled: false,
            is_renewing: false,
            is_abandoned: false,
            acknowledged: 0,
            problems: Vec::new(),
            end: None,
        });
        let (arrived, wanted, credit, ended) = Default::default();
        let record = (info.order == Order::Kept)
            .then(|| AttemptRecord::new(&target, info.is_classic, info.prefetch));
        Self { target, amqp, info, record, arrived, wanted, credit, ended, state }
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.info.order == Order::Kept
    }

    pub(super) fn end_cause(&self) -> Option<Error> {
        self.state().end.clone()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// When the server's `consumer_timeout` would end a delivery, and with it the channel. That matters
    /// only on an ordered queue, where messages can wait here for any length of time.
    pub(super) fn deadline_of(&self, arrival: &Arrival) -> Option<Instant> {
        self.is_ordered().then(|| arrival.arrived_at + self.target.server.config.consumer_timeout())
    }

    /// Whether the deadline is too near to start a handler. The engine gives back what it holds by
    /// the same measure.
    pub(super) fn is_near_deadline(&self, arrival: &Arrival) -> bool {
        let margin = self.target.server.config.consumer_timeout() / 10;
        self.deadline_of(arrival).is_some_and(|deadline| Instant::now() + margin >= deadline)
    }

    /// Leases what is there, oldest first.
    pub(super) fn take(self: &Arc<Self>, request: &Receive) -> Result<Vec<Received>> {
        let mut state = self.state();
        if state.is_renewing || state.buffer.oldest().is_some_and(|it| self.is_near_deadline(it)) {
            return Ok(Vec::new());
        }
        if let Some(error) = &state.end {
            return Err(error.clone());
        }
        let taken = state.buffer.take(request);
        let lease = |arrival: Arc<Arrival>| {
            let number = state.unacked.lease(arrival.tag);
            Lease { channel: self.clone(), arrival, number }
        };
        let leases: Vec<_> = taken.into_iter().map(lease).collect();
        drop(state);
        Ok(leases.into_iter().map(|lease| self.hand_out(lease)).collect())
    }

    fn hand_out(&self, lease: Lease) -> Received {
        let arrival = &lease.arrival;
        let mut stored = arrival.decode(self.is_ordered().then(|| self.target.group_of(arrival)));
        if let Some(record) = &self.record {
            record.fill_in(arrival, &mut stored);
        }
        let deadline = self.deadline_of(arrival);
        let mut received = Received::new(stored, Receipt::new(lease), deadline);
        received.lease_lost = Some(self.ended.clone());
        received
    }

    pub(super) fn demand<'a>(&'a self, request: &'a Receive) -> Demand<'a> {
        let mut state = self.state();
        (state.demand, state.is_poll_cancelled) = (state.demand + request.max, false);
        self.wanted.notify_one();
        Demand { channel: self, request }
    }

    pub(super) fn expect_demand(&self, messages: usize) {
        let mut state = self.state();
        (state.window.expected_demand, state.has_new_demand) = (messages, true);
        self.wanted.notify_one();
    }

    /// The server takes back all that is not acknowledged.
    pub(super) fn end(&self, why: Error) {
        let mut state = self.state();
        state.end.get_or_insert(why);
        state.unacked.clear();
        (state.buffer, state.problems) = Default::default();
        drop(state);
        self.ended.cancel();
        self.arrived.notify_waiters();
    }
}

impl State {
    /// `Some` if the consumer should stop, and give back what is buffered beyond so many messages.
    pub(super) fn most_to_keep(&mut self) -> Option<usize> {
        let expected = std::mem::take(&mut self.has_new_demand)
            .then(|| self.window.expected_demand.max(self.demand));
        if std::mem::take(&mut self.is_poll_cancelled) || self.buffer.is_too_large() {
            return Some(0);
        }
        expected.filter(|expected| self.buffer.len() > *expected)
    }
}

impl Drop for Demand<'_> {
    fn drop(&mut self) {
        let mut state = self.channel.state();
        state.demand -= self.request.max;
        state.is_poll_cancelled = state.demand == 0 && self.request.stop.is_cancelled();
        // Another poll may have been left with nothing.
        if state.is_poll_cancelled || state.demand > 0 {
            self.channel.wanted.notify_one();
        }
    }
}
