//! The keys of `cloud.streams.<name>`.

use serde::{Deserialize, Serialize};

use super::StartPosition;
use crate::config::{DurationSetting, OutOfRange};
use crate::handler::ListenerSettings;
use crate::store::lock::LEAST_LEASE;

/// When a listener stores how far it has come. All but `Manual` also do so before a wait for a
/// retry, a handover and a shutdown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum CheckpointMode {
    /// After the records of each read.
    #[default]
    Batch,
    /// After each call of the handler.
    Record,
    /// Once in each `checkpointInterval`.
    Periodic,
    /// When the handler says so through its [`Checkpointer`](super::Checkpointer).
    Manual,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StreamSettings {
    pub(crate) destination: Option<String>,
    pub(crate) shards: Option<u32>,
    pub(crate) retention: Option<DurationSetting>,
    pub(crate) dead_letter: Option<String>,
    #[serde(skip)]
    pub(crate) listener: ListenerSettings,
    #[serde(skip)]
    pub(crate) group: GroupSettings,
}

impl StreamSettings {
    /// Those of a queue listener's keys that mean something on a stream.
    pub(crate) const LISTENER_KEYS: [&str; 10] = [
        "acknowledgementShutdownTimeout",
        "autoStartup",
        "concurrency",
        "handlerTimeout",
        "listenerShutdownTimeout",
        "maxBufferedBytes",
        "maxDeliveries",
        "onExhausted",
        "onUnknownUrn",
        "retry",
    ];
}

macro_rules! layered {
    ($Settings:ident { $($name:ident: $kind:ty),* $(,)? } $($section:ident: $Section:ty)?) => {
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $Settings {
            $(pub(crate) $name: Option<$kind>,)*
            $(pub(crate) $section: $Section,)?
        }

        impl $Settings {
            /// These settings, with what they leave unset taken from `weaker`.
            pub(crate) fn or(self, weaker: Self) -> Self {
                Self {
                    $($name: self.$name.or(weaker.$name),)*
                    $($section: self.$section.or(weaker.$section),)?
                }
            }
        }
    };
}

layered!(GroupSettings {
    group: String,
    instance_count: u32,
    instance_index: u32,
    shard_id: String,
    shard_iterator_type: StartPosition,
    checkpoint_mode: CheckpointMode,
    checkpoint_interval: DurationSetting,
    records_limit: usize,
    idle_between_polls: DurationSetting,
    consumer_backoff: DurationSetting,
    spring_checkpoint_table: String,
} locks: LockSettings);

layered!(LockSettings { lease_duration: DurationSetting, refresh_period: DurationSetting });

impl GroupSettings {
    pub(crate) fn check(&self) -> Result<(), OutOfRange> {
        let is_positive = |time: Option<DurationSetting>| time.is_none_or(|time| !time.0.is_zero());
        let LockSettings { lease_duration, refresh_period } = self.locks;
        OutOfRange::first([
            ("instanceCount", self.instance_count != Some(0), "at least 1"),
            (
                "recordsLimit",
                self.records_limit.is_none_or(|n| (1..=10_000).contains(&n)),
                "1 to 10000",
            ),
            ("checkpointInterval", is_positive(self.checkpoint_interval), "more than 0"),
            ("consumerBackoff", is_positive(self.consumer_backoff), "more than 0"),
            ("locks.refreshPeriod", is_positive(refresh_period), "more than 0"),
            (
                "locks.leaseDuration",
                lease_duration.is_none_or(|lease| lease.0 >= LEAST_LEASE),
                "at least 100ms",
            ),
        ])
    }
}
