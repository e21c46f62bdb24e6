//! The task that owns the core. It feeds it the mail, and carries out what it asks for.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use futures_util::future::{FutureExt, join_all};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Shared;
use super::adapters::{AckAdapter, BackPressure, SinkAdapter};
use super::calls::Calls;
use super::core::{Action, Core, Event, Loss, Notice};
use super::inbox::Mail;
use super::job::Job;
use super::workers::Workers;
use crate::handler::Context;
use crate::support::{LifecycleOwner, Status, catch_sync, step_aside};
use crate::telemetry::Count;
use crate::{CancellationToken, Error, ErrorKind, Result};

/// How soon a policy of the user's that granted nothing is asked again.
const ASK_AGAIN: Duration = Duration::from_millis(100);

pub(super) struct Pump {
    pub(super) core: Core,
    pub(super) shared: Arc<Shared>,
    pub(super) calls: Arc<Calls>,
    pub(super) workers: Arc<Workers>,
    pub(super) back_pressure: Vec<Arc<dyn BackPressure>>,
    pub(super) sink: Option<SinkAdapter>,
    pub(super) acks: Option<AckAdapter>,
    /// One for the whole `Cloud`, so that no two suspects run at once.
    pub(super) solo_runs: Arc<Semaphore>,
    pub(super) solo_permit: Option<OwnedSemaphorePermit>,
    /// Asks the polls that are out to return.
    pub(super) stop_polls: CancellationToken,
}

impl Pump {
    pub(super) async fn run(mut self, mut lifecycle: LifecycleOwner) {
        let mut timer = pin!(sleep_until(clock::after(clock::FOREVER)));
        let (mut mail, mut actions, mut status) = (Vec::new(), Vec::new(), Status::Paused);
        loop {
            let now = Instant::now();
            self.shared.inbox.swap(&mut mail);
            self.follow_status(&mut status, now);
            mail.drain(..).for_each(|mail| self.read(mail, now));
            self.core.advance(now);
            self.start_polls();
            actions.extend(self.core.take_actions());
            // Before any job starts, so that health never lags behind what a handler has seen.
            self.shared.publish(self.core.snapshot());
            if let Some((deadline, unsettled)) = self.act(&mut actions) {
                return lifecycle.finish(self.close(deadline, unsettled).await);
            }

            // A timer that is early costs one empty turn, which is less than moving it in each.
            let wake_at = self.core.wake_at().unwrap_or(now + clock::FOREVER);
            if wake_at < timer.deadline() || timer.deadline() <= now {
                timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                () = poll_fn(|context| self.shared.inbox.poll_filled(context)) => {}
                _ = lifecycle.changed() => {}
                () = &mut timer => {}
            }
            // Whatever else is ready runs first, so that one turn serves many messages.
            step_aside().await;
        }
    }

    fn follow_status(&mut self, known: &mut Status, now: Instant) {
        let status = self.shared.lifecycle.status();
        if std::mem::replace(known, status) == status {
            return;
        }
        if status == Status::Running {
            let (listener, concurrency) =
                (&self.shared.context.listener, self.shared.plan.intake.concurrency);
            tracing::info!(listener, concurrency, "listening to {}", self.calls.queue.endpoint);
        }
        self.core.handle(Event::Status(status), now);
    }

    fn read(&mut self, mail: Mail, now: Instant) {
        let event = match mail {
            Mail::Event(event) => event,
            Mail::Start { keys, started, finished } => {
                if let Some(sink) = &mut self.sink {
                    sink.watch(&keys, started, finished);
                }
                Event::Chosen(keys)
            }
            Mail::Acks { keys, answered } => {
                if let Some(acks) = &mut self.acks {
                    acks.watch(&keys, answered);
                }
                Event::SendAcks(keys)
            }
            Mail::SoloPermit(permit) => {
                self.solo_permit = Some(permit);
                Event::SoloPermitted
            }
        };
        if let (Some(acks), Event::Settled(answers)) = (&mut self.acks, &event) {
            acks.answer(answers.ended.iter().map(|(key, _)| *key));
        }
        self.core.handle(event, now);
    }

    fn start_polls(&mut self) {
        let Context { listener, queue, .. } = &*self.shared.context;
        while let Some((room, mut max)) = self.core.room(queue) {
            for policy in &self.back_pressure {
                max = max.min(catch_sync(|| policy.grant(&room)).unwrap_or_else(|panic| {
                    tracing::error!(listener, queue, panic, "a back-pressure policy panicked");
                    self.core.rest_for(self.shared.plan.intake.error_backoff);
                    0
                }));
            }
            if max == 0 {
                return self.core.ask_again_in(ASK_AGAIN);
            }
            let mut request = self.core.begin_poll(&room, max);
            request.stop = self.stop_polls.child_token();
            self.calls.spawn(|calls| calls.poll(request));
        }
    }

    /// Returns the terms of [`Action::Close`], if that is among them.
    fn act(&mut self, actions: &mut Vec<Action>) -> Option<(Instant, usize)> {
        let (inbox, mut jobs, mut recalls) = (&self.shared.inbox, Vec::new(), Vec::new());
        let mut letters = Vec::new();
        for action in actions.drain(..) {
            match action {
                Action::Run { members, is_last_chance } => {
                    let started = self.sink.as_mut().and_then(|sink| sink.take_start(&members));
                    jobs.push(Job { queue: self.shared.clone(), members, is_last_chance, started });
                }
                Action::Recall(keys) => recalls.extend(keys),
                Action::Cancel(held) => held.lease.cancel(),
                Action::Settle(batch) => self.calls.spawn(|calls| calls.settle(batch)),
                Action::Renew(batch) => self.calls.spawn(|calls| calls.renew(batch)),
                Action::Copy(copies) => self.calls.spawn(|calls| calls.copy(copies)),
                Action::DeadLetter(letter) => letters.push(self.calls.clone().dead_letter(letter)),
                Action::CheckConnections(leases) => {
                    let ended = leases.into_iter().filter(|(_, held)| held.lease.is_disconnected());
                    ended.for_each(|(key, _)| inbox.post(Event::Disconnected(key)));
                }
                Action::ExpectDemand(messages) => {
                    if let Err(panic) =
                        catch_sync(|| self.calls.subscription.expect_demand(messages))
                    {
                        tracing::error!(
                            queue = self.shared.context.queue,
                            panic,
                            "the driver panicked"
                        );
                    }
                }
                Action::StopPolls => std::mem::take(&mut self.stop_polls).cancel(),
                Action::RequestSolo => {
                    let permit = self.solo_runs.clone().acquire_owned();
                    self.calls.spawn(async |calls| {
                        permit
                            .await
                            .into_iter()
                            .for_each(|it| calls.shared.inbox.post(Mail::SoloPermit(it)));
                    });
                }
                Action::EndSolo => self.solo_permit = None,
                Action::Offer(poll) => self.sink.iter().for_each(|sink| sink.offer(&poll)),
                Action::Over { key, is_finished } => {
                    self.sink.iter_mut().for_each(|sink| sink.end(key, is_finished))
                }
                Action::ProcessAck(key, held) => {
                    self.acks.iter_mut().for_each(|acks| acks.push(key, held.clone()))
                }
                Action::FlushProcessor => self.acks.iter_mut().for_each(AckAdapter::flush),
                Action::Report(notice) => log(&self.shared.context, notice),
                Action::Close { deadline, unsettled } => return Some((deadline, unsettled)),
            }
        }
        // In one task, so that they share a send and begin in the order in which they failed.
        if !letters.is_empty() {
            self.calls.spawn(|_| join_all(letters).map(drop));
        }
        // Before this turn's jobs, which the core has made in the knowledge of what it recalls.
        if !recalls.is_empty() {
            recalls.sort_unstable();
            let recalled = self.workers.recall(&self.shared, &recalls);
            recalled.into_iter().for_each(|job| inbox.post(Event::Unstarted(job.keys())));
        }
        self.workers.submit(&mut jobs);
        self.sink.iter_mut().for_each(SinkAdapter::end_turn);
        None
    }

    async fn close(&self, deadline: Instant, unsettled: usize) -> Result<()> {
        self.calls.closed.cancel();
        let closed = timeout_at(deadline, self.calls.subscription.close()).await;
        let Context { listener, queue, .. } = &*self.shared.context;
        tracing::info!(listener, queue, "stopped");

        let timed_out = |problem: String| Err(Error::new(ErrorKind::Timeout, problem));
        let result = match closed {
            _ if unsettled > 0 => timed_out(format!(
                "{unsettled} messages were not settled within acknowledgementShutdownTimeout, \
                 and return when their leases end"
            )),
            Err(_) => timed_out("the subscription did not close in time".to_owned()),
            Ok(closed) => closed,
        };
        result.map_err(self.calls.queue.endpoint.failed_to("cleanly stop listening to"))
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.calls.closed.cancel();
        self.shared.inbox.close();
        self.workers.close();
    }
}

fn log(Context { listener, queue, probe, .. }: &Context, notice: Notice) {
    match notice {
        Notice::ReceiveFailed(error) => {
            tracing::warn!(listener, queue, "cannot receive, and will try again: {error:#}");
        }
        Notice::ReceivingAgain => tracing::info!(listener, queue, "receiving again"),
        Notice::BudgetFull { setting } => {
            tracing::warn!(
                listener,
                queue,
                "handlers are idle, but receiving is paused at {setting}"
            );
        }
        Notice::LeaseLost(held, loss) => {
            let why = match loss {
                Loss::Expired => "it ran out before it could be renewed",
                Loss::Refused => "the broker refused to renew it",
                Loss::Disconnected => "it ended with its connection",
            };
            probe.count(Count::LostLeases, 1);
            let id = &held.id;
            tracing::warn!(
                listener,
                queue,
                id,
                "a lease was lost, so the message may be handled twice: {why}"
            );
        }
        Notice::RunsAlone { held, deliveries } => {
            let id = &held.id;
            tracing::warn!(
                listener,
                queue,
                id,
                deliveries,
                "a message keeps coming back, so it runs alone"
            );
        }
        Notice::KillerAcknowledged(held) => tracing::error!(
            listener,
            queue,
            id = held.id,
            "a message keeps killing the process, and is acknowledged because the mode is ALWAYS"
        ),
        Notice::HandlersOverdue => {
            tracing::warn!(
                listener,
                queue,
                "listenerShutdownTimeout has passed, so what still runs is cancelled"
            );
        }
    }
}
