//! A transfer under way: its pace, and carrying a batch across.

use std::collections::VecDeque;
use std::time::Duration;

use cloudbridge_core::queue::Purpose;
use tokio::time::{Instant, sleep_until};

use super::destination::Destination;
use super::{Chosen, Tally, Transfer, leftovers, picking, receiving};
use crate::queue::borrow::{BATCH_BYTES, Borrower, Key, MAX_HELD};
use crate::{ErrorKind, Result};

/// With a rate limit, so that listeners get a trickle and no bursts.
const BATCHES_A_SECOND: u32 = 10;

pub(super) struct Run<'a> {
    pub(super) transfer: &'a Transfer,
    pub(super) borrower: &'a Borrower<'a>,
    pub(super) tally: &'a mut Tally,
    next_batch_at: Instant,
}

pub(super) async fn run(transfer: &Transfer, tally: &mut Tally) -> Result<()> {
    let Transfer { from, to, filter, redrive, stop, .. } = transfer;
    to.check(from).await?;
    let open = from.endpoint.existing().await?;
    let capabilities = open.capabilities();
    let expects_others = filter.is_some() || redrive.as_ref().is_some_and(|it| it.is_shared);
    if expects_others
        && !capabilities.picks
        && let Some(harm) = from.harm_of_a_look(&open).await?
    {
        let receiving = "to choose among its messages it must receive the others too";
        return Err(harm.refusal(receiving, "move all to another queue, and choose there"));
    }
    let start = receiving::Start::now(from.own_stats().await?, capabilities);
    to.open(from, capabilities.ordering.is_supported()).await?;

    let borrower = Borrower::subscribe(&from.endpoint, &open, Purpose::Transfer, stop).await?;
    let mut run = Run { transfer, borrower: &borrower, tally, next_batch_at: Instant::now() };
    // Receiving is quicker than picking, until it meets a message that stays.
    let taking = async {
        if !(capabilities.picks && expects_others) {
            let most_staying = if capabilities.picks { 1 } else { MAX_HELD };
            let reach = receiving::drain(&mut run, &start, most_staying).await?;
            if !capabilities.picks || reach.staying == 0 {
                return Ok(Some(reach));
            }
        }
        let left = start.stats.total().saturating_sub(run.tally.moved);
        picking::drain(&mut run, &open, left).await.map(|()| None)
    };
    match borrower.during(taking).await? {
        Some(reach) if !run.is_over() => {
            leftovers::report(&mut run, capabilities, &start, &reach).await
        }
        _ => Ok(()),
    }
}

impl Run<'_> {
    pub(super) fn is_over(&self) -> bool {
        self.transfer.stop.is_cancelled() || self.tally.moved >= self.transfer.max
    }

    /// Waits until a batch may go, and gives its largest size. `None` if the transfer is over.
    pub(super) async fn next_batch(&self) -> Option<usize> {
        let Transfer { max, rate, stop, .. } = self.transfer;
        if !self.is_over() && Instant::now() < self.next_batch_at {
            stop.run_until_cancelled(sleep_until(self.next_batch_at)).await;
        }
        let by_rate = rate.map_or(u64::MAX, |rate| (rate.get() / BATCHES_A_SECOND).max(1).into());
        let most = by_rate.min(self.borrower.limits().max_settle_batch as u64);
        (!self.is_over()).then(|| most.min(max - self.tally.moved) as usize)
    }

    /// Carries these across at the transfer's pace, until it is over.
    pub(super) async fn carry(&mut self, mut chosen: VecDeque<(Key, Chosen)>) -> Result<()> {
        // An archive fetches the bodies that are in object storage, so there they count too.
        let fetches = matches!(self.transfer.to, Destination::Archive(_));
        while !chosen.is_empty()
            && let Some(most) = self.next_batch().await
        {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < most
                && bytes < BATCH_BYTES
                && let Some((key, one)) = chosen.pop_front()
            {
                bytes += if fetches { one.unwrapped.size() } else { 0 };
                batch.push((key, one));
            }
            self.carry_batch(batch).await?;
        }
        Ok(())
    }

    async fn carry_batch(&mut self, batch: Vec<(Key, Chosen)>) -> Result<()> {
        let Transfer { from, to, rate, progress, .. } = self.transfer;
        if let Some(rate) = rate {
            let time = Duration::from_secs(batch.len() as u64) / rate.get();
            self.next_batch_at = Instant::now() + time;
        }
        for (_, Chosen { stored, unwrapped }) in &batch {
            if let Some(error) = &unwrapped.unreadable {
                let (id, from) = (&stored.id, &from.endpoint);
                tracing::warn!("message {id:?} of {from} is taken as it is stored: {error:#}");
            }
        }
        let (keys, batch): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let (mut safe, mut outcome) = (Vec::new(), Ok(()));
        for (key, kept) in keys.into_iter().zip(to.keep(from, batch).await) {
            match (kept, to) {
                (Ok(()), _) => safe.push(key),
                // A body that is gone for good must not keep all others from being archived.
                (Err(error), Destination::Archive(_)) if error.kind() == ErrorKind::InvalidData => {
                    self.tally.leave(format!("{error:#}"));
                    self.borrower.pass_over(&[key]).await?;
                }
                (Err(error), _) => outcome = outcome.and(Err(error)),
            }
        }

        let removed = self.borrower.acknowledge(&safe).await;
        let (done, half_done) = match to {
            Destination::Nowhere => (removed.iter().flatten().count(), "a message was not removed"),
            _ => (safe.len(), "a message was copied but not removed"),
        };
        self.tally.moved += done as u64;
        progress(self.tally.moved);
        outcome?;
        removed.into_iter().try_for_each(|it| it.map_err(|error| error.context(half_done)))
    }
}
