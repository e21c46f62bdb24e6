//! A section whose entries the user names, such as `cloud.queues`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::View;
use super::property::{Origin, Property, fold};
use crate::Result;

#[derive(Clone, Default)]
pub(crate) struct NamedEntries<T> {
    by_name: BTreeMap<String, T>,
    /// Variables cannot spell a name exactly, so an entry that only they name matches any spelling.
    /// This has the name of each such entry, by its folded form.
    only_in_variables: HashMap<String, String>,
}

impl<T> NamedEntries<T> {
    pub(crate) fn read(
        section: &View<'_>,
        read: impl Fn(&str, &View<'_>) -> Result<T>,
    ) -> Result<Self> {
        let (mut by_name, mut only_in_variables) = (BTreeMap::new(), HashMap::new());
        for (name, view) in section.named() {
            if view.origins().all(|it| matches!(it, Origin::Variable(_))) {
                only_in_variables.entry(fold(&name).collect()).or_insert_with(|| name.clone());
            }
            let settings = read(&name, &view)?;
            by_name.insert(name, settings);
        }
        Ok(Self { by_name, only_in_variables })
    }

    /// The entry for `name`, with the name that it has in the configuration.
    pub(crate) fn get(&self, name: &str) -> Option<(&str, &T)> {
        let loosely = || {
            self.by_name.get_key_value(self.only_in_variables.get(&String::from_iter(fold(name)))?)
        };
        let (key, settings) = self.by_name.get_key_value(name).or_else(loosely)?;
        Some((key, settings))
    }

    pub(crate) fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.by_name.values()
    }
}

/// The names of all queues, streams and connections, by the folded forms of their section and name.
#[derive(Default)]
pub(super) struct EntryNames(HashMap<[String; 2], BTreeSet<String>>);

impl EntryNames {
    pub(super) fn add(&mut self, property: &Property) {
        if let Some(name) = property.entry_name() {
            let key = [&property.path[1].text, name].map(|it| fold(it).collect());
            self.0.entry(key).or_default().insert(name.to_owned());
        }
    }

    /// Those in `section` that differ from `name` at most in case and separators, sorted.
    pub(super) fn resembling(
        &self,
        section: &str,
        name: &str,
    ) -> impl Iterator<Item = &str> + use<'_> {
        let found = self.0.get(&[section, name].map(|it| fold(it).collect()));
        found.into_iter().flatten().map(String::as_str)
    }
}
