//! Carries out what [`Retries::decide`](crate::handler::Retries::decide) has chosen: where a
//! message waits, and how it becomes a dead letter.

use std::time::Duration;

use tokio::time::Instant;

use super::entries::{AfterWait, Entry, State, Storage};
use super::{Action, Core, Key, Letter, Removal, Timer};
use crate::Result;
use crate::handler::{DeadLetter, Decision, Exhaustion, Failure, REST, Step};
use crate::queue::consume::health::Stuck;

impl Core {
    pub(super) fn decided(&mut self, key: Key, Decision { step, has_failed }: Decision) {
        let is_open = |it: &&mut Entry| matches!(it.state, State::Dispatched | State::AwaitingAck);
        let Some(entry) = self.entries.get_mut(key).filter(is_open) else { return };
        let must_return = entry.flags.must_return;
        if has_failed {
            self.totals.failed_attempts += 1;
            entry.attempts.failures = entry.attempts.failures.saturating_add(1);
            self.clear_suspicion(key);
        } else if !matches!(step, Step::Ack) {
            self.take_back_mark(key);
        }
        self.set_stuck(key, None);

        let (now, Some(entry)) = (self.now, self.entries.get(key)) else { return };
        match step {
            _ if must_return => self.give_back(key, now, false),
            Step::Ack => self.acknowledge(key),
            _ if entry.lease.is_lost => self.enter(key, State::Done),
            Step::Rerun => self.make_ready(key),
            Step::Retry(after) if self.waits_at_broker(entry, after) => {
                self.give_back(key, now + after, true);
            }
            Step::Retry(after) => self.wait(key, now + after, AfterWait::Run),
            Step::Hold(after) => {
                let group = entry.held.unwrapped.message.group().unwrap_or_default().into();
                self.set_stuck(key, Some(Stuck::HoldsGroup(group)));
                self.wait(key, now + after, AfterWait::Run);
            }
            Step::Wait { time, problem } => {
                self.set_stuck(key, problem.map(|it| Stuck::Problem(it.into())));
                self.wait(key, now + time, AfterWait::Run);
            }
            Step::DeadLetter(failure) => self.dead_letter(key, failure),
            Step::LeaveToBroker(after) => self.give_back(key, now + after, true),
            Step::Release(after) if self.release_makes_suspect(entry) => {
                self.wait(key, now + after, AfterWait::Run)
            }
            Step::GiveBack if self.release_makes_suspect(entry) => {
                self.wait(key, now + self.plan.intake.error_backoff, AfterWait::Run)
            }
            Step::Release(after) if after > self.plan.limits().max_release_delay => {
                self.wait(key, now + after, AfterWait::Release);
            }
            Step::Release(after) => self.give_back(key, now + after, false),
            Step::GiveBack => {
                self.rest_for(REST);
                self.give_back(key, now, false);
            }
        }
    }

    /// Whether the broker's count is all that there is, and one more would look like a crash.
    fn release_makes_suspect(&self, entry: &Entry) -> bool {
        let (capabilities, retries) = (&self.plan.capabilities, &self.plan.retries);
        let is_counted = capabilities.counts_deliveries && !capabilities.uncounted_release;
        let is_at_risk =
            entry.storage == Storage::Nowhere && retries.exhaustion == Exhaustion::DeadLetter;
        is_counted
            && is_at_risk
            && entry.unexplained + 1 >= retries.shared_deliveries
            && !self.is_halted()
    }

    /// A retry waits at the broker only if its count goes with it.
    fn waits_at_broker(&self, entry: &Entry, after: Duration) -> bool {
        let (plan, retries) = (&self.plan, &self.plan.retries);
        let can_release = retries.by_release && after <= plan.limits().max_release_delay;
        match entry.storage {
            _ if entry.lane.is_some() => false,
            Storage::InPlace | Storage::DriversCopy => can_release,
            Storage::Nowhere => can_release && retries.exhaustion == Exhaustion::LeaveToBroker,
            // A copy costs two requests, so a short wait stays here while there is room for it. A
            // mark must not stay, or a later crash would be taken for this message's.
            Storage::EnginesCopy => {
                let is_crowded = self.waiting() >= plan.intake.max_waiting / 2;
                after > plan.lease() / 2 || is_crowded || entry.stored.solo_runs > 0
            }
        }
    }

    pub(super) fn wait(&mut self, key: Key, until: Instant, then: AfterWait) {
        self.enter(key, State::Waiting { until, then });
        self.start_timer(until, Timer::Due(key));
        self.store_attempts(key);
        self.cut_run_behind(key);
    }

    /// An emulated delay passes at the broker, where that can hide a message.
    pub(super) fn wait_for_delay(&mut self, key: Key, due: Instant) {
        let Some(entry) = self.entries.get(key).filter(|entry| entry.is_idle()) else { return };
        let can_hide = !self.plan.limits().max_release_delay.is_zero();
        match (can_hide && !self.plan.capabilities.single_consumer, entry.flags.came_behind) {
            (false, _) => self.wait(key, due, AfterWait::Run),
            (true, false) => self.give_back(key, due, false),
            // Hidden until its own time, it would lock the group against those before it.
            (true, true) => self.give_back(key, self.now, false),
        }
    }

    pub(super) fn end_wait(&mut self, key: Key, at: Instant) {
        let is_current =
            |it: &Entry| matches!(it.state, State::Waiting { until, .. } if until == at);
        if !self.entries.get(key).is_some_and(is_current) {
            return;
        }
        let Some(State::Waiting { then, .. }) = self.entries.set_state(key, State::Behind) else {
            return;
        };
        match then {
            AfterWait::Run => self.make_ready(key),
            AfterWait::DeadLetter(failure) => self.dead_letter(key, *failure),
            AfterWait::Release => self.give_back(key, self.now, false),
        }
        self.review(key);
    }

    pub(super) fn dead_letter(&mut self, key: Key, failure: Failure) {
        let Some(entry) = self.entries.get(key) else { return };
        let (held, attempts) = (entry.held.clone(), entry.attempts.failures);
        let may_move = entry.flags.failed_letters == 0;
        self.enter(key, State::DeadLettering(Box::new(failure.clone())));
        self.actions.push(Action::DeadLetter(Letter { key, held, attempts, failure, may_move }));
    }

    pub(super) fn published(&mut self, key: Key, result: Result<Removal>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let State::DeadLettering(failure) = &entry.state else { return };
        match result {
            Ok(removal) => self.remove(key, removal),
            Err(_) if entry.lease.is_lost || entry.flags.must_return => {
                self.give_back(key, self.now, false);
            }
            Err(error) => {
                // Such a failure needs no count, and BabelQueue wants the message left as it is.
                if failure.skips_retries() && entry.storage == Storage::EnginesCopy {
                    entry.storage = Storage::Nowhere;
                }
                entry.flags.failed_letters = entry.flags.failed_letters.saturating_add(1);
                let until = self.now + DeadLetter::backoff(entry.flags.failed_letters);
                let then = AfterWait::DeadLetter(failure.clone());
                self.set_stuck(
                    key,
                    Some(Stuck::Problem(format!("cannot dead-letter: {error:#}").into())),
                );
                self.wait(key, until, then);
            }
        }
    }
}
