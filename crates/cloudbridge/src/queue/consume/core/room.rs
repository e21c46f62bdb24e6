//! How much more the listener can take.

use std::time::Duration;

use cloudbridge_core::queue::Receive;
use tokio::time::Instant;

use super::Core;
use super::entries::Stage;
use super::runs::Runs;
use crate::handler::{BackPressureMode, Totals};

/// The buffer holds what the handlers will start within this time.
const LOOK_AHEAD: Duration = Duration::from_secs(1);
/// Receiving pauses while this many outcomes wait for the broker, or twice the ack threshold.
const MAX_SETTLING: usize = 4096;
/// A poll gives one group's followers at most this part of the room that is left for followers.
const GROUP_SHARES: usize = 16;
/// The buffer's capacity, where the user has set none and the flow asks for no more.
const USUAL_CAPACITY: usize = 100;
/// A buffer that lasts this long keeps the handlers busy through a poll, and hoards next to nothing.
const FLOW_PERIOD: Duration = Duration::from_millis(50);

/// The state of one queue's listener before a poll, for a [`BackPressure`](crate::listener::BackPressure).
#[derive(Clone, Debug)]
pub struct Room<'a> {
    queue: &'a str,
    /// For all further polls together, and apart from the followers in `runs`.
    messages: usize,
    runs: Option<Runs>,
    bytes: usize,
    largest_poll: usize,
    full_batch: usize,
    polls: usize,
    max_polls: usize,
    requested: usize,
    held: usize,
    totals: Totals,
    is_busy: bool,
    is_starving: bool,
    /// `maxDelayBetweenPolls` has passed since the last poll began.
    has_waited: bool,
    max_per_group: usize,
}

impl Room<'_> {
    pub(crate) fn granted_by(&self, mode: BackPressureMode) -> usize {
        use BackPressureMode::{AlwaysPollMaxMessages, FixedHighThroughput};
        let in_parallel = self.is_busy || mode == FixedHighThroughput;
        let has_batch = self.free() >= self.full_batch;
        match mode {
            _ if self.polls >= if in_parallel { self.max_polls } else { 1 } => 0,
            AlwaysPollMaxMessages | FixedHighThroughput if has_batch => self.full_batch,
            AlwaysPollMaxMessages => 0,
            _ if has_batch || self.is_starving || self.has_waited => self.free(),
            _ => 0,
        }
    }

    /// Gives a poll its share of the bytes that are free, and its limits on groups.
    pub(super) fn shape(&self, request: &mut Receive) {
        request.max_bytes = (self.bytes / self.all().max(1)).saturating_mul(request.max).max(1);
        request.max_per_group = self.max_per_group;
        if let Some(runs) = self.runs {
            runs.shape(request, self.messages);
        }
    }

    fn all(&self) -> usize {
        let followers = |runs: Runs| runs.followers.min(self.messages * (runs.length - 1));
        self.messages + self.runs.map_or(0, followers)
    }

    /// The logical name of the queue.
    pub fn queue(&self) -> &str {
        self.queue
    }

    /// The most that the next poll can ask for.
    pub fn free(&self) -> usize {
        self.all().min(self.largest_poll)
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

/// How many messages have lately left the handlers in a [`FLOW_PERIOD`]. What polls bring would not
/// do: filling the buffer would count as a reason to grow it.
pub(super) struct Flow {
    since: Instant,
    passed_before: u64,
    pub(super) last: usize,
}

impl Flow {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: now, passed_before: 0, last: 0 }
    }

    /// How many would pass in this time.
    pub(super) fn within(&self, time: Duration) -> usize {
        (self.last as f64 * time.div_duration_f64(FLOW_PERIOD)) as usize
    }

    /// `passed` counts from the listener's start.
    fn observe(&mut self, passed: u64, now: Instant) {
        let elapsed = now - self.since;
        let lately = passed.saturating_sub(self.passed_before);
        // A flow that rises need not wait for the end of the period.
        self.last = self.last.max(lately as usize);
        if elapsed >= FLOW_PERIOD {
            let last = lately as f64 * FLOW_PERIOD.div_duration_f64(elapsed);
            *self = Self { since: now, passed_before: passed, last: last as usize };
        }
    }
}

impl Core {
    pub(super) fn measure_room<'a>(&mut self, queue: &'a str) -> Room<'a> {
        let in_flight = self.in_flight();
        self.polling.flow.observe(self.totals.received.saturating_sub(in_flight as u64), self.now);
        let (intake, polling, limit) = (&self.plan.intake, &self.polling, self.limit());

        // Not every driver can limit a poll's bytes, so the count is limited by the usual size too.
        let bytes = intake.max_bytes.saturating_sub(self.entries.bytes + polling.bytes);
        let mut messages = limit
            .saturating_sub(in_flight + polling.messages)
            .min(bytes.div_ceil(polling.mean_size));
        let mut full_batch = self.full_batch(limit);
        if self.suspects.are_about {
            (messages, full_batch) = (messages.min(usize::from(polling.polls == 0)), 1);
        }
        if self.settles_too_many()
            || self.suspects.stop_polls()
            || self.waiting() >= intake.max_waiting
        {
            messages = 0;
        }
        let supply = self.entries.count(Stage::Ready) + self.jobs + polling.messages;
        let max_per_group = self.max_per_group();
        Room {
            queue,
            messages,
            runs: self.runs(max_per_group).filter(|_| !self.suspects.are_about),
            bytes,
            largest_poll: intake.per_poll.unwrap_or(self.plan.limits().max_receive_batch),
            full_batch,
            polls: polling.polls,
            max_polls: if self.polls_in_turn() { 1 } else { limit.div_ceil(full_batch) },
            requested: polling.messages + polling.followers,
            held: self.entries.len() - self.entries.count(Stage::Done),
            totals: self.totals,
            is_busy: polling.is_busy,
            is_starving: supply < intake.concurrency,
            has_waited: self.now >= polling.last_started + intake.max_delay_between_polls,
            max_per_group,
        }
    }

    /// How many messages may be running or buffered.
    fn limit(&self) -> usize {
        let (intake, running) = (&self.plan.intake, self.plan.intake.running_capacity());
        // At most two polls' worth: one on its way, while the handlers work on the other.
        let two_polls = self.plan.limits().max_receive_batch.saturating_mul(2);
        let by_flow = self.polling.flow.last.min(two_polls).max(USUAL_CAPACITY);
        let capacity = intake.queue_capacity.unwrap_or(by_flow);
        let buffer = match (intake.fixed_limit, self.pace) {
            (Some(fixed), _) => return fixed.min(running.saturating_add(capacity)),
            (None, None) => 0,
            (None, Some(pace)) => (running as f64 * LOOK_AHEAD.div_duration_f64(pace)) as usize,
        };
        let limit = running + buffer.min(capacity);
        match intake.mode {
            BackPressureMode::AlwaysPollMaxMessages => limit.max(intake.per_poll.unwrap_or(0)),
            _ => limit,
        }
    }

    /// The answers to parallel polls can overtake each other. Where the broker locks no group, that
    /// would break a group's order. And a lone handler is better served by the queue's order, where
    /// one poll can fill its buffer.
    fn polls_in_turn(&self) -> bool {
        let intake = &self.plan.intake;
        let is_lone = intake.concurrency == 1
            && intake.mode != BackPressureMode::FixedHighThroughput
            && self.plan.limits().max_receive_batch >= USUAL_CAPACITY;
        self.plan.capabilities.single_consumer || is_lone
    }

    fn full_batch(&self, limit: usize) -> usize {
        let intake = &self.plan.intake;
        intake
            .full_batch(limit, self.plan.limits())
            .min(intake.max_bytes.div_ceil(self.polling.mean_size))
    }

    fn settles_too_many(&self) -> bool {
        self.entries.count(Stage::Settling) >= MAX_SETTLING.max(self.plan.acks.threshold * 2)
    }

    /// Whether acknowledgements that wait for their batch keep a poll from starting.
    pub(super) fn is_short_of_room(&self) -> bool {
        let unheld = self.plan.intake.max_bytes.saturating_sub(self.entries.bytes);
        self.settles_too_many()
            || unheld.div_ceil(self.polling.mean_size) < self.full_batch(self.limit())
    }

    /// A follower cannot fill an idle slot, so where we are free to, we count it as waiting instead.
    /// Otherwise one long group would keep all others from being received.
    fn followers_are_in_flight(&self) -> bool {
        let intake = &self.plan.intake;
        (intake.fixed_limit.is_some() || intake.batch.is_some())
            && !self.plan.capabilities.single_consumer
    }

    /// Followers get half of each budget, in ever smaller shares, so that slow or failing groups always
    /// leave room for the heads of others.
    fn max_per_group(&self) -> usize {
        let intake = &self.plan.intake;
        if self.followers_are_in_flight() || self.plan.capabilities.single_consumer {
            return usize::MAX;
        }
        let by_count = (intake.max_waiting / 2).saturating_sub(self.parked() + self.followers());
        let by_size =
            (intake.max_bytes / 2).saturating_sub(self.entries.bytes) / self.polling.mean_size;
        1 + by_count.min(by_size) / intake.concurrency.max(GROUP_SHARES)
    }

    /// The setting that keeps a listener from receiving, if one does.
    pub(super) fn full_budget(&self) -> Option<&'static str> {
        if self.waiting() >= self.plan.intake.max_waiting {
            return Some("maxWaitingMessages");
        }
        (self.entries.bytes >= self.plan.intake.max_bytes).then_some("maxBufferedBytes")
    }

    /// Messages behind another of their group that is making progress.
    pub(super) fn followers(&self) -> usize {
        self.entries.count(Stage::Behind).saturating_sub(self.lanes.blocked)
    }

    /// Messages that wait in the process, and those behind them.
    pub(super) fn parked(&self) -> usize {
        self.entries.count(Stage::Waiting) + self.entries.count(Stage::Behind) - self.followers()
    }

    pub(super) fn in_flight(&self) -> usize {
        let (intake, count) = (&self.plan.intake, |stage| self.entries.count(stage));
        // A part of a batch takes a whole slot.
        let in_slots =
            if intake.fixed_limit.is_some() { 0 } else { self.jobs * intake.batch.unwrap_or(1) };
        let followers = if self.followers_are_in_flight() { self.followers() } else { 0 };
        let ending = count(Stage::DeadLettering) + count(Stage::Confirming);
        count(Stage::Ready) + followers + count(Stage::Dispatched).max(in_slots) + ending
    }

    /// What counts against `maxWaitingMessages`.
    pub(super) fn waiting(&self) -> usize {
        if self.plan.capabilities.single_consumer {
            // The way to other groups is past these, and the driver's prefetch bounds them.
            return self.entries.count(Stage::Waiting);
        }
        // Runs have a limit of their own, and are cut when their group stops.
        let are_elsewhere = self.followers_are_in_flight() || self.plan.takes_runs;
        self.parked() + if are_elsewhere { 0 } else { self.followers() }
    }
}
