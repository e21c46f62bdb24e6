//! The keys that exist under `cloud`: gives each its one spelling, and refuses the unknown.

use serde::Serialize;
use serde_json::Value as Json;

use super::property::{Origin, Property, Segment, Value, nearest, same_key};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) enum Schema {
    Key {
        default: Option<String>,
    },
    Section(Vec<(String, Schema)>),
    /// Entries that the user names, such as queues.
    Named(Box<Schema>),
    /// The section of a provider that is not in this build, whose keys we cannot know.
    Opaque,
}

/// The keys of a provider's sections.
pub(crate) struct ProviderSchema {
    pub(crate) connection: Schema,
    pub(crate) queue: Schema,
}

impl Schema {
    /// The keys and defaults that `defaults` serialises to.
    pub(crate) fn of(defaults: &impl Serialize) -> Result<Self> {
        serde_json::to_value(defaults).map(Self::from_json).map_err(|error| {
            Error::new(ErrorKind::Config, "default settings cannot be serialised")
                .with_source(error)
        })
    }

    fn from_json(json: Json) -> Self {
        match json {
            Json::Object(keys) => Self::Section(
                keys.into_iter().map(|(name, json)| (name, Self::from_json(json))).collect(),
            ),
            Json::Null | Json::Array(_) => Self::Key { default: None },
            Json::String(text) => Self::Key { default: Some(text) },
            scalar => Self::Key { default: Some(scalar.to_string()) },
        }
    }

    pub(crate) fn section(name: &str, child: Self) -> Self {
        Self::Section(vec![(name.to_owned(), child)])
    }

    /// A section with only some of its keys.
    pub(crate) fn keep(mut self, is_kept: impl Fn(&str) -> bool) -> Self {
        if let Self::Section(keys) = &mut self {
            keys.retain(|(key, _)| is_kept(key));
        }
        self
    }

    /// Adds the keys of `other`, at any depth.
    pub(crate) fn merge(self, other: Self) -> Self {
        let (Self::Section(mut keys), Self::Section(more)) = (self, other.clone()) else {
            return other;
        };
        for (name, child) in more {
            let existing = keys.iter().position(|(known, _)| *known == name);
            let merged = match existing {
                Some(at) => keys.remove(at).1.merge(child),
                None => child,
            };
            keys.push((name, merged));
        }
        Self::Section(keys)
    }

    /// Respells the path of `property` as the schema does.
    pub(super) fn check(&self, property: &mut Property) -> Result<()> {
        let is_empty = matches!(property.value, Value::Empty);
        let path = self.spell(&property.path, is_empty).map_err(|why| property.mistake(why))?;
        property.path = path.into_iter().map(Segment::whole).collect();
        Ok(())
    }

    fn spell(&self, path: &[Segment], is_empty: bool) -> Result<Vec<String>, String> {
        match (self, path.split_first()) {
            (Self::Opaque, _) => Ok(path.iter().map(|segment| segment.text.clone()).collect()),
            (Self::Key { .. }, None) => Ok(Vec::new()),
            (Self::Key { .. }, Some((extra, _))) => {
                Err(format!("unknown key `{}`; the key before it takes a plain value", extra.text))
            }
            (_, None) if is_empty => Ok(Vec::new()),
            (_, None) => Err("expected a section of keys, found a plain value".to_owned()),
            (Self::Section(keys), Some((first, rest))) => {
                match keys.iter().find(|(name, _)| same_key(name, &first.text)) {
                    Some((name, child)) => Ok(prepend(name.clone(), child.spell(rest, is_empty)?)),
                    None => Err(self.unknown(&first.text)),
                }
            }
            (Self::Named(entry), Some((_, rest))) => {
                // A name may hold dots, so try the longest one that leaves a key after it first.
                let written = 1 + rest.iter().take_while(|segment| segment.dotted).count();
                let longest = written.min(path.len() - 1).max(1);
                let split = |at: usize| {
                    Ok(prepend(Segment::join(&path[..at]), entry.spell(&path[at..], is_empty)?))
                };
                let mut fitting = (1..=longest).rev().chain([written]).map(split);
                let keyed = (1..longest).find(|at| entry.spell(&path[*at..=*at], true).is_ok());
                fitting.find(Result::is_ok).unwrap_or_else(|| split(keyed.unwrap_or(longest)))
            }
        }
    }

    fn unknown(&self, word: &str) -> String {
        let Self::Section(keys) = self else { return format!("unknown key `{word}`") };
        // The right key in the wrong section is a likelier mistake than a wild misspelling.
        let mut deeper = self.keys(&mut Vec::new()).into_iter().map(|(path, _)| path);
        let misplaced = deeper.find(|path| path.last().is_some_and(|key| same_key(key, word)));
        let nearest =
            || nearest(word, keys.iter().map(|(name, _)| name.as_str())).map(str::to_owned);
        match misplaced.map(|path| path.join(".")).or_else(nearest) {
            Some(known) => format!("unknown key `{word}`; the nearest known key is `{known}`"),
            None => format!("unknown key `{word}`; this section has no keys"),
        }
    }

    /// The key that the words of a variable's name spell, if any. `MAX_ATTEMPTS` and `MAXATTEMPTS`
    /// both do. `name_for` is given the path so far and picks the name of a user-named entry.
    pub(super) fn match_words(
        &self,
        words: &[&str],
        path: Vec<String>,
        name_for: &dyn Fn(&[String], &[&str]) -> String,
    ) -> Option<Vec<String>> {
        let descend = |child: &Self, name: String, used: usize| {
            child.match_words(&words[used..], [path.as_slice(), &[name]].concat(), name_for)
        };
        match self {
            Self::Key { .. } => words.is_empty().then_some(path),
            Self::Opaque => None,
            Self::Section(keys) => (1..=words.len()).find_map(|used| {
                let spelt = words[..used].concat();
                let (name, child) = keys.iter().find(|(name, _)| same_key(name, &spelt))?;
                descend(child, name.clone(), used)
            }),
            Self::Named(entry) => (1..words.len())
                .find_map(|used| descend(entry, name_for(&path, &words[..used]), used)),
        }
    }

    /// A property for each key that has a default.
    pub(super) fn defaults(&self) -> Vec<Property> {
        let with_default = |(path, default): (Vec<String>, Option<&str>)| {
            Some(Property {
                path: path.into_iter().map(Segment::whole).collect(),
                value: Value::Text(default?.to_owned()),
                origin: Origin::Default,
            })
        };
        self.keys(&mut Vec::new()).into_iter().filter_map(with_default).collect()
    }

    fn keys(&self, path: &mut Vec<String>) -> Vec<(Vec<String>, Option<&str>)> {
        match self {
            Self::Key { default } => vec![(path.clone(), default.as_deref())],
            Self::Named(_) | Self::Opaque => Vec::new(),
            Self::Section(keys) => {
                let mut found = Vec::new();
                for (name, child) in keys {
                    path.push(name.clone());
                    found.extend(child.keys(path));
                    path.pop();
                }
                found
            }
        }
    }
}

fn prepend(first: String, mut rest: Vec<String>) -> Vec<String> {
    rest.insert(0, first);
    rest
}
