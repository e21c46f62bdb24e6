//! Makes an entry of each message that a poll has brought, and works out its attempts so far.

use cloudbridge_core::AttemptStorage;
use cloudbridge_core::queue::Attempts;

use super::entries::{Entry, Flags, State, Storage};
use super::leases::Lease;
use super::{Action, Arrival, Core, Key};
use crate::handler::{Exhaustion, FifoBatchGrouping};

impl Core {
    /// Returns how many groups they are of, apart from those that were here already.
    pub(super) fn admit(&mut self, arrivals: Vec<Arrival>) -> usize {
        let lanes_before = self.lanes.len();
        self.totals.received += arrivals.len() as u64;
        let (poll, mut in_flight) = (self.polling.next_number(), self.in_flight());
        let (mut delayed, mut offered) = (Vec::new(), Vec::new());
        for arrival in arrivals {
            let key = self.entries.next_key();
            let (is_for_others, not_before) = (arrival.is_for_others, arrival.not_before);
            // It goes by the message and not the plan, as the queue may have been created anew.
            let group = arrival.held.unwrapped.message.group();
            let group = group.filter(|_| arrival.is_ordered && !is_for_others);
            let place = group.map(|group| self.lanes.join(group, key));
            let mut entry = self.new_entry(key, poll, place, arrival);
            let is_ready = !entry.flags.came_behind && !is_for_others;
            // If handlers turn slow, a run must not keep its group from other instances for long.
            let can_be_hoarded = is_ready || self.plan.takes_runs;
            entry.flags.is_prefetched = can_be_hoarded && self.plan.intake.is_ahead(in_flight);
            in_flight += usize::from(is_ready);
            let due = not_before.filter(|due| *due > self.now);
            if entry.flags.is_offered && !is_for_others {
                offered.push((key, entry.held.clone()));
            }
            self.entries.insert(entry);
            match due {
                _ if is_for_others => self.acknowledge(key),
                Some(due) => delayed.push((key, due)),
                None if is_ready => self.make_ready(key),
                None => {}
            }
        }
        // Only now, so that the rest of its group goes back with one that is not due.
        delayed.into_iter().for_each(|(key, due)| self.wait_for_delay(key, due));
        offered.retain(|(key, _)| self.entries.get(*key).is_some_and(Entry::is_idle));
        if !offered.is_empty() {
            self.actions.push(Action::Offer(offered));
        }
        self.start_checking_leases();
        self.lanes.len() - lanes_before
    }

    /// `place` is its lane, and whether it is the first there.
    fn new_entry(
        &self,
        key: Key,
        poll: u64,
        place: Option<(usize, bool)>,
        arrival: Arrival,
    ) -> Entry {
        let (plan, capabilities) = (&*self.plan, &self.plan.capabilities);
        let storage = match capabilities.attempts {
            AttemptStorage::InPlace if arrival.stored.is_some() => Storage::InPlace,
            AttemptStorage::Copy if arrival.stored.is_some() => Storage::DriversCopy,
            _ if plan.retries.may_copy => Storage::EnginesCopy,
            _ => Storage::Nowhere,
        };
        let by_driver = matches!(storage, Storage::InPlace | Storage::DriversCopy);
        let stored = arrival.stored.filter(|_| by_driver);
        let deliveries = arrival.deliveries.unwrap_or(1);
        let waited = if capabilities.uncounted_release { 0 } else { arrival.delay_deliveries };
        let explained = stored.map_or(0, |it| it.failures).saturating_add(waited).saturating_add(1);
        let unexplained = deliveries.saturating_sub(explained);

        let mut attempts: Attempts = stored.unwrap_or_default();
        if let Some(carried) = arrival.carried.filter(|_| !by_driver) {
            attempts = carried;
        }
        if !(by_driver && capabilities.counts_in_envelopes) {
            attempts.failures = attempts.failures.max(arrival.failures_in_body);
        }
        let came_behind = place.is_some_and(|(_, is_first)| !is_first);
        // The broker's own policy goes by deliveries, so there they stand for attempts.
        let is_left_to_broker = plan.retries.exhaustion == Exhaustion::LeaveToBroker;
        if is_left_to_broker && storage == Storage::Nowhere && !came_behind {
            attempts.failures = attempts.failures.max(unexplained);
        }
        let is_suspect = attempts.solo_runs > 0 || unexplained >= plan.retries.shared_deliveries;
        Entry {
            key,
            size: arrival.held.unwrapped.size(),
            held: arrival.held,
            state: State::Behind,
            received_at: self.now,
            poll,
            batch: poll,
            lane: place.map(|(lane, _)| lane),
            lease: Lease::new(arrival.lease_deadline, self.now),
            storage,
            attempts,
            stored: attempts,
            deliveries,
            unexplained,
            flags: Flags {
                is_offered: plan.has_sink,
                is_suspect,
                came_behind,
                is_delayed: arrival.not_before.is_some_and(|due| due > self.now),
                ..Flags::default()
            },
            is_finished: false,
        }
    }

    /// Whether two ready entries go to a batch handler in one call.
    pub(super) fn batch_of(&self, entry: &Entry) -> (u64, Option<usize>) {
        let by_group =
            self.plan.batch_grouping != FifoBatchGrouping::ProcessMultipleGroupsInSameBatch;
        (entry.batch, entry.lane.filter(|_| by_group && !self.plan.has_sink))
    }
}
