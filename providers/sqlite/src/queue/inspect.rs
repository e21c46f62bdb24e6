//! Looking at a queue without changing it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use cloudbridge_core::queue::{QueueStats, Stored};
use cloudbridge_core::{Page, store};

use super::chunk::{self, Chunk, select_chunks};
use super::group::Group;
use super::member::Member;
use super::tally::Tallies;
use super::{body, catalog, legacy, skew};
use crate::error::Outcome;
use crate::schema;
use crate::tx::Tx;

pub(super) fn stats(tx: &Tx<'_>, name: &str) -> Outcome<QueueStats> {
    let backlog = catalog::find(tx, name)?.backlog;
    let is_skewed = skew::uncorrected(tx)?.is_some();
    let (mut ready, mut in_flight, mut delayed) = (0, 0, 0);
    let mut count = |member: &Member| {
        *match member.leased_until {
            Some(until) if until > tx.now => &mut in_flight,
            Some(_) => &mut ready,
            None if member.due_at <= tx.now => &mut ready,
            None if is_skewed && skew::has_no_delay(tx, member)? => &mut ready,
            None => &mut delayed,
        } += 1;
        Ok(())
    };
    if tx.is_before(schema::WITH_CHUNKS)? {
        legacy::visit(tx, backlog, count)?;
        return Ok(QueueStats::new(ready, in_flight, delayed));
    }
    // Only these chunks can have members that are not ready.
    let sql = select_chunks!("WHERE backlog = ?1 AND (latest > ?2 OR tally IS NOT NULL)");
    let mut tallies = Tallies::new(tx);
    for chunk in tx.prepare(sql)?.query_map([backlog, tx.now], Chunk::read)? {
        chunk?.up_to_date(&mut tallies)?.members.iter().try_for_each(&mut count)?;
    }
    let sql = "SELECT CAST(total(size) AS INTEGER) FROM cloudbridge_chunks
               WHERE backlog = ?1 AND latest <= ?2 AND tally IS NULL";
    let others: i64 = tx.prepare(sql)?.query_row([backlog, tx.now], |row| row.get(0))?;
    Ok(QueueStats::new(ready + others.unsigned_abs(), in_flight, delayed))
}

/// The first page of the messages that were sent after the one with the id `after`.
pub(super) fn peek(tx: &Tx<'_>, name: &str, after: i64) -> Outcome<Page<Stored>> {
    let backlog = catalog::find(tx, name)?.backlog;
    let members = if tx.is_before(schema::WITH_CHUNKS)? {
        legacy::members(tx, backlog, after, store::PAGE_ITEMS)?
    } else {
        members(tx, backlog, after)?
    };
    let mut bodies = body::Reader::new(tx)?;
    let messages = members.iter().map(|(group, member)| {
        bodies.one(member.id).map(|body| body.into_stored(member, group.as_ref()))
    });
    Ok(store::try_first_page(messages, |stored| stored.message.size(), |stored| &stored.id)?)
}

/// As many as a page can have, in the order of their ids.
fn members(tx: &Tx<'_>, backlog: i64, after: i64) -> Outcome<Vec<(Option<Group>, Member)>> {
    let (mut tallies, mut found) = (Tallies::new(tx), BTreeMap::new());
    let fits = |found: &BTreeMap<i64, _>, id| {
        found.len() < store::PAGE_ITEMS || found.last_key_value().is_some_and(|(it, _)| id < *it)
    };
    chunk::visit_from(tx, (backlog, after.saturating_add(1)), |chunk| {
        if !fits(&found, chunk.id) {
            return Ok(ControlFlow::Break(()));
        }
        let Chunk { group, members, .. } = chunk.up_to_date(&mut tallies)?;
        for member in members.into_iter().filter(|member| member.id > after) {
            if !fits(&found, member.id) {
                break;
            }
            found.insert(member.id, (group.clone(), member));
            if found.len() > store::PAGE_ITEMS {
                found.pop_last();
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(found.into_values().collect())
}
