//! Ends deliveries.
//!
//! On an ordered queue, a message that is given back stays in this process, in its place. On any
//! other it is published again with its count and then acknowledged: AMQP's own requeue has no
//! delay, keeps no count on a classic queue, and on a quorum queue leads to the message's loss.
//! Only a message whose copy cannot be stored, as in a memory alarm, is requeued.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{Action, Settlement};
use cloudbridge_core::{Error, ErrorKind, Result, clock, store};
use futures_util::future::{join, join_all};
use lapin::options::BasicRejectOptions;
use tokio::time::{Instant, sleep};

use super::channel::{ConsumerChannel, Lease};
use crate::ack::acknowledge;
use crate::error::{channel_lost, only_ack_or_release};
use crate::message::Arrival;
use crate::publish::{Publication, begin};

/// A delivery's tag, and the message that takes its place.
type Copy = (u64, Publication);

pub(super) async fn settle(batch: Vec<Settlement>) -> Vec<Result<()>> {
    let mut results = vec![Ok(()); batch.len()];
    let (mut channel, mut acks, mut copies) = (None, Vec::new(), Vec::new());
    for (at, Settlement { receipt, action, .. }) in batch.iter().enumerate() {
        let claimed =
            store::lease_in::<Lease>(receipt).and_then(|it| claim(it, action).map(|()| it));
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
            Action::Release { after, counts } if lease.group.is_none() => {
                copies.push((at, (lease.arrival.tag, lease.arrival.copy(*after, *counts))));
            }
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
    acked_at.into_iter().for_each(|at| results[at] = acked.clone());
    let mut throttled = None;
    for (at, result) in copied_at.into_iter().zip(copied) {
        match result {
            Ok(()) => {}
            // It is given back all the same.
            Err(error) if error.kind() == ErrorKind::Throttled => throttled = Some(error),
            Err(error) if error.kind() == ErrorKind::LeaseLost => results[at] = Err(error),
            // The delivery is over either way, so it is no error that invites another try.
            Err(error) => {
                let problem = "its copy was not stored, so it is requeued";
                results[at] = Err(Error::new(ErrorKind::Other, problem).with_source(error));
            }
        }
    }
    if let Some(error) = throttled {
        tracing::warn!(queue = channel.target.name, "messages are requeued, not copied: {error:#}");
    }
    results
}

/// Ends the lease here, so that no delivery is settled twice, which would close the channel.
fn claim(lease: &Lease, action: &Action) -> Result<()> {
    let Lease { channel, arrival, group, number } = lease;
    let mut state = channel.state();
    if !state.unacked.is_leased(arrival.tag, *number) {
        return Err(if channel.ended.is_cancelled() {
            channel_lost()
        } else {
            store::lease_lost()
        });
    }
    let back = match action {
        Action::Extend { .. } => return Ok(()),
        Action::Ack => None,
        Action::Release { after, .. } => Some((arrival.clone(), clock::after(*after))),
        _ => return Err(only_ack_or_release()),
    };
    state.unacked.end_lease(arrival.tag);
    if let Some(group) = group {
        state.groups.end_lease(group, back);
    }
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
        let copy = |arrival: Arc<Arrival>| (arrival.tag, arrival.copy(Duration::ZERO, false));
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
        let originals: Vec<_> = copies.iter().map(|(tag, copy)| (*tag, copy.delay)).collect();
        let stored =
            self.target.store_copies(copies.into_iter().map(|(_, copy)| copy).collect()).await;

        let (mut tags, mut requeues) = (Vec::new(), Vec::new());
        for ((tag, delay), stored) in originals.into_iter().zip(&stored) {
            match stored {
                Ok(()) => tags.push(tag),
                Err(_) if delay.is_zero() => requeues.push(self.requeue(tag)),
                Err(_) => drop(tokio::spawn(self.clone().requeue_after(tag, delay))),
            }
        }
        let (acked, _) = join(self.acknowledge(tags), join_all(requeues)).await;
        stored.into_iter().map(|stored| stored.and(acked.clone())).collect()
    }

    async fn requeue_after(self: Arc<Self>, tag: u64, delay: Duration) {
        let longest =
            Duration::from_millis(self.target.server.config.consumer_timeout_ms.get() / 2);
        if self.ended.run_until_cancelled(sleep(delay.min(longest))).await.is_some() {
            self.requeue(tag).await;
        }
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
