//! Renews the lease of every held message, stops the work on one whose lease is lost, and gives
//! back what another instance could start.

use std::time::Duration;

use cloudbridge_core::queue;
use tokio::time::Instant;

use super::entries::{Ending, Entry, State, Storage};
use super::{Action, Core, Key, Loss, Notice, Renewal, Request, Timer};
use crate::ErrorKind;

/// A prefetched message that has not started after this long goes back, for another instance.
const HOARDING: Duration = Duration::from_secs(5);
/// The same, where the broker counts that as a delivery.
const COSTLY_HOARDING: Duration = Duration::from_secs(60);

pub(super) struct Lease {
    /// `None` if it lasts as long as the connection, or is over.
    term: Option<Term>,
    pub(super) renewals_out: u32,
    pub(super) is_lost: bool,
    /// A renewal that had attempts to store has failed, so the broker may or may not have them.
    pub(super) may_be_stale: bool,
}

#[derive(Clone, Copy)]
struct Term {
    deadline: Instant,
    renew_at: Instant,
}

impl Lease {
    pub(super) fn new(deadline: Option<Instant>, now: Instant) -> Self {
        let term = deadline.map(|deadline| Term::until(deadline, now));
        Self { term, renewals_out: 0, is_lost: false, may_be_stale: false }
    }
}

impl Term {
    /// Renewal is due halfway, which leaves time to try again.
    fn until(deadline: Instant, now: Instant) -> Self {
        Self { deadline, renew_at: now + deadline.saturating_duration_since(now) / 2 }
    }
}

impl Entry {
    /// Whether the broker lacks attempts that a renewal would store.
    pub(super) fn has_unstored_attempts(&self) -> bool {
        self.storage == Storage::InPlace
            && (self.attempts != self.stored || self.lease.may_be_stale)
    }
}

impl Core {
    pub(super) fn start_checking_leases(&mut self) {
        if !self.is_checking_leases && self.entries.len() > 0 {
            self.is_checking_leases = true;
            self.start_timer(self.now + self.plan.lease_check(), Timer::Leases);
        }
    }

    /// One pass over all entries costs less than a timer for each, as most are gone before it.
    pub(super) fn check_leases(&mut self) {
        let (mut renewals, mut hoarded, mut connected) = (Vec::new(), Vec::new(), Vec::new());
        for key in self.entries.keys_where(|entry| !entry.lease.is_lost) {
            let Some(entry) = self.entries.get(key) else { continue };
            if entry.held.lease.has_connection() {
                connected.push((key, entry.held.clone()));
            }
            let is_dispatched = matches!(entry.state, State::Dispatched);
            let waited = self.now.saturating_duration_since(entry.received_at);
            if entry.flags.is_prefetched && is_dispatched && waited >= HOARDING {
                hoarded
                    .push((key, self.patience(entry).is_some_and(|patience| waited >= patience)));
            }
            match entry.lease.term {
                Some(term) if term.deadline <= self.now => self.lose(key, Loss::Expired),
                Some(term) => {
                    // A single consumer cannot renew, and ends its leases in good order instead.
                    let length = term.deadline.saturating_duration_since(entry.received_at);
                    let length = self.plan.limits().max_hold.unwrap_or(length);
                    let margin = (length / 10).max(self.plan.lease_check() * 2).min(length / 2);
                    if self.plan.capabilities.single_consumer && term.deadline <= self.now + margin
                    {
                        self.empty_out();
                    }
                    renewals.extend(self.renewal(key, term.renew_at <= self.now));
                }
                None => renewals.extend(self.renewal(key, false)),
            }
        }
        self.send_renewals(renewals);
        self.recall_hoarded(hoarded);
        if !connected.is_empty() {
            self.actions.push(Action::CheckConnections(connected));
        }
        self.is_checking_leases = false;
        self.start_checking_leases();
    }

    /// Each comes with whether it may go back.
    fn recall_hoarded(&mut self, hoarded: Vec<(Key, bool)>) {
        let is_unstarted =
            |key: Key| self.entries.get(key).is_some_and(|it| !it.held.lease.has_started());
        let hoarded = Vec::from_iter(hoarded.into_iter().filter(|(key, _)| is_unstarted(*key)));
        if !hoarded.is_empty() {
            // The pace that they were received at no longer holds.
            self.pace = None;
            let overdue =
                hoarded.into_iter().filter_map(|(key, is_overdue)| is_overdue.then_some(key));
            self.actions.push(Action::Recall(overdue.collect()));
        }
    }

    /// How long a prefetched message waits for a slot. Where the broker counts a give-back, that
    /// happens at most once, and never if its own limit could then take the message unhandled.
    fn patience(&self, entry: &Entry) -> Option<Duration> {
        let capabilities = &self.plan.capabilities;
        if capabilities.uncounted_release || !capabilities.counts_deliveries {
            return (!capabilities.single_consumer).then_some(HOARDING);
        }
        let has_spare =
            self.plan.counted_limit().is_none_or(|n| n > self.plan.retries.max_attempts);
        (has_spare && entry.deliveries == 1 && !capabilities.single_consumer)
            .then_some(COSTLY_HOARDING)
    }

    /// Writes a failure or a mark now, where the broker can keep it beside the message.
    pub(super) fn store_attempts(&mut self, key: Key) {
        let renewal = self.renewal(key, false);
        self.send_renewals(Vec::from_iter(renewal));
    }

    fn renewal(&mut self, key: Key, is_due: bool) -> Option<Request> {
        let (now, plan, entry) = (self.now, &self.plan, self.entries.get_mut(key)?);
        let is_leaving =
            matches!(entry.state, State::Settling { ending: Ending::Return { .. }, .. });
        let is_resting = entry.is_idle() || matches!(entry.state, State::AwaitingAck);
        // Two writes that are out at once could land in either order.
        let stores = is_resting && entry.has_unstored_attempts() && entry.lease.renewals_out == 0;
        let held_for = now.saturating_duration_since(entry.received_at);
        let left = plan.limits().max_hold.map(|longest| longest.saturating_sub(held_for));
        let by = left.map_or(plan.lease(), |left| left.min(plan.lease()));
        let extends = is_due && entry.lease.term.is_some_and(|term| now + by > term.deadline);
        if is_leaving
            || entry.lease.is_lost
            || matches!(entry.state, State::Done)
            || !(extends || stores)
        {
            return None;
        }
        // If this call fails or hangs, the next is due halfway through what is left.
        entry.lease.term = entry.lease.term.map(|term| Term::until(term.deadline, now));
        entry.lease.renewals_out += 1;
        let (held, action) = (entry.held.clone(), queue::Action::Extend { by });
        let attempts = stores.then_some(entry.attempts);
        Some(Request { key, held, action, attempts, letter: None, acknowledges: false })
    }

    fn send_renewals(&mut self, renewals: Vec<Request>) {
        let most = self.plan.limits().max_settle_batch.max(1);
        for renewal in renewals {
            match self.actions.last_mut() {
                Some(Action::Renew(batch)) if batch.len() < most => batch.push(renewal),
                _ => self.actions.push(Action::Renew(vec![renewal])),
            }
        }
    }

    pub(super) fn renewed(&mut self, renewals: Vec<Renewal>) {
        self.settle_error = None;
        for Renewal { key, attempts, result } in renewals {
            let Some(entry) = self.entries.get_mut(key) else { continue };
            entry.lease.renewals_out -= 1;
            if attempts.is_some() {
                entry.lease.may_be_stale = result.is_err();
            }
            match result {
                Ok(deadline) => {
                    entry.stored = attempts.unwrap_or(entry.stored);
                    if let Some((term, deadline)) = entry.lease.term.as_mut().zip(deadline)
                        && term.deadline < deadline
                    {
                        *term = Term::until(deadline, self.now);
                    }
                    self.store_attempts(key);
                }
                Err(error) if error.kind() == ErrorKind::LeaseLost => self.lose(key, Loss::Refused),
                Err(error) => self.settle_error = Some((self.now, error)),
            }
        }
    }

    pub(super) fn check_expiry(&mut self, key: Key) {
        let term = self.entries.get(key).and_then(|entry| entry.lease.term);
        if term.is_some_and(|term| term.deadline <= self.now) {
            self.lose(key, Loss::Expired);
        }
    }

    pub(super) fn lose(&mut self, key: Key, loss: Loss) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.lease.term = None;
        // If its delivery is ending anyway, the answer to that request tells the truth.
        if entry.lease.is_lost || matches!(entry.state, State::Settling { .. } | State::Done) {
            return;
        }
        entry.lease.is_lost = true;
        self.totals.lost_leases += 1;
        let held = entry.held.clone();
        match entry.state {
            State::Dispatched | State::AwaitingAck => {
                self.actions.extend([Action::Cancel(held.clone()), Action::Recall(vec![key])]);
                self.return_followers(key);
            }
            State::Releasing { .. } => self.enter(key, State::Done),
            _ if entry.is_idle() => self.give_back(key, self.now, false),
            _ => {}
        }
        self.notify(Notice::LeaseLost(held, loss));
    }
}
