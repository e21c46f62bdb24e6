//! A section whose entries the user names, such as `cloud.queues`.

use std::collections::BTreeMap;

use super::View;
use super::property::{Origin, same_key};
use crate::Result;

#[derive(Clone, Default)]
pub(crate) struct NamedEntries<T>(BTreeMap<String, Entry<T>>);

#[derive(Clone)]
struct Entry<T> {
    settings: T,
    /// Variables cannot spell a name exactly, so an entry that only they name matches any spelling.
    is_only_in_variables: bool,
}

impl<T> NamedEntries<T> {
    pub(crate) fn read(
        section: &View<'_>,
        read: impl Fn(&str, &View<'_>) -> Result<T>,
    ) -> Result<Self> {
        let entry = |(name, view): (String, View<'_>)| {
            let is_only_in_variables = view.origins().all(|it| matches!(it, Origin::Variable(_)));
            let settings = read(&name, &view)?;
            Ok((name, Entry { settings, is_only_in_variables }))
        };
        section.named().into_iter().map(entry).collect::<Result<_>>().map(Self)
    }

    /// The entry for `name`, with the name that it has in the configuration.
    pub(crate) fn get(&self, name: &str) -> Option<(&str, &T)> {
        let loosely =
            || self.0.iter().find(|(key, it)| it.is_only_in_variables && same_key(key, name));
        let (key, entry) = self.0.get_key_value(name).or_else(loosely)?;
        Some((key, &entry.settings))
    }

    pub(crate) fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|entry| &entry.settings)
    }
}
