//! Ending and extending leases. Each statement matches only the lease that the receipt names.

use std::collections::BTreeSet;
use std::time::Duration;

use cloudbridge_core::queue::{Action, Attempts, Settlement};
use cloudbridge_core::{Result, store};
use rusqlite::CachedStatement;
use tokio::time::Instant;

use super::claim::Lease;
use super::row::runs;
use super::{catalog, group};
use crate::error::{Failure, Outcome};
use crate::tx::Tx;

pub(super) fn settle(
    tx: &Tx<'_>,
    name: &str,
    batch: &[Settlement],
) -> Outcome<Vec<Result<Option<Instant>>>> {
    let mut settler = Settler::new(tx, catalog::find(tx, name)?.backlog)?;
    let mut groups = BTreeSet::new();
    let mut results = Vec::with_capacity(batch.len());
    for Settlement { receipt, action, attempts, .. } in batch {
        let lease = match store::lease_in::<Lease>(receipt) {
            // Its id may be another message's in the file that has taken its own file's place.
            Ok(lease) if lease.opening != tx.context.opening => {
                results.push(Err(store::lease_lost()));
                continue;
            }
            Ok(lease) => lease,
            Err(error) => {
                results.push(Err(error));
                continue;
            }
        };
        groups.extend(lease.group.as_ref());
        results.push(match settler.apply(lease, action, *attempts) {
            Ok(deadline) => Ok(deadline),
            Err(Failure::Refused(error)) => Err(error),
            Err(failure) => return Err(failure),
        });
    }
    let mut delete = tx.prepare("DELETE FROM cloudbridge_bodies WHERE id BETWEEN ?1 AND ?2")?;
    runs(settler.acknowledged).into_iter().try_for_each(|run| delete.execute(run).map(drop))?;
    group::offer_again(tx, settler.backlog, groups)?;
    Ok(results)
}

/// The failures and the solo runs to store. `None` leaves a column as it is.
type NewCounts = (Option<u32>, Option<u32>);

struct Settler<'a> {
    tx: &'a Tx<'a>,
    backlog: i64,
    // Nearly every entry is an ack, so its statement is looked up only once.
    delete_state: CachedStatement<'a>,
    /// The ids whose bodies are yet to be deleted.
    acknowledged: Vec<i64>,
}

impl<'a> Settler<'a> {
    fn new(tx: &'a Tx<'a>, backlog: i64) -> Outcome<Self> {
        let delete_state = tx.prepare(
            "DELETE FROM cloudbridge_messages
             WHERE backlog = ?1 AND id = ?2 AND lease = ?3 AND leased_until IS NOT NULL",
        )?;
        Ok(Self { tx, backlog, delete_state, acknowledged: Vec::new() })
    }

    fn apply(
        &mut self,
        lease: &Lease,
        action: &Action,
        attempts: Option<Attempts>,
    ) -> Outcome<Option<Instant>> {
        let attempts = attempts.map(|it| (it.failures, it.solo_runs)).unzip();
        match action {
            Action::Ack => self.ack(lease)?,
            Action::Release { after, counts } => self.release(lease, *after, *counts, attempts)?,
            Action::Extend { by } => return self.extend(lease, *by, attempts).map(Some),
            _ => return Err(Failure::Refused(store::unclaimed_action())),
        }
        Ok(None)
    }

    fn ack(&mut self, lease: &Lease) -> Outcome<()> {
        was_held(self.delete_state.execute([self.backlog, lease.id, lease.number])?)?;
        self.acknowledged.push(lease.id);
        Ok(())
    }

    fn release(
        &self,
        lease: &Lease,
        after: Duration,
        counts: bool,
        (failures, solo_runs): NewCounts,
    ) -> Outcome<()> {
        let due_at = (!after.is_zero()).then(|| self.tx.after(after));
        was_held(self.tx.execute(
            "UPDATE cloudbridge_messages
             SET leased_until = NULL, due_at = coalesce(?4, due_at), deliveries = deliveries - ?5,
                 offered_at = CASE WHEN group_name IS NULL THEN coalesce(?4, due_at) END,
                 failures = coalesce(?6, failures), solo_runs = coalesce(?7, solo_runs)
             WHERE backlog = ?1 AND id = ?2 AND lease = ?3 AND leased_until IS NOT NULL",
            (self.backlog, lease.id, lease.number, due_at, i64::from(!counts), failures, solo_runs),
        )?)
    }

    fn extend(
        &self,
        lease: &Lease,
        by: Duration,
        (failures, solo_runs): NewCounts,
    ) -> Outcome<Instant> {
        was_held(self.tx.execute(
            "UPDATE cloudbridge_messages
             SET leased_until = ?4, offered_at = CASE WHEN group_name IS NULL THEN ?4 END,
                 failures = coalesce(?5, failures), solo_runs = coalesce(?6, solo_runs)
             WHERE backlog = ?1 AND id = ?2 AND lease = ?3 AND leased_until IS NOT NULL",
            (self.backlog, lease.id, lease.number, self.tx.after(by), failures, solo_runs),
        )?)?;
        Ok(self.tx.deadline(by))
    }
}

fn was_held(rows_changed: usize) -> Outcome<()> {
    if rows_changed == 0 {
        return Err(Failure::Refused(store::lease_lost()));
    }
    Ok(())
}
