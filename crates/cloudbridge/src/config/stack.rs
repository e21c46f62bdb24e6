//! Puts the imported secrets between the files and the variables, again whenever they are fetched.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::import::{self, Entry, FILE, Import, SecretFiles};
use super::layers::{Layers, Sources};
use super::properties::Properties;
use super::property::{Origin, Property};
use super::providers::Providers;
use super::schema::Schema;
use super::{DEFAULT_CALL_TIMEOUT, DurationSetting, OpenSecrets, SchemeOf, Target};
use crate::Result;

pub(super) struct Stack {
    pub(super) schema: Schema,
    pub(super) layers: Layers,
    variables: BTreeMap<String, String>,
    imports: Vec<Import>,
    ignored: Vec<String>,
}

impl Stack {
    pub(super) async fn open(
        sources: &Sources,
        schema: Schema,
        providers: &Providers,
        open_secrets: OpenSecrets,
    ) -> Result<Self> {
        let (layers, variables) = (sources.gather(&schema).await?, sources.variables.clone());
        let ignored = sources.ignored.clone();
        let mut stack = Self { schema, layers, variables, imports: Vec::new(), ignored };

        let without_secrets = stack.with(Vec::new())?;
        let entries = import::entries(&without_secrets)?;
        let timeout = without_secrets.at("cloud.messaging.callTimeout").bind::<DurationSetting>();
        let call_timeout = timeout.map_or(DEFAULT_CALL_TIMEOUT, |set| set.0);
        let import = |entry: &Entry, driver| Import { entry: entry.clone(), driver };

        // Files come first, since they can hold the credentials that the others need.
        let files = open_secrets(Arc::new(SecretFiles), FILE, call_timeout).await?;
        let local = entries.iter().filter(|entry| entry.scheme == FILE);
        let mut known = Vec::new();
        if entries.iter().any(|entry| entry.scheme != FILE) {
            let local = local.map(|entry| import(entry, files.clone())).collect();
            known = import::fetch(local, &stack.schema).await?;
        }
        let so_far = stack.with(known)?.without_unresolved();

        let mut drivers = HashMap::from([(FILE, files)]);
        for entry in &entries {
            let scheme = entry.scheme.as_str();
            let driver = match drivers.get(scheme) {
                Some(driver) => driver.clone(),
                None => {
                    let opened = async {
                        let provider = providers.serving(SchemeOf::Secrets, scheme)?;
                        let section = Target { provider, connection: None }.section();
                        let connection = providers.connect(provider, &so_far, &section)?;
                        open_secrets(connection, scheme, call_timeout).await
                    };
                    opened.await.map_err(|error| entry.failed(error))?
                }
            };
            drivers.insert(scheme, driver.clone());
            stack.imports.push(import(entry, driver));
        }
        Ok(stack)
    }

    /// Fetches every secret, and returns all layers with them.
    pub(super) async fn fetch(&self) -> Result<Properties> {
        self.with(import::fetch(self.imports.clone(), &self.schema).await?)
    }

    fn with(&self, imported: Vec<Property>) -> Result<Properties> {
        let Layers { files, overrides } = self.layers.clone();
        let mut all = [files, imported, overrides].concat();
        for key in &self.ignored {
            let section = Vec::from_iter(key.split('.'));
            all.retain(|it| matches!(it.origin, Origin::Code) || !it.is_under(&section));
        }
        Properties::new(all, self.variables.clone()).check_expansion()
    }
}
