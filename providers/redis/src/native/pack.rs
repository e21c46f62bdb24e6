//! Messages as `store.lua` takes them, and the packs that it stores.
//!
//! A pack is several records in one string, each after its length (4 bytes, big-endian). What a
//! script pays for is each string, far more than each byte.

use std::time::Duration;

use cloudbridge_core::{Message, clock};

use super::record;
use crate::script::{Call, millis};

/// The most messages in a pack, which have a bit each in a share.
pub(super) const PACK_SIZE: u8 = 30;
/// The most bytes in a pack, and so the most that one slow message keeps on the server.
const PACK_BYTES: usize = 16 << 10;
/// The largest record, and the longest group, that go into the index of an ordered queue.
const INLINE_BYTES: usize = 4 << 10;
const INLINE_GROUP_BYTES: usize = 128;
const LENGTH_BYTES: usize = 4;

/// Messages that are ready to be stored, in parts: each a pack or one record.
#[derive(Default)]
pub(super) struct Parcel {
    /// For each part: a pack's size, or 1 for an inline record and 0 for a loose one; its delay as a
    /// double; and its group's key after the length of that.
    plan: Vec<u8>,
    parts: Vec<Vec<u8>>,
}

impl Parcel {
    /// Either all the messages have groups, or none has.
    pub(super) fn new<'a>(mut messages: impl Iterator<Item = (&'a Message, Duration)>) -> Self {
        let now = clock::epoch_millis(clock::now());
        let (mut parcel, mut pack, mut size) = (Self::default(), Vec::new(), 0);
        let mut record = Vec::new();
        while let Some((message, delay)) = messages.next() {
            record.clear();
            record::encode(message, now, &mut record);
            let length = LENGTH_BYTES + record.len();
            let is_packed =
                delay.is_zero() && message.group().is_none() && length <= PACK_BYTES / 2;
            if !is_packed || size == PACK_SIZE || pack.len() + length > PACK_BYTES {
                parcel.add_pack(std::mem::take(&mut pack), std::mem::take(&mut size));
            }
            if is_packed {
                if size == 0 {
                    // Those that follow are likely to be of the same length.
                    let count = messages.size_hint().0.min(usize::from(PACK_SIZE) - 1) + 1;
                    pack.reserve((length * count).min(PACK_BYTES));
                }
                pack.extend((record.len() as u32).to_be_bytes());
                pack.extend_from_slice(&record);
                size += 1;
            } else {
                let is_small = message.group().is_some_and(|it| it.len() <= INLINE_GROUP_BYTES);
                let is_inline = is_small && delay.is_zero() && record.len() <= INLINE_BYTES;
                let group = message.group().map(record::group_key).unwrap_or_default();
                parcel.add(std::mem::take(&mut record), is_inline.into(), delay, &group);
            }
        }
        parcel.add_pack(pack, size);
        parcel
    }

    fn add_pack(&mut self, pack: Vec<u8>, size: u8) {
        if size > 0 {
            self.add(pack, size, Duration::ZERO, "");
        }
    }

    fn add(&mut self, part: Vec<u8>, size: u8, delay: Duration, group: &str) {
        self.plan.push(size);
        self.plan.extend((millis(delay) as f64).to_be_bytes());
        self.plan.extend((group.len() as u32).to_be_bytes());
        self.plan.extend_from_slice(group.as_bytes());
        self.parts.push(part);
    }

    /// These must be the call's last arguments.
    pub(super) fn add_to(self, call: &mut Call) {
        call.arg(self.plan);
        for part in self.parts {
            call.arg(part);
        }
    }
}

/// The records of a pack, as `record_bounds` in `packs.lua` finds them.
pub(super) fn records(mut pack: &[u8], size: u8) -> impl Iterator<Item = &[u8]> {
    (1..=size).map(move |place| {
        let whole = pack.split_first_chunk().and_then(|(length, rest)| {
            let (record, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            (place < size || rest.is_empty()).then_some((record, rest))
        });
        let record;
        (record, pack) = whole.unwrap_or((pack, &[]));
        record
    })
}
