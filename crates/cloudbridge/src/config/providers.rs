//! The providers of this build, each behind its own configuration types.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use cloudbridge_core::{Connection, Provider};

use super::properties::Properties;
use super::property::same_key;
use super::schema::{ProviderSchema, Schema};
use super::view::View;
use super::{KnownProvider, SchemeOf, region};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Providers {
    available: BTreeMap<&'static str, Arc<dyn AnyProvider>>,
    pub(super) known: &'static [KnownProvider],
}

impl Providers {
    pub(crate) fn new(known: &'static [KnownProvider]) -> Self {
        Self { available: BTreeMap::new(), known }
    }

    /// It takes the place of any other of its name.
    pub(crate) fn with(mut self, provider: impl Provider) -> Self {
        self.available.insert(provider.name(), Arc::new(provider));
        self
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.available.keys().copied().collect()
    }

    pub(crate) fn known_as(&self, name: &str) -> Option<&'static KnownProvider> {
        self.known.iter().find(|known| same_key(known.name, name))
    }

    /// The provider that serves a scheme other than `file`.
    pub(crate) fn serving(&self, of: SchemeOf, scheme: &str) -> Result<&'static str> {
        let mut known = vec!["file"];
        for (name, provider) in &self.available {
            if provider.schemes(of).contains(&scheme) {
                return Ok(name);
            }
            known.extend(provider.schemes(of));
        }
        let mut elsewhere = self.known.iter().flat_map(|provider| provider.schemes);
        let advice = match elsewhere.find(|it| (it.0, it.1) == (of, scheme)) {
            Some((_, _, feature)) => format!("it needs the feature `{feature}`"),
            None => "check the spelling".to_owned(),
        };
        let problem = format!("this build has no `{scheme}:`, only {}; {advice}", known.join(", "));
        Err(Error::new(ErrorKind::Unsupported, problem))
    }

    /// The keys of all providers, with a section for each.
    pub(crate) fn schema(&self) -> Result<ProviderSchema> {
        let (mut sections, mut per_queue) = (Vec::new(), Vec::new());
        let absent = self
            .known
            .iter()
            .map(|known| known.name)
            .filter(|name| !self.available.contains_key(name));
        for name in absent.chain(self.names()) {
            let ProviderSchema { connection, queue } = match self.available.get(name) {
                Some(provider) => provider.schema()?,
                None => ProviderSchema { connection: Schema::Opaque, queue: Schema::Opaque },
            };
            sections.push((name.to_owned(), connection));
            per_queue.push((name.to_owned(), queue));
        }
        Ok(ProviderSchema {
            connection: Schema::Section(sections),
            queue: Schema::Section(per_queue),
        })
    }

    pub(super) fn connect(
        &self,
        name: &str,
        properties: &Properties,
        section: &str,
    ) -> Result<Arc<dyn Connection>> {
        let section = properties.at(section);
        let takes_region = self.known_as(name).is_some_and(|known| known.takes_spring_region);
        self.named(name)?.connect(&if takes_region { region::complete(section)? } else { section })
    }

    pub(crate) fn queue_config(
        &self,
        name: &str,
        section: &View<'_>,
    ) -> Result<Arc<dyn Any + Send + Sync>> {
        self.named(name)?.queue_config(section)
    }

    fn named(&self, name: &str) -> Result<&dyn AnyProvider> {
        let missing = || Error::new(ErrorKind::Config, format!("there is no provider {name}"));
        self.available.get(name).map(Arc::as_ref).ok_or_else(missing)
    }
}

/// [`Provider`] without its configuration types.
trait AnyProvider: Send + Sync {
    fn schema(&self) -> Result<ProviderSchema>;
    fn schemes(&self, of: SchemeOf) -> &'static [&'static str];
    fn queue_config(&self, section: &View<'_>) -> Result<Arc<dyn Any + Send + Sync>>;
    fn connect(&self, section: &View<'_>) -> Result<Arc<dyn Connection>>;
}

impl<P: Provider> AnyProvider for P {
    fn schema(&self) -> Result<ProviderSchema> {
        Ok(ProviderSchema {
            connection: Schema::of(&P::Config::default())?,
            queue: Schema::of(&P::QueueConfig::default())?,
        })
    }

    fn schemes(&self, of: SchemeOf) -> &'static [&'static str] {
        match of {
            SchemeOf::Objects => self.object_schemes(),
            SchemeOf::Secrets => self.secret_schemes(),
        }
    }

    fn queue_config(&self, section: &View<'_>) -> Result<Arc<dyn Any + Send + Sync>> {
        Ok(Arc::new(section.bind::<Option<P::QueueConfig>>()?.unwrap_or_default()))
    }

    fn connect(&self, section: &View<'_>) -> Result<Arc<dyn Connection>> {
        let settings = section.bind::<Option<P::Config>>()?.unwrap_or_default();
        Provider::connect(self, settings).map_err(|error| section.place(error))
    }
}
