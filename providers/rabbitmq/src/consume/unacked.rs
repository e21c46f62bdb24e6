//! The deliveries of one channel that the server has not heard the end of.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::message::Arrival;

pub(super) struct Unacked {
    /// By delivery tag.
    entries: BTreeMap<u64, Entry>,
    /// Tags count up from 1, so these two are equal unless one is still on its way to us.
    seen: u64,
    highest: u64,
    leases: u64,
    /// Of all the queue's channels in this process.
    total: Arc<AtomicU64>,
}

struct Entry {
    arrival: Arc<Arrival>,
    /// The number of the window through which it came.
    window: u64,
    /// `None` while it is buffered or being settled.
    lease: Option<u64>,
}

impl Unacked {
    pub(super) fn new(total: Arc<AtomicU64>) -> Self {
        Self { entries: BTreeMap::new(), seen: 0, highest: 0, leases: 0, total }
    }

    pub(super) fn insert(&mut self, arrival: Arc<Arrival>, window: u64) {
        let tag = arrival.tag;
        self.entries.insert(tag, Entry { arrival, window, lease: None });
        (self.seen, self.highest) = (self.seen + 1, self.highest.max(tag));
        self.total.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn contains(&self, tag: u64) -> bool {
        self.entries.contains_key(&tag)
    }

    /// How many came through this window.
    pub(super) fn count_of(&self, window: u64) -> usize {
        self.entries.values().filter(|entry| entry.window == window).count()
    }

    /// In the order of their delivery.
    pub(super) fn arrivals(&self) -> impl Iterator<Item = &Arc<Arrival>> {
        self.entries.values().map(|entry| &entry.arrival)
    }

    /// Returns the lease's number. A message that was given back can be leased more than once.
    pub(super) fn lease(&mut self, tag: u64) -> u64 {
        self.leases += 1;
        if let Some(entry) = self.entries.get_mut(&tag) {
            entry.lease = Some(self.leases);
        }
        self.leases
    }

    pub(super) fn is_leased(&self, tag: u64, lease: u64) -> bool {
        self.entries.get(&tag).is_some_and(|entry| entry.lease == Some(lease))
    }

    pub(super) fn end_lease(&mut self, tag: u64) {
        if let Some(entry) = self.entries.get_mut(&tag) {
            entry.lease = None;
        }
    }

    /// How many of these sorted tags one frame can settle, which covers all tags up to its own.
    pub(super) fn leading(&self, tags: &[u64]) -> usize {
        if self.seen != self.highest {
            return 0;
        }
        self.entries.keys().zip(tags).take_while(|(open, tag)| open == tag).count()
    }

    /// Returns the number of its window.
    pub(super) fn remove(&mut self, tag: u64) -> Option<u64> {
        let entry = self.entries.remove(&tag)?;
        self.total.fetch_sub(1, Ordering::Relaxed);
        Some(entry.window)
    }

    pub(super) fn clear(&mut self) {
        self.total.fetch_sub(std::mem::take(&mut self.entries).len() as u64, Ordering::Relaxed);
    }
}
