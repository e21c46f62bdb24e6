//! The tree of keys under `cloud`, put together from the settings of each part of the engine.

use cloudbridge_core::kv::KvSpec;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::config::{Config, NamedEntries, ProviderSchema, Schema, TARGET_KEYS, View};
use crate::handler::{ListenerSettings, RetrySettings};
use crate::layers::babel::BabelSettings;
use crate::layers::outbox::OutboxSettings;
use crate::queue::{Messaging, QueueSettings};
use crate::stream::{GroupSettings, StreamSettings};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Settings {
    pub(super) messaging: Messaging,
    pub(super) storage: Storage,
    pub(super) babelqueue: BabelSettings,
    pub(super) outbox: OutboxSettings,
    /// `messaging.listener` and `messaging.retry`: what listeners share.
    #[serde(skip)]
    pub(super) listeners: ListenerSettings,
    #[serde(skip)]
    pub(super) queues: NamedEntries<QueueSettings>,
    #[serde(skip)]
    pub(super) streams: NamedEntries<StreamSettings>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Storage {
    pub(super) table_name: Option<String>,
}

impl Settings {
    pub(super) fn schema(providers: ProviderSchema) -> Result<Schema> {
        let key = |name, default: Option<&str>| {
            Schema::section(name, Schema::Key { default: default.map(str::to_owned) })
        };
        let with_target = |section| {
            TARGET_KEYS.into_iter().map(|name| key(name, None)).fold(section, Schema::merge)
        };
        let entries = |name, entry| Schema::section(name, Schema::Named(Box::new(entry)));

        // These two are shared under other names: `defaultConcurrency` and `messaging.retry`.
        let shared = Schema::of(&ListenerSettings::defaults())?
            .keep(|key| key != "concurrency" && key != "retry")
            .merge(key("defaultConcurrency", Some("1")));
        let messaging = Schema::section("listener", shared)
            .merge(Schema::section("retry", Schema::of(&RetrySettings::defaults())?));
        let queue = Schema::of(&QueueSettings::default())?
            .merge(Schema::of(&ListenerSettings::default())?)
            .merge(providers.queue);
        let stream = Schema::of(&ListenerSettings::default())?
            .keep(|key| StreamSettings::LISTENER_KEYS.contains(&key))
            .merge(Schema::of(&StreamSettings::default())?)
            .merge(Schema::of(&GroupSettings::default())?);
        let storage = key("tableName", Some(KvSpec::DEFAULT_TABLE));
        let connection = providers.connection.merge(key("provider", None));

        let cloud = Schema::of(&Self::default())?
            .merge(Schema::section("config", key("import", None)))
            .merge(Schema::section("messaging", messaging))
            .merge(Schema::section("storage", with_target(storage)))
            .merge(Schema::section("outbox", with_target(Schema::Section(Vec::new()))))
            .merge(entries("queues", with_target(queue)))
            .merge(entries("streams", with_target(stream)))
            .merge(entries("connections", connection.clone()))
            .merge(connection);
        Ok(Schema::section("cloud", cloud))
    }

    pub(super) fn dead_letter_names(&self) -> impl Iterator<Item = &String> {
        let of_queues = self.queues.values().map(|queue| &queue.dead_letter);
        of_queues.chain(self.streams.values().map(|stream| &stream.dead_letter)).flatten()
    }

    pub(super) fn read(config: &Config, cloud: &View<'_>) -> Result<Self> {
        let (mut settings, messaging): (Self, _) = (cloud.bind()?, cloud.at("messaging"));
        settings.messaging.check().map_err(|wrong| wrong.at(&messaging))?;
        settings.outbox.check().map_err(|wrong| wrong.at(&cloud.at("outbox")))?;

        settings.listeners = read_listener(&messaging.at("listener"))?;
        settings.listeners.concurrency = settings.messaging.listener.default_concurrency;
        settings.listeners.retry = settings.messaging.retry.clone();

        settings.queues = NamedEntries::read(&cloud.at("queues"), |name, view| {
            let mut queue: QueueSettings = view.bind()?;
            queue.listener = read_listener(view)?;
            let provider = config.selection.queues.get(name).map(|target| target.provider);
            let own = provider.map(|name| config.providers.queue_config(name, &view.at(name)));
            queue.of_provider = own.transpose()?;
            Ok(queue)
        })?;
        settings.streams = NamedEntries::read(&cloud.at("streams"), |_, view| {
            let mut stream: StreamSettings = view.bind()?;
            (stream.listener, stream.group) = (read_listener(view)?, view.bind()?);
            stream.group.check().map_err(|wrong| wrong.at(view))?;
            Ok(stream)
        })?;
        Ok(settings)
    }
}

fn read_listener(view: &View<'_>) -> Result<ListenerSettings> {
    let listener: ListenerSettings = view.bind()?;
    listener.check().map_err(|wrong| wrong.at(view))?;
    Ok(listener)
}
