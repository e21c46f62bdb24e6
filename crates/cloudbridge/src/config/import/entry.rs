//! `[optional:]SCHEME:NAME[?prefix=PREFIX][;NAME…]`.

use std::fmt;

use crate::config::properties::Properties;
use crate::config::property::Property;
use crate::config::view::View;
use crate::{Error, ErrorKind, Result};

/// The entries of `spring.config.import` that are ours too. Its `file:` means another thing.
const SPRING_SCHEMES: [&str; 2] = ["aws-secretsmanager:", "aws-parameterstore:"];

/// One name of an entry.
#[derive(Clone)]
pub(in crate::config) struct Entry {
    pub(in crate::config) scheme: String,
    pub(super) name: String,
    pub(super) prefix: String,
    pub(super) is_optional: bool,
    /// Where it is written.
    place: String,
}

/// All that is to be imported, weakest first.
pub(in crate::config) fn entries(properties: &Properties) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    // In Spring each document adds to the list.
    let is_spring = |property: &&Property| property.is_under(&["spring", "config", "import"]);
    for property in properties.all.iter().filter(is_spring) {
        let view = View::new(properties, String::new(), std::slice::from_ref(property));
        let is_ours = |text: &str| SPRING_SCHEMES.iter().any(|s| text.to_lowercase().contains(s));
        if property.value.any_text(&is_ours) {
            read(&view.at(&property.key()), is_ours, &mut all)?;
        }
    }
    read(&properties.at("cloud.config.import"), |_| true, &mut all)?;
    Ok(all)
}

fn read(list: &View<'_>, is_wanted: impl Fn(&str) -> bool, all: &mut Vec<Entry>) -> Result<()> {
    let place = list.mistake("").to_string();
    for text in list.bind::<Option<Vec<String>>>()?.iter().flatten() {
        if is_wanted(text) && !text.trim().is_empty() {
            all.extend(parse(text, &place).map_err(|problem| list.mistake(problem))?);
        }
    }
    Ok(())
}

fn parse(text: &str, place: &str) -> Result<Vec<Entry>, String> {
    let malformed = || format!("expected [optional:]SCHEME:NAME[?prefix=PREFIX], found {text:?}");
    let (mut scheme, mut names) = text.trim().split_once(':').ok_or_else(malformed)?;
    let is_optional = scheme.eq_ignore_ascii_case("optional");
    if is_optional {
        (scheme, names) = names.split_once(':').ok_or_else(malformed)?;
    }
    let scheme = scheme.trim().to_lowercase();
    let entry = |name: &str| {
        let (name, query) = name.split_once('?').unwrap_or((name, "prefix="));
        let (_, prefix) = query
            .split_once('=')
            .filter(|(key, prefix)| key.eq_ignore_ascii_case("prefix") && !prefix.contains('&'))
            .filter(|_| !name.is_empty())
            .ok_or_else(malformed)?;
        let (name, prefix, place) = (name.to_owned(), prefix.to_owned(), place.to_owned());
        Ok(Entry { scheme: scheme.clone(), name, prefix, is_optional, place })
    };
    names.trim().trim_end_matches(';').split(';').map(str::trim).map(entry).collect()
}

impl Entry {
    pub(in crate::config) fn failed(&self, error: Error) -> Error {
        let hint = match error.kind() {
            ErrorKind::NotFound => " (start its entry with `optional:` if it may be missing)",
            _ => "",
        };
        error.context(format_args!("{}cannot import {self}{hint}", self.place))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.scheme, self.name)
    }
}
