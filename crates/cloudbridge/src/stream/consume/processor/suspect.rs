//! Finds a record that kills the process, which no failure ever reports.
//!
//! Once a shard's owners have died twice at one checkpoint, each record runs alone, and is marked in
//! the checkpoint while it runs. A mark that is left behind tells the next owner which record to
//! blame, and how often.

use super::ShardProcessor;
use crate::handler::{Delivery, Failure, FailureKind, Verdict};
use crate::stream::{Position, Suspect};

/// One crash is no reason to slow a shard down.
pub(super) const CRASHES_TO_SUSPECT: u32 = 2;

impl ShardProcessor<'_> {
    /// If the next record has to run alone, its mark, in which this delivery is counted.
    pub(super) fn next_mark(&self) -> Option<Suspect> {
        let position = &self.pending.front()?.position;
        let earlier = match &self.suspect {
            // These came before a crash without causing it.
            Some(suspect) if suspect.position > *position => return None,
            Some(suspect) if suspect.position == *position => suspect.deliveries,
            _ if !self.is_searching => return None,
            // Only a crash under its own mark can condemn it.
            _ => CRASHES_TO_SUSPECT.min(self.consumer.config.max_deliveries - 1),
        };
        Some(Suspect { position: position.clone(), deliveries: earlier.saturating_add(1) })
    }

    /// Runs the first pending record, unless it has ended too many processes.
    pub(super) async fn run_suspect(&mut self, mark: Suspect) -> Option<()> {
        let consumer = self.consumer;
        if mark.deliveries > consumer.config.max_deliveries {
            return self.give_up_on(mark).await;
        }
        // The permit comes before the slots, as on a queue, so that no two suspects deadlock.
        self.slot = None;
        let solo_run = consumer.context.services.solo_runs.clone().acquire_owned();
        let solo_run = self.leave.run_until_cancelled(solo_run).await?.ok()?;
        self.take_slots(consumer.config.concurrency).await?;
        self.warn_of(&mark.position);

        let deliveries = self.run_under(mark).await;
        // While it is still alone, or a neighbour's crash would count against it.
        self.store_mark(self.suspect.clone()).await?;
        self.slot = None;
        drop(solo_run);
        self.conclude(&deliveries?).await
    }

    /// A crash in a shard with nothing left to handle was no record's doing, so it must not count
    /// against those that are put later.
    pub(super) async fn forget_idle_crashes(&mut self) -> Option<()> {
        let checkpoints = self.checkpoints.clone();
        if checkpoints.metadata(|it| it.crashes > 0) && !checkpoints.is_behind(self.done.as_ref()) {
            self.save_until_stored(|| checkpoints.update(|it| it.metadata.crashes = 0)).await?;
        }
        Some(())
    }

    async fn run_under(&mut self, mark: Suspect) -> Option<Vec<Delivery>> {
        self.store_mark(Some(mark)).await?;
        self.may_start().then_some(())?;
        let (consumer, checkpoints, unmarked) =
            (self.consumer, self.checkpoints.clone(), self.suspect.clone());
        // A deploy may kill the process before its handler has ended.
        let unmark_at_shutdown = async {
            consumer.lifecycle.stopping().await;
            if let Err(error) = checkpoints.update(|it| it.set_suspect(unmarked)).await {
                tracing::warn!(listener = consumer.context.listener, "{error:#}");
            }
            std::future::pending().await
        };
        let deliveries = tokio::select! {
            biased;
            deliveries = self.attempt(1) => deliveries,
            never = unmark_at_shutdown => never,
        };
        self.update_state(|shard, _| shard.running = 0);
        Some(deliveries)
    }

    /// Keeps the slots meanwhile, unlike any other write that has to be repeated.
    async fn store_mark(&mut self, mark: Option<Suspect>) -> Option<()> {
        let (checkpoints, slot) = (self.checkpoints.clone(), self.slot.take());
        let stored =
            self.save_until_stored(|| checkpoints.update(|it| it.set_suspect(mark.clone())));
        let stored = stored.await;
        self.slot = slot;
        stored
    }

    async fn give_up_on(&mut self, mark: Suspect) -> Option<()> {
        let (retries, crashes) = (&self.consumer.retries, mark.deliveries - 1);
        let cause = format!(
            "delivered {crashes} times without an outcome; it may be what kills the process, \
             and runs again only under a higher maxDeliveries"
        );
        let verdict = Verdict::Failure(Failure::new(FailureKind::MaxDeliveries, cause));
        self.take_step(retries.decide(retries.max_attempts, &verdict).step, crashes, &verdict)
            .await?;
        self.is_searching &= self.done.as_ref() != Some(&mark.position);
        self.checkpoint().await
    }

    fn warn_of(&mut self, from: &Position) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                listener = self.consumer.context.listener,
                shard = &*self.checkpoints.shard,
                %from,
                "the shard's owners keep dying at one checkpoint, so its records run alone"
            );
        }
    }
}
