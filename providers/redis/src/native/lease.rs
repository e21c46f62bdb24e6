//! Reads what a receive or a pick has leased.

use std::collections::HashMap;
use std::sync::Arc;

use cloudbridge_core::Bytes;
use cloudbridge_core::queue::{Receipt, Received};
use tokio::time::Instant;

use super::pack::{self, PACK_SIZE};
use super::record;
use crate::counts::Counts;

const ID_BYTES: usize = 16;
/// The time of sending, between an inline member's id and its record.
const TIME_BYTES: usize = 13;

/// What the messages of one run have in common. `shares.lua` describes runs.
pub(super) struct Run {
    pub(super) token: Arc<str>,
    /// From 1.
    pub(super) number: u16,
    /// Empty on a queue that is not ordered.
    pub(super) group_key: String,
}

/// What a receipt holds.
pub(super) struct Lease {
    pub(super) run: Arc<Run>,
    pub(super) id: u64,
    /// In a pack, from 0. In a group, from 1 at the run's end.
    pub(super) place: u16,
    /// That of its pack; 1 if it is inline, and 0 if it is loose.
    pub(super) size: u8,
    pub(super) earlier_deliveries: u32,
    /// The record of a message from a pack, with which it can leave that pack.
    pub(super) record: Bytes,
}

impl Lease {
    pub(super) fn is_packed(&self) -> bool {
        self.size > 0 && self.run.group_key.is_empty()
    }
}

/// Names, and for those that are not inline members their records and their counts.
pub(super) type Leased = (Vec<Bytes>, Vec<Bytes>, Vec<Option<String>>);

/// `None` if the reply makes no sense.
pub(super) fn deliveries(leased: Leased, token: &str, until: Instant) -> Option<Vec<Received>> {
    let (names, records, counts) = leased;
    let (mut records, mut counts) = (records.into_iter(), counts.iter());
    let token = Arc::<str>::from(token);
    let run = |index: usize, group_key| {
        Arc::new(Run { token: token.clone(), number: index as u16 + 1, group_key })
    };

    // Each group's run, and how many of its messages are still to come.
    let (mut runs, mut received) = (HashMap::new(), Vec::with_capacity(names.len()));
    for (group, _) in names.iter().filter_map(|name| record::split_group(name)) {
        let index = runs.len();
        runs.entry(group).or_insert_with(|| (run(index, record::group_key(group)), 0)).1 += 1;
    }

    for (index, name) in names.iter().enumerate() {
        let (group, run, place, rest) = match record::split_group(name) {
            Some((group, rest)) => {
                let (run, left) = runs.get_mut(group)?;
                (Some(group), run.clone(), std::mem::replace(left, *left - 1), rest)
            }
            None => (None, run(index, String::new()), 0, &name[..]),
        };
        let (first, rest) = rest.split_at_checked(ID_BYTES)?;
        let first: u64 = number(first)?;
        let mut add = |id: u64, place, size, record: Bytes, counts: Counts| {
            let mut stored = record::decode(id.to_string(), &record, counts, true);
            // The lease is under the index's group, which a damaged record may not have.
            stored.message = record::in_group(stored.message, group);
            let lease = Lease {
                run: run.clone(),
                id,
                place,
                size,
                earlier_deliveries: counts.deliveries,
                record: if size > 0 && group.is_none() { record } else { Bytes::new() },
            };
            received.push(Received::new(stored, Receipt::new(lease), Some(until)));
        };

        if group.is_some() && !rest.is_empty() {
            let record = name.slice_ref(rest.get(TIME_BYTES..).unwrap_or(rest));
            add(first, place, 1, record, Counts::default());
            continue;
        }
        let (stored, counts) = (records.next()?, counts.next().and_then(Option::as_deref));
        let Some(size) = rest.strip_prefix(b"+") else {
            add(first, place, 0, stored, Counts::parse(counts));
            continue;
        };
        let size = number(size).filter(|size| *size <= PACK_SIZE)?;
        for (record, place) in pack::records(&stored, size).zip(0..) {
            // A message that is held for long must not keep its whole pack in memory.
            let record = Bytes::copy_from_slice(record);
            add(first + u64::from(place), place, size, record, Counts::default());
        }
    }
    Some(received)
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}
