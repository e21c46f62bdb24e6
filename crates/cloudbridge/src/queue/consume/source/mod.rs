//! The source stage: polls for as much as there is room for.

mod admit;
mod back_pressure;
mod flow;
mod room;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use cloudbridge_core::queue::{Receive, Received};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

pub use self::back_pressure::BackPressure;
use self::room::Polling;
pub use self::room::Room;
pub(crate) use self::room::full_budget;
use super::Work;
use super::pipeline::Pipeline;
use crate::handler::Context;
use crate::telemetry::Count;
use crate::{CancellationToken, Result, support};

/// How soon a policy of the user's that granted nothing is asked again.
const ASK_AGAIN: Duration = Duration::from_millis(100);

const WARN_AGAIN: Duration = Duration::from_secs(60);
/// A listener that is about to stop keeps its polls short, if it would have to wait them out or
/// needs their word that the queue is empty.
const DRAINING_WAIT: Duration = Duration::from_secs(1);

/// Polls until `intake` is cancelled. What the last polls return is given back, unless the listener
/// is resumed before that.
pub(crate) async fn run(pipeline: Arc<Pipeline>, intake: CancellationToken) {
    // Bounded by the ledger, like everything that holds work.
    let (to_sink, received) = mpsc::unbounded_channel();
    tokio::spawn(dispatch(pipeline.clone(), received));

    let now = Instant::now();
    let mut source = Source {
        pipeline: &pipeline,
        intake,
        polling: Polling::new(now),
        resume_at: now,
        last_arrival: now,
        warn_at: now,
        failures: 0,
        failed_polls: Vec::new(),
    };
    let mut polls = FuturesUnordered::new();
    let mut timer = pin!(sleep_until(now));
    loop {
        // A halt and a resume both write to the ledger.
        let changed = pipeline.ledger().changed();
        if source.intake.is_cancelled() {
            let Some(latest) = pipeline.latest_intake(!polls.is_empty()) else { return };
            source.intake = latest;
        }
        let look_again = loop {
            match source.next_poll() {
                Ok(request) => polls.push(poll(&pipeline, request)),
                Err(look_again) => break look_again,
            }
        };
        if timer.deadline() != look_again {
            timer.as_mut().reset(look_again);
        }
        tokio::select! {
            biased;
            Some(answer) = polls.next() => {
                let works = source.accept(answer);
                if !works.is_empty() {
                    // If the dispatcher is gone with its runtime, the work is dropped and so given back.
                    to_sink.send(works).ok();
                }
            }
            () = changed => {}
            () = &mut timer => {}
        }
    }
}

async fn dispatch(pipeline: Arc<Pipeline>, mut received: mpsc::UnboundedReceiver<Vec<Work>>) {
    while let Some(works) = received.recv().await {
        if let Err(panic) = support::catch(async { pipeline.sink.dispatch(works).await }).await {
            let Context { listener, queue, .. } = pipeline.context();
            tracing::error!(
                listener,
                queue,
                panic,
                "the sink panicked, and its messages are given back"
            );
            // They come straight back, so a sink that always panics would spin.
            tokio::time::sleep(pipeline.plan().intake.error_backoff).await;
        }
    }
}

struct Answer {
    request: Receive,
    asked_at: Instant,
    received: Result<Vec<Received>>,
}

async fn poll(pipeline: &Pipeline, request: Receive) -> Answer {
    let asked_at = Instant::now();
    let received = pipeline.broker.subscription.receive(request.clone()).await;
    match &received {
        Ok(received) => pipeline.context().probe.count(Count::Consumed, received.len()),
        Err(error) => Box::pin(pipeline.queue.endpoint.restore_after(error)).await,
    }
    Answer { request, asked_at, received }
}

struct Source<'a> {
    pipeline: &'a Arc<Pipeline>,
    intake: CancellationToken,
    polling: Polling,
    /// No poll starts before this: the pause after an error or an empty answer.
    resume_at: Instant,
    /// When a poll last brought messages.
    last_arrival: Instant,
    /// When a full budget may be logged again.
    warn_at: Instant,
    failures: u32,
    /// Their ids are used again, so that a broker can repeat an answer that got lost.
    failed_polls: Vec<u64>,
}

impl Source<'_> {
    /// The poll to start now, or else when to look again if nothing changes.
    fn next_poll(&mut self) -> Result<Receive, Instant> {
        let (pipeline, now) = (self.pipeline, Instant::now());
        let plan = &pipeline.plan().intake;
        let patience_ends = self.polling.last_started + plan.max_delay_between_polls;
        let much_later = self.polling.last_started + clock::FOREVER;
        if self.intake.is_cancelled() {
            return Err(much_later);
        }
        if now < self.resume_at {
            return Err(self.resume_at);
        }
        if self.failures > 0 && self.polling.polls > 0 {
            return Err(much_later);
        }

        let (room, rest_until, full_budget) = pipeline.ledger().read(|book| {
            self.polling.observe_flow(&pipeline.plan().intake, book, now);
            let room = Room::measure(pipeline.context(), pipeline.plan(), book, &self.polling, now);
            (room, book.rest_until, full_budget(plan, book))
        });
        if let Some(rest_until) = rest_until.filter(|end| now < *end) {
            return Err(rest_until);
        }
        if let Some(setting) = full_budget.filter(|_| room.is_starving() && now >= self.warn_at) {
            let Context { listener, queue, .. } = pipeline.context();
            tracing::warn!(
                listener,
                queue,
                "handlers are idle, but receiving is paused at {setting}"
            );
            self.warn_at = now + WARN_AGAIN;
        }
        if room.needs_flush {
            pipeline.acks.flush();
        }
        let mut max = room.free().min(plan.mode.grant(&room));
        if max == 0 {
            return Err(if now < patience_ends { patience_ends } else { much_later });
        }
        for policy in &pipeline.back_pressure {
            max = max.min(support::catch_sync(|| policy.grant(&room)).unwrap_or_else(|panic| {
                let Context { listener, queue, .. } = pipeline.context();
                tracing::error!(listener, queue, panic, "a back-pressure policy panicked");
                self.resume_at = clock::after(plan.error_backoff);
                0
            }));
        }
        if max == 0 {
            return Err(now + ASK_AGAIN);
        }

        let is_draining = pipeline.ledger().read(|book| book.drainers > 0);
        let capabilities = &pipeline.plan().capabilities;
        let is_brief =
            is_draining && !(capabilities.interruptible_receive && capabilities.exact_stats);
        let wait = if is_brief { plan.poll_wait.min(DRAINING_WAIT) } else { plan.poll_wait };
        let mut request = Receive::new(max, wait);
        request.max_per_group = room.max_per_group;
        request.max_bytes = room.bytes_for(max);
        request.stop = self.intake.child_token();
        request.poll_id = self.failed_polls.pop().unwrap_or_else(|| pipeline.next_numbers(1));
        self.polling.begin(&request, now);
        Ok(request)
    }

    fn accept(&mut self, answer: Answer) -> Vec<Work> {
        let (pipeline, plan) = (self.pipeline, &self.pipeline.plan().intake);
        let Context { listener, queue, .. } = pipeline.context();
        self.polling.end(&answer.request, answer.received.as_deref().unwrap_or_default());
        let received = match answer.received {
            Ok(received) => received,
            Err(error) => {
                // Parallel polls fail together, and that is one failure.
                if Instant::now() >= self.resume_at || self.failures == 0 {
                    self.failures = self.failures.saturating_add(1);
                    self.resume_at = clock::after(support::backoff(
                        plan.error_backoff,
                        plan.max_error_backoff,
                        self.failures,
                    ));
                    tracing::warn!(
                        listener,
                        queue,
                        "cannot receive, and will try again: {error:#}"
                    );
                }
                // A broker that refuses a poll may be refusing its id.
                self.failed_polls.extend(error.is_retryable().then_some(answer.request.poll_id));
                pipeline
                    .ledger()
                    .write(|book| (book.receive_error, book.empty_polls) = (Some(error), None));
                return Vec::new();
            }
        };

        if std::mem::take(&mut self.failures) > 0 {
            tracing::info!(listener, queue, "receiving again");
        }
        pipeline.ledger().write(|book| {
            let since = book.empty_polls.take().map_or(answer.asked_at, |polls| polls.start);
            book.empty_polls = received.is_empty().then(|| since..Instant::now());
            book.receive_error = None;
        });
        if !received.is_empty() {
            self.last_arrival = Instant::now();
        }
        // A long poll that came back empty has done its waiting at the broker. One that lost its
        // messages to another of ours does not show that the queue is idle.
        let pause = if received.is_empty() && self.last_arrival <= answer.asked_at {
            plan.idle_backoff.max(Duration::from_millis(1))
        } else {
            Duration::ZERO
        };
        self.resume_at = answer.asked_at + pause;
        admit::admit(pipeline, &self.intake, received)
    }
}
