//! The listener's state machine. It has no I/O, lock, task or clock.
//!
//! Its owner, the pump, calls it in turns:
//!
//! 1. [`Core::handle`] for each [`Event`] that has come.
//! 2. [`Core::advance`], which fires the timers and decides what follows.
//! 3. [`Core::room`] and [`Core::begin_poll`], for as long as there is room.
//! 4. [`Core::take_actions`], and carries each [`Action`] out. Its result is a later event.
//!
//! It then sleeps until the next event, or until [`Core::wake_at`].

mod arrival;
mod dispatch;
mod entries;
mod lanes;
mod leases;
mod outcome;
mod polling;
mod protocol;
mod room;
mod runs;
mod settlement;
mod shutdown;
mod suspects;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use self::entries::Key;
use self::entries::{Entries, Stage, State};
use self::lanes::Lanes;
use self::polling::Polling;
pub(super) use self::protocol::*;
pub use self::room::Room;
use self::settlement::Outbox;
pub(super) use self::settlement::{LINGER, PARALLEL_CALLS};
use self::shutdown::Shutdown;
use self::suspects::Suspects;
use super::health::{Snapshot, Stuck};
use super::plan::Plan;
use crate::Error;
use crate::handler::Totals;
use crate::support::Status;

pub(super) struct Core {
    plan: Arc<Plan>,
    /// The time of the current turn.
    now: Instant,
    status: Status,
    shutdown: Shutdown,
    entries: Entries,
    lanes: Lanes,
    /// Entries that have become ready, and are yet to go to the workers.
    runnable: Vec<Key>,
    /// Jobs that the workers have queued or are running.
    jobs: usize,
    /// How long a job has lately taken.
    pace: Option<Duration>,
    suspects: Suspects,
    polling: Polling,
    outbox: Outbox,
    timers: BinaryHeap<Reverse<(Instant, Timer)>>,
    is_checking_leases: bool,
    actions: Vec<Action>,
    totals: Totals,
    /// Shared with each snapshot, and copied only when it changes.
    stuck: Arc<BTreeMap<Key, Stuck>>,
    /// The last acknowledgement, release or renewal, if it failed.
    settle_error: Option<(Instant, Error)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// The wait of this entry ends.
    Due(Key),
    /// Leases are renewed, and what has been prefetched for too long goes back.
    Leases,
    /// A driver that prefetches learns how much is needed.
    Demand,
}

impl Core {
    /// It begins paused.
    pub(super) fn new(plan: Arc<Plan>, now: Instant) -> Self {
        let first_timer = plan.capabilities.prefetches.then_some(Reverse((now, Timer::Demand)));
        Self {
            plan,
            now,
            status: Status::Paused,
            shutdown: Shutdown::default(),
            entries: Entries::default(),
            lanes: Lanes::default(),
            runnable: Vec::new(),
            jobs: 0,
            pace: None,
            suspects: Suspects::default(),
            polling: Polling::new(now),
            outbox: Outbox::default(),
            timers: first_timer.into_iter().collect(),
            is_checking_leases: false,
            actions: Vec::new(),
            totals: Totals::default(),
            stuck: Arc::default(),
            settle_error: None,
        }
    }

    pub(super) fn handle(&mut self, event: Event, now: Instant) {
        self.now = now;
        match event {
            Event::Status(status) => self.set_status(status),
            Event::Draining(is_draining) => self.polling.set_draining(is_draining),
            Event::Polled(answer) => self.end_poll(*answer),
            Event::Chosen(keys) => self.choose(&keys),
            Event::Dropped(key) => self.dropped(key),
            Event::Decided(key, decision) => self.decided(key, decision),
            Event::Ended { keys, took } => self.end_job(&keys, took),
            Event::Unstarted(keys) => self.take_back(&keys),
            Event::SoloPermitted => self.suspects.permit(),
            Event::Published(key, result) => self.published(key, result),
            Event::Copied(key, result) => self.copied(key, result),
            Event::SendAcks(keys) => self.send_acks(&keys),
            Event::FlushAcks => self.flush_acks(),
            Event::Settled(answers) => self.settled(answers),
            Event::Renewed(results) => self.renewed(results),
            Event::Disconnected(key) => self.lose(key, Loss::Disconnected),
        }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        self.now = now;
        while let Some(&Reverse((at, timer))) = self.timers.peek()
            && at <= now
        {
            self.timers.pop();
            match timer {
                Timer::Due(key) => self.end_wait(key, at),
                Timer::Leases => self.check_leases(),
                Timer::Demand => self.tell_demand(),
            }
        }
        self.advance_lanes();
        self.advance_shutdown();
        self.dispatch();
        self.send_settlements();
    }

    pub(super) fn take_actions(&mut self) -> std::vec::Drain<'_, Action> {
        self.actions.drain(..)
    }

    /// When to advance again if no event comes.
    pub(super) fn wake_at(&self) -> Option<Instant> {
        let timer = self.timers.peek().map(|Reverse((at, _))| *at);
        let deadlines =
            [timer, self.next_poll_at(), self.outbox.wake_at(self.now), self.shutdown.wake_at()];
        deadlines.into_iter().flatten().min()
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let count = |stage| self.entries.count(stage);
        Snapshot {
            in_jobs: self.entries.in_jobs,
            buffered: count(Stage::Ready) + self.followers(),
            waiting: self.parked() + count(Stage::DeadLettering),
            settling: count(Stage::Confirming) + count(Stage::Settling),
            bytes: self.entries.bytes,
            totals: self.totals,
            has_work: self.has_work(),
            is_quiet: self.is_quiet(),
            full_budget: self.full_budget(),
            stuck: self.stuck.clone(),
            receive_error: self.polling.error.clone(),
            settle_error: self.settle_error.clone(),
        }
    }

    /// Whether a handler is running or yet to run.
    fn has_work(&self) -> bool {
        self.jobs > 0 || self.entries.len() > self.entries.count(Stage::Settling)
    }

    fn start_timer(&mut self, at: Instant, timer: Timer) {
        self.timers.push(Reverse((at, timer)));
    }

    /// Moves an entry to another state, and removes it once nothing more can happen to it.
    #[inline(always)]
    fn enter(&mut self, key: Key, state: State) {
        self.entries.set_state(key, state);
        self.review(key);
    }

    fn review(&mut self, key: Key) {
        let Some(entry) = self.entries.get(key) else { return };
        if let Some(lane) = entry.lane {
            self.lanes.touch(lane);
        }
        if entry.is_over() {
            if self.plan.has_sink {
                self.actions.push(Action::Over { key, is_finished: entry.is_finished });
            }
            if matches!(entry.state, State::Done) {
                self.entries.remove(key);
            }
            self.set_stuck(key, None);
        }
    }

    fn set_stuck(&mut self, key: Key, stuck: Option<Stuck>) {
        match stuck {
            Some(stuck) => drop(Arc::make_mut(&mut self.stuck).insert(key, stuck)),
            None if self.stuck.contains_key(&key) => {
                Arc::make_mut(&mut self.stuck).remove(&key);
            }
            None => {}
        }
    }

    fn notify(&mut self, notice: Notice) {
        self.actions.push(Action::Report(notice));
    }
}
