//! Finds a message that kills the process, which no failure ever reports.
//!
//! A high delivery count only makes a suspect, since looks, deploys and neighbours raise it too. A
//! suspect is marked, and then runs alone. A mark that is still there on its next delivery is a
//! crash of its own, and only those can make it a dead letter.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::entries::{Entry, State, Storage};
use super::{Action, Core, Key, Notice};
use crate::handler::{Exhaustion, Failure, FailureKind};

#[derive(Default)]
pub(super) struct Suspects {
    /// Ready, and waiting for the listener to have nothing else to lose.
    waiting: Vec<Key>,
    solo: Solo,
    /// The last poll brought a marked copy, so the next asks for one message.
    pub(super) are_about: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Solo {
    #[default]
    None,
    /// Another listener of the process may be running a suspect.
    Requested,
    Permitted,
    /// The broker is yet to confirm this one's mark.
    Marking(Key),
    Running(Key),
}

impl Suspects {
    pub(super) fn permit(&mut self) {
        self.solo = Solo::Permitted;
    }

    pub(super) fn stop_polls(&self) -> bool {
        !self.waiting.is_empty() || matches!(self.solo, Solo::Marking(_) | Solo::Running(_))
    }

    /// Fresh messages go before a suspect, but retries could keep it waiting for ever.
    pub(super) fn holds_back(&self, entry: &Entry) -> bool {
        matches!(self.solo, Solo::Marking(_) | Solo::Running(_))
            || !self.waiting.is_empty() && entry.flags.has_failed_here
    }
}

impl Entry {
    /// Whether it is a copy that was made for a solo run, and this is that copy's first delivery.
    pub(super) fn has_unused_mark(&self) -> bool {
        self.is_marked_by_copy() && self.attempts.solo_runs > 0 && self.unexplained == 0
    }

    fn is_marked_by_copy(&self) -> bool {
        matches!(self.storage, Storage::DriversCopy | Storage::EnginesCopy)
    }
}

impl Core {
    /// For a suspect whose turn has come.
    pub(super) fn examine_suspect(&mut self, key: Key) {
        let (retries, Some(entry)) = (&self.plan.retries, self.entries.get_mut(key)) else {
            return;
        };
        let is_condemned = match entry.storage {
            // With no mark, the count is all that there is. One that is past the limit has come along
            // with another message, or has been looked at, so it gets as many deliveries again.
            Storage::Nowhere => {
                let (limit, flags) = (retries.max_deliveries(), &entry.flags);
                let is_at_limit = entry.unexplained == limit && !flags.may_be_looked_at;
                !flags.came_behind && (is_at_limit || entry.unexplained / 2 >= limit)
            }
            Storage::InPlace => entry.attempts.solo_runs >= retries.solo_runs,
            _ => entry.attempts.solo_runs >= retries.solo_runs_by_copy && !entry.has_unused_mark(),
        };
        if is_condemned && retries.exhaustion == Exhaustion::Acknowledge {
            self.actions.push(Action::Report(Notice::KillerAcknowledged(entry.held.clone())));
            return self.acknowledge(key);
        }
        if is_condemned && retries.exhaustion == Exhaustion::DeadLetter {
            let deliveries = match entry.storage {
                Storage::Nowhere => entry.unexplained,
                _ => retries.shared_deliveries.saturating_add(entry.attempts.solo_runs),
            };
            entry.attempts.failures = deliveries;
            entry.stored.failures = deliveries;
            let cause = format!(
                "delivered {deliveries} times without an outcome; it may be what kills the process"
            );
            return self.dead_letter(key, Failure::new(FailureKind::MaxDeliveries, cause));
        }
        if entry.is_marked_by_copy() {
            self.suspects.are_about = true;
            let needs_mark = !entry.has_unused_mark();
            entry.attempts.solo_runs = entry.attempts.solo_runs.saturating_add(needs_mark.into());
            // A marked copy must not be here if another suspect kills the process.
            if needs_mark || self.suspects.stop_polls() {
                return self.give_back(key, self.now, false);
            }
        }
        self.suspects.waiting.push(key);
    }

    pub(super) fn advance_suspects(&mut self) {
        if self.suspects.solo == Solo::None && self.suspects.waiting.is_empty() {
            return;
        }
        let may_run = |core: &Self, key: Key| {
            core.entries.get(key).is_some_and(|it| matches!(it.state, State::Ready))
        };
        let mut waiting = std::mem::take(&mut self.suspects.waiting);
        waiting.retain(|key| may_run(self, *key));
        self.suspects.waiting = waiting;
        // If a suspect kills the process, no other message should be delivered again for it.
        self.flush_acks();

        if let Solo::Marking(key) | Solo::Running(key) = self.suspects.solo {
            let entry = self.entries.get(key);
            if self.suspects.solo == Solo::Marking(key) && may_run(self, key) {
                if entry.is_some_and(|it| !self.may_start(it)) {
                    // A pause that keeps it here must not keep its mark and the permit too.
                    self.suspects.solo = Solo::Running(key);
                    self.take_back_mark(key);
                    self.store_attempts(key);
                    self.runnable.push(key);
                } else if entry.is_some_and(|it| !it.has_unstored_attempts()) {
                    self.suspects.solo = Solo::Running(key);
                    self.run_single(key);
                }
                return;
            }
            // Another message's crash must not meet the mark, so that is cleared first.
            let is_marked =
                |it: &Entry| !it.lease.is_lost && it.stored.solo_runs > it.attempts.solo_runs;
            if entry.is_some_and(|it| {
                it.flags.is_in_job || it.storage == Storage::InPlace && is_marked(it)
            }) {
                return;
            }
            self.suspects.solo = Solo::None;
            self.actions.push(Action::EndSolo);
            return self.dispatch();
        }

        let next =
            (self.jobs == 0 && self.is_all_settled()).then(|| self.least_suspected()).flatten();
        match (self.suspects.solo, next) {
            (Solo::None, Some(_)) => {
                self.suspects.solo = Solo::Requested;
                self.actions.push(Action::RequestSolo);
            }
            (Solo::Permitted, Some(key)) => self.mark(key),
            (Solo::Permitted, None) => {
                self.suspects.solo = Solo::None;
                self.actions.push(Action::EndSolo);
            }
            _ => {}
        }
    }

    /// Among equals the order is reversed at each delivery. So where there are no marks, a bystander
    /// goes before the killer within two rounds.
    fn least_suspected(&self) -> Option<Key> {
        let rank = |entry: &&Entry| {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&entry.held.id);
            (
                entry.attempts.solo_runs,
                if entry.deliveries.is_multiple_of(2) { hash } else { !hash },
            )
        };
        let entries = self.suspects.waiting.iter().filter_map(|key| self.entries.get(*key));
        entries.filter(|entry| self.may_start(entry)).min_by_key(rank).map(|entry| entry.key)
    }

    fn mark(&mut self, key: Key) {
        self.suspects.waiting.retain(|other| *other != key);
        let Some(entry) = self.entries.get_mut(key) else { return };
        let notice = Notice::RunsAlone { held: entry.held.clone(), deliveries: entry.deliveries };
        if entry.storage == Storage::InPlace {
            entry.attempts.solo_runs = entry.attempts.solo_runs.saturating_add(1);
            entry.flags.is_marked = true;
        }
        self.suspects.solo = Solo::Marking(key);
        self.notify(notice);
        // What they brought would be here at the crash.
        self.actions.push(Action::StopPolls);
        self.store_attempts(key);
        self.advance_suspects();
    }

    /// For a suspect that was marked in place, and then did not run after all.
    pub(super) fn take_back_mark(&mut self, key: Key) {
        if let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.flags.is_marked) {
            (entry.flags.is_marked, entry.attempts.solo_runs) =
                (false, entry.attempts.solo_runs - 1);
        }
    }

    /// Its handler has failed in the ordinary way, so that run killed nothing.
    pub(super) fn clear_suspicion(&mut self, key: Key) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        (entry.attempts.solo_runs, entry.unexplained) = (0, 0);
        (entry.flags.is_marked, entry.flags.has_failed_here) = (false, true);
        // Without a fresh count, a crash on its next attempt would be one more doubt for all.
        entry.flags.is_suspect &= !entry.is_marked_by_copy();
    }
}
