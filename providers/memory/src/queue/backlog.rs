//! One queue's messages, indexed so that no call has to scan them.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use cloudbridge_core::queue::{
    Action, Attempts, QueueStats, Receipt, Receive, Received, Settlement, Stored,
};
use cloudbridge_core::store::{MAX_BATCH, lease_in, lease_lost, unclaimed_action};
use cloudbridge_core::{Message, Result, clock};
use slab::Slab;
use tokio::time::Instant;

/// Names one message for good, and sorts by its id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    id: u64,
    index: usize,
}

/// Messages in the order of a time.
type Timeline = BTreeSet<(Instant, Key)>;

#[derive(Default)]
pub(super) struct Backlog {
    slots: Slab<Slot>,
    /// In the order sent. What has been removed is dropped from it now and then.
    sent: Vec<Key>,
    /// What a receive may start from, and since when: every visible message that has no group, and
    /// the oldest message of each group of which none is leased.
    offers: Timeline,
    leases: Timeline,
    delays: Timeline,
    groups: Slab<Group>,
    group_names: HashMap<String, usize>,
}

struct Slot {
    id: u64,
    message: Message,
    group: Option<usize>,
    sent_at: SystemTime,
    /// A lease leaves this alone, so a message that is given back at once keeps its place.
    due_at: Instant,
    visibility: Visibility,
    /// The number of the latest lease. Unlike `deliveries`, it never goes down.
    lease: u64,
    /// Stays set after the lease has run out: the receipt is good until the next delivery.
    is_unsettled: bool,
    deliveries: u32,
    attempts: Attempts,
}

#[derive(Clone, Copy)]
enum Visibility {
    Since(Instant),
    LeasedUntil(Instant),
    DelayedUntil(Instant),
}

#[derive(Default)]
struct Group {
    members: VecDeque<Key>,
    leased: usize,
    /// This group's entry in [`Backlog::offers`].
    offer: Option<(Instant, Key)>,
}

/// What a receipt holds.
struct Lease {
    key: Key,
    number: u64,
}

impl Slot {
    fn stored(&self) -> Stored {
        let mut stored = Stored::new(self.id.to_string(), self.message.clone());
        stored.deliveries = Some(self.deliveries);
        stored.attempts = Some(self.attempts);
        stored.sent_at = Some(self.sent_at);
        stored
    }
}

impl Visibility {
    fn due(at: Instant, now: Instant) -> Self {
        if at <= now { Self::Since(at) } else { Self::DelayedUntil(at) }
    }
}

impl Backlog {
    /// The earliest that a receive can find something, if nothing else happens.
    pub(super) fn next_offer(&self) -> Option<Instant> {
        let timelines = [&self.offers, &self.leases, &self.delays];
        timelines.into_iter().filter_map(|timeline| Some(timeline.first()?.0)).min()
    }

    /// Ends the leases and delays that are over. It comes before every other call.
    pub(super) fn catch_up(&mut self, now: Instant) {
        while let Some(&(at, key)) =
            self.leases.first().into_iter().chain(self.delays.first()).min()
            && at <= now
        {
            self.set_visibility(key, Visibility::Since(at));
        }
    }

    pub(super) fn push(
        &mut self,
        id: u64,
        message: Message,
        sent_at: SystemTime,
        delay: Duration,
        now: Instant,
    ) {
        let key = Key { id, index: self.slots.vacant_key() };
        let group = message.group().map(|name| match self.group_names.get(name) {
            Some(group) => *group,
            None => *self
                .group_names
                .entry(name.to_owned())
                .or_insert(self.groups.insert(Group::default())),
        });
        let due_at = later(now, delay);
        let (visibility, (lease, is_unsettled, deliveries, attempts)) =
            (Visibility::due(due_at, now), Default::default());
        self.slots.insert(Slot {
            id,
            message,
            group,
            sent_at,
            due_at,
            visibility,
            lease,
            is_unsettled,
            deliveries,
            attempts,
        });
        group.into_iter().for_each(|group| self.groups[group].members.push_back(key));
        self.sent.push(key);
        self.index(key);
    }

    pub(super) fn receive(&mut self, request: &Receive, lease: Duration) -> Vec<Received> {
        self.lease(self.choose(request), later(Instant::now(), lease))
    }

    pub(super) fn pick(&mut self, ids: &[i64], lease: Duration) -> Vec<Received> {
        let find = |id: &i64| self.sent.binary_search_by_key(&id.unsigned_abs(), |key| key.id).ok();
        let found = ids.iter().filter_map(find).map(|at| self.sent[at]);
        self.lease(
            found.filter(|key| self.is_visible(*key)).collect(),
            later(Instant::now(), lease),
        )
    }

    fn get(&self, key: Key) -> Option<&Slot> {
        self.slots.get(key.index).filter(|slot| slot.id == key.id)
    }

    fn is_visible(&self, key: Key) -> bool {
        self.get(key).is_some_and(|slot| matches!(slot.visibility, Visibility::Since(_)))
    }

    fn lease(&mut self, chosen: Vec<Key>, until: Instant) -> Vec<Received> {
        let deliver = |key: Key| {
            self.set_visibility(key, Visibility::LeasedUntil(until));
            let slot = &mut self.slots[key.index];
            (slot.lease, slot.is_unsettled) = (slot.lease + 1, true);
            slot.deliveries = slot.deliveries.saturating_add(1);
            Received::new(
                slot.stored(),
                Receipt::new(Lease { key, number: slot.lease }),
                Some(until),
            )
        };
        chosen.into_iter().map(deliver).collect()
    }

    /// The offers, oldest first, and then their followers, a group at a time in turn.
    fn choose(&self, request: &Receive) -> Vec<Key> {
        let most = if self.groups.is_empty() { usize::MAX } else { request.max_groups };
        let mut offers = self.offers.iter().take(most).map(|&(_, key)| (key, 1));
        let (mut followers, mut chosen, mut bytes) = (VecDeque::new(), Vec::new(), 0);
        while let Some((key, place)) = offers.next().or_else(|| followers.pop_front()) {
            if !self.is_visible(key) {
                continue;
            }
            let slot = &self.slots[key.index];
            chosen.push(key);
            bytes = slot.message.size().saturating_add(bytes);
            if chosen.len() >= request.max.min(MAX_BATCH) || bytes >= request.max_bytes {
                break;
            }
            if let Some(group) = slot.group.filter(|_| place < request.max_per_group) {
                followers
                    .extend(self.groups[group].members.get(place).map(|&key| (key, place + 1)));
            }
        }
        chosen
    }

    pub(super) fn settle(
        &mut self,
        settlement: Settlement,
        now: Instant,
    ) -> Result<Option<Instant>> {
        let &Lease { key, number } = lease_in(&settlement.receipt)?;
        self.get(key)
            .filter(|slot| slot.lease == number && slot.is_unsettled)
            .ok_or_else(lease_lost)?;
        let slot = &mut self.slots[key.index];
        let (visibility, deadline) = match settlement.action {
            Action::Ack => {
                self.remove(key);
                return Ok(None);
            }
            Action::Extend { by } => {
                (Visibility::LeasedUntil(later(now, by)), Some(later(now, by)))
            }
            Action::Release { after, counts } => {
                (slot.deliveries, slot.is_unsettled) =
                    (slot.deliveries - u32::from(!counts), false);
                if !after.is_zero() {
                    slot.due_at = later(now, after);
                }
                (Visibility::due(slot.due_at, now), None)
            }
            _ => return Err(unclaimed_action()),
        };
        slot.attempts = settlement.attempts.unwrap_or(slot.attempts);
        self.set_visibility(key, visibility);
        Ok(deadline)
    }

    pub(super) fn stats(&self) -> QueueStats {
        let [all, leased, delayed] =
            [self.slots.len(), self.leases.len(), self.delays.len()].map(|count| count as u64);
        QueueStats::new(all - leased - delayed, leased, delayed)
    }

    /// The messages that were sent after `id`, oldest first.
    pub(super) fn after(&self, id: u64) -> impl Iterator<Item = Stored> {
        let later = &self.sent[self.sent.partition_point(|key| key.id <= id)..];
        later.iter().filter_map(|key| self.get(*key)).map(Slot::stored)
    }

    // A slot's visibility changes only between `unindex` and `index`, which keep the timelines in
    // step with it.

    fn set_visibility(&mut self, key: Key, visibility: Visibility) {
        self.unindex(key);
        self.slots[key.index].visibility = visibility;
        self.index(key);
    }

    fn index(&mut self, key: Key) {
        let Slot { visibility, group, .. } = self.slots[key.index];
        match visibility {
            Visibility::Since(at) => group.is_none() && self.offers.insert((at, key)),
            Visibility::DelayedUntil(at) => self.delays.insert((at, key)),
            Visibility::LeasedUntil(at) => self.leases.insert((at, key)),
        };
        if let Some(group) = group {
            self.groups[group].leased +=
                usize::from(matches!(visibility, Visibility::LeasedUntil(_)));
            self.offer_group(group);
        }
    }

    fn unindex(&mut self, key: Key) {
        let Slot { visibility, group, .. } = self.slots[key.index];
        match visibility {
            Visibility::Since(at) => group.is_none() && remove(&mut self.offers, (at, key)),
            Visibility::DelayedUntil(at) => remove(&mut self.delays, (at, key)),
            Visibility::LeasedUntil(at) => remove(&mut self.leases, (at, key)),
        };
        if let Some(group) = group {
            self.groups[group].leased -=
                usize::from(matches!(visibility, Visibility::LeasedUntil(_)));
        }
    }

    fn remove(&mut self, key: Key) {
        self.unindex(key);
        let slot = self.slots.remove(key.index);
        if let Some((group, name)) = slot.group.zip(slot.message.group()) {
            let members = &mut self.groups[group].members;
            let is_first = members.front() == Some(&key);
            members.remove(if is_first {
                0
            } else {
                members.partition_point(|member| *member < key)
            });
            self.offer_group(group);
            if self.groups[group].members.is_empty() {
                self.groups.remove(group);
                self.group_names.remove(name);
            }
        }
        if self.sent.len() > self.slots.len() * 2 {
            self.sent.retain(|key| self.slots.get(key.index).is_some_and(|slot| slot.id == key.id));
        }
    }

    fn offer_group(&mut self, group: usize) {
        let group = &mut self.groups[group];
        let oldest = group.members.front().filter(|_| group.leased == 0);
        let offer = oldest.and_then(|&key| match self.slots[key.index].visibility {
            Visibility::Since(at) => Some((at, key)),
            _ => None,
        });
        let before = std::mem::replace(&mut group.offer, offer);
        if before != offer {
            before.into_iter().for_each(|before| _ = remove(&mut self.offers, before));
            self.offers.extend(offer);
        }
    }
}

/// It is nearly always the first, which needs no search.
fn remove(timeline: &mut Timeline, entry: (Instant, Key)) -> bool {
    if timeline.first() == Some(&entry) {
        timeline.pop_first().is_some()
    } else {
        timeline.remove(&entry)
    }
}

pub(super) fn later(now: Instant, wait: Duration) -> Instant {
    now + wait.min(clock::FOREVER)
}
