use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::{Schema, parse_object};
use crate::json::Kind;
use crate::{BoxError, Error, ErrorKind};

/// Finds the schema for a URN's `data`.
pub trait SchemaProvider: Send + Sync {
    /// The schema, if there is one. With none, `data` is neither checked nor encrypted, so
    /// a lookup that fails must return its error.
    fn schema(&self, urn: &str) -> Result<Option<Arc<Schema>>, BoxError>;
}

impl<P: SchemaProvider + ?Sized> SchemaProvider for Arc<P> {
    fn schema(&self, urn: &str) -> Result<Option<Arc<Schema>>, BoxError> {
        (**self).schema(urn)
    }
}

/// Schemas held in memory, by URN.
#[derive(Clone, Debug, Default)]
pub struct Schemas(HashMap<String, Arc<Schema>>);

impl Schemas {
    /// No schemas.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces the schema for a URN.
    #[must_use]
    pub fn with(mut self, urn: impl Into<String>, schema: impl Into<Arc<Schema>>) -> Self {
        self.0.insert(urn.into(), schema.into());
        self
    }

    /// Reads a `registry.json` and every schema that it lists, each by a path relative to it:
    /// `{"schemas":[{"urn":"urn:shop:orders:created","schema":"orders/created.json"}]}`.
    ///
    /// An incomplete or repeated entry is an error, because skipping it would turn off validation
    /// and encryption for that URN.
    pub fn from_registry(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let subject = format!("the registry {}", path.display());
        let invalid =
            |problem| Error::new(ErrorKind::InvalidSchema, format!("{subject} {problem}"));
        let text = read(path, &subject)?;
        let registry = parse_object(&text, &subject)?;
        let entries = registry.root().get("schemas").filter(|list| list.kind() == Kind::Array);
        let entries = entries.ok_or_else(|| invalid("needs an array `schemas`".to_owned()))?;

        let mut schemas = Self::new();
        for (index, entry) in entries.elements().enumerate() {
            let member = |name| {
                let value = entry.get(name).and_then(|value| value.as_str());
                let value = value.map(|value| value.trim_ascii().to_owned());
                value.filter(|value| !value.is_empty()).ok_or_else(|| {
                    invalid(format!("needs a string `{name}` in `schemas[{index}]`"))
                })
            };
            let (urn, file) = (member("urn")?, member("schema")?);
            if schemas.0.contains_key(&urn) {
                return Err(invalid(format!("lists {urn} twice; remove one entry")));
            }
            let file = path.parent().unwrap_or(path).join(file);
            let subject = format!("the schema {} for {urn}", file.display());
            schemas = schemas.with(urn, Schema::named(&read(&file, &subject)?, &subject)?);
        }
        Ok(schemas)
    }

    /// Every URN with its schema, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Schema)> {
        self.0.iter().map(|(urn, schema)| (urn.as_str(), &**schema))
    }
}

impl SchemaProvider for Schemas {
    fn schema(&self, urn: &str) -> Result<Option<Arc<Schema>>, BoxError> {
        Ok(self.0.get(urn).cloned())
    }
}

fn read(path: &Path, subject: &str) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|error| {
        Error::new(ErrorKind::InvalidSchema, format!("cannot read {subject}")).with_source(error)
    })
}
