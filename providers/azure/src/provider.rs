use std::fmt;
use std::sync::Arc;

use azure_core::credentials::TokenCredential;
use cloudbridge_core::{Connection, Provider, Result, async_trait};

use crate::entra::Identity;
#[cfg(any(feature = "blob", feature = "table"))]
use crate::storage::Account;
use crate::{AzureConfig, AzureQueueConfig};

/// The provider `azure`.
///
/// To bring your own credential, register one with `CloudBuilder::provider`. It is then used for
/// every Azure connection of that cloud.
#[derive(Clone, Default)]
#[must_use]
pub struct AzureProvider {
    credential: Option<Arc<dyn TokenCredential>>,
}

impl AzureProvider {
    /// A provider that goes by the configuration and the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces `cloud.azure.credentials`. A connection string still uses its own key.
    pub fn credential(mut self, credential: Arc<dyn TokenCredential>) -> Self {
        self.credential = Some(credential);
        self
    }
}

impl Provider for AzureProvider {
    type Config = AzureConfig;
    type QueueConfig = AzureQueueConfig;

    fn name(&self) -> &'static str {
        "azure"
    }

    fn object_schemes(&self) -> &'static [&'static str] {
        &[
            #[cfg(feature = "blob")]
            "az",
        ]
    }

    fn secret_schemes(&self) -> &'static [&'static str] {
        &[
            #[cfg(feature = "key-vault")]
            "azure-keyvault",
        ]
    }

    fn connect(&self, config: AzureConfig) -> Result<Arc<dyn Connection>> {
        let identity = Arc::new(Identity::new(config.credentials.clone(), self.credential.clone()));
        Ok(Arc::new(AzureConnection {
            #[cfg(feature = "service-bus")]
            namespace: crate::service_bus::Namespace::of(&config, &identity)?.map(Arc::new),
            #[cfg(feature = "table")]
            tables: Account::of(
                &config,
                &identity,
                ("table", &config.table.endpoint),
                crate::table::signed_text,
            )?,
            #[cfg(feature = "table")]
            creates_tables: config.table.create_table,
            #[cfg(feature = "blob")]
            blobs: Account::of(
                &config,
                &identity,
                ("blob", &config.blob.endpoint),
                crate::blob::signed_text,
            )?,
            #[cfg(feature = "key-vault")]
            vaults: Arc::new(crate::key_vault::Vaults::of(&config, &identity)?),
        }))
    }
}

impl fmt::Debug for AzureProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AzureProvider").finish_non_exhaustive()
    }
}

/// A namespace, a storage account and a vault. An application names only those that it uses.
struct AzureConnection {
    #[cfg(feature = "service-bus")]
    namespace: Option<Arc<crate::service_bus::Namespace>>,
    #[cfg(feature = "table")]
    tables: Option<Account>,
    #[cfg(feature = "table")]
    creates_tables: bool,
    #[cfg(feature = "blob")]
    blobs: Option<Account>,
    #[cfg(feature = "key-vault")]
    vaults: Arc<crate::key_vault::Vaults>,
}

#[cfg(any(feature = "blob", feature = "service-bus", feature = "table"))]
fn required<T: Clone>(service: &Option<T>, problem: &str) -> Result<T> {
    use cloudbridge_core::{Error, ErrorKind};
    service.clone().ok_or_else(|| Error::new(ErrorKind::Config, problem))
}

#[async_trait]
impl Connection for AzureConnection {
    fn messaging_system(&self) -> Option<&'static str> {
        Some("servicebus")
    }

    fn describe(&self) -> String {
        let endpoints = [
            #[cfg(feature = "service-bus")]
            self.namespace.as_ref().map(|namespace| namespace.url()),
            #[cfg(feature = "table")]
            self.tables.as_ref().map(|account| account.endpoint.clone()),
            #[cfg(feature = "blob")]
            self.blobs.as_ref().map(|account| account.endpoint.clone()),
            #[cfg(feature = "key-vault")]
            self.vaults.default.clone(),
        ];
        let endpoints: Vec<_> = endpoints.into_iter().flatten().collect();
        if endpoints.is_empty() { "no service".to_owned() } else { endpoints.join(" and ") }
    }

    #[cfg(feature = "service-bus")]
    async fn queues(&self) -> Result<Arc<dyn cloudbridge_core::queue::QueueDriver>> {
        let problem = "queues need a Service Bus namespace; set cloud.azure.connectionString or \
                       cloud.azure.namespace";
        let namespace = required(&self.namespace, problem)?;
        Ok(Arc::new(crate::service_bus::ServiceBus::new(namespace).await?))
    }

    #[cfg(feature = "table")]
    async fn kv(
        &self,
        spec: &cloudbridge_core::kv::KvSpec,
    ) -> Result<Arc<dyn cloudbridge_core::kv::KvDriver>> {
        let problem = "the key-value store needs a storage account; set \
                       cloud.azure.storageConnectionString or cloud.azure.storageAccount, or name \
                       another provider in cloud.storage.provider";
        let account = required(&self.tables, problem)?;
        let entities = crate::table::Entities::open(account, spec, self.creates_tables).await?;
        Ok(Arc::new(cloudbridge_http::rows::Table(entities)))
    }

    #[cfg(feature = "blob")]
    async fn objects(&self) -> Result<Arc<dyn cloudbridge_core::object::ObjectDriver>> {
        let problem = "blobs need a storage account; set cloud.azure.storageConnectionString or \
                       cloud.azure.storageAccount";
        Ok(Arc::new(crate::blob::Blobs::new(required(&self.blobs, problem)?).await?))
    }

    #[cfg(feature = "key-vault")]
    async fn secrets(&self, _: &str) -> Result<Arc<dyn cloudbridge_core::secret::SecretDriver>> {
        Ok(self.vaults.clone())
    }
}
