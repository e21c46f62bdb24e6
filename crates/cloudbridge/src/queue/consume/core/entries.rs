//! Every message that the listener holds, and the state that each is in.

use std::sync::Arc;

use cloudbridge_core::queue::Attempts;
use slab::Slab;
use tokio::time::Instant;

use super::leases::Lease;
use crate::handler::{Failure, Held};

/// Names one delivery for good, and sorts in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    serial: u64,
    slot: usize,
}

/// `docs/architecture.md` draws the ways between these.
pub(super) enum State {
    /// An earlier message of its group has not finished.
    Behind,
    /// It may run, and has not gone to the workers yet.
    Ready,
    /// In the workers' queue, or running.
    Dispatched,
    /// Its handler has returned, and the application still has its `Ack`.
    AwaitingAck,
    /// It waits in the process, with no slot.
    Waiting { until: Instant, then: AfterWait },
    /// Its dead letter is being sent.
    DeadLettering(Box<Failure>),
    /// A copy that has its attempts is being sent. If that fails, it waits here until `due`.
    Copying { due: Instant },
    /// It is to go back to the broker, once no poll could take it and no renewal could undo that.
    Releasing { due: Instant, counts: bool },
    /// The acknowledgement processor has it. With `is_awaited`, its group waits for the answer.
    Batching { is_awaited: bool },
    /// The request that ends its delivery is in the outbox, or on its way.
    Settling { ending: Ending, is_awaited: bool },
    /// It is no longer ours, but its handler has not returned.
    Done,
}

pub(super) enum AfterWait {
    Run,
    DeadLetter(Box<Failure>),
    Release,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Ack,
    /// The broker makes the dead letter in the same step.
    Move,
    /// It can be received again from `due`, as itself or as a copy.
    Return {
        due: Instant,
    },
}

/// The states as budgets and health count them.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Behind,
    Ready,
    Dispatched,
    Waiting,
    DeadLettering,
    /// It keeps its room, and its group's turn, until the broker has answered.
    Confirming,
    Settling,
    Done,
}

impl State {
    fn stage(&self) -> Stage {
        match self {
            Self::Behind => Stage::Behind,
            Self::Ready => Stage::Ready,
            Self::Dispatched => Stage::Dispatched,
            Self::AwaitingAck | Self::Waiting { .. } => Stage::Waiting,
            Self::DeadLettering(_) => Stage::DeadLettering,
            Self::Copying { .. }
            | Self::Batching { is_awaited: true }
            | Self::Settling { is_awaited: true, .. } => Stage::Confirming,
            Self::Releasing { .. } | Self::Batching { .. } | Self::Settling { .. } => {
                Stage::Settling
            }
            Self::Done => Stage::Done,
        }
    }
}

/// Where a message's attempts outlast this process.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    Nowhere,
    /// Beside the message, written by a renewal or a release.
    InPlace,
    /// In the copy that the driver makes of what is released.
    DriversCopy,
    /// In a copy that the engine sends.
    EnginesCopy,
}

pub(super) struct Entry {
    pub(super) key: Key,
    pub(super) held: Arc<Held>,
    pub(super) size: usize,
    pub(super) state: State,
    pub(super) received_at: Instant,
    /// The poll that brought it.
    pub(super) poll: u64,
    /// A batch handler gets the ready entries that share this in one call.
    pub(super) batch: u64,
    pub(super) lane: Option<usize>,
    pub(super) lease: Lease,
    pub(super) storage: Storage,
    pub(super) attempts: Attempts,
    /// What the broker has of `attempts`.
    pub(super) stored: Attempts,
    /// The broker's count, with this delivery.
    pub(super) deliveries: u32,
    /// Earlier deliveries that ended in no failure: crashes, but also looks and give-backs.
    pub(super) unexplained: u32,
    pub(super) flags: Flags,
    /// It was acknowledged or dead-lettered, so its group may go on.
    pub(super) is_finished: bool,
}

#[derive(Default)]
pub(super) struct Flags {
    /// The workers have its job. That can outlast its state, as when it is acknowledged by hand.
    pub(super) is_in_job: bool,
    /// The application's sink has it, and has not started it.
    pub(super) is_offered: bool,
    /// It was received ahead of a free slot, on a guess at the handlers' speed.
    pub(super) is_prefetched: bool,
    /// It may be what kills the process, so it runs alone.
    pub(super) is_suspect: bool,
    /// `solo_runs` includes a run that is about to begin, or under way.
    pub(super) is_marked: bool,
    pub(super) has_failed_here: bool,
    /// It has no mark although its queue could take one, so looks at that queue are not refused.
    pub(super) may_be_looked_at: bool,
    /// It came before the end of an emulated delay.
    pub(super) is_delayed: bool,
    /// It came behind another of its group, which may be why it was delivered so often.
    pub(super) came_behind: bool,
    /// An earlier message of its group has gone back to the broker, so it must follow.
    pub(super) must_return: bool,
    /// Tries of its dead letter that have failed.
    pub(super) failed_letters: u32,
}

impl Entry {
    /// It will not run here again, and its group need not wait for it.
    pub(super) fn is_over(&self) -> bool {
        !self.flags.is_in_job && matches!(self.state.stage(), Stage::Settling | Stage::Done)
    }

    /// The size of its body, if that is in object storage.
    pub(super) fn to_fetch(&self) -> usize {
        self.held.unwrapped.stored_bytes.map_or(0, |_| self.size)
    }

    /// Nothing is being done with it.
    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state, State::Behind | State::Ready | State::Waiting { .. })
    }
}

#[derive(Default)]
pub(super) struct Entries {
    slab: Slab<Entry>,
    serials: u64,
    stages: [usize; Stage::Done as usize + 1],
    pub(super) bytes: usize,
    /// How many have `is_in_job`.
    pub(super) in_jobs: usize,
    /// The bytes that those fetch from object storage.
    pub(super) fetched: usize,
}

impl Entries {
    pub(super) fn len(&self) -> usize {
        self.slab.len()
    }

    pub(super) fn count(&self, stage: Stage) -> usize {
        self.stages[stage as usize]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.slab.iter().map(|(_, entry)| entry)
    }

    /// In the order of arrival.
    pub(super) fn keys_where(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Key> {
        let mut keys = Vec::from_iter(self.iter().filter(|it| is_wanted(it)).map(|it| it.key));
        keys.sort_unstable();
        keys
    }

    pub(super) fn get(&self, key: Key) -> Option<&Entry> {
        self.slab.get(key.slot).filter(|entry| entry.key == key)
    }

    /// Its state changes only through [`set_state`](Self::set_state), which keeps the counts.
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Entry> {
        self.slab.get_mut(key.slot).filter(|entry| entry.key == key)
    }

    /// The key that the next entry to be inserted must have.
    pub(super) fn next_key(&self) -> Key {
        Key { serial: self.serials, slot: self.slab.vacant_key() }
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        self.serials += 1;
        self.stages[entry.state.stage() as usize] += 1;
        self.bytes += entry.size;
        self.slab.insert(entry);
    }

    /// Returns the state that it was in.
    // Each caller knows the new state, so inlining spares every message several matches.
    #[inline(always)]
    pub(super) fn set_state(&mut self, key: Key, state: State) -> Option<State> {
        let stage = state.stage();
        let before = std::mem::replace(&mut self.get_mut(key)?.state, state);
        self.stages[before.stage() as usize] -= 1;
        self.stages[stage as usize] += 1;
        Some(before)
    }

    pub(super) fn remove(&mut self, key: Key) {
        let Some(entry) = self.get(key) else { return };
        let (stage, size) = (entry.state.stage(), entry.size);
        self.stages[stage as usize] -= 1;
        self.bytes -= size;
        self.slab.remove(key.slot);
    }
}
