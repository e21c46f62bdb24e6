//! One call of the handler on a worker: the gate before it, and its verdicts on their way to the pump.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Shared;
use super::core::{Event, Key, Member, OneOrMany};
use super::inbox::Mail;
use crate::handler::{Call, Delivery, Failure, Step, Undecided, Verdict};
use crate::support::{Status, catch_sync};

pub(super) struct Job {
    pub(super) queue: Arc<Shared>,
    pub(super) members: OneOrMany<Member>,
    /// It may start during a shutdown.
    pub(super) is_last_chance: bool,
    /// Dropping this tells the application's sink that the job has left the queue.
    pub(super) started: Option<oneshot::Sender<()>>,
}

pub(super) struct Finished {
    pub(super) at: Instant,
    /// The handler has let other tasks run.
    pub(super) has_waited: bool,
    pub(super) woke_pump: bool,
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

    /// `began` is the present.
    pub(super) async fn run(&mut self, began: Instant, spare: &mut Option<Delivery>) -> Finished {
        self.started = None;
        let Self { queue, members, .. } = &*self;
        if !self.may_start(began) {
            let cut_off = members.iter().filter(|member| member.held.lease.is_disconnected());
            let events = cut_off.map(|member| Event::Disconnected(member.key));
            let events = events.chain([Event::Unstarted(self.keys())]).map(Mail::from);
            return Finished {
                at: began,
                has_waited: false,
                woke_pump: queue.inbox.post_all(events),
            };
        }
        members.iter().for_each(|member| member.held.lease.start());
        let deliveries = match members {
            OneOrMany::One(it) => {
                OneOrMany::One(Delivery::lone(spare.take(), &it.held, it.attempt, &queue.context))
            }
            OneOrMany::Many(_) => {
                let call = Arc::new(Call::new(queue.context.clone()));
                members.map(|it| Delivery::new(it.held.clone(), it.attempt, call.clone()))
            }
        };

        queue.running.fetch_add(members.len(), Relaxed);
        let mut has_waited = false;
        let undecided = {
            let mut attempt = pin!(queue.runner.run(&deliveries, cancellation(&deliveries)));
            let poll = |context: &mut Context<'_>| {
                let poll = catch_sync(|| attempt.as_mut().poll(context)).unwrap_or_else(|panic| {
                    // Dropping a handler's future runs the application's code too.
                    let failure = Failure::panic(panic);
                    deliveries.iter().for_each(|it| it.decide(Verdict::Failure(failure.clone())));
                    Poll::Ready(None)
                });
                has_waited |= poll.is_pending();
                self.watch(&deliveries, context, poll)
            };
            poll_fn(poll).await
        };
        queue.running.fetch_sub(members.len(), Relaxed);

        let at = Instant::now();
        let ended = Event::Ended { keys: self.keys(), took: at.saturating_duration_since(began) };
        let woke_pump = self.report(&deliveries, Some(ended));
        match (undecided, deliveries) {
            (Some(undecided), deliveries) => {
                let (queue, members) = (queue.clone(), members.map(Member::clone));
                let job = Self { queue, members, is_last_chance: false, started: None };
                tokio::spawn(job.await_acks(*undecided, deliveries));
            }
            (None, OneOrMany::One(it)) if matches!(it.verdict().get(), Some(Verdict::Success)) => {
                *spare = Some(it)
            }
            // An error's `Drop` is the application's code, and must not end the worker.
            (None, deliveries) => _ = catch_sync(|| drop(deliveries)),
        }
        Finished { at, has_waited, woke_pump }
    }

    async fn await_acks(self, undecided: Undecided, deliveries: OneOrMany<Delivery>) {
        let mut acks = pin!(
            undecided.wait(&self.queue.runner, &deliveries, |it| cancellation(slice::from_ref(it)))
        );
        poll_fn(|context| {
            let poll = acks.as_mut().poll(context);
            self.watch(&deliveries, context, poll)
        })
        .await;
        self.report(&deliveries, None);
    }

    /// While `poll` is pending, reports each verdict that is given by hand.
    fn watch<T>(&self, deliveries: &[Delivery], context: &Context<'_>, poll: Poll<T>) -> Poll<T> {
        if poll.is_pending()
            && deliveries.first().is_some_and(|it| it.call().poll_verdicts(context))
        {
            self.report(deliveries, None);
        }
        poll
    }

    /// Posts the verdicts that the pump does not have yet, and then `last`. Returns whether that has
    /// woken it.
    ///
    /// In a batch, a group's verdicts go in its order. Once a member has not succeeded, those after
    /// it run again, so that the group's last word is in order.
    fn report(&self, deliveries: &[Delivery], last: Option<Event>) -> bool {
        let retries = &self.queue.retries;
        let (mut undecided_lanes, mut failed_lanes) = (BTreeSet::new(), BTreeSet::new());
        let decide = |(member, delivery): (&Member, &Delivery)| {
            let is_in =
                |lanes: &BTreeSet<usize>| member.lane.is_some_and(|lane| lanes.contains(&lane));
            let Some(verdict) = delivery.verdict().get().filter(|_| !is_in(&undecided_lanes))
            else {
                undecided_lanes.extend(member.lane);
                return None;
            };
            let must_rerun = is_in(&failed_lanes);
            failed_lanes.extend(member.lane.filter(|_| !retries.acknowledges(verdict)));
            let mut decision = retries.decide(member.attempt, delivery.take_verdict()?);
            if must_rerun {
                decision.step = Step::Rerun;
            }
            decision.step.report(delivery);
            Some(Mail::Event(Event::Decided(member.key, decision)))
        };
        // The application's retry policy must not run under the inbox's lock.
        let mut decided = self.members.iter().zip(deliveries).filter_map(decide);
        match (decided.next(), self.members.len(), last.map(Mail::Event)) {
            (Some(only), 1, Some(last)) => self.queue.inbox.post_all([only, last]),
            (first, _, last) => self
                .queue
                .inbox
                .post_all(Vec::from_iter(first.into_iter().chain(decided).chain(last))),
        }
    }
}

/// Completes when the core cancels any of them.
fn cancellation(deliveries: &[Delivery]) -> impl Future<Output = ()> {
    poll_fn(|context| match deliveries.iter().any(|it| it.held().lease.poll_cancelled(context)) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}
