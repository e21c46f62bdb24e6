//! Ending and extending leases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cloudbridge_core::queue::{Action, Attempts, Settlement};
use cloudbridge_core::{Result, clock, store};
use tokio::time::Instant;

use super::PostgresQueues;
use crate::database::{Load, millis};

/// What a receipt holds.
pub(super) struct Lease {
    /// The oid of its table. Ids start anew in tables that were dropped and created again.
    pub(super) table: i64,
    pub(super) id: i64,
    pub(super) number: i64,
    pub(super) group: Option<Vec<u8>>,
}

/// An action as `cloudbridge_settle_2` knows it.
#[derive(Clone, Copy, PartialEq)]
enum Code {
    Ack = 0,
    Extend = 1,
    Release = 2,
    ReleaseUncounted = 3,
}

struct Entry<'a> {
    place: usize,
    lease: &'a Lease,
    code: Code,
    time: Duration,
    attempts: Option<Attempts>,
}

impl<'a> Entry<'a> {
    fn new(place: usize, settlement: &'a Settlement) -> Result<Self> {
        let lease = store::lease_in(&settlement.receipt)?;
        let (code, time) = match &settlement.action {
            Action::Ack => (Code::Ack, Duration::ZERO),
            Action::Extend { by } => (Code::Extend, *by),
            Action::Release { after, counts: true } => (Code::Release, *after),
            Action::Release { after, counts: false } => (Code::ReleaseUncounted, *after),
            _ => return Err(store::unclaimed_action()),
        };
        Ok(Self { place, lease, code, time, attempts: settlement.attempts })
    }
}

pub(super) async fn settle(
    queues: &PostgresQueues,
    name: &str,
    batch: &[Settlement],
) -> Result<Vec<Result<Option<Instant>>>> {
    let mut results = vec![Ok(None); batch.len()];
    // One call takes a message once, so a second action on it goes in the next.
    let mut calls: Vec<(i64, BTreeMap<i64, Entry<'_>>)> = Vec::new();
    for (place, settlement) in batch.iter().enumerate() {
        match Entry::new(place, settlement) {
            Ok(entry) => {
                let Lease { table, id, .. } = *entry.lease;
                match calls.iter_mut().find(|(of, call)| *of == table && !call.contains_key(&id)) {
                    Some((_, call)) => drop(call.insert(id, entry)),
                    None => calls.push((table, BTreeMap::from([(id, entry)]))),
                }
            }
            Err(error) => results[place] = Err(error),
        }
    }
    for (table, call) in calls {
        let (entries, started) = (Vec::from_iter(call.into_values()), Instant::now());
        let done = apply(queues, name, table, &entries).await?;
        for Entry { place, lease, code, time, .. } in entries {
            let deadline = (code == Code::Extend).then(|| started + time.min(clock::FOREVER));
            let was_held = done.contains(&lease.id);
            results[place] = was_held.then_some(deadline).ok_or_else(store::lease_lost);
        }
    }
    Ok(results)
}

/// Returns the ids whose lease still held.
async fn apply(
    queues: &PostgresQueues,
    name: &str,
    table: i64,
    all: &[Entry<'_>],
) -> Result<BTreeSet<i64>> {
    let groups = BTreeSet::from_iter(all.iter().filter_map(|entry| entry.lease.group.as_deref()));
    // Nearly every call has only acknowledgements, and then these arrays are empty.
    let counted = all.iter().rposition(|entry| entry.attempts.is_some()).map_or(0, |last| last + 1);
    let counts = |entry: &Entry<'_>| {
        entry.attempts.map_or((-1, -1), |it| (i64::from(it.failures), i64::from(it.solo_runs)))
    };
    let (failures, solo_runs): (Vec<i64>, Vec<i64>) = all.iter().take(counted).map(counts).unzip();
    let settle = sqlx::query(
        "SELECT cloudbridge_settle_2($2, $3, $4, $5, $6, $7, $8, $9, $10)
         WHERE 'cloudbridge_messages'::regclass::oid::bigint = $1",
    )
    .bind(table)
    .bind(name)
    .bind(queues.notifies)
    .bind(Vec::from_iter(all.iter().map(|entry| entry.lease.id)))
    .bind(Vec::from_iter(all.iter().map(|entry| entry.lease.number)))
    .bind(Vec::from_iter(all.iter().map(|entry| entry.code as i16)))
    .bind(Vec::from_iter(all.iter().map(|entry| millis(entry.time))))
    .bind(Vec::from_iter(groups.iter().copied()))
    .bind(failures)
    .bind(solo_runs);
    let done = queues.database.value::<Vec<i64>>(Load::default(), settle).await?;
    if !groups.is_empty() || all.iter().any(|entry| entry.code != Code::Ack) {
        queues.wakers.wake(name);
    }
    Ok(done.into_iter().flatten().collect())
}
