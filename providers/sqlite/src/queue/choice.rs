//! Which messages a receive gets.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use cloudbridge_core::queue::Receive;
use cloudbridge_core::store::MAX_BATCH;
use rusqlite::Result;

use super::body::{Body, Reader};
use super::chunk::{self, Chunk, select_chunks};
use super::tally::Tallies;
use crate::runs::adjoin;
use crate::tx::Tx;

const OFFERS: &str = select_chunks!(
    "INDEXED BY cloudbridge_chunk_offers WHERE backlog = ?1 AND offered_at <= ?2
     ORDER BY offered_at, offered_id"
);

/// Where a message is: the index in [`Choice::chunks`], and that in the chunk's members.
pub(super) type Place = (usize, usize);

pub(super) struct Choice<'a> {
    tx: &'a Tx<'a>,
    reader: Reader<'a>,
    max: usize,
    max_bytes: usize,
    /// All that were looked at.
    pub(super) chunks: Vec<Chunk>,
    pub(super) places: Vec<Place>,
    /// Those of the first `places`. The others have the ids in `unread`, and are read in one go.
    pub(super) bodies: Vec<Body>,
    unread: Option<(i64, i64)>,
    bytes: usize,
}

impl<'a> Choice<'a> {
    pub(super) fn new(tx: &'a Tx<'a>, max: usize, max_bytes: usize) -> Result<Self> {
        let (max, max_bytes) = (max.clamp(1, MAX_BATCH), max_bytes.max(1));
        let (chunks, places, bodies) = Default::default();
        let reader = Reader::new(tx)?;
        Ok(Self { tx, reader, max, max_bytes, chunks, places, bodies, unread: None, bytes: 0 })
    }

    /// Adds messages without a group, by the time at which they became free and then as sent.
    pub(super) fn add_free(&mut self, backlog: i64, tallies: &mut Tallies<'_>) -> Result<()> {
        let (now, mut select) = (self.tx.now, self.tx.prepare(OFFERS)?);
        let mut offers = select.query_map([backlog, now], Chunk::read)?;
        let (mut next, mut free) = (offers.next().transpose()?, BinaryHeap::new());
        while self.has_room() {
            let first = free.peek().map(|&Reverse((turn, _))| turn);
            let is_earlier =
                |it: &mut Chunk| first.is_none() || it.saved.and_then(|it| it.offer) < first;
            if let Some(chunk) = next.take_if(is_earlier) {
                let index = self.keep(chunk.up_to_date(tallies)?);
                let members = self.chunks[index].members.iter().enumerate();
                let members = members.filter(|(_, member)| member.free_at() <= now);
                free.extend(members.map(|(at, it)| Reverse(((it.free_at(), it.id), (index, at)))));
                next = offers.next().transpose()?;
            } else if let Some(Reverse((_, place))) = free.pop() {
                self.add(place)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Adds the oldest message of each offered group, and then the successor of each in turn, so
    /// that the groups share the room evenly.
    pub(super) fn add_groups(
        &mut self,
        backlog: i64,
        request: &Receive,
        tallies: &mut Tallies<'_>,
    ) -> Result<()> {
        let (mut select, mut lanes) = (self.tx.prepare(OFFERS)?, VecDeque::new());
        let mut offers = select.query_map([backlog, self.tx.now], Chunk::read)?;
        while self.has_room()
            && lanes.len() < request.max_groups.max(1)
            && let Some(chunk) = offers.next().transpose()?
        {
            let place = (self.keep(chunk.up_to_date(tallies)?), 0);
            self.add(place)?;
            lanes.push_back((place, 1));
        }
        while self.has_room()
            && let Some((last, depth)) = lanes.pop_front()
            && depth < request.max_per_group
        {
            if let Some(place) = self.successor(last, tallies)? {
                self.add(place)?;
                lanes.push_back((place, depth + 1));
            }
        }
        Ok(())
    }

    /// The next message of the group, if it is due.
    fn successor(
        &mut self,
        (index, at): Place,
        tallies: &mut Tallies<'_>,
    ) -> Result<Option<Place>> {
        let Chunk { backlog, id, group, members, is_followed, .. } = &self.chunks[index];
        let (index, at) = if at + 1 < members.len() {
            (index, at + 1)
        } else if *is_followed
            && let Some(group) = group
            && let Some(next) = chunk::after(self.tx, *backlog, group, *id)?
        {
            (self.keep(next.up_to_date(tallies)?), 0)
        } else {
            return Ok(None);
        };
        let member = self.chunks[index].members.get(at);
        Ok(member.is_some_and(|member| member.due_at <= self.tx.now).then_some((index, at)))
    }

    pub(super) fn keep(&mut self, chunk: Chunk) -> usize {
        self.chunks.push(chunk);
        self.chunks.len() - 1
    }

    fn has_room(&self) -> bool {
        self.places.len() < self.max && self.bytes < self.max_bytes
    }

    /// Adds the message, unless those before it turn out to have taken all the room.
    pub(super) fn add(&mut self, (index, at): Place) -> Result<()> {
        let Some(id) = self.chunks[index].members.get(at).map(|it| it.id) else { return Ok(()) };
        if self.unread.is_some_and(|(_, last)| !adjoin(last, id)) {
            self.read_bodies()?;
        }
        if self.has_room() {
            self.unread = Some((self.unread.map_or(id, |(first, _)| first), id));
            self.places.push((index, at));
        }
        Ok(())
    }

    /// Gives each place its body, or drops it if there is no room for that.
    pub(super) fn read_bodies(&mut self) -> Result<()> {
        let Some(ids) = self.unread.take() else { return Ok(()) };
        self.reader.range(ids, |body| {
            self.bytes = self.bytes.saturating_add(body.message.size());
            self.bodies.push(body);
            self.bytes < self.max_bytes
        })?;
        self.places.truncate(self.bodies.len());
        Ok(())
    }
}
