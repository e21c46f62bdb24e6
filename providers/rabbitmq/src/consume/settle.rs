//! Ends deliveries.
//!
//! On an ordered queue, a message that is given back stays in this process, in its place, and is
//! due at once: the engine does the waiting there. On any other it is published again with its
//! counts and then acknowledged. AMQP's own requeue has no delay, keeps no count on a classic queue,
//! and on a quorum queue leads to the message's loss.
//!
//! Where a copy cannot be stored, as in a memory alarm, the message is requeued. That would lose new
//! attempts, so a message that has any stays here, and a later poll gets it with them.

use std::sync::Arc;

use cloudbridge_core::queue::{Action, Attempts, Settlement};
use cloudbridge_core::{Error, ErrorKind, Result, clock, store};
use futures_util::future::{join, join_all};
use lapin::options::BasicRejectOptions;
use tokio::time::{Instant, sleep_until};

use super::channel::{ConsumerChannel, Lease};
use crate::ack::acknowledge;
use crate::error::{channel_lost, only_ack_or_release};
use crate::message::{Arrival, Release};
use crate::publish::begin;

/// A delivery that a copy is to replace.
type Copy = (Arc<Arrival>, Release);

pub(super) async fn settle(batch: Vec<Settlement>) -> Vec<Result<Option<Instant>>> {
    let mut results = vec![Ok(None); batch.len()];
    let (mut channel, mut acks, mut copies) = (None, Vec::new(), Vec::new());
    for (at, settlement) in batch.iter().enumerate() {
        let Settlement { receipt, action, attempts, .. } = settlement;
        let claimed =
            store::lease_in::<Lease>(receipt).and_then(|it| claim(it, settlement).map(|()| it));
        let lease = match claimed {
            Ok(lease) => lease,
            Err(error) => {
                results[at] = Err(error);
                continue;
            }
        };
        // A channel starts only when the one before has ended, so any earlier one's calls are in vain.
        if channel
            .replace(&lease.channel)
            .is_some_and(|earlier| !Arc::ptr_eq(earlier, &lease.channel))
        {
            let earlier =
                acks.drain(..).map(|(at, _)| at).chain(copies.drain(..).map(|(at, _)| at));
            earlier.for_each(|at: usize| results[at] = Err(channel_lost()));
        }
        match action {
            Action::Ack => acks.push((at, lease.arrival.tag)),
            Action::Release { after, counts } if !lease.channel.is_ordered() => {
                let release = Release { delay: *after, counts: *counts, attempts: *attempts };
                copies.push((at, (lease.arrival.clone(), release)));
            }
            Action::Extend { .. } => results[at] = Ok(lease.channel.deadline_of(&lease.arrival)),
            _ => {}
        }
    }
    let Some(channel) = channel else { return results };

    let (acked_at, tags): (Vec<_>, Vec<_>) = acks.into_iter().unzip();
    let (copied_at, copies): (Vec<_>, Vec<_>) = copies.into_iter().unzip();
    if channel.is_ordered() {
        channel.arrived.notify_waiters();
    }
    let (acked, copied) = join(channel.acknowledge(tags), channel.replace(copies)).await;
    if let Some(record) = &channel.record {
        record.write().await;
    }
    acked_at.into_iter().for_each(|at| results[at] = acked.clone().map(|()| None));
    let mut throttled = None;
    for (at, result) in copied_at.into_iter().zip(copied) {
        match result {
            Ok(()) => {}
            // It is given back all the same.
            Err(error) if error.kind() == ErrorKind::Throttled => throttled = Some(error),
            Err(error) if error.kind() == ErrorKind::LeaseLost => results[at] = Err(error),
            // The delivery is over either way, so it is no error that invites another try.
            Err(error) => {
                let problem = "its copy was not stored, so the original comes again";
                results[at] = Err(Error::new(ErrorKind::Other, problem).with_source(error));
            }
        }
    }
    if let Some(error) = throttled {
        tracing::warn!(queue = channel.target.name, "messages go back uncopied: {error:#}");
    }
    results
}

/// Ends the lease here, so that no delivery is settled twice, which would close the channel.
fn claim(lease: &Lease, settlement: &Settlement) -> Result<()> {
    let Lease { channel, arrival, number } = lease;
    let mut state = channel.state();
    if !state.unacked.is_leased(arrival.tag, *number) {
        return Err(if channel.ended.is_cancelled() {
            channel_lost()
        } else {
            store::lease_lost()
        });
    }
    let attempts = match settlement.action {
        Action::Extend { .. } | Action::Release { .. } => settlement.attempts,
        Action::Ack => Some(Attempts::default()),
        _ => return Err(only_ack_or_release()),
    };
    if let Some((record, attempts)) = channel.record.as_ref().zip(attempts) {
        record.set(arrival, attempts);
    }
    match settlement.action {
        Action::Extend { .. } => return Ok(()),
        Action::Release { .. } if channel.is_ordered() => state.buffer.insert(arrival.clone()),
        _ => {}
    }
    state.unacked.end_lease(arrival.tag);
    Ok(())
}

impl ConsumerChannel {
    async fn acknowledge(&self, mut tags: Vec<u64>) -> Result<()> {
        if tags.is_empty() {
            return Ok(());
        }
        tags.sort_unstable();
        // The frames are queued under the lock, since one can cover others.
        let sent = {
            let _credit = self.credit.read().await;
            let (mut state, now) = (self.state(), Instant::now());
            let sent = acknowledge(&self.amqp, &tags, state.unacked.leading(&tags));
            state.acknowledged += tags.len();
            for tag in tags {
                if let Some(window) = state.unacked.remove(tag) {
                    state.window.settled(window, now);
                }
            }
            sent
        };
        sent.await
    }

    /// Gives back messages that the engine does not have. False if some had to be requeued instead.
    pub(super) async fn give_back_now(self: &Arc<Self>, arrivals: Vec<Arc<Arrival>>) -> bool {
        let copy = |arrival| (arrival, Release::default());
        let results = self.replace(arrivals.into_iter().map(copy).collect()).await;
        let Some(error) = results.into_iter().find_map(Result::err) else { return true };
        tracing::warn!(queue = self.target.name, "prefetched messages go back uncopied: {error:#}");
        false
    }

    /// Has a task of its own, since a caller that left midway would leave deliveries open.
    async fn replace(self: &Arc<Self>, copies: Vec<Copy>) -> Vec<Result<()>> {
        let count = copies.len();
        if count == 0 {
            return Vec::new();
        }
        let done = tokio::spawn(self.clone().copy_and_acknowledge(copies)).await;
        done.unwrap_or_else(|error| vec![Err(channel_lost().with_source(error)); count])
    }

    async fn copy_and_acknowledge(self: Arc<Self>, copies: Vec<Copy>) -> Vec<Result<()>> {
        let publications = copies.iter().map(|(arrival, release)| arrival.copy(*release));
        let stored = self.target.store_copies(publications.collect()).await;

        let (mut tags, mut requeues) = (Vec::new(), Vec::new());
        for ((arrival, release), stored) in copies.into_iter().zip(&stored) {
            match stored {
                Ok(()) => tags.push(arrival.tag),
                Err(_) if release.delay.is_zero() && release.attempts.is_none() => {
                    requeues.push(self.requeue(arrival.tag));
                }
                Err(_) => drop(tokio::spawn(self.clone().hold_uncopied(arrival, release))),
            }
        }
        let (acked, _) = join(self.acknowledge(tags), join_all(requeues)).await;
        stored.into_iter().map(|stored| stored.and(acked.clone())).collect()
    }

    /// Waits out the delay here, but not so long that the server's timeout could end the channel.
    async fn hold_uncopied(self: Arc<Self>, arrival: Arc<Arrival>, release: Release) {
        let due = clock::after(release.delay);
        let latest = arrival.arrived_at + self.target.server.config.consumer_timeout() / 2;
        if self.ended.run_until_cancelled(sleep_until(due.min(latest))).await.is_none() {
            return;
        }
        if release.attempts.is_none() || due > latest {
            return self.requeue(arrival.tag).await;
        }
        self.state().buffer.insert(Arc::new(arrival.as_if_copied(release)));
        self.arrived.notify_waiters();
    }

    async fn requeue(&self, tag: u64) {
        let sent = {
            let _credit = self.credit.read().await;
            let mut state = self.state();
            let Some(window) = state.unacked.remove(tag) else { return };
            state.window.settled(window, Instant::now());
            begin(self.amqp.basic_reject(tag, BasicRejectOptions { requeue: true }))
        };
        // It fails only on a closed channel, whose messages are all requeued.
        sent.await.ok();
    }
}
