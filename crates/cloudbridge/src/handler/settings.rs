//! The listener settings that configuration and code share. Each is unset until a layer sets it.

use std::time::Duration;

use cloudbridge_envelope::UnknownUrnStrategy;
use serde::{Deserialize, Serialize};

use super::RetrySettings;
use crate::config::{DurationSetting, OutOfRange};

/// The most of any count of messages, so that sums of them cannot overflow.
const MAX_COUNT: usize = 1_000_000;

/// When a message is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum AckMode {
    /// When its handler succeeds.
    #[default]
    OnSuccess,
    /// When its handler ends, however it ends. There are no retries and no dead letters.
    Always,
    /// When the handler says so through its [`Ack`](crate::listener::Ack). Dropping that is a failure.
    Manual,
}

/// Which acknowledgement requests may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum AckOrdering {
    /// Any.
    Parallel,
    /// None.
    Ordered,
    /// Those that share no group. For ordered queues only.
    OrderedByGroup,
}

/// When to poll. Each mode is a [`BackPressure`](crate::listener::BackPressure) policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum BackPressureMode {
    /// One poll while the queue is empty, and several while it is not. It waits for room for a
    /// full batch, unless a handler slot is idle or `maxDelayBetweenPolls` has passed.
    #[default]
    Auto,
    /// The same, but it only ever asks for a full batch.
    AlwaysPollMaxMessages,
    /// Several polls at once, even while the queue is empty.
    FixedHighThroughput,
}

/// What a batch handler gets from an ordered queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum FifoBatchGrouping {
    /// One group in each batch.
    #[default]
    ProcessMessageGroupsInParallelBatches,
    /// All groups of a poll in one batch, each in order.
    ProcessMultipleGroupsInSameBatch,
}

/// What becomes of a message on an ordered queue that has used up its attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum OnExhausted {
    /// It is dead-lettered, and its group goes on.
    #[default]
    DeadLetter,
    /// It is retried for ever. Its group waits, and health says so.
    Hold,
}

macro_rules! settings {
    ($($name:ident: $kind:ty,)*) => {
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct ListenerSettings {
            $(pub(crate) $name: Option<$kind>,)*
            pub(crate) retry: RetrySettings,
        }

        impl ListenerSettings {
            fn each_or(&self, weaker: &Self) -> Self {
                Self { $($name: self.$name.or(weaker.$name),)* retry: self.retry.or(&weaker.retry) }
            }
        }
    };
}

settings! {
    concurrency: usize,
    max_concurrent_messages: usize,
    max_messages_per_poll: usize,
    max_delay_between_polls: DurationSetting,
    queue_capacity: usize,
    max_waiting_messages: usize,
    max_buffered_bytes: usize,
    back_pressure_mode: BackPressureMode,
    poll_timeout: DurationSetting,
    poll_error_backoff: DurationSetting,
    max_poll_error_backoff: DurationSetting,
    message_visibility: DurationSetting,
    handler_timeout: DurationSetting,
    max_deliveries: u32,
    on_exhausted: OnExhausted,
    on_unknown_urn: UnknownUrnStrategy,
    unknown_urn_delay: DurationSetting,
    fifo_batch_grouping_strategy: FifoBatchGrouping,
    acknowledgement_mode: AckMode,
    acknowledgement_interval: DurationSetting,
    acknowledgement_threshold: usize,
    acknowledgement_ordering: AckOrdering,
    listener_shutdown_timeout: DurationSetting,
    acknowledgement_shutdown_timeout: DurationSetting,
    auto_startup: bool,
}

impl ListenerSettings {
    /// The defaults that are the same on every queue. The plan works out the others.
    pub(crate) fn defaults() -> Self {
        let seconds = |seconds| Some(Duration::from_secs(seconds).into());
        Self {
            max_delay_between_polls: seconds(10),
            max_buffered_bytes: Some(32 << 20),
            back_pressure_mode: Some(BackPressureMode::default()),
            poll_error_backoff: seconds(1),
            max_poll_error_backoff: seconds(10),
            on_exhausted: Some(OnExhausted::default()),
            on_unknown_urn: Some(UnknownUrnStrategy::default()),
            unknown_urn_delay: seconds(5),
            fifo_batch_grouping_strategy: Some(FifoBatchGrouping::default()),
            acknowledgement_mode: Some(AckMode::default()),
            listener_shutdown_timeout: seconds(20),
            acknowledgement_shutdown_timeout: seconds(5),
            auto_startup: Some(true),
            retry: RetrySettings::defaults(),
            ..Self::default()
        }
    }

    /// These settings, with what they leave unset taken from `weaker`.
    pub(crate) fn or(&self, weaker: &Self) -> Self {
        let mut merged = self.each_or(weaker);
        // Either of the two implies the other, so a weaker layer may not contradict this one.
        if let (Some(running), Some(in_flight)) =
            (merged.concurrency, merged.max_concurrent_messages)
            && running > in_flight
            && (self.concurrency.is_some() || self.max_concurrent_messages.is_some())
        {
            merged.concurrency = self.concurrency;
            merged.max_concurrent_messages = self.max_concurrent_messages;
        }
        merged
    }

    pub(crate) fn check(&self) -> Result<(), OutOfRange> {
        const FROM_1: &str = "1 to 1000000";
        const FROM_0: &str = "0 to 1000000";
        const POSITIVE: &str = "more than 0";
        const NOT_ABOVE: &str = "a value that is not above maxConcurrentMessages";
        let fits = |value| value <= self.max_concurrent_messages.or(value);
        let count =
            |value: Option<usize>, min| value.is_none_or(|n| (min..=MAX_COUNT).contains(&n));
        let at_least = |value: Option<DurationSetting>, millis| {
            value.is_none_or(|time| time.0.as_millis() >= millis)
        };
        OutOfRange::first([
            ("concurrency", count(self.concurrency, 1), FROM_1),
            ("maxConcurrentMessages", count(self.max_concurrent_messages, 1), FROM_1),
            ("maxMessagesPerPoll", count(self.max_messages_per_poll, 1), FROM_1),
            ("queueCapacity", count(self.queue_capacity, 0), FROM_0),
            ("maxWaitingMessages", count(self.max_waiting_messages, 1), FROM_1),
            ("acknowledgementThreshold", count(self.acknowledgement_threshold, 0), FROM_0),
            ("concurrency", fits(self.concurrency), NOT_ABOVE),
            ("maxMessagesPerPoll", fits(self.max_messages_per_poll), NOT_ABOVE),
            ("maxBufferedBytes", self.max_buffered_bytes != Some(0), POSITIVE),
            ("maxDeliveries", self.max_deliveries != Some(0), "at least 1"),
            ("pollErrorBackoff", at_least(self.poll_error_backoff, 1), POSITIVE),
            ("maxPollErrorBackoff", at_least(self.max_poll_error_backoff, 1), POSITIVE),
            ("handlerTimeout", at_least(self.handler_timeout, 1), POSITIVE),
            ("messageVisibility", at_least(self.message_visibility, 100), "at least 100ms"),
        ])?;
        self.retry.check()
    }
}
