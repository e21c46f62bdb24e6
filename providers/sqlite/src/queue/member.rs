//! One message's state, and how a chunk packs those of its members.
//!
//! A member is seven numbers. It is stored as a byte whose bits tell which of them differ from the
//! previous member's, and then each difference. So messages that were sent together take a byte
//! each, and a chunk of one new message has the members `x'00'`.

use std::collections::VecDeque;

use cloudbridge_core::queue::Attempts;

use super::varint;
use crate::tx::Millis;

pub(super) type Members = VecDeque<Member>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Member {
    pub(super) id: i64,
    /// A lease leaves this alone, so a message that is given back at once keeps its place.
    pub(super) due_at: Millis,
    /// Stays set after it has passed: the receipt is good until the next delivery.
    pub(super) leased_until: Option<Millis>,
    /// The number of the latest lease. Unlike `deliveries`, it never goes down.
    pub(super) lease: u32,
    pub(super) deliveries: u32,
    pub(super) attempts: Attempts,
}

impl Member {
    pub(super) fn new(id: i64, due_at: Millis) -> Self {
        let (leased_until, lease, deliveries, attempts) = Default::default();
        Self { id, due_at, leased_until, lease, deliveries, attempts }
    }

    /// From when it can be leased, if no group holds it back.
    pub(super) fn free_at(&self) -> Millis {
        self.leased_until.unwrap_or(self.due_at)
    }
}

/// Ids count on from `first_id`, and times back from `latest`, which none may be after.
pub(super) fn pack(members: &Members, first_id: i64, latest: Millis) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(2 * members.len() + 16);
    let (mut last_id, mut previous) = (first_id, [0; 7]);
    for member in members {
        let numbers = [
            member.id.wrapping_sub(last_id),
            latest.wrapping_sub(member.due_at),
            member.leased_until.map_or(0, |until| latest.wrapping_sub(until).wrapping_add(1)),
            member.lease.into(),
            member.deliveries.into(),
            member.attempts.failures.into(),
            member.attempts.solo_runs.into(),
        ];
        let start = bytes.len();
        bytes.push(0);
        for (bit, (number, before)) in numbers.into_iter().zip(previous).enumerate() {
            if number != before {
                bytes[start] |= 1 << bit;
                varint::put(&mut bytes, number.wrapping_sub(before));
            }
        }
        (last_id, previous) = (member.id, numbers);
    }
    bytes
}

/// The inverse of [`pack`]. `None` for bytes that it cannot have made.
pub(super) fn unpack(mut bytes: &[u8], first_id: i64, latest: Millis) -> Option<Members> {
    let mut members = Vec::with_capacity(bytes.len().min(256));
    let (mut id, mut numbers) = (first_id, [0_i64; 7]);
    while let Some(&(mut differing)) = bytes.split_off_first() {
        while differing != 0 {
            let number = numbers.get_mut(differing.trailing_zeros() as usize)?;
            *number = number.wrapping_add(varint::take(&mut bytes)?);
            differing &= differing - 1;
        }
        let [step, due, until, lease, deliveries, failures, solo_runs] = numbers;
        if step < i64::from(!members.is_empty()) {
            return None;
        }
        id = id.checked_add(step)?;
        members.push(Member {
            id,
            due_at: latest.wrapping_sub(due),
            leased_until: (until != 0).then(|| latest.wrapping_sub(until).wrapping_add(1)),
            lease: lease as u32,
            deliveries: deliveries as u32,
            attempts: Attempts::new(failures as u32, solo_runs as u32),
        });
    }
    (!members.is_empty()).then(|| members.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        assert_eq!(pack(&[Member::new(7, 500)].into(), 7, 500), [0]);
        let mut members = Members::from_iter((7..11).map(|id| Member::new(id, 400)));
        (members[3].leased_until, members[3].attempts) = (Some(500), Attempts::new(u32::MAX, 0));
        let packed = [2, 200, 1, 1, 2, 0, 0b10_0100, 2, 254, 255, 255, 255, 31];
        assert_eq!(pack(&members, 7, 500), packed);
        assert_eq!(unpack(&packed, 7, 500), Some(members));
    }

    #[test]
    fn any_bytes_are_refused_or_give_ascending_ids() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes = Vec::from_iter((0..rng.usize(..14)).map(|_| rng.u8(..) >> rng.u8(..8)));
            if let Some(members) = unpack(&bytes, rng.i64(..), rng.i64(..)) {
                assert!(members.iter().is_sorted_by(|one, next| one.id < next.id));
            }
        }
    }
}
