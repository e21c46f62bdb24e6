//! What the server has pushed, and no poll has taken yet.

use std::collections::VecDeque;
use std::sync::Arc;

use cloudbridge_core::queue::Receive;

use crate::message::Arrival;

pub(super) const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Buffer {
    /// By delivery tag, which is the queue's order.
    waiting: VecDeque<Arc<Arrival>>,
    bytes: usize,
}

impl Buffer {
    /// A message that was here before returns to its place.
    pub(super) fn insert(&mut self, arrival: Arc<Arrival>) {
        self.bytes += arrival.size();
        if self.waiting.back().is_none_or(|last| last.tag < arrival.tag) {
            return self.waiting.push_back(arrival);
        }
        let place = self.waiting.partition_point(|other| other.tag < arrival.tag);
        self.waiting.insert(place, arrival);
    }

    pub(super) fn take(&mut self, request: &Receive) -> Vec<Arc<Arrival>> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while taken.len() < request.max
            && (taken.is_empty() || bytes < request.max_bytes)
            && let Some(arrival) = self.waiting.pop_front()
        {
            bytes += arrival.size();
            taken.push(arrival);
        }
        self.bytes -= bytes;
        taken
    }

    /// Takes all but the oldest `keep`.
    pub(super) fn take_beyond(&mut self, keep: usize) -> Vec<Arc<Arrival>> {
        let surplus = Vec::from(self.waiting.split_off(keep.min(self.len())));
        self.bytes -= surplus.iter().map(|arrival| arrival.size()).sum::<usize>();
        surplus
    }

    pub(super) fn oldest(&self) -> Option<&Arc<Arrival>> {
        self.waiting.front()
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.len() > 1 && self.bytes > MAX_BYTES
    }
}
