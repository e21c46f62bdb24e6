//! What an ordered queue has pushed. The server knows no groups, so they are held back here.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use cloudbridge_core::queue::Receive;
use tokio::time::Instant;

use crate::message::Arrival;

pub(super) type Name = Arc<str>;

#[derive(Default)]
pub(super) struct Groups {
    groups: HashMap<Name, Group>,
    /// Those with nothing leased, by the delivery tag of their oldest message.
    free: BTreeMap<u64, Name>,
    /// Those with nothing leased whose oldest was given back for a time.
    resting: BTreeSet<(Instant, Name)>,
}

#[derive(Default)]
struct Group {
    /// By delivery tag, which is the queue's order. Each with the time at which it is due.
    waiting: BTreeMap<u64, (Arc<Arrival>, Instant)>,
    leased: usize,
}

impl Groups {
    pub(super) fn push(&mut self, name: Name, arrival: Arc<Arrival>, now: Instant) {
        let group = self.groups.entry(name.clone()).or_default();
        if group.leased == 0 && group.waiting.is_empty() {
            self.free.insert(arrival.tag, name);
        }
        group.waiting.insert(arrival.tag, (arrival, now));
    }

    /// The oldest message of as many groups as fit, and then their followers in turn.
    pub(super) fn take(&mut self, request: &Receive, now: Instant) -> Vec<(Arc<Arrival>, Name)> {
        while self.next_due().is_some_and(|due| due <= now)
            && let Some((_, name)) = self.resting.pop_first()
        {
            self.offer(name, now);
        }
        let (mut taken, mut bytes) = (Vec::<(Arc<Arrival>, Name)>::new(), 0);
        let (mut rounds, mut next) = (Vec::new(), 0);
        while taken.len() < request.max && (taken.is_empty() || bytes < request.max_bytes) {
            let (name, round) = if let Some((_, name)) = self.free.pop_first() {
                (name, 1)
            } else if let Some(((_, name), round)) = taken.get(next).zip(rounds.get(next)) {
                next += 1;
                (name.clone(), round + 1)
            } else {
                break;
            };
            if round <= request.max_per_group
                && let Some(group) = self.groups.get_mut(&name)
                && let Some(oldest) = group.waiting.first_entry().filter(|it| it.get().1 <= now)
            {
                let (arrival, _) = oldest.remove();
                group.leased += 1;
                bytes += arrival.size();
                taken.push((arrival, name));
                rounds.push(round);
            }
        }
        taken
    }

    pub(super) fn waiting(&self) -> usize {
        self.groups.values().map(|group| group.waiting.len()).sum()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.resting.first().map(|(due, _)| *due)
    }

    /// Ends a lease. `back` is the message and when it is due, if it was given back.
    pub(super) fn end_lease(&mut self, name: &Name, back: Option<(Arc<Arrival>, Instant)>) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.waiting.extend(back.map(|back| (back.0.tag, back)));
        group.leased -= 1;
        if group.leased == 0 {
            self.offer(name.clone(), Instant::now());
        }
    }

    fn offer(&mut self, name: Name, now: Instant) {
        let oldest = self.groups.get(&name).and_then(|group| group.waiting.first_key_value());
        match oldest.map(|(tag, (_, due))| (*tag, *due)) {
            Some((tag, due)) if due <= now => drop(self.free.insert(tag, name)),
            Some((_, due)) => drop(self.resting.insert((due, name))),
            None => drop(self.groups.remove(&name)),
        }
    }
}
