//! Ending and extending leases. An entry changes a message only under the lease of its receipt.

use std::collections::btree_map::{BTreeMap, Entry};

use cloudbridge_core::queue::{Action, QueueSpec, Settlement};
use cloudbridge_core::{Message, Result, store};
use tokio::time::Instant;

use super::catalog::{self, QueueRow};
use super::chunk::{self, Chunk};
use super::claim::Lease;
use super::editor::Editor;
use super::member::Member;
use super::{body, send};
use crate::error::{Failure, Outcome};
use crate::tx::Tx;

pub(super) fn settle(
    tx: &Tx<'_>,
    name: &str,
    batch: &[Settlement],
) -> Outcome<Vec<Result<Option<Instant>>>> {
    let (queue, editor) = (catalog::find(tx, name)?, Editor::new(tx));
    let (chunks, removed, moves) = Default::default();
    let mut settler = Settler { tx, queue, editor, chunks, removed, moves };
    let mut results = Vec::with_capacity(batch.len());
    for entry in batch {
        results.push(match settler.apply(entry) {
            Ok(deadline) => Ok(deadline),
            Err(Failure::Refused(error)) => Err(error),
            Err(failure) => return Err(failure),
        });
    }
    settler.finish()?;
    Ok(results)
}

struct Settler<'a> {
    tx: &'a Tx<'a>,
    queue: QueueRow,
    editor: Editor<'a>,
    /// Those that entries have changed, by id.
    chunks: BTreeMap<i64, Chunk>,
    /// The ids and sizes of the messages whose bodies are yet to be deleted.
    removed: Vec<(i64, usize)>,
    /// What is yet to be sent, by the name of its queue.
    moves: BTreeMap<&'a str, (QueueRow, Vec<&'a Message>)>,
}

impl<'a> Settler<'a> {
    fn apply(&mut self, entry: &'a Settlement) -> Outcome<Option<Instant>> {
        let (tx, lease) = (self.tx, Lease::of(&entry.receipt).map_err(Failure::Refused)?);
        // Its id may be another message's in the file that has taken its own file's place.
        if (lease.opening, lease.backlog) != (tx.context.opening, self.queue.backlog) {
            return Err(lost());
        }
        match &entry.action {
            Action::Ack => self.remove(lease)?,
            Action::Move { to, message } => {
                let name = self.check_move(to, message)?;
                self.remove(lease)?;
                self.moves.entry(name).and_modify(|(_, messages)| messages.push(message));
            }
            Action::Release { after, counts } => {
                let member = self.held(lease, entry)?;
                member.leased_until = None;
                member.deliveries = member.deliveries.saturating_sub(u32::from(!counts));
                if !after.is_zero() {
                    member.due_at = tx.after(*after);
                }
            }
            Action::Extend { by } => {
                self.held(lease, entry)?.leased_until = Some(tx.after(*by));
                return Ok(Some(tx.deadline(*by)));
            }
            _ => return Err(Failure::Refused(store::unclaimed_action())),
        }
        Ok(None)
    }

    /// Returns the name of the other queue, which is then in `moves`.
    fn check_move(&mut self, to: &'a QueueSpec, message: &Message) -> Outcome<&'a str> {
        let name = store::queue_name("SQLite", to).map_err(Failure::Refused)?;
        let (queue, _) = match self.moves.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert((catalog::find(self.tx, name)?, Vec::new())),
        };
        store::check_message(message, queue.ordered).map_err(Failure::Refused)?;
        Ok(name)
    }

    fn remove(&mut self, lease: &Lease) -> Outcome<()> {
        // A chunk that has been read has taken its counter into account, and is about to close it.
        let tick = lease.tick.filter(|_| !self.chunks.contains_key(&lease.chunk));
        if !tick.map_or(Ok(false), |tick| self.editor.tallies.tick(tick))? {
            let (chunk, place) = self.find(lease)?;
            chunk.members.remove(place);
        }
        self.removed.push((lease.id, lease.size));
        Ok(())
    }

    /// The member that `lease` holds, now with the attempts of `entry`.
    fn held(&mut self, lease: &Lease, entry: &Settlement) -> Outcome<&mut Member> {
        let (chunk, place) = self.find(lease)?;
        let member = &mut chunk.members[place];
        member.attempts = entry.attempts.unwrap_or(member.attempts);
        Ok(member)
    }

    fn find(&mut self, lease: &Lease) -> Outcome<(&mut Chunk, usize)> {
        let chunk = match self.chunks.entry(lease.chunk) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let chunk = chunk::find(self.tx, lease.backlog, lease.chunk)?.ok_or_else(lost)?;
                unknown.insert(chunk.up_to_date(&mut self.editor.tallies)?)
            }
        };
        let is_held = |it: &Member| it.lease == lease.number && it.leased_until.is_some();
        let place = chunk.place_of(lease.id).filter(|&place| is_held(&chunk.members[place]));
        Ok((chunk, place.ok_or_else(lost)?))
    }

    fn finish(self) -> Outcome<()> {
        let Self { tx, mut editor, chunks, removed, moves, .. } = self;
        chunks.into_values().try_for_each(|chunk| editor.save(chunk))?;
        editor.finish()?;
        body::delete_soon(tx, removed)?;
        for (other, messages) in moves.into_values() {
            let members = send::reserve_ids(tx, messages.len())?.map(|id| Member::new(id, tx.now));
            send::store(tx, other.backlog, &Vec::from_iter(members.zip(messages)))?;
        }
        Ok(())
    }
}

fn lost() -> Failure {
    Failure::Refused(store::lease_lost())
}
