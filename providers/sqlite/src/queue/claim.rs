//! Leasing messages.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{Receipt, Receive, Received};
use cloudbridge_core::{Result, store};

use super::choice::Choice;
use super::editor::Editor;
use super::tally::Tick;
use super::{catalog, chunk, skew};
use crate::error::Outcome;
use crate::schema;
use crate::tx::{Millis, Tx};

/// How many receipts share an allocation, all of which lasts as long as any of them is held.
const SHARED_RECEIPTS: usize = 32;

/// What a receipt stands for.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    /// Of which file it is; see [`Context`](crate::tx::Context).
    pub(super) opening: u64,
    pub(super) backlog: i64,
    pub(super) chunk: i64,
    pub(super) id: i64,
    pub(super) number: u32,
    pub(super) size: usize,
    pub(super) tick: Option<Tick>,
}

impl Lease {
    pub(super) fn of(receipt: &Receipt) -> Result<&Self> {
        store::lease_in::<Vec<Self>>(receipt)?.get(receipt.place()).ok_or_else(store::lease_lost)
    }
}

/// When a claim will next find something, if nothing else happens.
pub(crate) fn next_offer(tx: &Tx<'_>, name: &str) -> Outcome<Option<Millis>> {
    // The write that a claim brings about migrates the file.
    if tx.is_before(schema::WITH_CHUNKS)? {
        return catalog::find(tx, name).map(|_| Some(tx.now));
    }
    let next: Option<Millis> = tx
        .first(
            "SELECT (SELECT offered_at FROM cloudbridge_chunks INDEXED BY cloudbridge_chunk_offers
                     WHERE backlog = q.backlog AND offered_at IS NOT NULL ORDER BY offered_at LIMIT 1)
             FROM cloudbridge_queues q WHERE name = ?1",
            [name],
            |row| row.get(0),
        )?
        .ok_or_else(catalog::not_found)?;
    // It also corrects what a fast clock has left.
    let is_skewed = next.is_some_and(|at| at > tx.now) && skew::uncorrected(tx)?.is_some();
    Ok(if is_skewed { Some(tx.now) } else { next })
}

pub(super) fn claim(
    tx: &Tx<'_>,
    name: &str,
    request: &Receive,
    length: Duration,
) -> Outcome<Vec<Received>> {
    if request.stop.is_cancelled() {
        return Ok(Vec::new());
    }
    let (queue, mut editor) = (catalog::find(tx, name)?, Editor::new(tx));
    let mut choice = Choice::new(tx, request.max, request.max_bytes)?;
    if queue.ordered {
        choice.add_groups(queue.backlog, request, &mut editor.tallies)?;
    } else {
        choice.add_free(queue.backlog, &mut editor.tallies)?;
    }
    lease(tx, editor, choice, length, queue.ordered)
}

pub(super) fn pick(
    tx: &Tx<'_>,
    name: &str,
    ids: &[i64],
    length: Duration,
) -> Outcome<Vec<Received>> {
    let (queue, mut editor) = (catalog::find(tx, name)?, Editor::new(tx));
    let ids = BTreeSet::from_iter(ids.iter().copied());
    let (Some(&first), Some(&last)) = (ids.first(), ids.last()) else { return Ok(Vec::new()) };
    let (mut choice, mut found) = (Choice::new(tx, ids.len(), usize::MAX)?, Vec::new());
    chunk::visit_from(tx, (queue.backlog, first), |chunk| {
        if chunk.id > last {
            return Ok(ControlFlow::Break(()));
        }
        let (chunk, before) = (chunk.up_to_date(&mut editor.tallies)?, found.len());
        for (at, member) in chunk.members.iter().enumerate() {
            if member.free_at() <= tx.now && ids.contains(&member.id) {
                found.push((member.id, (choice.chunks.len(), at)));
            }
        }
        if found.len() > before {
            choice.keep(chunk);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    found.sort_unstable();
    found.into_iter().try_for_each(|(_, place)| choice.add(place))?;
    lease(tx, editor, choice, length, false)
}

/// `is_in_turn` says that what is chosen of each chunk is its first members, in a group.
fn lease(
    tx: &Tx<'_>,
    mut editor: Editor<'_>,
    mut choice: Choice<'_>,
    length: Duration,
    is_in_turn: bool,
) -> Outcome<Vec<Received>> {
    choice.read_bodies()?;
    let Choice { mut chunks, places, bodies, .. } = choice;
    let mut taken = vec![0; chunks.len()];
    places.iter().for_each(|&(index, _)| taken[index] += 1);
    let counted = chunks.iter_mut().zip(&taken).filter(|&(_, &taken)| is_in_turn && taken > 1);
    let counted = Vec::from_iter(counted.map(|(chunk, _)| chunk));
    for (counter, chunk) in editor.tallies.start(counted.len())?.zip(counted) {
        chunk.tally = Some(counter);
    }

    let (until, mut leases) = (tx.after(length), Vec::with_capacity(places.len()));
    for (&(index, at), body) in places.iter().zip(&bodies) {
        let chunk = &mut chunks[index];
        let member = &mut chunk.members[at];
        member.leased_until = Some(until);
        member.lease = member.lease.wrapping_add(1);
        member.deliveries = member.deliveries.saturating_add(1);
        let counter = chunk.tally.filter(|_| at + 1 < taken[index]);
        leases.push(Lease {
            opening: tx.context.opening,
            backlog: chunk.backlog,
            chunk: chunk.id,
            id: member.id,
            number: member.lease,
            size: body.message.size(),
            tick: counter.map(|counter| Tick { counter, place: at }),
        });
    }
    let receipts = leases.chunks(SHARED_RECEIPTS).flat_map(|leases| {
        let shared = Arc::new(leases.to_vec());
        (0..leases.len()).map(move |place| Receipt::at(shared.clone(), place))
    });
    let (deadline, mut received) = (Some(tx.deadline(length)), Vec::with_capacity(places.len()));
    for (((index, at), body), receipt) in places.into_iter().zip(bodies).zip(receipts) {
        let stored = body.into_stored(&chunks[index].members[at], chunks[index].group.as_ref());
        received.push(Received::new(stored, receipt, deadline));
    }

    let mut changed = chunks.into_iter().zip(taken).filter(|&(_, taken)| taken > 0);
    changed.try_for_each(|(chunk, _)| editor.save(chunk))?;
    editor.finish()?;
    Ok(received)
}
