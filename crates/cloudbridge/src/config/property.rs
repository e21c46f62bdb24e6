//! The flat form into which files, variables and code are all read.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use cloudbridge_core::secret::SecretValue;

use crate::{Error, ErrorKind};

const MAX_KEY_PARTS: usize = 64;
const MAX_KEY_BYTES: usize = 1024;

/// Where a setting came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Nothing set it.
    Default,
    /// A line of a YAML file.
    #[non_exhaustive]
    File {
        /// The file.
        path: Arc<Path>,
        /// Counted from 1.
        line: u64,
    },
    /// The secret that `cloud.config.import` has by this scheme and name.
    Import(String),
    /// The environment variable of this name.
    Variable(String),
    /// [`CloudBuilder::set`](crate::CloudBuilder::set).
    Code,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Import(name) => f.write_str(name),
            Self::Variable(name) => write!(f, "environment variable {name}"),
            Self::Code => f.write_str("code"),
        }
    }
}

/// One step of a key.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) text: String,
    /// Written after a dot in the same YAML key. Such a dot may also be part of a name, as in
    /// `orders.fifo`, and only the reader knows which.
    pub(super) dotted: bool,
}

impl Segment {
    pub(super) fn whole(text: impl Into<String>) -> Self {
        Self { text: text.into(), dotted: false }
    }

    /// Splits a key at its dots. As in Spring, `[a.b]` is one segment.
    pub(super) fn parse(key: &str) -> Vec<Self> {
        let mut segments: Vec<Self> = Vec::new();
        let mut rest = key;
        loop {
            let bracketed = rest.strip_prefix('[').and_then(|inner| inner.split_once(']'));
            let (text, tail) = match bracketed {
                Some((name, tail)) => (name, tail.strip_prefix('.').unwrap_or(tail)),
                None => rest.split_once('.').unwrap_or((rest, "")),
            };
            segments.push(Self { text: text.to_owned(), dotted: !segments.is_empty() });
            if tail.is_empty() {
                return segments;
            }
            rest = tail;
        }
    }

    pub(super) fn join(segments: &[Self]) -> String {
        segments.iter().map(|segment| segment.text.as_str()).collect::<Vec<_>>().join(".")
    }
}

#[derive(Clone)]
pub(super) enum Value {
    /// Exactly as written, so that a password of `0123` is never read as a number.
    Text(String),
    /// Each item's properties, with paths relative to the item.
    List(Vec<Vec<Property>>),
    /// `key:` or `key: {}`.
    Empty,
    /// Imported. It is never searched for placeholders.
    Secret(SecretValue),
}

impl Value {
    pub(super) fn any_text(&self, test: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::Text(text) => test(text),
            Self::List(items) => items.iter().flatten().any(|item| item.value.any_text(test)),
            Self::Empty | Self::Secret(_) => false,
        }
    }
}

#[derive(Clone)]
pub(super) struct Property {
    pub(super) path: Vec<Segment>,
    pub(super) value: Value,
    pub(super) origin: Origin,
}

impl Property {
    pub(super) fn key(&self) -> String {
        Segment::join(&self.path)
    }

    /// Much of the work on a key grows with the square of its parts, and each key below repeats it.
    pub(super) fn check_length(path: &[Segment], origin: &Origin) -> Result<(), Error> {
        let bytes: usize = path.iter().map(|segment| segment.text.len() + 1).sum();
        if path.len() <= MAX_KEY_PARTS && bytes <= MAX_KEY_BYTES {
            return Ok(());
        }
        let key = Segment::join(path);
        let start = format!("{}...", &key[..key.floor_char_boundary(40)]);
        let problem = format!("a key can have {MAX_KEY_PARTS} parts and {MAX_KEY_BYTES} bytes");
        Err(mistake(origin, &start, problem))
    }

    pub(super) fn is_under(&self, prefix: &[&str]) -> bool {
        self.path.len() >= prefix.len()
            && self.path.iter().zip(prefix).all(|(segment, name)| same_key(&segment.text, name))
    }

    /// The name of the queue, stream or connection that it belongs to. Unlike a key, a name has one
    /// spelling: `order-events` and `order_events` are two queues.
    pub(super) fn entry_name(&self) -> Option<&str> {
        entry_in(&self.path).and_then(|entry| Some(entry.first()?.text.as_str()))
    }

    pub(super) fn mistake(&self, problem: impl fmt::Display) -> Error {
        mistake(&self.origin, &self.key(), problem)
    }
}

/// What follows `cloud.queues`, `cloud.streams` or `cloud.connections` in `path`.
pub(super) fn entry_in(path: &[Segment]) -> Option<&[Segment]> {
    let [root, section, entry @ ..] = path else { return None };
    let has_entries = |name: &&str| same_key(name, &section.text);
    (same_key(&root.text, "cloud") && ["queues", "streams", "connections"].iter().any(has_entries))
        .then_some(entry)
}

pub(super) fn mistake(origin: &Origin, key: &str, problem: impl fmt::Display) -> Error {
    let message = match origin {
        Origin::Default => format!("{key}: {problem}"),
        origin => format!("{origin}: {key}: {problem}"),
    };
    Error::new(ErrorKind::Config, message)
}

/// What is left of a key without its case and separators: camelCase, kebab-case and snake_case agree.
pub(super) fn fold(key: &str) -> impl Iterator<Item = char> + '_ {
    key.chars().filter(|c| !matches!(c, '-' | '_' | '.')).flat_map(char::to_lowercase)
}

pub(super) fn same_key(a: &str, b: &str) -> bool {
    a == b || fold(a).eq(fold(b))
}

/// The candidate that looks most like `word`.
pub(super) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = fold(word).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&word, &fold(name).collect::<String>());
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Ends a message about an unknown name with the likeliest known one.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, known).map(|name| format!("; the nearest is `{name}`")).unwrap_or_default()
}
