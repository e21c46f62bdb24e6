//! When to poll, and what the polls so far have shown.

use std::ops::Range;
use std::time::Duration;

use cloudbridge_core::queue::Receive;
use tokio::time::Instant;

use super::{Action, Core, Notice, PollAnswer, Room, Timer};
use crate::Error;
use crate::support::backoff;

const WARN_AGAIN: Duration = Duration::from_secs(60);
/// A listener that is about to stop keeps its polls short, if it would have to wait them out or
/// needs their word that the queue is empty.
const DRAINING_WAIT: Duration = Duration::from_secs(1);
const DEMAND_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Polling {
    /// The polls that are out, and what they have asked for.
    pub(super) polls: usize,
    pub(super) messages: usize,
    /// What they have asked for beyond `messages`, as followers in runs.
    pub(super) followers: usize,
    pub(super) bytes: usize,
    pub(super) last_started: Instant,
    /// Whether the last poll brought messages.
    pub(super) is_busy: bool,
    pub(super) mean_size: usize,
    pub(super) run_length: usize,
    pub(super) flow: super::room::Flow,
    pub(super) error: Option<Error>,
    /// No poll starts before this: the pause after an error or an empty answer.
    resume_at: Instant,
    /// Nor before this, because a handler or a policy has asked for a rest.
    rest_until: Instant,
    ask_again_at: Instant,
    last_arrival: Instant,
    /// If the last poll was empty: from the start of the first such poll in a row to its own end.
    empty_polls: Option<Range<Instant>>,
    failures: u32,
    /// Their ids are used again, so that a broker can repeat an answer that got lost.
    failed_polls: Vec<u64>,
    /// When a full budget may be logged again.
    warn_at: Instant,
    /// How many callers wait for the queue to be empty.
    drainers: usize,
    /// What a driver that prefetches was last told.
    demand: usize,
    received_before_period: u64,
    numbers: u64,
}

impl Polling {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            polls: 0,
            messages: 0,
            followers: 0,
            bytes: 0,
            last_started: now,
            is_busy: false,
            mean_size: 1,
            run_length: 2,
            flow: super::room::Flow::new(now),
            error: None,
            resume_at: now,
            rest_until: now,
            ask_again_at: now,
            last_arrival: now,
            empty_polls: None,
            failures: 0,
            failed_polls: Vec::new(),
            warn_at: now,
            drainers: 0,
            demand: 0,
            received_before_period: 0,
            numbers: 0,
        }
    }

    /// For polls and batches.
    pub(super) fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub(super) fn set_draining(&mut self, is_draining: bool) {
        self.drainers = self.drainers.saturating_add_signed(if is_draining { 1 } else { -1 });
    }
}

impl Core {
    /// The room for a poll and the most that it may ask for, if one is to start now.
    pub(crate) fn room<'a>(&mut self, queue: &'a str) -> Option<(Room<'a>, usize)> {
        let polling = &self.polling;
        let is_resting = self.now < polling.resume_at.max(polling.rest_until);
        if self.is_halted() || is_resting || polling.failures > 0 && polling.polls > 0 {
            return None;
        }
        let room = self.measure_room(queue);
        let may_warn = room.is_starving() && self.polling.warn_at <= self.now;
        if let Some(setting) = self.full_budget().filter(|_| may_warn) {
            self.polling.warn_at = self.now + WARN_AGAIN;
            self.notify(Notice::BudgetFull { setting });
        }
        let max = room.free().min(room.granted_by(self.plan.intake.mode));
        (max > 0).then_some((room, max))
    }

    /// The application's policy has granted nothing. It is asked again after any event, or this long.
    pub(crate) fn ask_again_in(&mut self, time: Duration) {
        self.polling.ask_again_at = self.now + time;
    }

    pub(crate) fn rest_for(&mut self, time: Duration) {
        self.polling.rest_until = self.now + time;
    }

    pub(crate) fn begin_poll(&mut self, room: &Room<'_>, max: usize) -> Receive {
        let (capabilities, polling) = (&self.plan.capabilities, &mut self.polling);
        let is_prompt = capabilities.interruptible_receive && capabilities.exact_stats;
        let longest =
            if polling.drainers > 0 && !is_prompt { DRAINING_WAIT } else { Duration::MAX };
        let mut request = Receive::new(max, self.plan.intake.poll_wait.min(longest));
        room.shape(&mut request);
        request.poll_id = polling.failed_polls.pop().unwrap_or_else(|| polling.next_number());
        polling.polls += 1;
        polling.messages += heads(&request);
        polling.followers += request.max - heads(&request);
        polling.bytes += request.max_bytes;
        polling.last_started = self.now;
        request
    }

    /// When time alone can let a poll start.
    pub(super) fn next_poll_at(&self) -> Option<Instant> {
        let polling = &self.polling;
        let patience_ends = polling.last_started + self.plan.intake.max_delay_between_polls;
        let times =
            [polling.resume_at.max(polling.rest_until), polling.ask_again_at, patience_ends];
        times.into_iter().filter(|at| *at > self.now && !self.is_halted()).min()
    }

    pub(super) fn end_poll(&mut self, PollAnswer { request, asked_at, arrivals }: PollAnswer) {
        let (now, polling) = (self.now, &mut self.polling);
        polling.polls -= 1;
        polling.messages -= heads(&request);
        polling.followers -= request.max - heads(&request);
        polling.bytes -= request.max_bytes;
        polling.is_busy = arrivals.as_ref().is_ok_and(|arrivals| !arrivals.is_empty());
        let arrivals = match arrivals {
            Ok(arrivals) => arrivals,
            Err(error) => return self.poll_failed(request.poll_id, error),
        };

        let since = polling.empty_polls.take().map_or(asked_at, |polls| polls.start);
        (polling.empty_polls, polling.error) = (arrivals.is_empty().then_some(since..now), None);
        // A long poll that came back empty has done its waiting at the broker. One that lost its
        // messages to another of ours does not show that the queue is idle.
        let is_idle = arrivals.is_empty() && polling.last_arrival <= asked_at;
        let backoff = self.plan.intake.idle_backoff.max(Duration::from_millis(1));
        let was_stopped = request.stop.is_cancelled();
        polling.resume_at = if is_idle && !was_stopped { asked_at + backoff } else { asked_at };
        if std::mem::take(&mut polling.failures) > 0 {
            self.notify(Notice::ReceivingAgain);
        }
        self.suspects.are_about = false;
        if !arrivals.is_empty() {
            let (count, before) = (arrivals.len(), self.entries.bytes);
            self.polling.last_arrival = now;
            let lanes = self.admit(arrivals);
            if request.max_groups <= request.max {
                self.observe_runs(&request, count, lanes);
            }
            // A flow that has doubled need not wait for the end of the period.
            if self.plan.capabilities.prefetches && self.demand() >= self.polling.demand * 2 {
                self.polling.demand = self.demand();
                self.actions.push(Action::ExpectDemand(self.polling.demand));
            }
            self.polling.mean_size = (self.entries.bytes.saturating_sub(before) / count).max(1);
        }
    }

    fn poll_failed(&mut self, id: u64, error: Error) {
        let (intake, polling) = (&self.plan.intake, &mut self.polling);
        // A broker that refuses a poll may be refusing its id.
        polling.failed_polls.extend(error.is_retryable().then_some(id));
        (polling.error, polling.empty_polls) = (Some(error.clone()), None);
        // Parallel polls fail together, and that is one failure.
        if polling.resume_at <= self.now || polling.failures == 0 {
            polling.failures = polling.failures.saturating_add(1);
            let pause = backoff(intake.error_backoff, intake.max_error_backoff, polling.failures);
            polling.resume_at = self.now + pause;
            self.notify(Notice::ReceiveFailed(error));
        }
    }

    /// Whether polls have found nothing for long enough, since our own settlements could bring
    /// anything back.
    pub(super) fn is_quiet(&self) -> bool {
        self.polling.empty_polls.as_ref().is_some_and(|polls| {
            let since = polls.start.max(self.outbox.effective_at.unwrap_or(polls.start));
            since + self.plan.limits().quiet_time <= polls.end
        })
    }

    /// The next period is taken to be like this one.
    fn demand(&self) -> usize {
        let received = self.totals.received - self.polling.received_before_period;
        if self.is_halted() { 0 } else { received as usize + self.polling.messages }
    }

    pub(super) fn tell_demand(&mut self) {
        (self.polling.demand, self.polling.received_before_period) =
            (self.demand(), self.totals.received);
        self.actions.push(Action::ExpectDemand(self.polling.demand));
        self.start_timer(self.now + DEMAND_PERIOD, Timer::Demand);
    }
}

/// The most messages of a poll that can start at once.
fn heads(request: &Receive) -> usize {
    request.max.min(request.max_groups)
}
