//! Finds a record that kills the process, which no failure ever reports.
//!
//! Once a shard's owners have died twice at one checkpoint, each record runs alone, and is named in
//! the checkpoint while it runs. The next owner so knows whom to blame, and how often.

use super::ShardProcessor;
use crate::handler::{Failure, FailureKind};
use crate::stream::{Position, Suspect};

/// One crash is no reason to slow a shard down.
pub(super) const CRASHES_TO_SUSPECT: u32 = 2;

impl ShardProcessor<'_> {
    /// If the next record has to run alone: it, with this delivery counted.
    pub(super) fn suspect(&self) -> Option<Suspect> {
        let named = self.checkpoints.metadata(|it| it.suspect.clone());
        let position = &self.pending.front()?.position;
        let earlier = match named {
            // These came before a crash without causing it.
            Some(named) if named.position > *position => return None,
            Some(named) if named.position == *position => named.deliveries,
            _ if !self.is_searching => return None,
            // Only a crash under its own name can condemn it.
            _ => CRASHES_TO_SUSPECT.min(self.consumer.config.max_deliveries - 1),
        };
        Some(Suspect { position: position.clone(), deliveries: earlier.saturating_add(1) })
    }

    /// Runs the first pending record, unless it has ended too many processes.
    pub(super) async fn run_suspect(&mut self, suspect: Suspect) -> Option<()> {
        let crashes = suspect.deliveries - 1;
        if suspect.deliveries > self.consumer.config.max_deliveries {
            let cause = format!(
                "delivered {crashes} times without an outcome; it may be what kills the process, \
                 and runs again only under a higher maxDeliveries"
            );
            self.exhaust(crashes, &Failure::new(FailureKind::MaxDeliveries, cause)).await?;
            self.is_searching &= self.done.as_ref() != Some(&suspect.position);
            return self.checkpoint().await;
        }

        self.slot = None;
        self.take_slots(self.consumer.config.concurrency).await?;
        self.warn_of(&suspect.position);
        let before = self.checkpoints.metadata(|it| it.suspect.clone());
        self.name(Some(suspect)).await?;
        let deliveries = self.attempt(1).await;
        // While we have all slots, or another shard's crash would count against it.
        self.name(before).await?;
        self.slot = None;
        self.conclude(&deliveries).await
    }

    async fn name(&mut self, suspect: Option<Suspect>) -> Option<()> {
        let (checkpoints, slot) = (self.checkpoints.clone(), self.slot.take());
        self.save_until_stored(|| checkpoints.save_metadata(|it| it.suspect.clone_from(&suspect)))
            .await?;
        self.slot = slot;
        Some(())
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
