//! Gives a page's records to the handler in order.

use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::{Pending, ShardProcessor};
use crate::handler::{Call, Delivery, Verdict};
use crate::stream::CheckpointMode;
use crate::support::Status;

/// A shard keeps its slot for this long, so that quick handlers do not queue for each record.
const TURN: Duration = Duration::from_millis(20);

pub(super) struct Slot<'a> {
    taken_at: Instant,
    _permits: (SemaphorePermit<'a>, Option<SemaphorePermit<'a>>),
}

impl ShardProcessor<'_> {
    pub(super) async fn handle_pending(&mut self) -> Option<()> {
        let consumer = self.consumer;
        while !self.pending.is_empty() {
            if let Some(mark) = self.next_mark() {
                Box::pin(self.run_suspect(mark)).await?;
            } else {
                self.take_slots(1).await?;
                // A batch must stop short of a record that is to run alone.
                let batches = consumer.runner.batch.is_some() && self.suspect.is_none();
                let deliveries = self.attempt(if batches { self.batch_size } else { 1 }).await;
                self.conclude(&deliveries).await?;
            }
            let is_due = match consumer.config.checkpoint_mode {
                CheckpointMode::Record => true,
                CheckpointMode::Periodic => Instant::now() >= self.next_periodic,
                _ => false,
            };
            if is_due {
                Box::pin(self.checkpoint()).await?;
            }
        }
        Some(())
    }

    /// Runs the handler on up to `count` of the first pending records.
    pub(super) async fn attempt(&mut self, count: usize) -> Vec<Delivery> {
        let call = std::sync::Arc::new(Call::new(self.consumer.context.clone()));
        let deliver = |it: &Pending| {
            Delivery::new(it.held.clone(), it.failures.saturating_add(1), call.clone())
        };
        let deliveries: Vec<_> = self.pending.iter().take(count).map(deliver).collect();
        self.update_state(|shard, _| shard.running = deliveries.len());
        let runner = &self.consumer.runner;
        if let Some(undecided) = runner.run(&deliveries, self.stop.cancelled()).await {
            undecided.wait(runner, &deliveries, |_| self.stop.cancelled()).await;
        }
        deliveries
    }

    pub(super) async fn conclude(&mut self, deliveries: &[Delivery]) -> Option<()> {
        let verdicts = deliveries.iter().map(|delivery| delivery.verdict().get());
        let done = verdicts.take_while(|it| matches!(it, Some(Verdict::Success))).count();
        self.advance(done);
        if done < deliveries.len() {
            return Box::pin(self.handle_undone(&deliveries[done..])).await;
        }
        self.batch_size = self.consumer.config.records_limit.min(self.batch_size * 2);
        Some(())
    }

    pub(super) async fn take_slots(&mut self, count: u32) -> Option<()> {
        // A handler that never waits must not keep the leases from being renewed.
        tokio::task::coop::consume_budget().await;
        self.slot.take_if(|slot| slot.taken_at.elapsed() >= TURN);
        if self.slot.is_none() {
            let consumer = self.consumer;
            let acquire = async {
                let slot = consumer.slots.acquire_many(count).await.ok()?;
                let thread = match &consumer.workers {
                    Some(workers) => Some(workers.acquire().await.ok()?),
                    None => None,
                };
                Some(Slot { taken_at: Instant::now(), _permits: (slot, thread) })
            };
            self.slot = Some(self.leave.run_until_cancelled(acquire).await??);
        }
        self.may_start().then_some(())
    }

    /// The status shows a pause before the coordinator has begun the handovers.
    pub(super) fn may_start(&self) -> bool {
        self.consumer.lifecycle.status() == Status::Running
            && !self.leave.is_cancelled()
            && self.checkpoints.validity.holds()
    }

    pub(super) fn advance(&mut self, count: usize) {
        let last = self.pending.drain(..count).next_back();
        self.done = last.map(|last| last.position).or(self.done.take());
        self.suspect.take_if(|suspect| Some(&suspect.position) <= self.done.as_ref());
        self.update_state(|shard, totals| {
            (shard.pending, shard.running) = (self.pending.len(), 0);
            totals.acknowledged += count as u64;
            if count > 0 {
                shard.blocked = None;
            }
        });
    }
}
