//! Acknowledgements that do not touch their chunk.
//!
//! A listener acknowledges one message of each of many groups at a time. To spare it a write for
//! each, a receive has one row with a counter for every chunk from which it took several messages.
//! Acknowledging those in order only counts up. The last of them, and anything else that happens to
//! them, rewrites the chunk and closes its counter.
//!
//! What is counted never changes its group's offer, because that last one still has the same lease.

use std::collections::btree_map::{BTreeMap, Entry};

use rusqlite::Result;

use crate::column;
use crate::tx::Tx;

/// More than the chunks of one receive.
const COUNTERS_PER_ROW: i64 = 1024;
/// More than the members of a chunk.
const CLOSED: u8 = u8::MAX;

/// A message that can be acknowledged by counting.
#[derive(Clone, Copy)]
pub(super) struct Tick {
    pub(super) counter: i64,
    /// How many members of its chunk are before it.
    pub(super) place: usize,
}

/// The rows that one call has read.
pub(super) struct Tallies<'a> {
    tx: &'a Tx<'a>,
    rows: BTreeMap<i64, Tally>,
}

struct Tally {
    counts: Vec<u8>,
    is_changed: bool,
}

impl<'a> Tallies<'a> {
    pub(super) fn new(tx: &'a Tx<'a>) -> Self {
        Self { tx, rows: BTreeMap::new() }
    }

    /// Makes `count` counters, and returns their numbers.
    pub(super) fn start(&mut self, count: usize) -> Result<std::ops::RangeFrom<i64>> {
        if count == 0 {
            return Ok(0..);
        }
        let id = self.tx.reserve("last_tally", 1)?;
        self.rows.insert(id, Tally { counts: vec![0; count], is_changed: true });
        Ok(id.saturating_mul(COUNTERS_PER_ROW)..)
    }

    /// How many of its chunk's first members are gone.
    pub(super) fn count(&mut self, counter: i64) -> Result<usize> {
        let (tally, index) = self.find(counter)?;
        Ok(tally.counts.get(index).filter(|&&count| count != CLOSED).map_or(0, |&it| it.into()))
    }

    /// Acknowledges the message, if its counter is open and has counted just those before it.
    pub(super) fn tick(&mut self, Tick { counter, place }: Tick) -> Result<bool> {
        let (tally, index) = self.find(counter)?;
        let count = tally.counts.get_mut(index).filter(|count| usize::from(**count) == place);
        let Some(count) = count else { return Ok(false) };
        *count += 1;
        tally.is_changed = true;
        Ok(true)
    }

    pub(super) fn close(&mut self, counter: i64) -> Result<()> {
        let (tally, index) = self.find(counter)?;
        if let Some(count) = tally.counts.get_mut(index) {
            (*count, tally.is_changed) = (CLOSED, true);
        }
        Ok(())
    }

    pub(super) fn save(self) -> Result<()> {
        for (id, Tally { counts, .. }) in self.rows.iter().filter(|(_, tally)| tally.is_changed) {
            if counts.iter().all(|&count| count == CLOSED) {
                self.tx.execute("DELETE FROM cloudbridge_tallies WHERE id = ?1", [id])?;
            } else {
                self.tx
                    .execute("REPLACE INTO cloudbridge_tallies VALUES (?1, ?2)", (id, counts))?;
            }
        }
        Ok(())
    }

    fn find(&mut self, counter: i64) -> Result<(&mut Tally, usize)> {
        let tally = match self.rows.entry(counter / COUNTERS_PER_ROW) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let sql = "SELECT counts FROM cloudbridge_tallies WHERE id = ?1";
                let counts = self.tx.first(sql, [unknown.key()], |row| column::bytes(row, 0))?;
                let counts = counts.flatten().unwrap_or_default();
                unknown.insert(Tally { counts, is_changed: false })
            }
        };
        Ok((tally, (counter % COUNTERS_PER_ROW) as usize))
    }
}
