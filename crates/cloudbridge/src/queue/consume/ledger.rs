//! The record of every message that a pipeline holds. Back pressure, lease renewal, health and
//! shutdown all read this one record, so none of them can lose track of a message.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::queue::Action;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use crate::Error;
use crate::handler::{Held, Totals};
use crate::support::lock;

/// Beside a handler that is quicker than this, waking another thread is a large cost.
const QUICK: Duration = Duration::from_micros(30);
const STEPS_UNTOLD: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// Needs only a handler slot.
    Ready,
    /// Behind another of its group that is making progress.
    Behind,
    Active,
    /// Waits for a retry, a manual acknowledgement or a dead-letter queue, or behind one that does.
    Parked,
    /// Its outcome is decided, and the broker is yet to hear of it.
    Settling,
}

/// How a delivery is ending.
pub(crate) enum Ending {
    /// The broker has been asked to remove it. Renewal goes on until it answers.
    Removal,
    /// It is to be given back once the last polls have ended. Renewal goes on until then.
    Withheld { due: Instant, counts: bool },
    /// It is being given back. The action waits here while a renewal that could undo it is out.
    Release(Option<Action>),
}

/// Why a message is stuck.
pub(crate) enum Trouble {
    HoldsGroup,
    DeadLetter(String),
    Idempotency(String),
}

pub(crate) struct Lease {
    pub(crate) deadline: Instant,
    pub(crate) renew_at: Instant,
}

impl Lease {
    /// Renewal is due halfway, which leaves time to try again.
    pub(crate) fn until(deadline: Instant, now: Instant) -> Self {
        Self { deadline, renew_at: now + deadline.saturating_duration_since(now) / 2 }
    }
}

pub(crate) struct Entry {
    pub(crate) held: Arc<Held>,
    pub(crate) lease: Option<Lease>,
    pub(crate) renewals_out: u32,
    pub(crate) lost: bool,
    pub(crate) started: bool,
    pub(crate) ending: Option<Ending>,
    pub(crate) trouble: Option<Trouble>,
    stage: Stage,
    runs_alone: bool,
}

impl Entry {
    fn excludes_others(&self) -> bool {
        self.runs_alone && !matches!(self.stage, Stage::Parked | Stage::Settling)
    }
}

#[derive(Default)]
pub(crate) struct Book {
    entries: BTreeMap<u64, Entry>,
    stages: [usize; 5],
    bytes: usize,
    alone: usize,
    /// Handler slots in use. A handler can outlast its message, by acknowledging it by hand.
    pub(crate) busy_slots: usize,
    /// How long a handler call has lately taken.
    pub(crate) pace: Option<Duration>,
    pub(crate) totals: Totals,
    /// If the last poll was empty: from the start of the first such poll in a row to its own end.
    pub(crate) empty_polls: Option<Range<Instant>>,
    /// When all that has been settled has had its effect: what was given back is due again.
    pub(crate) settled_by: Option<Instant>,
    /// How many callers wait for the queue to be empty.
    pub(crate) drainers: usize,
    /// Receiving has been halted, and its last polls are still out.
    pub(crate) withholds: bool,
    /// Nothing that is given back may return before this.
    pub(crate) hide_until: Option<Instant>,
    /// No poll starts before this, because a handler has just given a message back.
    pub(crate) rest_until: Option<Instant>,
    pub(crate) receive_error: Option<Error>,
    /// The last acknowledgement, release or renewal, if it failed.
    pub(crate) settle_error: Option<(Instant, Error)>,
}

impl Book {
    pub(crate) fn count(&self, stage: Stage) -> usize {
        self.stages[stage as usize]
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a message that may kill the process is about to run, or running.
    pub(crate) fn is_isolating(&self) -> bool {
        self.alone > 0
    }

    pub(crate) fn is_quick(&self) -> bool {
        self.pace.is_some_and(|pace| pace < QUICK)
    }

    /// Whether a handler is running or yet to run.
    pub(crate) fn has_work(&self) -> bool {
        self.busy_slots > 0 || self.len() > self.count(Stage::Settling)
    }

    /// Whether polls have found nothing for `time`, since our own settlements could bring anything.
    pub(crate) fn has_been_quiet(&self, time: Duration) -> bool {
        self.empty_polls.as_ref().is_some_and(|polls| {
            polls.start.max(self.settled_by.unwrap_or(polls.start)) + time <= polls.end
        })
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub(crate) fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.values_mut()
    }

    pub(crate) fn entry(&mut self, key: u64) -> Option<&mut Entry> {
        self.entries.get_mut(&key)
    }

    pub(crate) fn insert(&mut self, held: Arc<Held>, stage: Stage, deadline: Option<Instant>) {
        self.stages[stage as usize] += 1;
        self.bytes += held.parcel.size();
        self.totals.received += 1;
        let entry = Entry {
            lease: deadline.map(|deadline| Lease::until(deadline, held.received_at)),
            held,
            renewals_out: 0,
            lost: false,
            started: false,
            ending: None,
            trouble: None,
            stage,
            runs_alone: false,
        };
        self.entries.insert(entry.held.key, entry);
    }

    pub(crate) fn remove(&mut self, key: u64) -> Option<Entry> {
        let entry = self.entries.remove(&key)?;
        self.stages[entry.stage as usize] -= 1;
        self.bytes -= entry.held.parcel.size();
        self.alone -= usize::from(entry.excludes_others());
        Some(entry)
    }

    /// Moves an entry on. One that is settling stays so.
    pub(crate) fn restage(&mut self, key: u64, stage: Stage) {
        self.change(key, |entry| {
            if entry.stage != Stage::Settling {
                entry.stage = stage;
            }
        });
    }

    pub(crate) fn isolate(&mut self, key: u64) {
        self.change(key, |entry| entry.runs_alone = true);
    }

    /// Makes the entries active, unless any of them is no longer ours to run.
    pub(crate) fn start(&mut self, mut keys: impl Iterator<Item = u64> + Clone) -> bool {
        let is_open = |entry: &Entry| !entry.lost && entry.ending.is_none();
        let all_open = keys.clone().all(|key| self.entries.get(&key).is_some_and(is_open));
        while all_open && let Some(key) = keys.next() {
            self.change(key, |entry| (entry.stage, entry.started) = (Stage::Active, true));
        }
        all_open
    }

    pub(crate) fn record_pace(&mut self, call: Duration) {
        self.pace = Some(self.pace.map_or(call, |pace| pace - pace / 4 + call / 4));
    }

    fn change(&mut self, key: u64, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        self.stages[entry.stage as usize] -= 1;
        self.alone -= usize::from(entry.excludes_others());
        change(entry);
        self.stages[entry.stage as usize] += 1;
        self.alone += usize::from(entry.excludes_others());
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    book: Mutex<Book>,
    changed: Notify,
}

impl Ledger {
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Book) -> T) -> T {
        read(&lock(&self.book))
    }

    pub(crate) fn write<T>(&self, write: impl FnOnce(&mut Book) -> T) -> T {
        let result = write(&mut lock(&self.book));
        self.changed.notify_waiters();
        result
    }

    /// For the steps that every message takes. While quick handlers have more to do, only some of
    /// these wake those who wait. The broker's answer to a settlement tells them the rest.
    pub(crate) fn step<T>(&self, write: impl FnOnce(&mut Book) -> T) -> T {
        let mut book = lock(&self.book);
        let result = write(&mut book);
        let is_news = !book.is_quick() || book.count(Stage::Ready).is_multiple_of(STEPS_UNTOLD);
        drop(book);
        if is_news {
            self.changed.notify_waiters();
        }
        result
    }

    /// Completes at the first write after this call, even if that comes before it is polled.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(crate) async fn until(&self, condition: impl Fn(&Book) -> bool) {
        loop {
            let changed = self.changed();
            if self.read(&condition) {
                return;
            }
            changed.await;
        }
    }
}
