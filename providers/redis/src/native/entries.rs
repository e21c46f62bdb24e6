//! Settlements as `settle_shares.lua` reads them. All numbers are big-endian.
//!
//! It gets three strings:
//!
//! 1. The tokens of the leases, joined.
//! 2. What ends for good in each pack: the numbers of its token and its run (2 bytes each), a bit
//!    for each message (4 bytes), how many those are, the pack's size, and its first id as a double.
//! 3. An entry for every other step: its letter; its token's number, its run's number and its place
//!    (2 bytes each); its size; its id as a double; and its group's key after the length of that
//!    (4 bytes). A release or an extension goes on with its time as a double, any new counts after
//!    their length (1 byte), and the record of a message from a pack, after its length (4 bytes).

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{Action, QueueSpec, Settlement};
use cloudbridge_core::{Message, Result, store};

use super::lease::Lease;
use crate::counts::attempts_text;
use crate::script::{Call, millis};

/// A settlement that is fit to be sent.
pub(super) struct Step<'a> {
    /// In the batch.
    pub(super) index: usize,
    pub(super) moved: Option<(&'a QueueSpec, &'a Message)>,
    entry: &'a Settlement,
    lease: &'a Lease,
    letter: u8,
    /// `None` if the message leaves the queue.
    time: Option<Duration>,
}

impl<'a> Step<'a> {
    pub(super) fn new(index: usize, entry: &'a Settlement) -> Result<Self> {
        let lease = store::lease_in::<Lease>(&entry.receipt)?;
        let (letter, time, moved) = match &entry.action {
            Action::Ack => (b'a', None, None),
            Action::Extend { by } => (b'e', Some(*by), None),
            Action::Release { after, counts: true } => (b'r', Some(*after), None),
            Action::Release { after, counts: false } => (b'u', Some(*after), None),
            Action::Move { to, message } => {
                store::check_size("message", message.size())?;
                (b'm', None, Some((&**to, &**message)))
            }
            _ => return Err(store::unclaimed_action()),
        };
        Ok(Self { index, entry, lease, letter, time, moved })
    }

    fn write(&self, token_number: u16, out: &mut Vec<u8>) {
        let Lease { id, place, size, earlier_deliveries, .. } = *self.lease;
        let group = &self.lease.run.group_key;
        out.push(self.letter);
        for number in [token_number, self.lease.run.number, place] {
            out.extend(number.to_be_bytes());
        }
        out.push(size);
        out.extend((id as f64).to_be_bytes());
        out.extend((group.len() as u32).to_be_bytes());
        out.extend_from_slice(group.as_bytes());
        let Some(time) = self.time else { return };
        let deliveries = earlier_deliveries.saturating_add((self.letter == b'r').into());
        let counts = self.entry.attempts.map(|it| format!("{deliveries} {}", attempts_text(it)));
        let counts = counts.unwrap_or_default();
        out.extend((millis(time) as f64).to_be_bytes());
        out.push(counts.len() as u8);
        out.extend_from_slice(counts.as_bytes());
        out.extend((self.lease.record.len() as u32).to_be_bytes());
        out.extend_from_slice(&self.lease.record);
    }
}

/// The steps of one call on the messages of one pack, as bits by their places.
struct PackSteps {
    first_id: u64,
    size: u8,
    met: u32,
    /// Those whose first step removes them. The script does these before any entry.
    removed: u32,
}

/// Adds the three strings to `call`. Returns the number of each step's entry, from 1, or 0 if the
/// step is among those of its pack. Unless `by_packs`, every step has an entry.
pub(super) fn add_to(call: &mut Call, steps: &[&Step<'_>], by_packs: bool) -> Vec<u16> {
    let (mut tokens, mut token_numbers) = (String::new(), HashMap::new());
    let (mut packs, mut entries) = (BTreeMap::new(), Vec::new());
    let (mut numbers, mut entry_count) = (Vec::with_capacity(steps.len()), 0);
    let have_one_token = |one: &&Step<'_>, next: &&Step<'_>| {
        Arc::ptr_eq(&one.lease.run.token, &next.lease.run.token)
    };
    for together in steps.chunk_by(have_one_token) {
        let (token, next) = (&*together[0].lease.run.token, token_numbers.len() as u16 + 1);
        let token_number = *token_numbers.entry(token).or_insert_with(|| {
            tokens.push_str(token);
            next
        });
        for step in together {
            let Lease { id, place, size, ref run, .. } = *step.lease;
            if by_packs && step.lease.is_packed() {
                let first_id = id - u64::from(place);
                let unmet = PackSteps { first_id, size, met: 0, removed: 0 };
                let pack = packs.entry((token_number, run.number)).or_insert(unmet);
                let is_first = pack.met & 1 << place == 0;
                pack.met |= 1 << place;
                if is_first && step.time.is_none() {
                    pack.removed |= 1 << place;
                    numbers.push(0);
                    continue;
                }
            }
            step.write(token_number, &mut entries);
            entry_count += 1;
            numbers.push(entry_count);
        }
    }

    let mut removals = Vec::new();
    for ((token_number, run_number), pack) in packs.into_iter().filter(|(_, it)| it.removed > 0) {
        removals.extend([token_number, run_number].into_iter().flat_map(u16::to_be_bytes));
        removals.extend(pack.removed.to_be_bytes());
        removals.extend([pack.removed.count_ones() as u8, pack.size]);
        removals.extend((pack.first_id as f64).to_be_bytes());
    }
    call.arg(tokens).arg(removals).arg(entries);
    numbers
}
