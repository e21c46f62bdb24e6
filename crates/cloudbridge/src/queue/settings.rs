//! The keys of `cloud.messaging` and of `cloud.queues.<name>`.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{DEFAULT_CALL_TIMEOUT, DurationSetting, OutOfRange};
use crate::handler::{ListenerSettings, RetrySettings};
use crate::link::MissingQueue;
use crate::store::object::ObjectUrl;

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Messaging {
    pub(crate) dlq_suffix: String,
    pub(crate) receive_wait_seconds: u32,
    pub(crate) idle_backoff_ms: u32,
    pub(crate) missing_queue: Option<MissingQueue>,
    pub(crate) large_payloads: Option<ObjectUrl>,
    call_timeout: DurationSetting,
    pub(crate) listener: SharedListener,
    pub(crate) retry: RetrySettings,
}

impl Messaging {
    pub(crate) fn call_timeout(&self) -> Duration {
        self.call_timeout.0
    }

    pub(crate) fn check(&self) -> Result<(), OutOfRange> {
        let shared = &self.listener;
        OutOfRange::first([
            ("dlqSuffix", !self.dlq_suffix.is_empty(), "a suffix that is not empty"),
            ("callTimeout", !self.call_timeout().is_zero(), "more than 0"),
            ("listener.workerThreads", shared.worker_threads > 0, "at least 1"),
            ("listener.defaultConcurrency", shared.default_concurrency != Some(0), "at least 1"),
        ])?;
        self.retry.check()
    }
}

impl Default for Messaging {
    fn default() -> Self {
        Self {
            dlq_suffix: ".dlq".to_owned(),
            receive_wait_seconds: 10,
            idle_backoff_ms: 1000,
            missing_queue: None,
            large_payloads: None,
            call_timeout: DEFAULT_CALL_TIMEOUT.into(),
            listener: SharedListener::default(),
            retry: RetrySettings::default(),
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SharedListener {
    pub(crate) default_concurrency: Option<usize>,
    pub(crate) worker_threads: u16,
}

impl Default for SharedListener {
    fn default() -> Self {
        Self { default_concurrency: None, worker_threads: 4 }
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct QueueSettings {
    pub(crate) destination: Option<String>,
    pub(crate) subscription: Option<String>,
    pub(crate) ordered: Option<bool>,
    pub(crate) dead_letter: Option<String>,
    format: Option<FormatName>,
    #[serde(skip)]
    pub(crate) listener: ListenerSettings,
    /// Its provider's `QueueConfig`.
    #[serde(skip)]
    pub(crate) of_provider: Option<Arc<dyn Any + Send + Sync>>,
}

impl QueueSettings {
    /// `None` if the format is not set, and so follows from what is published or handled.
    pub(crate) fn is_babelqueue(&self) -> Option<bool> {
        self.format.map(|format| format == FormatName::Babelqueue)
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum FormatName {
    Plain,
    Babelqueue,
}
