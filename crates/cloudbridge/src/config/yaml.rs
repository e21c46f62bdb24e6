//! Turns a YAML file into properties.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::property::{Origin, Property, Segment, Value};
use crate::{Error, ErrorKind, Result};

/// The properties of each document in `text`.
pub(super) fn parse(path: &Path, text: &str) -> Result<Vec<Vec<Property>>> {
    let text = text.trim_start_matches('\u{feff}');
    let options = serde_saphyr::options! {
        // A snippet would print the neighbouring lines, passwords included.
        with_snippet: false,
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    let invalid = |problem: &dyn fmt::Display| {
        Error::new(ErrorKind::Config, format!("{}: {problem}", path.display()))
    };
    let documents: Vec<Spanned<Node>> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| error.render_with_formatter(&UserMessageFormatter))
        .map_err(|error| invalid(&format_args!("not valid YAML: {error}")))?;

    let file = File { path: path.into(), text };
    let flatten = |document: &Spanned<Node>| match document.value {
        Node::Map(_) | Node::Null => {
            let mut properties = file.properties(document)?;
            properties.retain(|property| !property.path.is_empty());
            // Text from a web page has them, and to YAML they are part of the key.
            let is_indent = |segment: &Segment| segment.text.starts_with('\u{a0}');
            match properties.iter().find(|property| property.path.iter().any(is_indent)) {
                Some(pasted) => {
                    Err(pasted.mistake("it is indented with no-break spaces; use plain ones"))
                }
                None => Ok(properties),
            }
        }
        _ => Err(invalid(&"expected YAML keys such as `cloud:` at the top level")),
    };
    documents.iter().map(flatten).collect()
}

struct File<'a> {
    path: Arc<Path>,
    text: &'a str,
}

impl File<'_> {
    fn properties(&self, node: &Spanned<Node>) -> Result<Vec<Property>> {
        let mut found = Vec::new();
        self.collect(node, node.referenced.line(), &mut Vec::new(), &mut found)?;
        Ok(found)
    }

    fn collect(
        &self,
        node: &Spanned<Node>,
        line: u64,
        path: &mut Vec<Segment>,
        found: &mut Vec<Property>,
    ) -> Result<()> {
        let origin = Origin::File { path: self.path.clone(), line };
        Property::check_length(path, &origin)?;
        let value = match &node.value {
            Node::Map(entries) if !entries.is_empty() => {
                for (key, child) in entries {
                    let depth = path.len();
                    path.extend(Segment::parse(&key.value));
                    self.collect(child, key.referenced.line(), path, found)?;
                    path.truncate(depth);
                }
                return Ok(());
            }
            Node::Map(_) | Node::Null => Value::Empty,
            Node::Text(text) => Value::Text(text.clone()),
            Node::Typed(parsed) => Value::Text(self.as_written(node).unwrap_or(parsed).to_owned()),
            Node::List(items) => {
                Value::List(items.iter().map(|i| self.properties(i)).collect::<Result<_>>()?)
            }
        };
        found.push(Property { path: path.clone(), value, origin });
        Ok(())
    }

    fn as_written(&self, node: &Spanned<Node>) -> Option<&str> {
        let span = node.defined.span();
        let start = usize::try_from(span.byte_offset()?).ok()?;
        self.text.get(start..)?.get(..usize::try_from(span.byte_len()?).ok()?)
    }
}

enum Node {
    Null,
    Text(String),
    /// A scalar that YAML reads as a number or a boolean, which loses how it was written.
    Typed(String),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_typed {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Typed(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_typed!(
        visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128,
        visit_f64: f64
    );

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Node, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
