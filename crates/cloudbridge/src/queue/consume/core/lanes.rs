//! Keeps each group in order. A lane is the messages of one group that the listener holds, and
//! only the first may run.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::entries::{Entry, State};
use super::{Core, Key};

#[derive(Default)]
pub(super) struct Lanes {
    by_group: HashMap<Arc<str>, usize>,
    lanes: Slab<Lane>,
    /// Those in which a member has changed during this turn.
    touched: Vec<usize>,
    /// Messages behind a first that is waiting.
    pub(super) blocked: usize,
}

struct Lane {
    group: Arc<str>,
    members: VecDeque<Key>,
    is_touched: bool,
    blocked: usize,
}

impl Lanes {
    pub(super) fn len(&self) -> usize {
        self.lanes.len()
    }

    /// Returns the lane, and whether `key` is its first.
    pub(super) fn join(&mut self, group: &str, key: Key) -> (usize, bool) {
        let id = self.by_group.get(group).copied().unwrap_or_else(|| {
            let (group, members) = (Arc::<str>::from(group), VecDeque::new());
            let lane = Lane { group: group.clone(), members, is_touched: false, blocked: 0 };
            *self.by_group.entry(group).or_insert(self.lanes.insert(lane))
        });
        self.lanes[id].members.push_back(key);
        self.touch(id);
        (id, self.lanes[id].members.len() == 1)
    }

    pub(super) fn touch(&mut self, id: usize) {
        if let Some(lane) = self.lanes.get_mut(id).filter(|lane| !lane.is_touched) {
            lane.is_touched = true;
            self.touched.push(id);
        }
    }

    /// The members of the entry's lane that come after it.
    pub(super) fn behind(&self, entry: &Entry) -> impl Iterator<Item = Key> + use<'_> {
        let (lane, key) = (entry.lane.and_then(|id| self.lanes.get(id)), entry.key);
        lane.into_iter().flat_map(move |lane| {
            lane.members.range(lane.members.partition_point(|member| *member <= key)..).copied()
        })
    }

    pub(super) fn has_turn(&self, entry: &Entry) -> bool {
        let lane = entry.lane.and_then(|id| self.lanes.get(id));
        lane.is_none_or(|lane| lane.members.front() == Some(&entry.key))
    }
}

impl Core {
    pub(super) fn advance_lanes(&mut self) {
        // First touched, first served, so that groups take turns.
        while !self.lanes.touched.is_empty() {
            for id in std::mem::take(&mut self.lanes.touched) {
                self.advance_lane(id);
            }
        }
    }

    fn advance_lane(&mut self, id: usize) {
        let members = &mut self.lanes.lanes[id].members;
        let first = loop {
            let Some(&key) = members.front() else { break None };
            match self.entries.get_mut(key) {
                Some(entry) if !entry.is_over() => break Some(key),
                Some(entry) => entry.lane = None,
                None => {}
            }
            members.pop_front();
        };
        let state = first.and_then(|key| self.entries.get(key)).map(|entry| &entry.state);
        let is_blocked = matches!(state, Some(State::Waiting { .. } | State::AwaitingAck));
        if let Some((key, State::Behind)) = first.zip(state) {
            self.make_ready(key);
        }

        let Lanes { lanes, by_group, blocked, .. } = &mut self.lanes;
        let lane = &mut lanes[id];
        *blocked -= lane.blocked;
        (lane.blocked, lane.is_touched) =
            (if is_blocked { lane.members.len() - 1 } else { 0 }, false);
        *blocked += lane.blocked;
        if first.is_none() {
            by_group.remove(&lanes.remove(id).group);
        }
    }

    /// For a message that goes back unfinished: what came with it of its group goes back too.
    /// A later poll has brought the group anew, from its oldest message, and so stays.
    pub(super) fn return_followers(&mut self, key: Key) {
        let Some(first) = self.entries.get(key).filter(|entry| !entry.flags.must_return) else {
            return;
        };
        let came_along = |key: &Key| self.entries.get(*key).is_none_or(|it| it.poll == first.poll);
        for key in Vec::from_iter(self.lanes.behind(first).take_while(came_along)) {
            let Some(entry) = self.entries.get_mut(key) else { continue };
            entry.flags.must_return = true;
            if entry.is_idle() {
                // With a wait of its own, it would lock the group against those before it.
                self.give_back(key, self.now, false);
            }
        }
    }
}
