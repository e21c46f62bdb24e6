//! Configuration: the `cloud.*` keys and the application's own, from files, secrets, variables and
//! code.

mod bind;
mod documents;
mod duration;
mod entries;
mod import;
mod known;
mod layers;
mod listing;
mod near_miss;
mod placeholder;
mod properties;
mod property;
mod providers;
mod range;
mod region;
mod schema;
mod secret;
mod selection;
mod spring;
mod stack;
mod view;
mod yaml;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::Connection;
use serde::de::DeserializeOwned;

pub(crate) use self::duration::DurationSetting;
pub use self::duration::parse_duration;
pub(crate) use self::entries::NamedEntries;
pub(crate) use self::import::OpenSecrets;
pub(crate) use self::known::{KnownProvider, OptionalService, SchemeOf, Service};
pub(crate) use self::layers::Sources;
pub use self::listing::Setting;
use self::properties::Properties;
pub use self::property::Origin;
pub(crate) use self::property::suggestion;
use self::property::{Property, Segment, Value, mistake};
pub(crate) use self::providers::Providers;
pub(crate) use self::range::OutOfRange;
pub(crate) use self::schema::{ProviderSchema, Schema};
pub(crate) use self::secret::Hidden;
use self::selection::Selection;
pub(crate) use self::selection::{TARGET_KEYS, Target};
use self::stack::Stack;
pub(crate) use self::view::View;
use crate::Result;
use crate::support::lock;

/// Of `cloud.messaging.callTimeout`, which also limits the calls that fetch imported secrets.
pub(crate) const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// The loaded configuration. Roots other than `cloud` belong to the application.
///
/// ```
/// # #[tokio::main] async fn main() -> cloudbridge::Result<()> {
/// #[derive(serde::Deserialize)]
/// struct Shop {
///     max_items: u32,
/// }
///
/// let cloud = cloudbridge::Cloud::builder().set("shop.max-items", 20).build().await?;
/// let shop: Shop = cloud.config().get("shop")?;
/// assert_eq!(shop.max_items, 20);
/// # Ok(()) }
/// ```
pub struct Config {
    properties: Mutex<Arc<Properties>>,
    /// Locked for a whole refresh, so that an older one cannot undo a newer.
    stack: tokio::sync::Mutex<Stack>,
    defaults: Vec<Property>,
    warnings: Vec<String>,
    pub(crate) providers: Providers,
    pub(crate) selection: Selection,
}

impl Config {
    /// `schema` has all keys under `cloud`, and any other key there is refused.
    pub(crate) async fn load(
        sources: Sources,
        schema: Schema,
        providers: Providers,
        open_secrets: OpenSecrets,
    ) -> Result<Self> {
        let stack = Stack::open(&sources, schema, &providers, open_secrets).await?;
        let properties = stack.fetch().await?;
        let selection = Selection::read(&properties.at("cloud"), &sources, &providers)?;
        if selection.is_by_omission {
            near_miss::refuse(&sources, &stack.layers, &stack.schema, providers.known).await?;
        }

        let mut defaults = stack.schema.defaults();
        let unused = |name: &&&str| selection.targets().all(|target| target.provider != **name);
        for name in providers.names().iter().filter(unused) {
            defaults.retain(|property| !property.is_under(&["cloud", name]));
        }
        defaults.push(Property {
            path: Segment::parse("cloud.provider"),
            value: Value::Text(selection.default.provider.to_uppercase()),
            origin: Origin::Default,
        });

        let mut warnings: Vec<_> = properties.all.iter().filter_map(spring::warning).collect();
        warnings.extend(region::overruled(&properties));
        warnings.extend(near_miss::variables(&sources, &stack.layers, providers.known));
        warnings.extend(layers::misplaced(&properties.all, &stack.schema));
        let (properties, stack) = (Mutex::new(Arc::new(properties)), stack.into());
        Ok(Self { properties, stack, defaults, warnings, providers, selection })
    }

    /// Reads the value or section at a dotted `key` into `T`. Keys match in camelCase, kebab-case
    /// and snake_case alike, and enum values in any case. Use `Option<T>` for what may be unset.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let properties = self.properties();
        let view = properties.at(key);
        view.bind()
            .map_err(|error| if view.is_mentioned() { error } else { view.mistake("is not set") })
    }

    /// Fetches the imported secrets again, and tells whether any has changed. [`get`](Self::get) then
    /// gives the new values, all at once. After an error it gives the old ones.
    ///
    /// CloudBridge's own connections keep the settings with which they were made.
    pub async fn refresh(&self) -> Result<bool> {
        let stack = self.stack.lock().await;
        let fresh = Arc::new(stack.fetch().await?);
        let old = std::mem::replace(&mut *lock(&self.properties), fresh.clone());
        Ok(!old.has_secrets_of(&fresh))
    }

    /// Keys that were read but have no effect. They are also logged at start-up.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The names of the entries of `cloud.queues`, sorted.
    pub fn queue_names(&self) -> impl Iterator<Item = &str> {
        self.selection.queues.keys().map(String::as_str)
    }

    /// The names of the entries of `cloud.streams`, sorted.
    pub fn stream_names(&self) -> impl Iterator<Item = &str> {
        self.selection.streams.keys().map(String::as_str)
    }

    pub(crate) fn read<T>(&self, key: &str, read: impl FnOnce(&View<'_>) -> T) -> T {
        read(&self.properties().at(key))
    }

    pub(crate) fn mentions(&self, key: &str) -> bool {
        self.properties().at(key).is_mentioned()
    }

    pub(crate) fn connect(&self, target: &Target) -> Result<Arc<dyn Connection>> {
        self.providers.connect(target.provider, &self.properties(), &target.section())
    }

    /// Adds the file and line to a `key: problem` that is about `section`.
    pub(crate) fn locate(&self, section: &str, error: crate::Error) -> crate::Error {
        self.properties().at(section).place(error)
    }

    pub(crate) fn hidden_in(&self, section: &str) -> Hidden {
        let properties = self.properties();
        properties.at(section).over(&properties.spring_regions).hidden()
    }

    fn properties(&self) -> Arc<Properties> {
        lock(&self.properties).clone()
    }

    /// Expands the placeholders in text that comes from code, such as a listener's queue name.
    pub(crate) fn expand(&self, template: &str) -> Result<String> {
        let expanded = self.properties().expand(template, "");
        expanded.map(|text| text.value).map_err(|why| mistake(&Origin::Default, template, why))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("default", &self.selection.default).finish_non_exhaustive()
    }
}
