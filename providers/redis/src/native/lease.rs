//! Reads what a receive or a pick has leased.

use std::collections::HashMap;
use std::sync::Arc;

use cloudbridge_core::Bytes;
use cloudbridge_core::queue::{Receipt, Received, Stored};
use tokio::time::Instant;

use super::{pack, record};
use crate::counts::Counts;

const ID_BYTES: usize = 16;
/// The time of sending, between an inline member's id and its record.
const TIME_BYTES: usize = 13;

/// What the receipts of one receive share. `shares.lua` describes its runs.
pub(super) struct Lease {
    pub(super) token: String,
    /// By a receipt's place.
    pub(super) slots: Vec<Slot>,
    /// On an ordered queue, the key of each run's group.
    pub(super) groups: Vec<String>,
}

/// Where one message is in its lease.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) id: u64,
    /// From 0.
    pub(super) run: u16,
    /// In a pack, from 0. In a group, from 1 at the run's end.
    pub(super) place: u16,
    /// That of its pack; 1 if it is inline, and 0 if it is loose.
    pub(super) size: u8,
    pub(super) earlier_deliveries: u32,
}

/// Names, and for those that are not inline members their records and their counts.
pub(super) type Leased = (Vec<Bytes>, Vec<Bytes>, Vec<Option<String>>);

/// `None` if the reply makes no sense.
pub(super) fn deliveries(leased: Leased, token: String, until: Instant) -> Option<Vec<Received>> {
    let (names, records, counts) = leased;
    let (mut records, mut counts) = (records.iter(), counts.iter());
    let (mut slots, mut found) = (Vec::new(), Vec::<Stored>::new());
    let (mut groups, mut runs) = (Vec::new(), HashMap::new());

    for (index, name) in names.iter().enumerate() {
        let (group, rest) = record::split_group(name)
            .map_or((None, &name[..]), |(group, rest)| (Some(group), rest));
        let (id, rest) = rest.split_at_checked(ID_BYTES)?;
        let run = group.map_or(index, |group| {
            *runs.entry(group).or_insert_with(|| {
                groups.push(record::group_key(group));
                groups.len() - 1
            })
        });
        let (first, run): (u64, u16) = (number(id)?, run.try_into().ok()?);
        let mut add = |place: u16, size, source: &Bytes, record: &[u8], counts: Counts| {
            let id = first + u64::from(place);
            let mut stored = record::decode(id.to_string(), source, record, counts, true);
            // The lease is under the index's group, which a damaged record may not have.
            stored.message = record::in_group(stored.message, group);
            slots.push(Slot { id, run, place, size, earlier_deliveries: counts.deliveries });
            found.push(stored);
        };

        if group.is_some() && !rest.is_empty() {
            add(0, 1, name, rest.get(TIME_BYTES..).unwrap_or(rest), Counts::default());
            continue;
        }
        let (source, counts) = (records.next()?, counts.next().and_then(Option::as_deref));
        match rest.strip_prefix(b"+") {
            None => add(0, 0, source, source, Counts::parse(counts)),
            Some(size) => {
                let size = number(size)?;
                for (record, place) in pack::records(source, size).zip(0..) {
                    add(place, size, source, record, Counts::default());
                }
            }
        }
    }

    let mut behind = vec![0; groups.len()];
    for slot in slots.iter_mut().rev() {
        if let Some(count) = behind.get_mut(usize::from(slot.run)) {
            *count += 1;
            slot.place = *count;
        }
    }
    let lease = Arc::new(Lease { token, slots, groups });
    let receipt = |place| Receipt::at(lease.clone(), place);
    let found = found.into_iter().enumerate();
    Some(found.map(|(place, stored)| Received::new(stored, receipt(place), Some(until))).collect())
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}
