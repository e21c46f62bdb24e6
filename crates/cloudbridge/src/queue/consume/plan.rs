//! Turns a listener's settings into decisions for one queue, and refuses what cannot work there.

use std::time::Duration;

use cloudbridge_core::{Capabilities, Limits};
use humantime::format_duration;

use super::core::LINGER;
use crate::config::DurationSetting;
use crate::handler::{
    AckMode, AckOrdering, BackPressureMode, Exhaustion, FifoBatchGrouping, ListenerSettings, Needs,
    OnExhausted,
};
use crate::queue::Messaging;
use crate::queue::options::Parts;
use crate::{Error, ErrorKind, Result};

const DEFAULT_BATCH: usize = 10;
const DEFAULT_MAX_WAITING: usize = 1000;
pub(crate) const DEFAULT_MAX_DELIVERIES: u32 = 20;

pub(crate) struct Plan {
    pub(crate) capabilities: Capabilities,
    pub(crate) intake: IntakePlan,
    pub(crate) acks: AckPlan,
    pub(crate) retries: RetryPlan,
    pub(crate) ordered: bool,
    pub(crate) has_sink: bool,
    /// While messages flow quickly, polls take long runs of each group. No setting may be in the way.
    pub(crate) takes_runs: bool,
    pub(crate) batch_grouping: FifoBatchGrouping,
    pub(crate) visibility: Option<Duration>,
    pub(crate) handler_timeout: Option<Duration>,
    pub(crate) handlers_shutdown: Duration,
    pub(crate) acks_shutdown: Duration,
    pub(crate) auto_startup: bool,
    /// Settings that work, but not as their author may think.
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct IntakePlan {
    pub(crate) mode: BackPressureMode,
    pub(crate) concurrency: usize,
    /// Messages in one call, for a batch handler.
    pub(crate) batch: Option<usize>,
    /// `maxConcurrentMessages`. Without it the buffer adapts.
    pub(crate) fixed_limit: Option<usize>,
    pub(crate) per_poll: Option<usize>,
    pub(crate) queue_capacity: Option<usize>,
    pub(crate) max_waiting: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_delay_between_polls: Duration,
    pub(crate) poll_wait: Duration,
    pub(crate) idle_backoff: Duration,
    pub(crate) error_backoff: Duration,
    pub(crate) max_error_backoff: Duration,
}

pub(crate) struct AckPlan {
    pub(crate) mode: AckMode,
    pub(crate) interval: Duration,
    pub(crate) threshold: usize,
    pub(crate) ordering: AckOrdering,
    /// A message is done only once the broker has removed it.
    pub(crate) immediate: bool,
    /// The application, or these settings, decide when acknowledgements leave. Otherwise the core does.
    pub(crate) has_processor: bool,
}

pub(crate) struct RetryPlan {
    pub(crate) max_attempts: u32,
    /// After this many deliveries with no outcome, a message is a suspect and runs alone.
    pub(crate) shared_deliveries: u32,
    /// After this many more, each a solo run, it is dead-lettered.
    pub(crate) solo_runs: u32,
    /// The same for a mark in a copy, which a crash just before its run can leave too.
    pub(crate) solo_runs_by_copy: u32,
    pub(crate) exhaustion: Exhaustion,
    /// The broker can hide a message for its retries, and its own limit leaves room for them.
    pub(crate) by_release: bool,
    /// The engine can send a message to the back of its queue, to carry its attempts.
    pub(crate) may_copy: bool,
}

/// All that a plan is made from. `settings` includes the defaults.
pub(crate) struct PlanInputs<'a> {
    pub(crate) settings: &'a ListenerSettings,
    pub(crate) parts: &'a Parts,
    pub(crate) needs: &'a Needs,
    pub(crate) messaging: &'a Messaging,
    pub(crate) max_attempts: u32,
}

impl Plan {
    pub(crate) fn new(inputs: &PlanInputs<'_>, capabilities: &Capabilities) -> Result<Self> {
        let (settings, limits) = (inputs.settings, &capabilities.limits);
        let ordered = capabilities.ordering.is_supported();
        let visibility = settings.message_visibility.map(|written| written.0);
        let handler_timeout = settings.handler_timeout.map(|written| written.0);
        let mut warnings = Vec::new();

        if visibility > Some(limits.max_lease) {
            let longest = format_duration(limits.max_lease);
            return refuse(format!(
                "messageVisibility is above the longest lease here, {longest}; lower it (leases \
                 are renewed, so it need not cover the handler's time)"
            ));
        }
        if visibility.is_some_and(|lease| lease < limits.min_lease) {
            let shortest = format_duration(limits.min_lease);
            warnings.push(format!("messageVisibility is raised to {shortest}, the shortest here"));
        }
        let visibility = visibility.map(|lease| lease.max(limits.min_lease));
        if let Some(max_hold) = limits.max_hold.filter(|longest| handler_timeout > Some(*longest)) {
            warnings.push(format!(
                "handlerTimeout is above {}, after which the broker takes a message back",
                format_duration(max_hold)
            ));
        }
        let intake = IntakePlan::new(inputs, limits, &mut warnings)?;
        if !capabilities.interruptible_receive
            && intake.poll_wait > time(settings.listener_shutdown_timeout)
        {
            warnings.push(
                "a poll waits longer than listenerShutdownTimeout, so what it brings during a \
                 shutdown stays hidden until its lease ends; lower pollTimeout"
                    .to_owned(),
            );
        }
        let sizes = [settings.max_waiting_messages, intake.queue_capacity, intake.fixed_limit];
        let takes_runs = capabilities.limits_groups
            && sizes.into_iter().chain([intake.per_poll]).all(|size| size.is_none())
            && intake.mode == BackPressureMode::default()
            && settings.acknowledgement_mode != Some(AckMode::Manual)
            && inputs.parts.sink.is_none();
        let mut plan = Self {
            takes_runs,
            intake,
            acks: AckPlan::new(inputs, limits, ordered)?,
            retries: RetryPlan::new(inputs, capabilities, &mut warnings)?,
            capabilities: capabilities.clone(),
            ordered,
            has_sink: inputs.parts.sink.is_some(),
            batch_grouping: settings.fifo_batch_grouping_strategy.unwrap_or_default(),
            visibility,
            handler_timeout,
            handlers_shutdown: time(settings.listener_shutdown_timeout),
            acks_shutdown: time(settings.acknowledgement_shutdown_timeout),
            auto_startup: settings.auto_startup.unwrap_or_default(),
            warnings,
        };
        // A shutdown gives back what was prefetched, and the next one might do so again.
        plan.forbid_prefetch_up_to(2);
        Ok(plan)
    }

    /// Adapts to what becomes of a message without attempts, which start-up finds out later.
    pub(crate) fn follow(&mut self, exhaustion: Exhaustion) {
        let retries = &mut self.retries;
        if retries.exhaustion != Exhaustion::Hold {
            retries.exhaustion = exhaustion;
        }
        if exhaustion == Exhaustion::LeaveToBroker && self.capabilities.single_consumer {
            retries.exhaustion = Exhaustion::Hold;
            self.warnings.push(
                "`deadLetter: none` leaves a failed message to the broker, which never gets it back \
                 from this ordered queue, so it holds its group; name a dead-letter queue"
                    .to_owned(),
            );
        } else if exhaustion == Exhaustion::LeaveToBroker {
            // The broker's count decides, so each retry is a delivery and a copy would begin it anew.
            retries.may_copy = false;
            retries.shared_deliveries = retries.shared_deliveries.max(retries.max_attempts);
            self.forbid_prefetch_up_to(self.retries.max_attempts);
        }
    }

    fn forbid_prefetch_up_to(&mut self, deliveries: u32) {
        if self.counted_limit().is_some_and(|limit| limit <= deliveries) {
            self.intake.queue_capacity = Some(0);
        }
    }

    /// The broker's own limit on deliveries, if giving a message back counts towards it.
    pub(crate) fn counted_limit(&self) -> Option<u32> {
        self.limits().delivery_limit.filter(|_| !self.capabilities.uncounted_release)
    }

    /// How often leases are looked at.
    pub(crate) fn lease_check(&self) -> Duration {
        (self.lease() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1))
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.capabilities.limits
    }

    pub(crate) fn lease(&self) -> Duration {
        self.visibility.unwrap_or(self.limits().default_lease)
    }
}

impl IntakePlan {
    fn new(inputs: &PlanInputs<'_>, limits: &Limits, warnings: &mut Vec<String>) -> Result<Self> {
        let PlanInputs { settings, messaging, needs, .. } = inputs;
        let (fixed_limit, per_poll) =
            (settings.max_concurrent_messages, settings.max_messages_per_poll);
        let mut concurrency = settings.concurrency.or(fixed_limit).unwrap_or(1);
        let workers = messaging.listener.worker_threads.into();
        if needs.blocks && concurrency > workers {
            warnings.push(format!(
                "the handler blocks, so only {workers} run at once, not {concurrency}; raise \
                 cloud.messaging.listener.workerThreads"
            ));
            concurrency = workers;
        }
        let largest = limits.max_receive_batch;
        if per_poll > Some(largest) {
            warnings.push(format!(
                "maxMessagesPerPoll is above {largest}, the most that one poll returns here"
            ));
        }
        let per_poll = per_poll.or(needs.batches.then_some(DEFAULT_BATCH));
        let per_poll =
            per_poll.map(|wanted| wanted.min(largest).min(fixed_limit.unwrap_or(largest)));

        let shared_wait = Duration::from_secs(messaging.receive_wait_seconds.into());
        let shared_wait = limits.default_receive_wait.unwrap_or(shared_wait);
        let poll_wait = settings.poll_timeout.map_or(shared_wait, |written| written.0);
        if settings.poll_timeout.is_some() && poll_wait > limits.max_receive_wait {
            let longest = format_duration(limits.max_receive_wait);
            warnings.push(format!(
                "pollTimeout is above {longest}, the longest that one poll waits here"
            ));
        }
        Ok(Self {
            mode: settings.back_pressure_mode.unwrap_or_default(),
            concurrency,
            batch: per_poll.filter(|_| needs.batches),
            fixed_limit,
            per_poll,
            queue_capacity: settings.queue_capacity,
            max_waiting: settings.max_waiting_messages.unwrap_or(DEFAULT_MAX_WAITING),
            max_bytes: settings.max_buffered_bytes.unwrap_or_default(),
            max_delay_between_polls: time(settings.max_delay_between_polls),
            poll_wait: poll_wait.min(limits.max_receive_wait),
            idle_backoff: Duration::from_millis(messaging.idle_backoff_ms.into()),
            error_backoff: time(settings.poll_error_backoff),
            max_error_backoff: time(settings.max_poll_error_backoff)
                .max(time(settings.poll_error_backoff)),
        })
    }

    /// How many messages the handlers can be running at once.
    pub(crate) fn running_capacity(&self) -> usize {
        self.concurrency.saturating_mul(self.batch.unwrap_or(1))
    }

    /// Whether a message that joins this many is received on a guess at the handlers' speed.
    pub(crate) fn is_ahead(&self, in_flight: usize) -> bool {
        let was_asked_for =
            self.fixed_limit.is_some() || self.mode == BackPressureMode::AlwaysPollMaxMessages;
        in_flight >= self.running_capacity() && !was_asked_for
    }

    /// A poll that is worth its request, when `limit` messages may be in flight. Half of a large
    /// limit, so that one poll is on its way while the handlers work on another.
    pub(crate) fn full_batch(&self, limit: usize, limits: &Limits) -> usize {
        let wanted = self.per_poll.unwrap_or(DEFAULT_BATCH.max(limit / 2));
        wanted.min(limits.max_receive_batch).min(limit).max(1)
    }
}

impl AckPlan {
    fn new(inputs: &PlanInputs<'_>, limits: &Limits, ordered: bool) -> Result<Self> {
        let settings = inputs.settings;
        let interval = settings.acknowledgement_interval.map(|written| written.0);
        let (interval, threshold) = match (interval, settings.acknowledgement_threshold) {
            (None, None) if ordered && inputs.parts.ack_processor.is_none() => (Duration::ZERO, 0),
            (None, None) => (LINGER, limits.max_settle_batch),
            (Some(Duration::ZERO), None) | (None, Some(0)) if ordered => (Duration::ZERO, 0),
            (interval, threshold) => {
                (interval.unwrap_or(Duration::from_secs(1)), threshold.unwrap_or(10))
            }
        };
        let immediate = interval.is_zero() && threshold == 0;
        let usual =
            if ordered && !immediate { AckOrdering::Ordered } else { AckOrdering::Parallel };
        let ordering = settings.acknowledgement_ordering.unwrap_or(usual);

        if ordering == AckOrdering::OrderedByGroup && !ordered {
            return refuse(
                "acknowledgementOrdering ORDERED_BY_GROUP needs an ordered queue; \
                 use ORDERED or PARALLEL",
            );
        }
        if ordered && interval.is_zero() && threshold > 1 {
            return refuse(
                "a group yields nothing until it is acknowledged, so acknowledgementThreshold \
                 might never be reached; set an acknowledgementInterval too",
            );
        }
        Ok(Self {
            mode: settings.acknowledgement_mode.unwrap_or_default(),
            interval,
            threshold,
            ordering,
            immediate,
            has_processor: inputs.parts.ack_processor.is_some()
                || ordering != AckOrdering::Parallel
                || !immediate && (interval, threshold) != (LINGER, limits.max_settle_batch),
        })
    }
}

impl RetryPlan {
    fn new(
        inputs: &PlanInputs<'_>,
        capabilities: &Capabilities,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (settings, max_attempts) = (inputs.settings, inputs.max_attempts);
        let (ordered, limits) = (capabilities.ordering.is_supported(), &capabilities.limits);
        let has_counts = capabilities.counts_deliveries || capabilities.counts_in_envelopes;
        let holds = settings.on_exhausted == Some(OnExhausted::Hold);
        if holds && !ordered {
            return refuse(
                "`onExhausted: hold` blocks a group, so it needs an ordered queue; \
                 remove it, or set `ordered: true`",
            );
        }
        if holds && settings.acknowledgement_mode == Some(AckMode::Always) {
            return refuse(
                "`onExhausted: hold` contradicts acknowledgementMode ALWAYS; remove one of them",
            );
        }

        // We must see the delivery after our last, to dead-letter it. But attempts come first, and
        // a broker that allows no more than those is left to deal with crashes itself.
        let broker_limit = limits.delivery_limit.unwrap_or(u32::MAX);
        let usual = DEFAULT_MAX_DELIVERIES.max(max_attempts.saturating_mul(2));
        let usual = usual.min(broker_limit.saturating_sub(1).max(max_attempts));
        let max_deliveries = settings.max_deliveries.unwrap_or(usual);
        // Half, but one delivery with no outcome is only a deploy, and some must be left to run alone.
        let shared_deliveries = (max_deliveries / 2)
            .max(2)
            .min(max_deliveries.min(broker_limit).saturating_sub(1))
            .max(1);
        if settings.max_deliveries.is_some() {
            if max_deliveries < max_attempts {
                return refuse(format!(
                    "maxDeliveries is {max_deliveries}, below maxAttempts, which is {max_attempts}; \
                 raise the one or lower the other"
                ));
            }
            if !has_counts {
                warnings.push(
                    "maxDeliveries has no effect, because the broker \
                 does not count deliveries here"
                        .to_owned(),
                );
            }
        }
        if settings.max_deliveries >= Some(broker_limit) {
            warnings.push(format!(
                "the broker dead-letters after {broker_limit} deliveries, before maxDeliveries can act"
            ));
        }
        if max_attempts > broker_limit {
            warnings.push(format!(
                "the queue's own redrive policy dead-letters after {broker_limit} deliveries, which \
                 would pre-empt maxAttempts ({max_attempts}) wherever a retry or a restart costs a \
                 delivery; raise the policy's limit"
            ));
        }

        let solo_runs = max_deliveries.saturating_sub(shared_deliveries).max(1);
        let broker_can = !limits.max_release_delay.is_zero() && max_attempts <= broker_limit;
        Ok(Self {
            max_attempts,
            shared_deliveries,
            solo_runs,
            solo_runs_by_copy: solo_runs.max(if settings.max_deliveries.is_some() { 1 } else { 3 }),
            exhaustion: if holds { Exhaustion::Hold } else { Exhaustion::DeadLetter },
            by_release: broker_can && !ordered,
            may_copy: !ordered && limits.max_headers > 0,
        })
    }

    pub(crate) fn max_deliveries(&self) -> u32 {
        self.shared_deliveries.saturating_add(self.solo_runs)
    }
}

pub(crate) fn time(setting: Option<DurationSetting>) -> Duration {
    setting.map_or(Duration::ZERO, |written| written.0)
}

pub(crate) fn refuse<T>(problem: impl Into<String>) -> Result<T> {
    Err(Error::new(ErrorKind::Config, problem))
}
