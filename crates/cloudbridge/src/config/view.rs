//! The properties at and below one key.

use std::collections::BTreeMap;
use std::fmt;

use super::properties::Properties;
use super::property::{Origin, Property, Segment, Value, mistake, same_key};
use super::secret::Hidden;
use crate::Error;

#[derive(Clone)]
pub(crate) struct View<'a> {
    pub(super) all: &'a Properties,
    pub(super) key: String,
    /// Each property with what is left of its path, weakest first.
    entries: Vec<(&'a Property, &'a [Segment])>,
}

impl<'a> View<'a> {
    pub(super) fn new(all: &'a Properties, key: String, properties: &'a [Property]) -> Self {
        let entries = properties.iter().map(|p| (p, p.path.as_slice())).collect();
        Self { all, key, entries }
    }

    fn child(&self, name: &str, entries: Vec<(&'a Property, &'a [Segment])>) -> Self {
        let key =
            if self.key.is_empty() { name.to_owned() } else { format!("{}.{name}", self.key) };
        Self { all: self.all, key, entries }
    }

    /// Goes down a dotted key, in any spelling. A name with dots in it matches as well.
    pub(crate) fn at(&self, key: &str) -> Self {
        let wanted = Segment::parse(key);
        let wanted: Vec<&str> = wanted.iter().flat_map(|segment| segment.text.split('.')).collect();
        let strip = |&(property, mut path): &(&'a Property, &'a [Segment])| {
            let mut wanted = wanted.iter();
            while wanted.len() > 0 {
                let (first, rest) = path.split_first()?;
                let mut parts = first.text.split('.');
                parts.all(|part| wanted.next().is_some_and(|w| same_key(part, w))).then_some(())?;
                path = rest;
            }
            Some((property, path))
        };
        self.child(key, self.entries.iter().filter_map(strip).collect())
    }

    /// Leaves out what belongs to any queue, stream or connection but the one of this name.
    pub(super) fn of_entry(mut self, name: &str) -> Self {
        self.entries.retain(|(property, _)| property.entry_name() == Some(name));
        self
    }

    /// Leaves out one child.
    pub(super) fn without(mut self, child: &str) -> Self {
        self.entries.retain(|(_, path)| path.first().is_none_or(|it| !same_key(&it.text, child)));
        self
    }

    /// Adds `weaker`, whose paths start at this key.
    pub(super) fn over(mut self, weaker: &'a [Property]) -> Self {
        self.entries.splice(..0, weaker.iter().map(|it| (it, it.path.as_slice())));
        self
    }

    /// The children as a struct sees them: split at every dot, and spelt as in `fields`.
    pub(super) fn fields(&self, fields: &[&str]) -> Vec<(String, Self)> {
        self.children(|path| {
            let written = &path[0].text;
            let field = fields.iter().find(|field| same_key(field, written));
            (field.map_or_else(|| written.clone(), |field| (*field).to_owned()), 1)
        })
    }

    /// The children as a map sees them: a YAML key stays whole, with its dots and its case.
    pub(super) fn named(&self) -> Vec<(String, Self)> {
        self.children(|path| {
            let dotted = path[1..].iter().take_while(|segment| segment.dotted).count();
            let used = if path[0].dotted { 1 } else { 1 + dotted };
            (Segment::join(&path[..used]), used)
        })
    }

    fn children(&self, name_of: impl Fn(&[Segment]) -> (String, usize)) -> Vec<(String, Self)> {
        let mut children = BTreeMap::<String, Vec<_>>::new();
        for &(property, path) in self.entries.iter().filter(|(_, path)| !path.is_empty()) {
            let (name, used) = name_of(path);
            children.entry(name).or_default().push((property, &path[used..]));
        }
        children.into_iter().map(|(name, all)| (name.clone(), self.child(&name, all))).collect()
    }

    /// The strongest property at exactly this key.
    pub(super) fn own(&self) -> Option<&'a Property> {
        self.entries.iter().rev().find(|(_, path)| path.is_empty()).map(|&(property, _)| property)
    }

    pub(super) fn has_children(&self) -> bool {
        self.entries.iter().any(|(_, path)| !path.is_empty())
    }

    /// Whether anything names this key, even with no value.
    pub(super) fn is_mentioned(&self) -> bool {
        !self.entries.is_empty()
    }

    pub(super) fn is_unset(&self) -> bool {
        !self.has_children() && self.own().is_none_or(|own| matches!(own.value, Value::Empty))
    }

    pub(super) fn origins(&self) -> impl Iterator<Item = &'a Origin> {
        self.entries.iter().map(|(property, _)| &property.origin)
    }

    pub(super) fn mistake(&self, problem: impl fmt::Display) -> Error {
        let origin = self.own().map(|own| &own.origin).or_else(|| self.origins().last());
        let problem = self.hidden().text(problem.to_string());
        mistake(origin.unwrap_or(&Origin::Default), &self.key, problem)
    }

    /// Adds the file and line to a provider's `key: problem`, which is about this section.
    pub(super) fn place(&self, error: Error) -> Error {
        let text = format!("{error:#}");
        match text.split_once(": ").filter(|(key, _)| !key.contains(' ')) {
            Some((key, problem)) => self.at(key).mistake(problem),
            None => self.hidden().error(error).context(&self.key),
        }
    }

    /// The imported values at and below this key.
    pub(super) fn hidden(&self) -> Hidden {
        let (mut waiting, mut values) =
            (Vec::from_iter(self.entries.iter().map(|it| it.0)), vec![]);
        while let Some(property) = waiting.pop() {
            match (&property.value, self.all.text_of(property, "")) {
                (Value::List(items), _) => waiting.extend(items.iter().flatten()),
                (_, Ok(Some(text))) => values.extend(text.imported),
                _ => {}
            }
        }
        Hidden::new(values)
    }
}
