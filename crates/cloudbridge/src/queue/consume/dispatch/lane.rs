//! Keeps a group in order, whatever a sink does. A lane is what one poll brought of one group.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{Mutex as Gate, OwnedMutexGuard, watch};

use crate::support::lock;

/// A gate for each group that has a lane. The broker can deliver a group again while a handler for
/// it still runs here: after an acknowledgement by hand, or a lost lease.
#[derive(Clone, Default)]
pub(crate) struct Lanes(Arc<Mutex<HashMap<String, GateAndLanes>>>);

type GateAndLanes = (Arc<Gate<()>>, usize);

impl Lanes {
    /// A place for each of `keys`, which are the ledger's.
    pub(crate) fn open(&self, group: &str, keys: Vec<u64>) -> impl Iterator<Item = Place> + use<> {
        let mut gates = lock(&self.0);
        let (gate, lanes) = gates.entry(group.to_owned()).or_default();
        *lanes += 1;
        let lane = Arc::new(Lane {
            lanes: self.clone(),
            group: group.to_owned(),
            gate: gate.clone(),
            entered: OnceLock::new(),
            progress: watch::Sender::new(Progress { next: 0, broken_from: keys.len() }),
            keys,
        });
        (0..lane.keys.len()).map(move |index| Place {
            lane: lane.clone(),
            index,
            is_finished: false,
        })
    }
}

struct Lane {
    lanes: Lanes,
    group: String,
    gate: Arc<Gate<()>>,
    entered: OnceLock<OwnedMutexGuard<()>>,
    keys: Vec<u64>,
    progress: watch::Sender<Progress>,
}

#[derive(Clone, Copy)]
struct Progress {
    next: usize,
    /// The first member that was given back unfinished.
    broken_from: usize,
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut gates = lock(&self.lanes.0);
        if let Some((_, lanes)) = gates.get_mut(&self.group) {
            *lanes -= 1;
            if *lanes == 0 {
                gates.remove(&self.group);
            }
        }
    }
}

/// One member's place in its lane. Dropping it unfinished breaks the lane from there on.
pub(crate) struct Place {
    lane: Arc<Lane>,
    index: usize,
    is_finished: bool,
}

impl Place {
    /// The ledger's key of the lane's first member, which tells lanes apart.
    pub(crate) fn lane(&self) -> u64 {
        self.lane.keys[0]
    }

    pub(crate) fn is_first(&self) -> bool {
        self.index == 0
    }

    pub(super) fn follows(&self, other: &Self) -> bool {
        self.index == other.index + 1
    }

    pub(super) fn followers(&self) -> &[u64] {
        &self.lane.keys[self.index + 1..]
    }

    pub(super) fn is_next(&self) -> bool {
        self.lane.progress.borrow().next == self.index
    }

    pub(super) fn is_broken(&self) -> bool {
        self.lane.progress.borrow().broken_from <= self.index
    }

    /// Takes the turn if it has come.
    pub(super) fn try_turn(&self) -> bool {
        let enter = || {
            self.lane
                .gate
                .clone()
                .try_lock_owned()
                .is_ok_and(|pass| self.lane.entered.set(pass).is_ok())
        };
        self.is_next() && (self.lane.entered.get().is_some() || enter())
    }

    /// Waits until the turn has come, or the lane is broken.
    pub(super) async fn turn(&self) {
        let mut progress = self.lane.progress.subscribe();
        let has_come =
            |progress: &Progress| progress.next == self.index || progress.broken_from <= self.index;
        // The lane owns the sender, so this cannot fail.
        progress.wait_for(has_come).await.ok();
        if !self.is_broken() && self.lane.entered.get().is_none() {
            let pass = self.lane.gate.clone().lock_owned().await;
            self.lane.entered.get_or_init(|| pass);
        }
    }

    pub(super) fn finish(&mut self) {
        self.is_finished = true;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.lane.progress.send_modify(|progress| match self.is_finished {
            true => progress.next = progress.next.max(self.index + 1),
            false => progress.broken_from = progress.broken_from.min(self.index),
        });
    }
}
