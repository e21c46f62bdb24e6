//! Notices records that aged out before the group had handled them.

use std::time::{Duration, SystemTime};

use cloudbridge_core::clock;
use cloudbridge_core::stream::{Read, Records};
use tokio::time::Instant;

use super::ShardProcessor;
use crate::stream::{Checkpoint, StartPosition};

/// Between two looks behind a stopped shard.
const LOOK_AGAIN: Duration = Duration::from_secs(10);
/// How often in one retention a quiet shard stores that it is caught up.
const PROOFS_IN_A_RETENTION: u32 = 24;

impl ShardProcessor<'_> {
    /// Stores what a page says of the shard, so that `status` and a later owner can tell a loss.
    pub(super) async fn account_for(&mut self, page: &Records) -> Option<()> {
        let (checkpoints, now) = (self.checkpoints.clone(), clock::now());
        if page.has_gap {
            self.consumer.report_loss(&checkpoints.shard);
        }
        let has_no_start = self.done.is_none() && checkpoints.read().start.position().is_none();
        let first = page.first.clone().filter(|_| page.has_gap || has_no_start);
        let is_stale = |retention: Duration| {
            let age = |time: SystemTime| now.duration_since(time).unwrap_or_default();
            checkpoints
                .read()
                .caught_up_at
                .is_none_or(|at| age(at) > retention / PROOFS_IN_A_RETENTION)
        };
        let is_quiet = page.is_caught_up && page.items.is_empty();
        let proves = is_quiet
            && self.consumer.stream.driver.limits().retention.is_some_and(is_stale)
            && !checkpoints.is_behind(self.done.as_ref());
        if page.has_gap || first.is_some() || proves {
            let now = Some(clock::epoch_millis(now));
            let save = || {
                checkpoints.update(|Checkpoint { metadata, .. }| {
                    metadata.first = first.clone().or(metadata.first.take());
                    metadata.lost_at = if page.has_gap { now } else { metadata.lost_at };
                    metadata.caught_up_at = if proves { now } else { metadata.caught_up_at };
                })
            };
            self.save_until_stored(save).await?;
        }
        Some(())
    }

    /// A stopped shard reads no further, so it would not see what ages out behind it.
    pub(super) async fn look_behind(&mut self) {
        let Some(last) = self.pending.back().filter(|_| Instant::now() >= self.next_look) else {
            return;
        };
        self.next_look = clock::after(LOOK_AGAIN);
        let (consumer, shard) = (self.consumer, &*self.checkpoints.shard);
        let read = Read::new(shard, StartPosition::After(last.position.clone()), 1);
        match self.leave.run_until_cancelled(consumer.stream.driver.read_once(read)).await {
            Some(Ok(page)) if page.has_gap => consumer.report_loss(shard),
            Some(Err(error)) => tracing::warn!(shard, "cannot look behind the record: {error:#}"),
            _ => {}
        }
    }
}
