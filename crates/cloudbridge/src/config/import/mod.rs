//! Secrets as configuration: fetches what `cloud.config.import` names, and makes properties of it.

mod entry;
mod file;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::Connection;
use cloudbridge_core::secret::{Fetched, SecretDriver, SecretValue};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde_json::value::RawValue;

pub(super) use self::entry::{Entry, entries};
pub(super) use self::file::{FILE, SecretFiles};
use super::layers::checked;
use super::property::{Origin, Property, Segment, Value};
use super::schema::Schema;
use crate::{Error, ErrorKind, Result};

const AT_ONCE: usize = 16;

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Opens a connection's secret store of this scheme, with this deadline for each call. It is passed
/// in, because the rules for calling a driver are in `link`, which is built on the configuration.
pub(crate) type OpenSecrets =
    fn(Arc<dyn Connection>, &str, Duration) -> BoxFuture<'_, Result<Arc<dyn SecretDriver>>>;

/// One name of an entry, and who fetches it.
#[derive(Clone)]
pub(super) struct Import {
    pub(super) entry: Entry,
    pub(super) driver: Arc<dyn SecretDriver>,
}

/// The properties of all, weakest first.
pub(super) async fn fetch(imports: Vec<Import>, schema: &Schema) -> Result<Vec<Property>> {
    let fetched = stream::iter(imports).map(Import::properties).buffered(AT_ONCE);
    let all: Vec<Vec<Property>> = fetched.try_collect().await?;
    let all = all.into_iter().map(|properties| checked(properties, schema));
    let all = all.collect::<Result<Vec<_>>>()?.concat();
    match all.iter().find(|property| property.is_under(&["cloud", "config"])) {
        Some(nested) => Err(nested.mistake("a secret cannot import others")),
        None => Ok(all),
    }
}

impl Import {
    async fn properties(self) -> Result<Vec<Property>> {
        let Self { entry, driver } = &self;
        let pairs = match driver.get(&entry.name).await {
            Ok(Fetched::One(name, value)) => members(&name, value),
            Ok(Fetched::Folder(all)) => {
                all.into_iter().map(|(name, value)| (name.replace('/', "."), Some(value))).collect()
            }
            Ok(_) => {
                return Err(entry.failed(Error::new(ErrorKind::Unsupported, "upgrade CloudBridge")));
            }
            Err(error) if error.kind() == ErrorKind::NotFound && entry.is_optional => {
                tracing::info!("the optional secret {entry} does not exist");
                Vec::new()
            }
            Err(error) => return Err(entry.failed(error)),
        };
        let property = |(key, value): (String, Option<SecretValue>)| Property {
            path: Segment::parse(&format!("{}{key}", entry.prefix)),
            value: value.map_or(Value::Empty, Value::Secret),
            origin: Origin::Import(entry.to_string()),
        };
        Ok(pairs.into_iter().map(property).collect())
    }
}

/// The members of a JSON object, or else the secret itself under the end of its name.
fn members(name: &str, value: SecretValue) -> Vec<(String, Option<SecretValue>)> {
    let text = str::from_utf8(value.as_bytes()).map(without_mark);
    // Neither cause quotes the secret.
    let problem = match text.map(|text| (text, serde_json::from_str::<Members<'_>>(text))) {
        Ok((_, Ok(object))) if matches!(value, SecretValue::Text(_)) => {
            let member = |(key, json)| (key, text_of(json).map(SecretValue::Text));
            return object.into_iter().map(member).collect();
        }
        Ok((text, Err(error))) if text.trim_start().starts_with('{') => Some(error.to_string()),
        Err(_) if name.to_lowercase().ends_with(".json") => Some("it is not UTF-8".to_owned()),
        _ => None,
    };
    if let Some(problem) = problem {
        tracing::warn!("the secret {name:?} is taken as one value, not as JSON: {problem}");
    }
    vec![(name.rsplit('/').next().unwrap_or(name).to_owned(), Some(value))]
}

pub(super) fn array(text: &str) -> Option<Vec<String>> {
    let items = serde_json::from_str::<Vec<&RawValue>>(text).ok()?;
    Some(items.into_iter().filter_map(text_of).collect())
}

/// What is no string stays as it is written, so that a long number keeps its digits.
fn text_of(json: &RawValue) -> Option<String> {
    serde_json::from_str(json.get()).unwrap_or_else(|_| Some(json.get().to_owned()))
}

fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}
