//! One channel, and all that was delivered on it.

use std::sync::{Arc, Mutex, MutexGuard};

use cloudbridge_core::queue::{Receipt, Receive, Received};
use cloudbridge_core::{CancellationToken, Error, Result};
use lapin::Channel;
use tokio::sync::{Notify, RwLock};
use tokio::time::Instant;

use super::buffer::Buffer;
use super::groups::{Groups, Name};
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
    pub(super) groups: Groups,
    pub(super) window: Window,
    /// How many messages the waiting polls ask for.
    pub(super) demand: usize,
    /// The last poll was cancelled, so no other is about to come.
    pub(super) is_poll_cancelled: bool,
    /// Nothing more is leased, so that the channel can be closed with nothing running.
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
    pub(super) group: Option<Name>,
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
            groups: Groups::default(),
            window: Window::new(Instant::now()),
            demand: 0,
            is_poll_cancelled: false,
            is_renewing: false,
            is_abandoned: false,
            acknowledged: 0,
            problems: Vec::new(),
            end: None,
        });
        let (arrived, wanted, credit, ended) = Default::default();
        Self { target, amqp, info, arrived, wanted, credit, ended, state }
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

    /// Leases what is there, and says when a message that was given back is due.
    pub(super) fn take(
        self: &Arc<Self>,
        request: &Receive,
    ) -> Result<(Vec<Received>, Option<Instant>)> {
        let mut state = self.state();
        if state.is_renewing {
            return Ok((Vec::new(), None));
        }
        if let Some(error) = &state.end {
            return Err(error.clone());
        }
        let taken: Vec<_> = if self.is_ordered() {
            let taken = state.groups.take(request, Instant::now());
            taken.into_iter().map(|(arrival, group)| (arrival, Some(group))).collect()
        } else {
            state.buffer.take(request).into_iter().map(|arrival| (arrival, None)).collect()
        };
        let lease = |(arrival, group): (Arc<Arrival>, _)| {
            let number = state.unacked.lease(arrival.tag);
            Lease { channel: self.clone(), arrival, group, number }
        };
        let leases: Vec<_> = taken.into_iter().map(lease).collect();
        let next_due = state.groups.next_due();
        drop(state);

        let hand_out = |lease: Lease| {
            let stored = lease.arrival.decode(lease.group.as_deref());
            let mut received = Received::new(stored, Receipt::new(lease), None);
            received.lease_lost = Some(self.ended.clone());
            received
        };
        Ok((leases.into_iter().map(hand_out).collect(), next_due))
    }

    pub(super) fn demand<'a>(&'a self, request: &'a Receive) -> Demand<'a> {
        let mut state = self.state();
        (state.demand, state.is_poll_cancelled) = (state.demand + request.max, false);
        self.wanted.notify_one();
        Demand { channel: self, request }
    }

    /// The server takes back all that is not acknowledged.
    pub(super) fn end(&self, why: Error) {
        let mut state = self.state();
        state.end.get_or_insert(why);
        state.unacked.clear();
        (state.buffer, state.groups, state.problems) = Default::default();
        drop(state);
        self.ended.cancel();
        self.arrived.notify_waiters();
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
