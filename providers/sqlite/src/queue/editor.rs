//! Writing chunks, and keeping their offers true.
//!
//! A chunk without a group is offered from when its first member is free. A group is offered, on
//! its oldest chunk, from when its oldest message is due and its last lease has ended.

use std::collections::BTreeSet;

use rusqlite::types::Null;
use rusqlite::{Result, ToSql};

use super::chunk::{self, Chunk, in_group};
use super::group::Group;
use super::member::{self, Member};
use super::tally::Tallies;
use crate::tx::{Millis, Tx};

// Any error undoes the whole transaction, and OR FAIL spares a statement its own journal.
const INSERT: &str = "INSERT OR FAIL INTO cloudbridge_chunks (backlog, id, tally, followed, size,
        last_id, latest, members, offered_at, offered_id, held_until, group_name)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, coalesce(?12, CAST(?13 AS TEXT)))";
const UPDATE: &str = "UPDATE OR FAIL cloudbridge_chunks
    SET tally = ?3, followed = ?4, size = ?5, last_id = ?6, latest = ?7, members = ?8,
        offered_at = ?9, offered_id = ?10, held_until = ?11
    WHERE backlog = ?1 AND id = ?2";
/// Setting a column to the value that it has would still rewrite its index.
const UPDATE_MEMBERS: &str = "UPDATE OR FAIL cloudbridge_chunks
    SET tally = ?3, followed = ?4, size = ?5, last_id = ?6, latest = ?7, members = ?8
    WHERE backlog = ?1 AND id = ?2";

/// The changes of one call. They are whole only after [`Editor::finish`].
pub(super) struct Editor<'a> {
    tx: &'a Tx<'a>,
    pub(super) tallies: Tallies<'a>,
    /// The groups, with their backlogs, whose offers a change to another chunk has made stale.
    stale: BTreeSet<(i64, Group)>,
}

impl<'a> Editor<'a> {
    pub(super) fn new(tx: &'a Tx<'a>) -> Self {
        Self { tx, tallies: Tallies::new(tx), stale: BTreeSet::new() }
    }

    /// Adds members, whose ids ascend and are greater than any in the backlog, each to its group.
    pub(super) fn append(
        &mut self,
        backlog: i64,
        mut members: Vec<(Option<Group>, Member)>,
    ) -> Result<()> {
        members.sort_by(|(one, _), (other, _)| one.cmp(other));
        for same in members.chunk_by(|(one, _), (other, _)| one == other) {
            let (group, first) = &same[0];
            let start = |id, is_first| Chunk::new(backlog, id, group.clone(), is_first);
            let newest = chunk::newest(self.tx, backlog, group.as_ref())?;
            let mut chunk = newest.unwrap_or_else(|| start(first.id, true));
            for (_, member) in same {
                if !chunk.has_room_for(member.id) {
                    self.save(Chunk { is_followed: true, ..chunk })?;
                    chunk = start(member.id, false);
                }
                chunk.members.push_back(*member);
            }
            self.save(chunk)?;
        }
        Ok(())
    }

    /// Writes the chunk, or deletes it if it is empty.
    pub(super) fn save(&mut self, chunk: Chunk) -> Result<()> {
        if let Some(counter) = chunk.saved.and_then(|saved| saved.tally)
            && chunk.tally != Some(counter)
        {
            self.tallies.close(counter)?;
        }
        let is_empty = chunk.members.is_empty();
        let held_until = if is_empty {
            let sql = "DELETE FROM cloudbridge_chunks WHERE backlog = ?1 AND id = ?2";
            self.tx.execute(sql, [chunk.backlog, chunk.id]).map(|_| None)?
        } else {
            self.write(&chunk)?
        };
        let was_held_until = chunk.saved.and_then(|saved| saved.held_until);
        if let Some(group) = chunk.group
            && if chunk.is_first {
                is_empty && chunk.is_followed
            } else {
                held_until != was_held_until
            }
        {
            self.stale.insert((chunk.backlog, group));
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        for (backlog, group) in &self.stale {
            if let Some(oldest) = chunk::after(self.tx, *backlog, group, i64::MIN)? {
                self.write(&Chunk { is_first: true, ..oldest })?;
            }
        }
        self.tallies.save()
    }

    /// Returns the column `held_until`.
    fn write(&self, chunk: &Chunk) -> Result<Option<Millis>> {
        let Chunk { backlog, id, members, tally, is_followed, .. } = chunk;
        let (Some(oldest), Some(newest)) = (members.front(), members.back()) else {
            return Ok(None);
        };
        let last_lease = members.iter().filter_map(|member| member.leased_until).max();
        let (offer, held_until) = match &chunk.group {
            None => (members.iter().map(|member| (member.free_at(), member.id)).min(), None),
            Some(group) if chunk.is_first => {
                let last_lease = last_lease.max(self.last_lease_behind(chunk, group)?);
                (Some((oldest.due_at.max(last_lease.unwrap_or(Millis::MIN)), oldest.id)), None)
            }
            Some(_) => (None, last_lease),
        };
        let (offered_at, offered_id) = offer.unzip();
        let times = members.iter().map(|member| member.due_at);
        let latest = times.fold(last_lease.unwrap_or(Millis::MIN), Millis::max);
        let (size, packed) = (members.len() as i64, member::pack(members, *id, latest));
        let (plain, garbled) =
            chunk.group.as_ref().map_or((&Null as _, &Null as _), Group::parameters);
        let values: [&dyn ToSql; 13] = [
            backlog,
            id,
            tally,
            is_followed,
            &size,
            &newest.id,
            &latest,
            &packed,
            &offered_at,
            &offered_id,
            &held_until,
            plain,
            garbled,
        ];
        let mut statement = self.tx.prepare(match chunk.saved {
            Some(saved) if (saved.offer, saved.held_until) == (offer, held_until) => UPDATE_MEMBERS,
            Some(_) => UPDATE,
            None => INSERT,
        })?;
        let count = statement.parameter_count();
        statement.execute(&values[..count])?;
        Ok(held_until)
    }

    /// When the last lease ends in the chunks that follow the group's `oldest`.
    fn last_lease_behind(&self, oldest: &Chunk, group: &Group) -> Result<Option<Millis>> {
        if !oldest.is_followed {
            return Ok(None);
        }
        let sql = concat!(
            "SELECT held_until FROM cloudbridge_chunks ",
            in_group!("cloudbridge_chunk_holds"),
            "AND held_until IS NOT NULL AND id > ?4 ORDER BY held_until DESC"
        );
        let (plain, garbled) = group.parameters();
        self.tx.first(sql, (oldest.backlog, plain, garbled, oldest.id), |row| row.get(0))
    }
}
