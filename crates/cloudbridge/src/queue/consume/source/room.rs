//! How much more a pipeline can take.

use std::time::Duration;

use cloudbridge_core::queue::{Receive, Received};
use tokio::time::Instant;

use super::flow::Flow;
use crate::handler::{BackPressureMode, Context, Totals};
use crate::queue::consume::ledger::{Book, Stage};
use crate::queue::consume::plan::{IntakePlan, Plan};

/// The buffer holds what the handlers will start within this time.
const LOOK_AHEAD: Duration = Duration::from_secs(1);
/// Receiving pauses while this many outcomes wait for the broker, or twice the ack threshold.
const MAX_SETTLING: usize = 4096;

/// A poll gives one group's followers at most this part of the room that is left for followers.
const GROUP_SHARES: usize = 16;

/// The polls that are out, and what the last ones brought.
pub(super) struct Polling {
    pub(super) polls: usize,
    pub(super) last_started: Instant,
    messages: usize,
    bytes: usize,
    is_busy: bool,
    mean_size: usize,
    flow: Flow,
}

impl Polling {
    pub(super) fn new(now: Instant) -> Self {
        let (last_started, flow) = (now, Flow::new(now));
        Self { polls: 0, last_started, messages: 0, bytes: 0, is_busy: false, mean_size: 0, flow }
    }

    pub(super) fn observe_flow(&mut self, plan: &IntakePlan, book: &Book, now: Instant) {
        self.flow.observe(book.totals.received.saturating_sub(in_flight(plan, book) as u64), now);
    }

    pub(super) fn begin(&mut self, request: &Receive, now: Instant) {
        self.polls += 1;
        self.messages += request.max;
        self.bytes += request.max_bytes;
        self.last_started = now;
    }

    pub(super) fn end(&mut self, request: &Receive, received: &[Received]) {
        self.polls -= 1;
        self.messages -= request.max;
        self.bytes -= request.max_bytes;
        self.is_busy = !received.is_empty();
        let size = |received: &Received| crate::wire::size_once_unwrapped(&received.stored.message);
        let bytes: usize = received.iter().map(size).sum();
        self.mean_size = bytes.checked_div(received.len()).unwrap_or(self.mean_size);
    }
}

/// The state of one queue's listener before a poll, for a [`BackPressure`](crate::queue::consume::source::BackPressure).
#[derive(Clone, Debug)]
pub struct Room<'a> {
    queue: &'a str,
    /// For all further polls together.
    messages: usize,
    bytes: usize,
    largest_poll: usize,
    full_batch: usize,
    polls: usize,
    requested: usize,
    held: usize,
    totals: Totals,
    is_busy: bool,
    is_starving: bool,
    pub(super) max_polls: usize,
    pub(super) max_per_group: usize,
    /// `maxDelayBetweenPolls` has passed since the last poll began.
    pub(super) has_waited: bool,
    /// Only acknowledgements that wait for their batch stand in the way.
    pub(super) needs_flush: bool,
}

impl<'a> Room<'a> {
    pub(super) fn measure(
        context: &'a Context,
        plan: &Plan,
        book: &Book,
        polling: &Polling,
        now: Instant,
    ) -> Self {
        let intake = &plan.intake;
        let in_flight = in_flight(intake, book);
        let by_flow = polling.flow.capacity(plan.limits().max_receive_batch);
        let limit = limit(intake, book.pace, intake.queue_capacity.unwrap_or(by_flow));
        let mut messages = limit.saturating_sub(in_flight + polling.messages);

        // Not every driver can limit a poll's bytes, so the count is limited by the usual size too.
        let unheld = intake.max_bytes.saturating_sub(book.bytes());
        let bytes = unheld.saturating_sub(polling.bytes);
        let by_size = bytes.div_ceil(polling.mean_size.max(1));
        let full_batch = intake.full_batch(limit, plan.limits());
        let full_batch = full_batch.min(intake.max_bytes.div_ceil(polling.mean_size.max(1)));
        let settling = book.count(Stage::Settling);
        let too_many_settling = settling >= MAX_SETTLING.max(plan.acks.threshold * 2);
        let needs_flush = too_many_settling
            || settling > 0 && unheld.div_ceil(polling.mean_size.max(1)) < full_batch;
        messages = messages.min(by_size);
        if too_many_settling || book.is_isolating() || waiting(intake, book) >= intake.max_waiting {
            messages = 0;
        }

        Self {
            queue: &context.queue,
            messages,
            bytes,
            largest_poll: intake.per_poll.unwrap_or(plan.limits().max_receive_batch),
            full_batch,
            polls: polling.polls,
            requested: polling.messages,
            held: book.len(),
            totals: book.totals,
            is_busy: polling.is_busy,
            is_starving: book.count(Stage::Ready) + polling.messages + book.busy_slots
                < intake.concurrency,
            max_per_group: max_per_group(intake, book, polling.mean_size),
            max_polls: limit.div_ceil(full_batch),
            has_waited: now >= polling.last_started + intake.max_delay_between_polls,
            needs_flush,
        }
    }

    /// A poll's share of the bytes that are free.
    pub(super) fn bytes_for(&self, messages: usize) -> usize {
        (self.bytes / self.messages.max(1)).saturating_mul(messages).max(1)
    }

    /// The logical name of the queue.
    pub fn queue(&self) -> &str {
        self.queue
    }

    /// The most that the next poll can ask for.
    pub fn free(&self) -> usize {
        self.messages.min(self.largest_poll)
    }

    /// The size of a poll that is worth its request.
    pub fn full_batch(&self) -> usize {
        self.full_batch
    }

    /// How many polls are out.
    pub fn polls(&self) -> usize {
        self.polls
    }

    /// How many messages those polls have asked for.
    pub fn requested(&self) -> usize {
        self.requested
    }

    /// Messages that are received, and not yet acknowledged or given back.
    pub fn held(&self) -> usize {
        self.held
    }

    /// The counts since the listener started.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Whether the last poll brought messages.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether a handler slot is idle, with nothing buffered or asked for to fill it.
    pub fn is_starving(&self) -> bool {
        self.is_starving
    }
}

/// How many messages may be running or buffered.
fn limit(plan: &IntakePlan, pace: Option<Duration>, capacity: usize) -> usize {
    let running = plan.running_capacity();
    let buffer = match (plan.fixed_limit, pace) {
        (Some(fixed), _) => return fixed.min(running.saturating_add(capacity)),
        (None, None) => 0,
        (None, Some(pace)) => (running as f64 * LOOK_AHEAD.div_duration_f64(pace)) as usize,
    };
    let limit = running + buffer.min(capacity);
    match plan.mode {
        BackPressureMode::AlwaysPollMaxMessages => limit.max(plan.per_poll.unwrap_or(0)),
        _ => limit,
    }
}

/// A follower cannot fill an idle slot, so where we are free to, we count it as waiting instead.
/// Otherwise one long group would keep all others from being received.
fn followers_are_in_flight(plan: &IntakePlan) -> bool {
    plan.fixed_limit.is_some() || plan.batch.is_some()
}

/// Followers get half of each budget, in ever smaller shares, so that slow or failing groups always
/// leave room for the heads of others.
fn max_per_group(plan: &IntakePlan, book: &Book, mean_size: usize) -> usize {
    if followers_are_in_flight(plan) {
        return usize::MAX;
    }
    let by_count = (plan.max_waiting / 2).saturating_sub(waiting(plan, book));
    let by_size = (plan.max_bytes / 2).saturating_sub(book.bytes()) / mean_size.max(1);
    1 + by_count.min(by_size) / plan.concurrency.max(GROUP_SHARES)
}

/// The setting that keeps a listener from receiving, if one does.
pub(crate) fn full_budget(plan: &IntakePlan, book: &Book) -> Option<&'static str> {
    if waiting(plan, book) >= plan.max_waiting {
        return Some("maxWaitingMessages");
    }
    (book.bytes() >= plan.max_bytes).then_some("maxBufferedBytes")
}

pub(super) fn in_flight(plan: &IntakePlan, book: &Book) -> usize {
    let in_slots =
        if plan.fixed_limit.is_some() { 0 } else { book.busy_slots * plan.batch.unwrap_or(1) };
    let followers = if followers_are_in_flight(plan) { book.count(Stage::Behind) } else { 0 };
    book.count(Stage::Ready) + followers + book.count(Stage::Active).max(in_slots)
}

/// What counts against `maxWaitingMessages`.
fn waiting(plan: &IntakePlan, book: &Book) -> usize {
    book.count(Stage::Parked)
        + if followers_are_in_flight(plan) { 0 } else { book.count(Stage::Behind) }
}
