//! Pausing and stopping: what goes back to the broker, and how long the rest may take.

use tokio::time::Instant;

use super::entries::{Entry, State, Storage};
use super::{Action, Core, Notice};
use crate::support::Status;

#[derive(Default)]
pub(super) struct Shutdown {
    phase: Phase,
    /// Nothing that is given back may return before this, as polls are still out that nobody reads.
    pub(super) hide_until: Option<Instant>,
    /// A single consumer gives back all that it holds before it receives again.
    is_emptying: bool,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    NotBegun,
    Handlers {
        deadline: Instant,
    },
    Settling {
        deadline: Instant,
    },
    Closed,
}

impl Shutdown {
    pub(super) fn wake_at(&self) -> Option<Instant> {
        match self.phase {
            Phase::Handlers { deadline } | Phase::Settling { deadline } => Some(deadline),
            Phase::NotBegun | Phase::Closed => None,
        }
    }
}

impl Core {
    pub(super) fn set_status(&mut self, status: Status) {
        if std::mem::replace(&mut self.status, status) == status || status == Status::Running {
            return;
        }
        if status != Status::Paused && matches!(self.shutdown.phase, Phase::NotBegun) {
            self.shutdown.phase =
                Phase::Handlers { deadline: self.now + self.plan.handlers_shutdown };
        }
        self.halt();
    }

    pub(super) fn empty_out(&mut self) {
        if !std::mem::replace(&mut self.shutdown.is_emptying, true) {
            self.halt();
        }
    }

    fn halt(&mut self) {
        let queued = self.entries.keys_where(|entry| matches!(entry.state, State::Dispatched));
        self.actions.extend([Action::StopPolls, Action::Recall(queued)]);
        if self.plan.capabilities.prefetches {
            self.actions.push(Action::ExpectDemand(0));
        }
    }

    /// Whether it receives nothing, and gives back what has not started.
    pub(super) fn is_halted(&self) -> bool {
        self.status != Status::Running || self.shutdown.is_emptying
    }

    pub(super) fn is_emptying(&self) -> bool {
        self.shutdown.is_emptying || !matches!(self.shutdown.phase, Phase::NotBegun)
    }

    /// Whether releases wait for the last polls to end.
    pub(super) fn withholds(&self) -> bool {
        self.is_halted() && self.polling.polls > 0 && self.shutdown.hide_until.is_none()
    }

    /// Whether the broker's own limit would take it if it were given back.
    pub(super) fn is_last_chance(&self, entry: &Entry) -> bool {
        self.plan.counted_limit().is_some_and(|limit| entry.deliveries >= limit)
    }

    /// Whether it stays here where others are given back unstarted, because going back would harm it or could not help it.
    pub(super) fn is_kept(&self, entry: &Entry) -> bool {
        let in_time = match (self.shutdown.phase, &entry.state) {
            (Phase::Handlers { deadline }, State::Waiting { until, .. }) => *until < deadline,
            (phase, _) => matches!(phase, Phase::NotBegun | Phase::Handlers { .. }),
        };
        let is_wanted = if self.plan.capabilities.single_consumer {
            self.is_halted() && !self.is_emptying()
        } else {
            in_time && self.is_last_chance(entry) && entry.storage != Storage::EnginesCopy
        };
        is_wanted && !entry.lease.is_lost && !entry.flags.must_return
    }

    pub(super) fn may_start(&self, entry: &Entry) -> bool {
        !self.is_halted() || self.status == Status::Stopping && self.is_kept(entry)
    }

    pub(super) fn advance_shutdown(&mut self) {
        if !self.is_halted() {
            return;
        }
        if let Phase::Handlers { deadline } = self.shutdown.phase
            && deadline <= self.now
        {
            self.cancel_handlers();
        }
        self.give_back_idle();
        let is_quiet = !self.has_work() && self.polling.polls == 0;
        match self.shutdown.phase {
            Phase::NotBegun => self.shutdown.is_emptying &= !is_quiet || self.entries.len() > 0,
            Phase::Handlers { .. } if is_quiet && self.outbox.releases.is_empty() => {
                self.begin_settling();
                self.advance_shutdown();
            }
            Phase::Settling { deadline } if deadline <= self.now || self.entries.len() == 0 => {
                let unsettled = self.entries.iter().filter(|it| !matches!(it.state, State::Done));
                self.actions.push(Action::Close { deadline, unsettled: unsettled.count() });
                self.shutdown.phase = Phase::Closed;
            }
            _ => {}
        }
    }

    fn give_back_idle(&mut self) {
        let keys = self.entries.keys_where(|entry| entry.is_idle() && !self.is_kept(entry));
        for key in keys {
            let Some(entry) = self.entries.get(key) else { continue };
            match entry.state {
                State::Waiting { until, .. } if self.lanes.has_turn(entry) => {
                    self.give_back(key, until, entry.flags.has_failed_here);
                }
                _ => self.give_back(key, self.now, false),
            }
        }
        self.advance_lanes();
    }

    fn cancel_handlers(&mut self) {
        self.notify(Notice::HandlersOverdue);
        // By job and not by state, since a handler can acknowledge its message and go on.
        let is_running = |it: &&Entry| it.flags.is_in_job || matches!(it.state, State::AwaitingAck);
        let cancels =
            self.entries.iter().filter(is_running).map(|it| Action::Cancel(it.held.clone()));
        self.actions.extend(cancels);
        self.halt();
        if self.polling.polls > 0 {
            let left = self.plan.intake.poll_wait.saturating_sub(self.plan.handlers_shutdown);
            self.shutdown.hide_until = Some(self.now + left);
        }
        self.begin_settling();
    }

    fn begin_settling(&mut self) {
        self.shutdown.phase = Phase::Settling { deadline: self.now + self.plan.acks_shutdown };
    }
}
