//! Decides which provider each queue and stream, the key-value store and the outbox use.

use std::collections::BTreeMap;

use super::Providers;
use super::layers::Sources;
use super::property::{same_key, suggestion};
use super::view::View;
use crate::{Error, ErrorKind, Result};

/// One provider section: at the top level, or in an entry of `cloud.connections`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) provider: &'static str,
    pub(crate) connection: Option<String>,
}

impl Target {
    pub(crate) fn section(&self) -> String {
        match &self.connection {
            Some(name) => format!("cloud.connections.[{name}].{}", self.provider),
            None => format!("cloud.{}", self.provider),
        }
    }
}

/// The keys by which a section chooses its provider.
pub(crate) const TARGET_KEYS: [&str; 2] = ["provider", "connection"];

pub(crate) struct Selection {
    pub(crate) default: Target,
    /// Whether the default is the fallback, because nothing has chosen a provider.
    pub(super) is_by_omission: bool,
    pub(crate) storage: Target,
    pub(crate) outbox: Target,
    pub(crate) queues: BTreeMap<String, Target>,
    pub(crate) streams: BTreeMap<String, Target>,
    pub(crate) connections: BTreeMap<String, Target>,
}

impl Selection {
    pub(super) fn read(cloud: &View<'_>, sources: &Sources, providers: &Providers) -> Result<Self> {
        let chooser = Chooser { providers, available: providers.names() };
        let mut connections = BTreeMap::new();
        for (name, view) in cloud.at("connections").named() {
            let provider =
                chooser.chosen(&view)?.ok_or_else(|| view.mistake("needs a `provider`"))?;
            connections.insert(name.clone(), Target { provider, connection: Some(name) });
        }

        let named = |name: &str| {
            let mut alike = connections.iter().filter(|(known, _)| same_key(known, name));
            let only_alike = alike.next().filter(|_| alike.next().is_none());
            connections.get(name).or(only_alike.map(|(_, target)| target)).ok_or_else(|| {
                let hint = suggestion(name, connections.keys().map(String::as_str));
                format!("cloud.connections has no entry `{name}`{hint}")
            })
        };
        let chosen = chooser.chosen(cloud)?;
        let is_by_omission = chosen.is_none() && sources.connection.is_none();
        let default = match (&sources.connection, chosen) {
            (Some(name), _) => {
                named(name).map_err(|why| Error::new(ErrorKind::Config, why))?.clone()
            }
            (None, Some(provider)) => Target { provider, connection: None },
            (None, None) => {
                Target { provider: chooser.fallback(cloud, sources)?, connection: None }
            }
        };

        let target = |view: &View<'_>| {
            let provider = view.at("provider").bind::<Option<String>>()?;
            let provider = provider.map(|name| chooser.named(&view.at("provider"), &name));
            let provider = provider.transpose()?;
            let Some(name) = &view.at("connection").bind::<Option<String>>()? else {
                return Ok(provider
                    .map_or(default.clone(), |provider| Target { provider, connection: None }));
            };
            let target = named(name).map_err(|problem| view.at("connection").mistake(problem))?;
            if provider.is_some_and(|provider| provider != target.provider) {
                let problem = format!("differs from the provider of the connection `{name}`");
                return Err(view.at("provider").mistake(problem));
            }
            Ok(target.clone())
        };

        let of_entries = |section| {
            let entries = cloud.at(section).named().into_iter();
            entries.map(|(name, view)| Ok((name, target(&view)?))).collect::<Result<_>>()
        };
        let (outbox, storage) = (target(&cloud.at("outbox"))?, target(&cloud.at("storage"))?);
        let (queues, streams) = (of_entries("queues")?, of_entries("streams")?);
        Ok(Self { default, is_by_omission, storage, outbox, queues, streams, connections })
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        let named =
            self.queues.values().chain(self.streams.values()).chain(self.connections.values());
        [&self.default, &self.storage, &self.outbox].into_iter().chain(named)
    }
}

struct Chooser<'a> {
    providers: &'a Providers,
    available: Vec<&'static str>,
}

impl Chooser<'_> {
    /// The provider that `section` names, or for which it has its only provider section.
    fn chosen(&self, section: &View<'_>) -> Result<Option<&'static str>> {
        let key = section.at("provider");
        if let Some(name) = key.bind::<Option<String>>()? {
            return self.named(&key, &name).map(Some);
        }
        let mut present = self.available.clone();
        present.extend(self.providers.known.iter().map(|known| known.name));
        present.retain(|name| section.at(name).is_mentioned());
        present.sort_unstable();
        present.dedup();
        match present.as_slice() {
            [] => Ok(None),
            [only] => self.named(&section.at(only), only).map(Some),
            [first, ..] => Err(section.at(first).mistake(format_args!(
                "there are sections for {}; set {}.provider to the one to use",
                present.join(" and "),
                section.key
            ))),
        }
    }

    fn named(&self, key: &View<'_>, name: &str) -> Result<&'static str> {
        let name = name.trim();
        if let Some(provider) = self.available.iter().find(|known| same_key(known, name)) {
            return Ok(provider);
        }
        let available = self.available.join(", ").to_uppercase();
        Err(key.mistake(match self.providers.known_as(name).is_some() {
            true => {
                let (name, feature) = (name.to_uppercase(), name.to_lowercase());
                format!(
                    "this build has no {name} provider (the feature `{feature}`); \
                 it has {available}"
                )
            }
            false => format!("expected one of {available}, found {name:?}"),
        }))
    }

    /// A local file is right for a laptop, and must never be what production gets by omission.
    fn fallback(&self, cloud: &View<'_>, sources: &Sources) -> Result<&'static str> {
        let fallback = self.providers.known.iter().find(|known| known.is_fallback);
        let fallback = fallback.map_or("", |known| known.name);
        let place = match (sources.profile(), sources.is_kubernetes()) {
            (Some(profile), _) => format!("under the profile {profile:?}"),
            (_, true) => "on Kubernetes".to_owned(),
            _ => return self.named(&cloud.at("provider"), fallback),
        };
        Err(Error::new(
            ErrorKind::Config,
            format!(
                "cloud.provider is not set, and {place} there is no default; \
                 set it or CLOUD_PROVIDER (to {}, if a local file is what you want)",
                fallback.to_uppercase()
            ),
        ))
    }
}
