//! Ends deliveries. Acknowledgements, releases and moves share one outbox, and leave together.

use std::collections::VecDeque;
use std::time::Duration;

use cloudbridge_core::queue;
use tokio::time::Instant;

use super::entries::{AfterWait, Ending, Entry, Stage, State, Storage};
use super::{Action, CopyFailure, Core, Key, Removal, Request, Requeue, SettleAnswers};
use crate::handler::{DeadLetter, REST};

/// The most settle requests, and apart from them renewals, that are out at once.
pub(crate) const PARALLEL_CALLS: usize = 16;
/// A part of a batch that is urgent leaves while fewer calls than this are out. With one, a few
/// groups would wait for each other's answers. With more, calls are small and wait for each other's locks.
const PARTIAL_CALLS: usize = 2;
/// Among quick handlers, it waits for company until it has one part in this many of what is in flight.
const COHORTS: usize = 2;
/// The longest that it waits for that. A handler counts as quick if it takes less.
const SHORT_LINGER: Duration = Duration::from_millis(2);
/// The longest that a request waits for others to share its call. Short enough that a crash repeats
/// little, and long enough to fill a batch under load.
pub(crate) const LINGER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Outbox {
    requests: VecDeque<Request>,
    /// When the oldest has waited long enough.
    send_by: Option<Instant>,
    /// Something waits for one of them, so they leave as soon as the broker is free.
    is_urgent: bool,
    /// Until when those may wait for company.
    gathers_until: Option<Instant>,
    calls_out: usize,
    /// Entries that are `Releasing`.
    pub(super) releases: Vec<Key>,
    /// The processor has acknowledgements that it has not been asked to flush.
    is_batching: bool,
    /// When all that has been settled has had its effect: what was given back is due again.
    pub(super) effective_at: Option<Instant>,
}

impl Outbox {
    pub(super) fn wake_at(&self, now: Instant) -> Option<Instant> {
        let times = [self.send_by, self.gathers_until.filter(|at| *at > now)];
        times.into_iter().flatten().min().filter(|_| self.calls_out < PARALLEL_CALLS)
    }
}

impl Core {
    pub(super) fn acknowledge(&mut self, key: Key) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let is_awaited = self.plan.acks.immediate;
        entry.is_finished = !is_awaited;
        if self.plan.acks.has_processor {
            self.outbox.is_batching = true;
            self.actions.push(Action::ProcessAck(key, entry.held.clone()));
            return self.enter(key, State::Batching { is_awaited });
        }
        self.outbox.is_urgent |= is_awaited;
        self.request(key, queue::Action::Ack, None, Ending::Ack, is_awaited);
    }

    pub(super) fn send_acks(&mut self, keys: &[Key]) {
        self.outbox.is_urgent = true;
        for &key in keys {
            if let Some(&State::Batching { is_awaited }) = self.entries.get(key).map(|it| &it.state)
            {
                self.request(key, queue::Action::Ack, None, Ending::Ack, is_awaited);
            }
        }
    }

    pub(super) fn flush_acks(&mut self) {
        self.outbox.is_urgent |= !self.outbox.requests.is_empty();
        if std::mem::take(&mut self.outbox.is_batching) {
            self.actions.push(Action::FlushProcessor);
        }
    }

    /// Removes the original of a dead letter.
    pub(super) fn remove(&mut self, key: Key, removal: Removal) {
        self.hurry();
        self.set_stuck(key, None);
        match removal {
            Removal::Ack => {
                self.totals.dead_lettered += 1;
                self.request(key, queue::Action::Ack, None, Ending::Ack, true);
            }
            Removal::Move(action, letter) => {
                self.request(key, action, Some(letter), Ending::Move, true)
            }
        }
    }

    /// Lets the broker deliver it again from `due`. With `counts`, this delivery was an attempt.
    pub(super) fn give_back(&mut self, key: Key, due: Instant, counts: bool) {
        let Some(entry) = self.entries.get(key) else { return };
        if matches!(entry.state, State::Releasing { .. } | State::Settling { .. } | State::Done) {
            return;
        }
        let is_lost = entry.lease.is_lost;
        if self.plan.capabilities.single_consumer && !is_lost && !self.is_emptying() {
            // Later messages of its group are on their way to us, and no other consumer exists.
            if !entry.flags.must_return {
                return self.wait(key, due.max(self.now + REST), AfterWait::Run);
            }
            self.empty_out();
        }
        self.take_back_mark(key);
        self.return_followers(key);
        if is_lost {
            return self.enter(key, State::Done);
        }
        self.outbox.releases.push(key);
        self.enter(key, State::Releasing { due, counts });
    }

    pub(super) fn send_settlements(&mut self) {
        if !self.outbox.releases.is_empty() {
            self.send_releases();
        }
        if self.is_halted() || self.is_short_of_room() {
            self.flush_acks();
        }
        let is_urgent = self.outbox.is_urgent && !self.gathers();
        let (limits, outbox) = (self.plan.limits(), &mut self.outbox);
        let most = limits.max_settle_batch.max(1);
        let is_overdue = outbox.send_by.is_some_and(|at| at <= self.now);
        while outbox.calls_out < PARALLEL_CALLS && !outbox.requests.is_empty() {
            let is_free = outbox.calls_out < limits.parallel_sends.max(PARTIAL_CALLS);
            if !(outbox.requests.len() >= most || is_overdue || is_urgent && is_free) {
                break;
            }
            let batch = outbox.requests.drain(..most.min(outbox.requests.len())).collect();
            self.actions.push(Action::Settle(batch));
            outbox.calls_out += 1;
        }
        if outbox.requests.is_empty() {
            (outbox.send_by, outbox.gathers_until, outbox.is_urgent) = (None, None, false);
        }
    }

    /// Sends a release or a removal soon. Under load that is with the next full batch of acks, unless
    /// a group waits for it.
    fn hurry(&mut self) {
        let batch = self.plan.limits().max_settle_batch;
        let fills_soon = self.polling.flow.within(LINGER) >= batch && self.jobs > 0;
        self.outbox.is_urgent |= self.plan.ordered || !fills_soon;
    }

    /// Whether many more outcomes are a moment away. Each call costs a store a commit, so a few large
    /// ones are through sooner than many small ones.
    fn gathers(&mut self) -> bool {
        let is_quick = self.pace.is_some_and(|pace| pace < SHORT_LINGER);
        let has_backlog = self.jobs > self.plan.intake.concurrency;
        is_quick
            && has_backlog
            && !self.is_halted()
            && self.outbox.requests.len() * COHORTS < self.in_flight()
            && self.now < *self.outbox.gathers_until.get_or_insert(self.now + SHORT_LINGER)
    }

    fn send_releases(&mut self) {
        let (mut releases, mut copies) = (std::mem::take(&mut self.outbox.releases), Vec::new());
        releases.retain(|&key| {
            let Some(entry) = self.entries.get(key) else { return false };
            let State::Releasing { due, counts } = entry.state else { return false };
            let is_copied = entry.storage == Storage::EnginesCopy && self.needs_copy(entry);
            // Each of the last polls would take it in turn, and the broker may count every one. A
            // last chance must learn in time whether its copy is refused, so that it can still run.
            let is_withheld = self.withholds() && !(is_copied && self.is_last_chance(entry));
            if is_withheld || entry.lease.renewals_out > 0 {
                return true;
            }
            let due = due.max(self.shutdown.hide_until.unwrap_or(due));
            let after = due.saturating_duration_since(self.now);
            if is_copied {
                let (held, attempts) = (entry.held.clone(), entry.attempts);
                copies.push(Requeue { key, held, attempts, after });
                self.enter(key, State::Copying { due });
            } else {
                let after = after.min(self.plan.limits().max_release_delay);
                let (action, due) = (queue::Action::Release { after, counts }, self.now + after);
                self.hurry();
                self.request(key, action, None, Ending::Return { due }, false);
            }
            false
        });
        self.outbox.releases = releases;
        if !copies.is_empty() {
            self.actions.push(Action::Copy(copies));
        }
    }

    /// Whether a plain release would lose its attempts, or would count against it in earnest.
    fn needs_copy(&self, entry: &Entry) -> bool {
        let is_counted = !self.plan.capabilities.uncounted_release;
        // An emulated delay takes a delivery from any copy too, so that would never end.
        let is_delayed = entry.flags.is_delayed;
        let becomes_suspect = entry.unexplained + 1 == self.plan.retries.shared_deliveries;
        let is_costly = becomes_suspect || self.is_last_chance(entry) || entry.has_unused_mark();
        entry.attempts != entry.stored || is_counted && is_costly && !is_delayed
    }

    pub(super) fn copied(&mut self, key: Key, result: Result<(), CopyFailure>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let State::Copying { mut due } = entry.state else { return };
        let Err(failure) = result else {
            self.outbox.is_urgent = true;
            return self.request(key, queue::Action::Ack, None, Ending::Return { due }, false);
        };
        let was_a_mark = entry.attempts.solo_runs > entry.stored.solo_runs;
        entry.attempts.solo_runs = entry.attempts.solo_runs.min(entry.stored.solo_runs);
        if was_a_mark && failure == CopyFailure::Outage {
            due = self.now + self.plan.intake.error_backoff;
        } else {
            entry.storage = Storage::Nowhere;
            entry.flags.may_be_looked_at = failure != CopyFailure::Unsafe;
        }
        // One that no handler has failed on is as well off at the broker.
        let stays = entry.attempts != entry.stored || was_a_mark;
        let is_last_chance = self.entries.get(key).is_some_and(|it| self.is_last_chance(it));
        match self.entries.get(key).is_some_and(|entry| entry.lease.is_lost) {
            false if stays || is_last_chance => self.wait(key, due, AfterWait::Run),
            _ => self.give_back(key, due, false),
        }
    }

    fn request(
        &mut self,
        key: Key,
        action: queue::Action,
        letter: Option<Box<DeadLetter>>,
        ending: Ending,
        is_awaited: bool,
    ) {
        let Some(entry) = self.entries.get(key) else { return };
        let has_news = match entry.storage {
            Storage::InPlace => entry.attempts != entry.stored || entry.lease.may_be_stale,
            Storage::DriversCopy => entry.attempts != entry.stored || entry.has_unused_mark(),
            Storage::EnginesCopy | Storage::Nowhere => false,
        };
        let acknowledges = !matches!(ending, Ending::Return { .. });
        let (held, attempts) =
            (entry.held.clone(), (has_news && !acknowledges).then_some(entry.attempts));
        self.outbox.requests.push_back(Request {
            key,
            held,
            action,
            attempts,
            letter,
            acknowledges,
        });
        self.outbox.send_by.get_or_insert(self.now + LINGER);
        self.enter(key, State::Settling { ending, is_awaited });
    }

    pub(super) fn settled(
        &mut self,
        SettleAnswers { ended, unmoved, error, is_last }: SettleAnswers,
    ) {
        self.outbox.calls_out -= usize::from(is_last);
        self.settle_error = error.map(|error| (self.now, error));
        let mut effective_at = self.now;
        for (key, is_done) in ended {
            let Some(entry) = self.entries.get_mut(key) else { continue };
            let State::Settling { ending, is_awaited } = entry.state else { continue };
            entry.is_finished |= is_awaited && is_done;
            match ending {
                Ending::Return { due } => effective_at = effective_at.max(due),
                _ if !is_done => self.totals.failed_acks += 1,
                _ => {
                    self.totals.acknowledged += 1;
                    self.totals.dead_lettered += u64::from(ending == Ending::Move);
                }
            }
            if is_awaited && !is_done {
                self.return_followers(key);
            }
            self.enter(key, State::Done);
        }
        for (key, failure) in unmoved {
            // A send can create a queue that is lost, and its failure shows in health.
            self.entries.get_mut(key).into_iter().for_each(|it| it.flags.failed_letters += 1);
            self.dead_letter(key, failure);
        }
        self.outbox.effective_at = self.outbox.effective_at.max(Some(effective_at));
    }

    /// Whether the broker has answered for every outcome so far.
    pub(super) fn is_all_settled(&self) -> bool {
        let stages = [Stage::DeadLettering, Stage::Confirming, Stage::Settling];
        stages.into_iter().all(|stage| self.entries.count(stage) == 0)
    }
}
