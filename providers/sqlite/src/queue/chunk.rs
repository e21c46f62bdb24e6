//! A chunk is one row with the state of many messages, so that a call pays for rows and not for
//! messages. This reads them, and [`editor`](super::editor) writes them.

use std::ops::ControlFlow;

use rusqlite::types::Type;
use rusqlite::{Error, Result, Row};

use super::group::Group;
use super::member::{self, Members};
use super::tally::Tallies;
use crate::tx::{Millis, Tx};

/// Each change to a member rewrites all of them.
const MAX_MEMBERS: usize = 128;
/// No chunk crosses a multiple of this id. The chunks of groups interleave, and this bounds the
/// search for those that have a given id.
const SPAN: i64 = 1 << 16;

/// A query for what [`Chunk::read`] takes.
macro_rules! select_chunks {
    ($($rest:expr),+) => {
        concat!(
            "SELECT backlog, id, group_name, offered_at, offered_id, held_until, tally, latest,
                    members, followed FROM cloudbridge_chunks ",
            $($rest),+
        )
    };
}
pub(super) use select_chunks;

/// Keeps to the backlog `?1` and the group whose [`parameters`](Group::parameters) are `?2` and `?3`.
macro_rules! in_group {
    ($index:literal) => {
        concat!(
            "INDEXED BY ",
            $index,
            " WHERE backlog = ?1 AND group_name = coalesce(?2, CAST(?3 AS TEXT)) "
        )
    };
}
pub(super) use in_group;

pub(super) struct Chunk {
    pub(super) backlog: i64,
    pub(super) id: i64,
    pub(super) group: Option<Group>,
    /// In the order of their ids.
    pub(super) members: Members,
    /// Its counter, as long as `members` includes what that has counted.
    pub(super) tally: Option<i64>,
    /// Whether no chunk of its group is older.
    pub(super) is_first: bool,
    /// False only if no chunk of its group is newer.
    pub(super) is_followed: bool,
    /// `None` if it has no row yet.
    pub(super) saved: Option<Saved>,
}

/// The columns of a chunk's row that others depend on.
#[derive(Clone, Copy)]
pub(super) struct Saved {
    /// From when, and with which message.
    pub(super) offer: Option<(Millis, i64)>,
    pub(super) held_until: Option<Millis>,
    pub(super) tally: Option<i64>,
}

impl Chunk {
    pub(super) fn new(backlog: i64, id: i64, group: Option<Group>, is_first: bool) -> Self {
        let (members, tally, is_followed, saved) = Default::default();
        Self { backlog, id, group, members, tally, is_first, is_followed, saved }
    }

    pub(super) fn read(row: &Row<'_>) -> Result<Self> {
        let (id, latest) = (row.get(1)?, row.get(7)?);
        let packed = row.get_ref(8)?.as_blob().ok();
        let members = packed.and_then(|it| member::unpack(it, id, latest)).ok_or_else(|| {
            let problem = format!("the members of row {id} in cloudbridge_chunks are damaged");
            Error::FromSqlConversionFailure(8, Type::Blob, problem.into())
        })?;
        let (offer, tally) = (Option::zip(row.get(3)?, row.get(4)?), row.get(6)?);
        Ok(Self {
            backlog: row.get(0)?,
            id,
            group: Group::read(row, 2)?,
            members,
            tally,
            is_first: offer.is_some(),
            is_followed: row.get(9)?,
            saved: Some(Saved { offer, held_until: row.get(5)?, tally }),
        })
    }

    /// Drops the members that its counter says are gone. Saving it then closes that counter.
    pub(super) fn up_to_date(mut self, tallies: &mut Tallies<'_>) -> Result<Self> {
        if let Some(counter) = self.tally.take() {
            self.members.drain(..tallies.count(counter)?.min(self.members.len()));
        }
        Ok(self)
    }

    pub(super) fn has_room_for(&self, id: i64) -> bool {
        self.members.len() < MAX_MEMBERS && id / SPAN == self.id / SPAN
    }

    pub(super) fn place_of(&self, id: i64) -> Option<usize> {
        self.members.binary_search_by_key(&id, |member| member.id).ok()
    }
}

pub(super) fn find(tx: &Tx<'_>, backlog: i64, id: i64) -> Result<Option<Chunk>> {
    tx.first(select_chunks!("WHERE backlog = ?1 AND id = ?2"), [backlog, id], Chunk::read)
}

/// The group's oldest chunk after the one with this `id`.
pub(super) fn after(tx: &Tx<'_>, backlog: i64, group: &Group, id: i64) -> Result<Option<Chunk>> {
    let sql = select_chunks!(in_group!("cloudbridge_chunk_groups"), "AND id > ?4 ORDER BY id");
    let (plain, garbled) = group.parameters();
    tx.first(sql, (backlog, plain, garbled, id), Chunk::read)
}

/// The chunk that a new message of this group, or of none, would follow.
pub(super) fn newest(tx: &Tx<'_>, backlog: i64, group: Option<&Group>) -> Result<Option<Chunk>> {
    let Some((plain, garbled)) = group.map(Group::parameters) else {
        let sql = select_chunks!("WHERE backlog = ?1 ORDER BY id DESC");
        return Ok(tx.first(sql, [backlog], Chunk::read)?.filter(|it| it.group.is_none()));
    };
    let sql = select_chunks!(in_group!("cloudbridge_chunk_groups"), "ORDER BY id DESC");
    tx.first(sql, (backlog, plain, garbled), Chunk::read)
}

/// The least id of a chunk that can have the message with this `id`.
pub(super) fn earliest_with(id: i64) -> i64 {
    id.max(0) / SPAN * SPAN
}

/// Visits the chunks that have a member with `id` or a greater one, in the order of their own ids.
pub(super) fn visit_from(
    tx: &Tx<'_>,
    (backlog, id): (i64, i64),
    mut visit: impl FnMut(Chunk) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let sql = select_chunks!("WHERE backlog = ?1 AND id >= ?2 AND last_id >= ?3 ORDER BY id");
    for chunk in tx.prepare(sql)?.query_map([backlog, earliest_with(id), id], Chunk::read)? {
        if visit(chunk?)?.is_break() {
            break;
        }
    }
    Ok(())
}
