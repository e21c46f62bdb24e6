//! The keys under `cloud`, as types.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::duration::Written;
use super::property::{Origin, nearest, same_key};
use super::schema::Schema;
use super::view::View;
use crate::Result;
use crate::handler::{ListenerSettings, RetrySettings};
use crate::layers::babel::BabelSettings;
use crate::layers::outbox::OutboxSettings;
use crate::store::object::ObjectUrl;
use crate::stream::{GroupSettings, StreamSettings};

/// A key whose value is out of range, and what it takes.
pub(crate) struct OutOfRange {
    pub(crate) key: &'static str,
    pub(crate) expected: &'static str,
}

impl OutOfRange {
    /// The first of `(key, is in range, what it takes)` that is not in range.
    pub(crate) fn first<const N: usize>(
        checks: [(&'static str, bool, &'static str); N],
    ) -> Result<(), Self> {
        let failed = checks.into_iter().find(|(_, in_range, _)| !in_range);
        failed.map_or(Ok(()), |(key, _, expected)| Err(Self { key, expected }))
    }

    fn at(self, view: &View<'_>) -> crate::Error {
        view.at(self.key).mistake(format_args!("expected {}", self.expected))
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Settings {
    pub(crate) provider: Option<String>,
    pub(crate) messaging: Messaging,
    pub(crate) storage: Storage,
    pub(crate) babelqueue: BabelSettings,
    pub(crate) outbox: OutboxSettings,
    pub(super) config: Imports,
    /// `messaging.listener` and `messaging.retry`: what listeners share.
    #[serde(skip)]
    pub(crate) listeners: ListenerSettings,
    #[serde(skip)]
    pub(crate) queues: BTreeMap<String, QueueSettings>,
    #[serde(skip)]
    pub(crate) streams: BTreeMap<String, StreamSettings>,
}

#[derive(Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Messaging {
    pub(crate) dlq_suffix: String,
    pub(crate) receive_wait_seconds: u32,
    pub(crate) idle_backoff_ms: u32,
    pub(crate) missing_queue: Option<MissingQueue>,
    pub(crate) large_payloads: Option<ObjectUrl>,
    call_timeout: Written,
    pub(crate) listener: SharedListener,
    retry: RetrySettings,
}

impl Messaging {
    pub(crate) fn call_timeout(&self) -> Duration {
        self.call_timeout.0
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
            call_timeout: Duration::from_secs(30).into(),
            listener: SharedListener::default(),
            retry: RetrySettings::default(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum MissingQueue {
    Fail,
    Create,
}

#[derive(Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SharedListener {
    default_concurrency: Option<usize>,
    pub(crate) worker_threads: u16,
}

impl Default for SharedListener {
    fn default() -> Self {
        Self { default_concurrency: None, worker_threads: 4 }
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Storage {
    pub(crate) table_name: Option<String>,
    pub(crate) provider: Option<String>,
    pub(crate) connection: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Imports {
    pub(super) import: Vec<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct QueueSettings {
    pub(crate) provider: Option<String>,
    pub(crate) connection: Option<String>,
    pub(crate) destination: Option<String>,
    pub(crate) subscription: Option<String>,
    pub(crate) ordered: Option<bool>,
    pub(crate) dead_letter: Option<String>,
    format: Option<Format>,
    #[serde(skip)]
    pub(crate) listener: ListenerSettings,
    /// Its provider's `QueueConfig`.
    #[serde(skip)]
    pub(crate) of_provider: Option<Arc<dyn Any + Send + Sync>>,
    /// Named only by variables, which cannot spell a name exactly.
    #[serde(skip)]
    loosely_named: bool,
}

impl QueueSettings {
    /// `None` if the format is not set, and so follows from what is published or handled.
    pub(crate) fn is_babelqueue(&self) -> Option<bool> {
        self.format.map(|format| format == Format::Babelqueue)
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Format {
    Plain,
    Babelqueue,
}

impl Settings {
    /// `providers` and `per_queue` each have a section for each provider.
    pub(super) fn schema(providers: Schema, per_queue: Schema) -> Result<Schema> {
        // These two are shared under other names: `defaultConcurrency` and `messaging.retry`.
        let shared = Schema::of(&ListenerSettings::defaults())?
            .keep(|key| key != "concurrency" && key != "retry");
        let messaging = Schema::section("listener", shared)
            .merge(Schema::section("retry", Schema::of(&RetrySettings::defaults())?));
        let queue = Schema::of(&QueueSettings::default())?
            .merge(Schema::of(&ListenerSettings::default())?)
            .merge(per_queue);
        let stream = Schema::of(&ListenerSettings::default())?
            .keep(|key| StreamSettings::LISTENER_KEYS.contains(&key))
            .merge(Schema::of(&StreamSettings::default())?)
            .merge(Schema::of(&GroupSettings::default())?);
        let connection =
            providers.clone().merge(Schema::section("provider", Schema::Key { default: None }));

        let cloud = Schema::of(&Self::default())?
            .merge(Schema::section("messaging", messaging))
            .merge(Schema::section("queues", Schema::Named(Box::new(queue))))
            .merge(Schema::section("streams", Schema::Named(Box::new(stream))))
            .merge(Schema::section("connections", Schema::Named(Box::new(connection))))
            .merge(providers);
        Ok(Schema::section("cloud", cloud))
    }

    pub(super) fn read(cloud: &View<'_>) -> Result<Self> {
        let mut settings: Self = cloud.bind()?;
        let (messaging, view) = (&settings.messaging, cloud.at("messaging"));
        let shared = &messaging.listener;
        OutOfRange::first([
            ("dlqSuffix", !messaging.dlq_suffix.is_empty(), "a suffix that is not empty"),
            ("callTimeout", !messaging.call_timeout().is_zero(), "more than 0"),
            ("listener.workerThreads", shared.worker_threads > 0, "at least 1"),
            ("listener.defaultConcurrency", shared.default_concurrency != Some(0), "at least 1"),
        ])
        .and_then(|()| messaging.retry.check())
        .map_err(|wrong| wrong.at(&view))?;

        settings.outbox.check().map_err(|wrong| wrong.at(&cloud.at("outbox")))?;

        settings.listeners = read_listener(&view.at("listener"))?;
        settings.listeners.concurrency = shared.default_concurrency;
        settings.listeners.retry = messaging.retry.clone();

        for (name, view) in cloud.at("queues").named() {
            let mut queue: QueueSettings = view.bind()?;
            queue.listener = read_listener(&view)?;
            queue.loosely_named = is_only_in_variables(&view);
            settings.queues.insert(name, queue);
        }
        for (name, view) in cloud.at("streams").named() {
            let mut stream: StreamSettings = view.bind()?;
            (stream.listener, stream.group) = (read_listener(&view)?, view.bind()?);
            stream.group.check().map_err(|wrong| wrong.at(&view))?;
            stream.loosely_named = is_only_in_variables(&view);
            settings.streams.insert(name, stream);
        }
        Ok(settings)
    }

    /// The entry of `cloud.streams` for `name`, with its key.
    pub(crate) fn stream(&self, name: &str) -> Option<(&String, &StreamSettings)> {
        let loosely =
            || self.streams.iter().find(|(key, s)| s.loosely_named && same_key(key, name));
        self.streams.get_key_value(name).or_else(loosely)
    }

    /// The entry of `cloud.queues` for `name`, with its key.
    pub(crate) fn queue(&self, name: &str) -> Option<(&String, &QueueSettings)> {
        let loosely = || self.queues.iter().find(|(key, q)| q.loosely_named && same_key(key, name));
        self.queues.get_key_value(name).or_else(loosely)
    }
}

fn is_only_in_variables(view: &View<'_>) -> bool {
    view.origins().all(|origin| matches!(origin, Origin::Variable(_)))
}

fn read_listener(view: &View<'_>) -> Result<ListenerSettings> {
    let listener: ListenerSettings = view.bind()?;
    listener.check().map_err(|wrong| wrong.at(view))?;
    Ok(listener)
}

/// Ends a message about an unknown name with the likeliest known one.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, known).map(|name| format!("; the nearest is `{name}`")).unwrap_or_default()
}
