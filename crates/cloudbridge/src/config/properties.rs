//! All layers together, and the values that they give.

use std::collections::{BTreeMap, HashMap};

use cloudbridge_core::secret::SecretValue;

use super::entries::EntryNames;
use super::placeholder::{Expander, Found};
use super::property::{Origin, Property, Segment, Value, entry_in, fold, mistake};
use super::view::View;
use super::{import, region, secret};
use crate::Result;

const MAX_EXPANSION: usize = 16 << 20;

/// A value with its placeholders expanded.
#[derive(Clone)]
pub(super) struct Text {
    pub(super) value: String,
    pub(super) secret: bool,
    /// The imported values that are in it.
    pub(super) imported: Vec<String>,
}

/// All layers, weakest first, with the variables that placeholders can name.
pub(super) struct Properties {
    pub(super) all: Vec<Property>,
    /// The properties of each folded key, weakest first.
    by_key: HashMap<String, Vec<usize>>,
    entries: EntryNames,
    /// What Spring's keys and variables give to an `aws` section that has no region of its own.
    pub(super) spring_regions: Vec<Property>,
    pub(super) variables: BTreeMap<String, String>,
}

impl Properties {
    pub(super) fn new(all: Vec<Property>, variables: BTreeMap<String, String>) -> Self {
        let (mut by_key, mut entries) = (HashMap::<_, Vec<_>>::new(), EntryNames::default());
        for (at, property) in all.iter().enumerate() {
            by_key.entry(fold_path(&property.key())).or_default().push(at);
            entries.add(property);
        }
        let spring_regions = region::of_spring(&all, &variables);
        Self { all, by_key, entries, spring_regions, variables }
    }

    /// Each value is limited by itself, but many of them can name the same large one.
    pub(super) fn check_expansion(self) -> Result<Self> {
        let (mut waiting, mut cost) = (Vec::from_iter(self.all.iter().rev()), 0);
        while let Some(property) = waiting.pop() {
            match &property.value {
                Value::List(items) => waiting.extend(items.iter().flatten()),
                Value::Text(written) => cost += self.expander().cost_of(written),
                Value::Empty | Value::Secret(_) => {}
            }
            if cost > MAX_EXPANSION {
                let most = MAX_EXPANSION >> 20;
                let problem = format!("with this key, placeholders expand past {most} MiB in all");
                return Err(property.mistake(problem));
            }
        }
        Ok(self)
    }

    pub(super) fn at(&self, key: &str) -> View<'_> {
        let view = View::new(self, String::new(), &self.all).at(key);
        match self.entry_named_in(key) {
            Some(name) => view.of_entry(&name),
            None => view,
        }
    }

    /// The queue, stream or connection whose exact name `key` has, if there is one.
    pub(super) fn entry_named_in(&self, key: &str) -> Option<String> {
        let path = Segment::parse(key);
        let (entry, section) = (entry_in(&path)?, &path[1].text);
        // A name can have dots, unless brackets show where it ends.
        let longest = if key.contains(".[") { entry.len().min(1) } else { entry.len() };
        (1..=longest)
            .rev()
            .map(|parts| Segment::join(&entry[..parts]))
            .find(|name| self.entries.resembling(section, name).any(|known| known == name))
    }

    /// The property that a placeholder names.
    fn named(&self, key: &str) -> Option<&Property> {
        let folded = fold_path(key);
        let folded = if folded == region::OLD_KEY { region::KEY } else { &folded };
        let mut alike = self.by_key.get(folded)?.iter().rev().filter_map(|at| self.all.get(*at));
        match self.entry_named_in(key) {
            Some(name) => alike.find(|it| it.entry_name() == Some(&name)),
            None => alike.next(),
        }
    }

    pub(super) fn text_of(&self, property: &Property, key: &str) -> Result<Option<Text>> {
        let text = match &property.value {
            Value::Text(written) => self.expand(written, key),
            Value::Secret(value) => str::from_utf8(value.as_bytes())
                .map(|text| Text { value: text.into(), secret: true, imported: vec![text.into()] })
                .map_err(|_| "the secret is not text; read it into `Bytes`".to_owned()),
            Value::List(_) | Value::Empty => return Ok(None),
        };
        text.map(Some).map_err(|why| mistake(&property.origin, key, why))
    }

    /// Leaves out what may be waiting for a secret. An address stays, and so is an error, since
    /// without it a request would go to the real cloud.
    pub(super) fn without_unresolved(self) -> Self {
        let is_kept = |property: &&Property| {
            let key = fold_path(&property.key());
            key.ends_with("endpoint") || key.ends_with("host") || self.text_of(property, "").is_ok()
        };
        Self::new(self.all.iter().filter(is_kept).cloned().collect(), self.variables)
    }

    pub(super) fn has_secrets_of(&self, other: &Self) -> bool {
        self.secrets().eq(other.secrets())
    }

    fn secrets(&self) -> impl Iterator<Item = (String, &SecretValue)> {
        self.all.iter().filter_map(|property| match &property.value {
            Value::Secret(value) => Some((property.key(), value)),
            _ => None,
        })
    }

    fn expander<'a>(&'a self) -> Expander<'a, impl Fn(&str) -> Option<Found<'a>>> {
        Expander::new(|name| {
            if let Some(value) = self.variables.get(name) {
                return Some(Found::Literal(value));
            }
            match &self.named(name)?.value {
                Value::Text(written) => Some(Found::Template(written)),
                Value::Secret(value) => Some(Found::Secret(value.as_bytes())),
                _ => None,
            }
        })
    }

    pub(super) fn expand(&self, template: &str, key: &str) -> Result<Text, String> {
        let mut expander = self.expander();
        let value = expander.expand(template)?;
        let mut names = expander.used.into_iter().chain([key]);
        let imported = expander.imported;
        let secret = !imported.is_empty() || names.any(|name| secret::looks_secret(name, &value));
        Ok(Text { value, secret, imported })
    }
}

pub(super) fn fold_path(key: &str) -> String {
    key.split('.').map(|part| fold(part).collect::<String>()).collect::<Vec<_>>().join(".")
}

/// Keeps text that is already final from being searched for placeholders.
pub(super) fn escape(text: &str) -> String {
    text.replace("${", "\\${")
}

/// The items of a list that is written as `a, b, c`, or that a secret has as a JSON array.
pub(super) fn literal_items(list: &Text, origin: &Origin) -> Vec<Vec<Property>> {
    let item = |value| vec![Property { path: Vec::new(), value, origin: origin.clone() }];
    let items = list.value.split(',').map(str::trim).filter(|item| !item.is_empty());
    if list.imported.is_empty() {
        return items.map(|text| item(Value::Text(escape(text)))).collect();
    }
    let items = import::array(&list.value).unwrap_or_else(|| items.map(str::to_owned).collect());
    items.into_iter().map(|text| item(Value::Secret(SecretValue::Text(text)))).collect()
}
