//! A model of a broker, which answers the core's requests at once and counts every delivery.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{Action, Attempts, Receipt, Receive};
use cloudbridge_core::{AttemptStorage, Capabilities, store};
use tokio::time::Instant;

use super::super::{Arrival, Request};
use crate::handler::{Held, LeaseView};
use crate::wire::Unwrapped;
use crate::{Message, Result};

pub(super) const LEASE: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Keeps attempts beside each message, and can take a delivery back.
    Store,
    /// Only counts deliveries, so the engine sends copies.
    Counter,
    /// The same, but copies are refused.
    ReadOnlyCounter,
    /// Knows no groups, and has one consumer.
    SingleConsumer,
}

impl Kind {
    pub(super) fn capabilities(self, ordered: bool) -> Capabilities {
        let mut it = store::capabilities(ordered);
        let keeps = matches!(self, Self::Store | Self::SingleConsumer);
        it.attempts = if keeps { AttemptStorage::InPlace } else { AttemptStorage::None };
        (it.uncounted_release, it.single_consumer) = (keeps, self == Self::SingleConsumer);
        it.limits_groups &= self == Self::Store;
        (it.limits.default_lease, it.limits.max_receive_batch, it.limits.max_settle_batch) =
            (LEASE, 10, 4);
        it
    }
}

pub(super) struct Row {
    pub(super) number: usize,
    group: Option<u8>,
    due: Instant,
    /// Its receipt, and when it ends.
    lease: Option<(u64, Instant)>,
    deliveries: u32,
    attempts: Attempts,
}

pub(super) struct Broker {
    pub(super) kind: Kind,
    pub(super) rows: Vec<Row>,
    receipts: u64,
}

impl Broker {
    pub(super) fn new(kind: Kind) -> Self {
        Self { kind, rows: Vec::new(), receipts: 0 }
    }

    pub(super) fn send(
        &mut self,
        number: usize,
        group: Option<u8>,
        due: Instant,
        attempts: Attempts,
    ) {
        self.rows.push(Row { number, group, due, lease: None, deliveries: 0, attempts });
    }

    /// A look on a broker that cannot peek.
    pub(super) fn look(&mut self) {
        self.rows.iter_mut().filter(|row| row.lease.is_none()).for_each(|row| row.deliveries += 1);
    }

    /// What a closed connection does to a single consumer's leases.
    pub(super) fn disconnect(&mut self) {
        if self.kind == Kind::SingleConsumer {
            self.rows.iter_mut().for_each(|row| row.lease = None);
        }
    }

    pub(super) fn receive(&mut self, request: &Receive, now: Instant) -> Vec<Arrival> {
        let is_single = self.kind == Kind::SingleConsumer;
        let is_leased = |row: &Row| row.lease.is_some_and(|(_, end)| is_single || now < end);
        let locks = self.rows.iter().filter(|row| is_leased(row) && !is_single);
        let mut locked: HashSet<_> = locks.filter_map(|row| row.group).collect();
        let mut arrivals = Vec::new();
        for row in self.rows.iter_mut().filter(|row| !is_leased(row)) {
            let is_locked = row.group.is_some_and(|group| locked.contains(&group));
            if is_locked || now < row.due && !is_single || arrivals.len() == request.max {
                locked.extend(row.group);
                continue;
            }
            self.receipts += 1;
            (row.lease, row.deliveries) = (Some((self.receipts, now + LEASE)), row.deliveries + 1);
            let message = row
                .group
                .iter()
                .fold(Message::default(), |it, group| it.with_group(group.to_string()));
            let (id, receipt) = (row.number.to_string(), Receipt::new(self.receipts));
            let keeps = matches!(self.kind, Kind::Store | Kind::SingleConsumer);
            let held = Held {
                id,
                receipt,
                unwrapped: Unwrapped::new(message),
                reading: None,
                shard: None,
                sent_at: None,
                lease: LeaseView::default(),
            };
            arrivals.push(Arrival {
                held: Arc::new(held),
                lease_deadline: (!is_single).then_some(now + LEASE),
                deliveries: Some(row.deliveries),
                stored: keeps.then_some(row.attempts),
                carried: (!keeps).then_some(row.attempts),
                failures_in_body: 0,
                not_before: None,
                delay_deliveries: 0,
                is_ordered: row.group.is_some(),
                is_for_others: false,
            });
        }
        arrivals
    }

    pub(super) fn settle(&mut self, request: &Request, now: Instant) -> Result<Option<Instant>> {
        let receipt = request.held.receipt.get::<u64>().copied();
        let at = self.rows.iter().position(|row| row.lease.map(|(receipt, _)| receipt) == receipt);
        let at = at.ok_or_else(store::lease_lost)?;
        let (row, takes_back) =
            (&mut self.rows[at], matches!(self.kind, Kind::Store | Kind::SingleConsumer));
        row.attempts = request.attempts.unwrap_or(row.attempts);
        match request.action {
            Action::Extend { by } => {
                row.lease = receipt.zip(Some(now + by));
                return Ok(Some(now + by));
            }
            Action::Release { after, counts } => {
                (row.lease, row.due) = (None, now + after);
                row.deliveries -= u32::from(takes_back && !counts);
            }
            _ => drop(self.rows.remove(at)),
        }
        Ok(None)
    }
}
