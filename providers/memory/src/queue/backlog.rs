//! One queue's messages, indexed so that no call has to scan them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, SystemTime};

use cloudbridge_core::queue::{
    Action, Attempts, QueueStats, Receipt, Receive, Received, Settlement, Stored,
};
use cloudbridge_core::store::{MAX_BATCH, lease_in, lease_lost, unclaimed_action};
use cloudbridge_core::{Message, Result, clock};
use tokio::time::Instant;

/// Message ids in the order of a time.
type Timeline = BTreeSet<(Instant, u64)>;

#[derive(Default)]
pub(super) struct Backlog {
    slots: BTreeMap<u64, Slot>,
    /// What a receive may start from, and when: every message that has no group, and the oldest
    /// message of each group.
    offers: Timeline,
    /// Every message that has a group, by [`Slot::hidden_until`]. Only for counting.
    grouped: Timeline,
    groups: HashMap<String, Group>,
}

struct Slot {
    message: Message,
    sent_at: SystemTime,
    /// A lease leaves this alone, so a message that is given back at once keeps its place.
    due_at: Instant,
    /// Stays set after it has passed: the receipt is good until the next delivery.
    leased_until: Option<Instant>,
    /// The number of the latest lease. Unlike `deliveries`, it never goes down.
    lease: u64,
    deliveries: u32,
    attempts: Attempts,
}

#[derive(Default)]
struct Group {
    members: BTreeSet<u64>,
    leases: Timeline,
    /// This group's entry in [`Backlog::offers`].
    offer: Option<(Instant, u64)>,
}

/// What a receipt holds.
struct Lease {
    id: u64,
    number: u64,
}

impl Slot {
    fn hidden_until(&self) -> Instant {
        self.leased_until.unwrap_or(self.due_at)
    }

    fn stored(&self, id: u64) -> Stored {
        let mut stored = Stored::new(id.to_string(), self.message.clone());
        stored.deliveries = Some(self.deliveries);
        stored.attempts = Some(self.attempts);
        stored.sent_at = Some(self.sent_at);
        stored
    }

    fn give_back(&mut self, after: Duration, now: Instant) {
        self.leased_until = None;
        if !after.is_zero() {
            self.due_at = later(now, after);
        }
    }
}

impl Backlog {
    /// When a receive will next find something, if nothing else happens.
    pub(super) fn next_offer(&self) -> Option<Instant> {
        self.offers.first().map(|&(at, _)| at)
    }

    pub(super) fn push(&mut self, id: u64, message: Message, sent_at: SystemTime, due_at: Instant) {
        let slot = Slot {
            message,
            sent_at,
            due_at,
            leased_until: None,
            lease: 0,
            deliveries: 0,
            attempts: Attempts::default(),
        };
        self.insert(id, slot);
    }

    pub(super) fn receive(&mut self, request: &Receive, lease: Duration) -> Vec<Received> {
        let now = Instant::now();
        self.lease(self.choose(request, now), later(now, lease))
    }

    pub(super) fn pick(&mut self, ids: &[i64], lease: Duration) -> Vec<Received> {
        let now = Instant::now();
        let is_free = |id: &u64| self.slots.get(id).is_some_and(|slot| slot.hidden_until() <= now);
        let chosen = ids.iter().map(|id| id.unsigned_abs()).filter(is_free).collect();
        self.lease(chosen, later(now, lease))
    }

    fn lease(&mut self, chosen: Vec<u64>, until: Instant) -> Vec<Received> {
        let deliver = |id| {
            self.change(id, |slot| {
                slot.leased_until = Some(until);
                slot.lease += 1;
                slot.deliveries = slot.deliveries.saturating_add(1);
                let receipt = Receipt::new(Lease { id, number: slot.lease });
                Received::new(slot.stored(id), receipt, Some(until))
            })
        };
        chosen.into_iter().filter_map(deliver).collect()
    }

    /// The offers that are due, oldest first, and then their followers, a group at a time in turn.
    fn choose(&self, request: &Receive, now: Instant) -> Vec<u64> {
        let mut offers = self.offers.range(..=(now, u64::MAX)).map(|&(_, id)| (id, 1));
        let mut followers = VecDeque::new();
        let mut chosen = Vec::new();
        let mut bytes = 0;
        while let Some((id, place)) = offers.next().or_else(|| followers.pop_front()) {
            let Some(slot) = self.slots.get(&id).filter(|slot| slot.due_at <= now) else {
                continue;
            };
            chosen.push(id);
            bytes = slot.message.size().saturating_add(bytes);
            if chosen.len() >= request.max.min(MAX_BATCH) || bytes >= request.max_bytes {
                break;
            }
            if let Some(group) = slot.message.group().and_then(|name| self.groups.get(name))
                && place < request.max_per_group
            {
                let next = group.members.range((Excluded(id), Unbounded)).next();
                followers.extend(next.map(|&id| (id, place + 1)));
            }
        }
        chosen
    }

    pub(super) fn settle(&mut self, settlement: Settlement) -> Result<Option<Instant>> {
        let &Lease { id, number } = lease_in(&settlement.receipt)?;
        let held = |slot: &Slot| slot.lease == number && slot.leased_until.is_some();
        let slot = self.slots.get(&id).is_some_and(held).then(|| self.remove(id)).flatten();
        let mut slot = slot.ok_or_else(lease_lost)?;
        let now = Instant::now();
        slot.attempts = settlement.attempts.unwrap_or(slot.attempts);
        let outcome = match settlement.action {
            Action::Ack => return Ok(None),
            Action::Extend { by } => {
                slot.leased_until = Some(later(now, by));
                Ok(slot.leased_until)
            }
            Action::Release { after, counts } => {
                slot.deliveries -= u32::from(!counts);
                slot.give_back(after, now);
                Ok(None)
            }
            _ => Err(unclaimed_action()),
        };
        self.insert(id, slot);
        outcome
    }

    pub(super) fn stats(&self) -> QueueStats {
        let future = (Excluded((Instant::now(), u64::MAX)), Unbounded);
        let hidden = if self.groups.is_empty() { &self.offers } else { &self.grouped };
        let (mut in_flight, mut delayed) = (0, 0);
        for slot in hidden.range(future).filter_map(|(_, id)| self.slots.get(id)) {
            match slot.leased_until {
                Some(_) => in_flight += 1,
                None => delayed += 1,
            }
        }
        QueueStats::new(self.slots.len() as u64 - in_flight - delayed, in_flight, delayed)
    }

    /// The messages that were sent after `id`, oldest first.
    pub(super) fn after(&self, id: u64) -> impl Iterator<Item = Stored> {
        self.slots.range((Excluded(id), Unbounded)).map(|(&id, slot)| slot.stored(id))
    }

    // A slot only changes between `remove` and `insert`, or in `change`, which keep every index in
    // step with it.

    fn change<T>(&mut self, id: u64, change: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        let slot = self.slots.get_mut(&id)?;
        if slot.message.group().is_some() {
            let mut slot = self.remove(id)?;
            let outcome = change(&mut slot);
            self.insert(id, slot);
            return Some(outcome);
        }
        self.offers.remove(&(slot.hidden_until(), id));
        let outcome = change(slot);
        self.offers.insert((slot.hidden_until(), id));
        Some(outcome)
    }

    fn insert(&mut self, id: u64, slot: Slot) {
        let place = (slot.hidden_until(), id);
        let Some(name) = slot.message.group().map(str::to_owned) else {
            self.offers.insert(place);
            self.slots.insert(id, slot);
            return;
        };
        let group = self.groups.entry(name.clone()).or_default();
        group.members.insert(id);
        group.leases.extend(slot.leased_until.map(|until| (until, id)));
        self.grouped.insert(place);
        self.slots.insert(id, slot);
        self.offer_group(&name);
    }

    fn remove(&mut self, id: u64) -> Option<Slot> {
        let slot = self.slots.remove(&id)?;
        let place = (slot.hidden_until(), id);
        let Some(name) = slot.message.group() else {
            self.offers.remove(&place);
            return Some(slot);
        };
        if let Some(group) = self.groups.get_mut(name) {
            group.members.remove(&id);
            group.leases.remove(&place);
        }
        self.grouped.remove(&place);
        self.offer_group(name);
        Some(slot)
    }

    /// Offers a group from when its oldest message is due and its last lease has ended.
    fn offer_group(&mut self, name: &str) {
        let Some(group) = self.groups.get_mut(name) else { return };
        if let Some(offer) = group.offer.take() {
            self.offers.remove(&offer);
        }
        let Some((&id, head)) = group.members.first().and_then(|id| self.slots.get_key_value(id))
        else {
            self.groups.remove(name);
            return;
        };
        let at = group.leases.last().map_or(head.due_at, |&(until, _)| until.max(head.due_at));
        group.offer = Some((at, id));
        self.offers.insert((at, id));
    }
}

pub(super) fn later(now: Instant, wait: Duration) -> Instant {
    now + wait.min(clock::FOREVER)
}
