//! Ending and extending leases.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cloudbridge_core::queue::{Action, Settlement};
use cloudbridge_core::{Error, Message, Result, clock, store};
use sqlx::FromRow;
use tokio::time::Instant;

use super::row::Lease;
use super::{PostgresQueues, name_of, send};
use crate::database::{Load, Statement, millis};
use crate::error::{Refusal, translate};

/// What becomes of a message.
#[derive(Clone, Copy)]
enum Fate<'a> {
    Removed,
    Moved(Target<'a>, &'a Message),
    Kept(Keep, Duration),
}

/// An action as `cloudbridge_settle_2` knows it.
#[derive(Clone, Copy)]
enum Keep {
    Extend = 1,
    Release = 2,
    ReleaseUncounted = 3,
}

/// A queue's name, and whether the message needs it to be ordered.
type Target<'a> = (&'a str, bool);

struct Entry<'a> {
    /// Its place in the batch.
    index: usize,
    settlement: &'a Settlement,
    lease: &'a Lease,
    id: i64,
    fate: Fate<'a>,
}

/// What one statement can take: each message once, from one table, with moves to one queue.
#[derive(Default)]
struct Call<'a> {
    table: i64,
    target: Option<Target<'a>>,
    moved_bytes: usize,
    entries: Vec<Entry<'a>>,
}

impl<'a> Entry<'a> {
    fn new(index: usize, settlement: &'a Settlement) -> Result<Self> {
        let lease: &Lease = store::lease_in(&settlement.receipt)?;
        let id = *lease.ids.get(settlement.receipt.place()).ok_or_else(store::lease_lost)?;
        let fate = match &settlement.action {
            Action::Ack => Fate::Removed,
            Action::Extend { by } => Fate::Kept(Keep::Extend, *by),
            Action::Release { after, counts: true } => Fate::Kept(Keep::Release, *after),
            Action::Release { after, counts: false } => Fate::Kept(Keep::ReleaseUncounted, *after),
            Action::Move { to, message } => {
                store::check_size("message", message.size())?;
                Fate::Moved((name_of(to)?, message.group().is_some()), message)
            }
            _ => return Err(store::unclaimed_action()),
        };
        Ok(Self { index, settlement, lease, id, fate })
    }

    fn moved(&self) -> Option<&'a Message> {
        if let Fate::Moved(_, message) = self.fate { Some(message) } else { None }
    }

    fn kept(&self) -> Option<(Keep, Duration)> {
        if let Fate::Kept(how, time) = self.fate { Some((how, time)) } else { None }
    }
}

pub(super) async fn settle(
    queues: &PostgresQueues,
    name: &str,
    batch: &[Settlement],
) -> Result<Vec<Result<Option<Instant>>>> {
    let mut results = vec![Ok(None); batch.len()];
    let (mut calls, mut next_call) = (Vec::new(), HashMap::with_capacity(batch.len()));
    // Moves to one queue keep their order.
    let mut last_with_move = 0;
    for (index, settlement) in batch.iter().enumerate() {
        match Entry::new(index, settlement) {
            Ok(entry) => {
                let (next, moves) =
                    (next_call.entry(entry.id).or_insert(0), entry.moved().is_some());
                let first = if moves { last_with_move.max(*next) } else { *next };
                let chosen = add(&mut calls, first, entry);
                *next = chosen + 1;
                last_with_move = if moves { chosen } else { last_with_move };
            }
            Err(error) => results[index] = Err(error),
        }
    }
    for mut call in calls {
        let started = Instant::now();
        let lost = match call.run(queues, name).await {
            Err(error) => {
                call.fail_moves(error, &mut results)?;
                call.run(queues, name).await?
            }
            Ok(lost) => lost,
        };
        for Entry { index, id, fate, .. } in call.entries {
            if lost.contains(&id) {
                results[index] = Err(store::lease_lost());
            } else if let Fate::Kept(Keep::Extend, by) = fate {
                results[index] = Ok(Some(started + by.min(clock::FOREVER)));
            }
        }
    }
    Ok(results)
}

/// Puts the entry in the call at `first`, or in a later one. Returns where.
fn add<'a>(calls: &mut Vec<Call<'a>>, first: usize, entry: Entry<'a>) -> usize {
    let chosen = (first..calls.len()).find(|&at| calls[at].takes(&entry)).unwrap_or_else(|| {
        calls.push(Call { table: entry.lease.table, ..Call::default() });
        calls.len() - 1
    });
    let call = &mut calls[chosen];
    if let Fate::Moved(target, message) = entry.fate {
        call.target = Some(target);
        call.moved_bytes += message.size();
    }
    call.entries.push(entry);
    chosen
}

impl Call<'_> {
    fn takes(&self, entry: &Entry<'_>) -> bool {
        self.table == entry.lease.table
            && match (entry.fate, self.target) {
                (Fate::Moved(target, message), Some(ours)) => {
                    target == ours && self.moved_bytes + message.size() <= store::MAX_BYTES
                }
                _ => true,
            }
    }

    /// If `error` is that the target has refused the moves, they fail alone and leave the call.
    fn fail_moves(&mut self, error: Error, results: &mut [Result<Option<Instant>>]) -> Result<()> {
        let refusal = Refusal::of(&error);
        let Some(Refusal::NoTarget | Refusal::TargetOfOtherKind) = refusal else {
            return Err(error);
        };
        self.entries.retain(|entry| {
            let Some(message) = entry.moved() else { return true };
            results[entry.index] = match refusal {
                Some(Refusal::NoTarget) => Err(store::no_such_queue()),
                _ => store::check_message(message, message.group().is_none()).map(|()| None),
            };
            false
        });
        (self.target, self.moved_bytes) = (None, 0);
        Ok(())
    }

    /// Returns the ids whose lease was lost.
    async fn run(&self, queues: &PostgresQueues, name: &str) -> Result<HashSet<i64>> {
        let load = Load { bytes: self.moved_bytes, is_blockable: false };
        let rows = queues.database.rows_with(load, self.statement(queues, name)).await?;
        let Some(row) = rows.first() else {
            return Ok(self.entries.iter().map(|entry| entry.id).collect());
        };
        let (lost, has_freed): (Option<Vec<i64>>, Option<bool>) =
            FromRow::from_row(row).map_err(translate)?;
        if has_freed == Some(true) {
            queues.wakers.wake(name);
        }
        if let Some((target, _)) = self.target {
            queues.wakers.wake(target);
        }
        Ok(lost.into_iter().flatten().collect())
    }

    fn statement<'a>(&self, queues: &PostgresQueues, name: &'a str) -> Statement<'a> {
        let mut by_lease = Vec::from_iter(&self.entries);
        by_lease.sort_by_key(|entry| entry.lease.number);
        let leases = Vec::from_iter(by_lease.chunk_by(|a, b| a.lease.number == b.lease.number));
        let lasts = leases.iter().scan(0, |last, entries| {
            *last += entries.len() as i32;
            Some(*last)
        });
        let keeps = |entries: &[&Entry<'_>]| entries.iter().any(|entry| entry.kept().is_some());
        let removed = self.entries.iter().filter(|entry| entry.kept().is_none());
        let mut kept = Vec::from_iter(self.entries.iter().filter_map(|it| Some((it, it.kept()?))));
        kept.sort_unstable_by_key(|(entry, _)| entry.id);
        let attempts = kept.iter().map(|(entry, _)| entry.settlement.attempts);
        let (moved, messages): (Vec<i64>, Vec<&Message>) =
            self.entries.iter().filter_map(|entry| Some((entry.id, entry.moved()?))).unzip();

        let statement = sqlx::query(
            "SELECT (settled).* FROM (SELECT cloudbridge_settle_2(
                 $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19,
                 $20, $21, $22
             ) AS settled WHERE 'cloudbridge_stored'::regclass::oid::bigint = $1 OFFSET 0) AS call",
        )
        .bind(self.table)
        .bind(name)
        .bind(queues.notifies)
        .bind(Vec::from_iter(by_lease.iter().map(|entry| entry.id)))
        .bind(Vec::from_iter(leases.iter().map(|entries| entries[0].lease.number)))
        .bind(Vec::from_iter(leases.iter().map(|entries| entries[0].lease.end)))
        .bind(Vec::from_iter(lasts))
        .bind(Vec::from_iter(leases.iter().map(|entries| mask(entries))))
        .bind(Vec::from_iter(leases.iter().map(|entries| keeps(entries))))
        .bind(Vec::from_iter(removed.map(|entry| entry.id)))
        .bind(Vec::from_iter(kept.iter().map(|(entry, _)| entry.id)))
        .bind(Vec::from_iter(kept.iter().map(|(entry, _)| entry.lease.number)))
        .bind(Vec::from_iter(kept.iter().map(|(_, (how, _))| *how as i16)))
        .bind(Vec::from_iter(kept.iter().map(|(_, (_, time))| millis(*time))))
        .bind(Vec::from_iter(attempts.clone().map(|it| it.map(|it| i64::from(it.failures)))))
        .bind(Vec::from_iter(attempts.map(|it| it.map(|it| i64::from(it.solo_runs)))))
        .bind(self.target.map(|(name, _)| name))
        .bind(moved);
        send::bind_messages(statement, messages.into_iter())
    }
}

/// A `1` for each message of one lease that is among its `entries`, and a `0` for each other.
fn mask(entries: &[&Entry<'_>]) -> String {
    let mut bits = vec![b'0'; entries[0].lease.ids.len()];
    entries.iter().for_each(|entry| bits[entry.settlement.receipt.place()] = b'1');
    String::from_utf8_lossy(&bits).into_owned()
}
