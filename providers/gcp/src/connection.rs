//! Turns the settings into drivers.

use std::fmt;
use std::sync::Arc;

use cloudbridge_core::{Connection, Result, async_trait};
use google_cloud_auth::credentials::Credentials;

use crate::config::{Address, Settings};
use crate::credentials::Identity;

/// One project. It hands out its credentials, for what CloudBridge does not cover.
pub struct GcpConnection {
    settings: Settings,
    identity: Arc<Identity>,
}

impl GcpConnection {
    pub(crate) fn new(settings: Settings, given: Option<Credentials>) -> Self {
        let identity = Arc::new(Identity::new(given, settings.credentials_file.clone()));
        Self { settings, identity }
    }

    /// The project's id.
    pub fn project_id(&self) -> &str {
        &self.settings.project
    }

    /// The credentials that the drivers use, which Google's own Rust clients accept.
    pub async fn credentials(&self) -> Result<Credentials> {
        self.identity.credentials().await
    }

    /// Fails now if there are no credentials, rather than in the middle of the first call.
    #[cfg(any(feature = "firestore", feature = "pubsub"))]
    async fn identity_for(&self, address: &Address) -> Result<Option<Arc<Identity>>> {
        if address.is_emulator {
            return Ok(None);
        }
        self.identity.headers().await?;
        Ok(Some(self.identity.clone()))
    }

    #[cfg(any(feature = "secret-manager", feature = "storage"))]
    async fn rest(&self, service: &'static str, at: &Result<Address>) -> Result<crate::rest::Rest> {
        let address = at.clone()?;
        let identity = (!address.is_emulator).then(|| self.identity.clone());
        crate::rest::Rest::new(service, address.url, identity).await
    }
}

#[async_trait]
impl Connection for GcpConnection {
    fn messaging_system(&self) -> Option<&'static str> {
        Some("gcp_pubsub")
    }

    fn describe(&self) -> String {
        let Settings { project, pubsub, firestore, .. } = &self.settings;
        let services = [("Pub/Sub", pubsub), ("Firestore", firestore)].map(|(name, address)| {
            address.as_ref().map(|at| format!(", {name} at {at}")).unwrap_or_default()
        });
        format!("project {project}{}", services.concat())
    }

    #[cfg(feature = "pubsub")]
    async fn queues(&self) -> Result<Arc<dyn cloudbridge_core::queue::QueueDriver>> {
        let address = self.settings.pubsub.clone()?;
        let identity = self.identity_for(&address).await?;
        Ok(Arc::new(crate::pubsub::PubSub::new(address, identity, self.project_id()).await?))
    }

    #[cfg(feature = "firestore")]
    async fn kv(
        &self,
        spec: &cloudbridge_core::kv::KvSpec,
    ) -> Result<Arc<dyn cloudbridge_core::kv::KvDriver>> {
        use crate::firestore::{Collection, Database};

        let Settings { project, database, firestore, .. } = &self.settings;
        let address = firestore.clone()?;
        let identity = self.identity_for(&address).await?;
        let database = Database::new(&address.url, identity, project, database).await?;
        let name = spec.table.as_deref().unwrap_or(cloudbridge_core::kv::KvSpec::DEFAULT_TABLE);
        Ok(Arc::new(cloudbridge_http::rows::Table(Collection::new(database, name)?)))
    }

    #[cfg(feature = "storage")]
    async fn objects(&self) -> Result<Arc<dyn cloudbridge_core::object::ObjectDriver>> {
        Ok(Arc::new(crate::storage::Buckets(
            self.rest("Cloud Storage", &self.settings.storage).await?,
        )))
    }

    #[cfg(feature = "secret-manager")]
    async fn secrets(&self, _: &str) -> Result<Arc<dyn cloudbridge_core::secret::SecretDriver>> {
        let rest = self.rest("Secret Manager", &self.settings.secret_manager).await?;
        Ok(Arc::new(crate::secret_manager::Secrets { rest, project: self.project_id().to_owned() }))
    }
}

impl fmt::Debug for GcpConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GcpConnection").field(&self.describe()).finish()
    }
}
