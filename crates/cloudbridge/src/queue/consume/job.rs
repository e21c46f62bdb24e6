//! One call of the handler on a worker: the gate before it, and its verdicts on their way to the pump.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Shared;
use super::core::{Event, Key, Member, OneOrMany};
use super::inbox::Mail;
use crate::handler::{Call, Delivery, Failure, Verdict};
use crate::support::{Status, catch};

pub(super) struct Job {
    pub(super) queue: Arc<Shared>,
    pub(super) members: OneOrMany<Member>,
    /// It may start during a shutdown.
    pub(super) is_last_chance: bool,
    /// Dropping this tells the application's sink that the job has left the queue.
    pub(super) started: Option<oneshot::Sender<()>>,
}

impl Job {
    pub(super) fn keys(&self) -> OneOrMany<Key> {
        self.members.map(|member| member.key)
    }

    /// The gate. All that can forbid a start is asked here, at the last moment.
    fn may_start(&self, now: Instant) -> bool {
        let is_wanted = match self.queue.lifecycle.status() {
            Status::Running => true,
            Status::Stopping => self.is_last_chance,
            _ => false,
        };
        is_wanted && self.members.iter().all(|member| member.held.lease.holds(now))
    }

    /// Returns the time of its end, and whether its report has woken the pump.
    pub(super) async fn run(mut self, began: Instant) -> (Instant, bool) {
        self.started = None;
        let (queue, keys) = (&self.queue, self.keys());
        if !self.may_start(began) {
            let cut_off = self.members.iter().filter(|member| member.held.lease.is_disconnected());
            let events = cut_off
                .map(|member| Event::Disconnected(member.key))
                .chain([Event::Unstarted(keys)]);
            return (began, queue.inbox.post_all(events.map(Mail::from)));
        }
        let call = Call::new(queue.context.clone());
        let deliveries = self.members.map(|Member { held, attempt, .. }| {
            held.lease.start();
            Delivery::new(held.clone(), *attempt, call.clone())
        });

        queue.running.fetch_add(keys.len(), Relaxed);
        let attempt = catch(queue.runner.run(&deliveries, cancellation(&deliveries)));
        let undecided =
            queue.reporting(&keys, &deliveries, attempt).await.unwrap_or_else(|panic| {
                // Dropping a handler's future runs the application's code too.
                let failure = Failure::panic(panic);
                deliveries.iter().for_each(|it| it.decide(Verdict::Failure(failure.clone())));
                None
            });
        queue.running.fetch_sub(keys.len(), Relaxed);

        let now = Instant::now();
        let ended = Event::Ended { keys: self.keys(), took: now.saturating_duration_since(began) };
        let woke_pump = queue.report(&keys, &deliveries, Some(ended));
        if let Some(undecided) = undecided {
            let queue = queue.clone();
            tokio::spawn(async move {
                let acks = undecided.wait(&queue.runner, &deliveries, cancellation(&deliveries));
                queue.reporting(&keys, &deliveries, acks).await;
                queue.report(&keys, &deliveries, None);
            });
        }
        (now, woke_pump)
    }
}

/// Completes when the core cancels any of them.
fn cancellation(deliveries: &[Delivery]) -> impl Future<Output = ()> {
    poll_fn(|context| match deliveries.iter().any(|it| it.held().lease.poll_cancelled(context)) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}

impl Shared {
    /// Awaits `work`, and meanwhile reports each verdict that is given by hand.
    async fn reporting<F: Future>(
        &self,
        keys: &[Key],
        deliveries: &[Delivery],
        work: F,
    ) -> F::Output {
        let mut work = pin!(work);
        poll_fn(|context| {
            let poll = work.as_mut().poll(context);
            let has_news = |first: &Delivery| first.call().poll_verdicts(context);
            if poll.is_pending() && deliveries.first().is_some_and(has_news) {
                self.report(keys, deliveries, None);
            }
            poll
        })
        .await
    }

    /// Posts the verdicts that the pump does not have yet, and then `last`.
    fn report(&self, keys: &[Key], deliveries: &[Delivery], last: Option<Event>) -> bool {
        let decide = |(key, delivery): (&Key, &Delivery)| {
            let decision = self.retries.decide(delivery.attempt(), delivery.take_verdict()?);
            decision.step.report(delivery);
            Some(Event::Decided(*key, decision))
        };
        // The application's retry policy must not run under the inbox's lock.
        let mut decided = keys.iter().zip(deliveries).filter_map(decide);
        let (first, rest) = (decided.next(), Vec::from_iter(decided));
        self.inbox.post_all(first.into_iter().chain(rest).chain(last).map(Mail::from))
    }
}
