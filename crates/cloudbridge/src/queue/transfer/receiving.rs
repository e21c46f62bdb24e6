//! Takes messages as the broker delivers them.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use cloudbridge_core::queue::{QueueStats, Receipt, Received};
use cloudbridge_core::{Capabilities, clock};
use tokio::time::Instant;

use super::run::Run;
use crate::Result;
use crate::wire::Parcel;

const BATCH_BYTES: usize = 8 << 20;
/// How far the broker's clock may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(2);
/// What is not to be moved is held until the end, or it would come again. This many end the move.
const MAX_HELD: usize = 100_000;

/// Tells what was in the queue at the start.
pub(super) struct Start {
    /// This many messages are taken whenever they were sent.
    counted: u64,
    /// Where counts lag or are missing, so are any more that were sent by this time.
    cutoff: Option<SystemTime>,
}

impl Start {
    pub(super) fn now(QueueStats { ready, .. }: QueueStats, capabilities: &Capabilities) -> Self {
        let cutoff = clock::now() + if ready.is_none() { CLOCK_SKEW } else { Duration::ZERO };
        Self { counted: ready.unwrap_or(0), cutoff: (!capabilities.exact_stats).then_some(cutoff) }
    }
}

/// What has been received and not settled.
struct Hand {
    staying: Vec<Receipt>,
    leaving: VecDeque<(Receipt, Parcel)>,
    renewed_at: Instant,
}

impl Hand {
    fn receipts(&self) -> Vec<Receipt> {
        let leaving = self.leaving.iter().map(|(receipt, _)| receipt);
        self.staying.iter().chain(leaving).cloned().collect()
    }

    async fn keep(&mut self, run: &Run<'_>) -> Result<()> {
        if self.renewed_at.elapsed() >= run.lease / 3 {
            self.renewed_at = Instant::now();
            run.borrower.extend(&self.receipts(), run.lease).await?;
        }
        Ok(())
    }
}

pub(super) async fn drain(run: &mut Run<'_>, start: &Start) -> Result<()> {
    let mut hand = Hand { staying: vec![], leaving: VecDeque::new(), renewed_at: Instant::now() };
    let result = take(run, start, &mut hand).await;

    let (from, seen) = (&run.transfer.from.endpoint, run.tally.moved + hand.staying.len() as u64);
    let is_cut_short = seen < start.counted || hand.staying.len() >= MAX_HELD;
    if result.is_ok() && !run.is_over() && !hand.staying.is_empty() && is_cut_short {
        tracing::warn!(
            "only {seen} messages of {from} could be looked at, because the others are behind \
             those that stay; move all to a queue on SQLite, and choose there"
        );
    }
    result.and(run.borrower.give_back(&hand.receipts()).await)
}

async fn take(run: &mut Run<'_>, start: &Start, hand: &mut Hand) -> Result<()> {
    let (transfer, limits, mut last_old) = (run.transfer, run.borrower.limits, Instant::now());
    while hand.staying.len() < MAX_HELD
        && let Some(allowed) = run.next_batch().await
    {
        let seen = run.tally.moved + hand.staying.len() as u64;
        let of_count = start.counted.saturating_sub(seen);
        let left = if start.cutoff.is_some() { u64::MAX } else { of_count };
        // A search reads ahead, however few it may move.
        let wanted = if transfer.filter.is_some() { limits.max_settle_batch } else { allowed };
        let max = left.min(wanted as u64) as usize;
        if max == 0 {
            break;
        }
        hand.keep(run).await?;
        let received = run.borrower.receive(max, BATCH_BYTES, seen).await?;
        let (is_last, mut has_old) = (received.is_empty(), false);
        for (at, Received { stored, receipt, .. }) in (0..).zip(received) {
            let is_old = at < of_count || stored.sent_at <= start.cutoff;
            has_old |= is_old;
            match transfer.choose(stored, &mut run.tally.reason).filter(|_| is_old) {
                Some(parcel) => hand.leaving.push_back((receipt, parcel)),
                None => hand.staying.push(receipt),
            }
        }
        while !hand.leaving.is_empty()
            && let Some(most) = run.next_batch().await
        {
            hand.keep(run).await?;
            run.carry(hand.leaving.drain(..most.min(hand.leaving.len())).collect()).await?;
        }
        if has_old {
            last_old = Instant::now();
        } else if is_last || last_old.elapsed() >= limits.quiet_time {
            break;
        }
    }
    Ok(())
}
