//! Renews the lease of every held message, and stops the work on one whose lease is lost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::Action;
use tokio::time::Instant;

use super::ledger::{Ending, Entry, Lease};
use super::settler::{Broker, Errand, PARALLEL_CALLS, Settler};
use crate::ErrorKind;
use crate::handler::{Context, Held};
use crate::support::batcher::{Batcher, Carrier};
use crate::telemetry::Count;

/// Runs until it is dropped. Renewals have calls of their own, so that slow acknowledgements cannot
/// hold them up.
pub(crate) async fn keep(broker: Arc<Broker>, settler: Settler) {
    let lease = broker.plan.lease();
    let tick = (lease / 10).clamp(Duration::from_millis(10), Duration::from_secs(1));
    let renewals = Batcher::new(Renewals { broker: broker.clone(), settler }, PARALLEL_CALLS);
    loop {
        broker.ledger.until(|book| !book.is_empty()).await;
        tokio::time::sleep(tick).await;

        let (now, mut due, mut expired) = (Instant::now(), Vec::new(), Vec::new());
        let mut cut = Vec::new();
        broker.ledger.write(|book| {
            for entry in book.entries_mut() {
                if entry.held.lease_lost.as_ref().is_some_and(|lost| lost.is_cancelled()) {
                    cut.extend(lose(entry));
                }
                let Some(current) = entry.lease.as_ref().filter(|current| current.renew_at <= now)
                else {
                    continue;
                };
                let left =
                    |max_hold: Duration| max_hold.saturating_sub(now - entry.held.received_at);
                let by = broker
                    .plan
                    .limits()
                    .max_hold
                    .map_or(lease, |max_hold| lease.min(left(max_hold)));
                if current.deadline <= now {
                    expired.extend(lose(entry));
                } else if now + by > current.deadline
                    && !matches!(entry.ending, Some(Ending::Release(_)))
                {
                    // If this call fails or hangs, the next is due halfway through what is left.
                    entry.lease = Some(Lease::until(current.deadline, now));
                    entry.renewals_out += 1;
                    due.push(Errand::new(entry.held.clone(), Action::Extend { by }));
                }
            }
        });
        renewals.push(due);
        report(&broker, &expired, "it ran out before it could be renewed");
        report(&broker, &cut, "it ended with its connection");
    }
}

/// Stops renewing. Returns the message unless its delivery is ending anyway: then a renewal that
/// fails has only come second, and the settlement's own result tells the truth.
fn lose(entry: &mut Entry) -> Option<Arc<Held>> {
    entry.lease = None;
    if entry.lost {
        return None;
    }
    entry.lost = matches!(entry.ending, None | Some(Ending::Withheld { .. }));
    entry.lost.then(|| entry.held.clone())
}

fn report(broker: &Broker, lost: &[Arc<Held>], why: &str) {
    let Context { listener, queue, .. } = &*broker.context;
    if !lost.is_empty() {
        broker.ledger.write(|book| book.totals.lost_leases += lost.len() as u64);
        broker.context.probe.count(Count::LostLeases, lost.len());
    }
    for held in lost {
        tracing::warn!(
            listener,
            queue,
            id = held.id,
            "a lease was lost, so the message may be handled twice: {why}"
        );
        held.stop.cancel();
    }
}

struct Renewals {
    broker: Arc<Broker>,
    settler: Settler,
}

impl Carrier for Renewals {
    type Item = Errand;

    fn take(&self, waiting: &mut VecDeque<Errand>) -> Vec<Errand> {
        Errand::take(waiting, &self.broker.plan)
    }

    async fn carry(&self, batch: Vec<Errand>) {
        let results = self.broker.settle(&batch).await;
        let (now, mut lost, mut releases, mut fault) =
            (Instant::now(), Vec::new(), Vec::new(), None);
        self.broker.ledger.write(|book| {
            for (errand, result) in batch.iter().zip(results) {
                let Some(entry) = book.entry(errand.held.key) else { continue };
                match result {
                    Ok(Some(deadline)) => {
                        if let Some(lease) =
                            entry.lease.as_mut().filter(|lease| lease.deadline < deadline)
                        {
                            *lease = Lease::until(deadline, now);
                        }
                    }
                    Ok(None) => {}
                    Err(error) if error.kind() == ErrorKind::LeaseLost => lost.extend(lose(entry)),
                    Err(error) => fault = Some(error),
                }
                entry.renewals_out -= 1;
                if let (0, Some(Ending::Release(waiting))) = (entry.renewals_out, &mut entry.ending)
                {
                    releases.extend(
                        waiting.take().map(|action| Errand::new(entry.held.clone(), action)),
                    );
                }
            }
        });
        self.settler.send(releases);
        report(&self.broker, &lost, "the broker refused to renew it");
        if let Some(error) = fault {
            let Context { listener, queue, .. } = &*self.broker.context;
            tracing::warn!(listener, queue, "cannot renew leases, and will try again: {error:#}");
        }
    }
}
