use std::collections::{HashMap, VecDeque};

use cloudbridge_core::store::DEDUPLICATION_WINDOW;
use tokio::time::Instant;

/// The deduplication ids of the last five minutes, and the message that each one came with.
#[derive(Default)]
pub(super) struct RecentIds {
    messages: HashMap<String, u64>,
    expiries: VecDeque<(Instant, String)>,
}

impl RecentIds {
    pub(super) fn forget_expired(&mut self, now: Instant) {
        while let Some((_, id)) = self.expiries.pop_front_if(|(expiry, _)| *expiry <= now) {
            self.messages.remove(&id);
        }
    }

    /// The message that already has `id`. If there is none, `message` gets it.
    pub(super) fn claim(&mut self, id: String, message: u64, now: Instant) -> Option<u64> {
        let first = self.messages.get(&id).copied();
        if first.is_none() {
            self.messages.insert(id.clone(), message);
            self.expiries.push_back((now + DEDUPLICATION_WINDOW, id));
        }
        first
    }
}
