use std::sync::Arc;

use cloudbridge_core::kv::{KvDriver, KvSpec};
use cloudbridge_core::object::ObjectDriver;
use cloudbridge_core::queue::QueueDriver;
use cloudbridge_core::secret::SecretDriver;
use cloudbridge_core::{Connection, Result, async_trait};
use cloudbridge_http::rows::Table;
use tokio::sync::OnceCell;

use crate::OciConfig;
use crate::api::Api;
use crate::nosql::NoSqlTable;
use crate::objects::Buckets;
use crate::queue::OciQueues;
use crate::vault::Vault;

pub(crate) struct OciConnection {
    config: Arc<OciConfig>,
    api: OnceCell<Arc<Api>>,
}

impl OciConnection {
    pub(crate) fn new(config: OciConfig) -> Self {
        Self { config: Arc::new(config), api: OnceCell::new() }
    }

    async fn api(&self) -> Result<Arc<Api>> {
        let connect = || async { Api::new(self.config.clone()).await.map(Arc::new) };
        self.api.get_or_try_init(connect).await.cloned()
    }
}

#[async_trait]
impl Connection for OciConnection {
    fn describe(&self) -> String {
        let OciConfig { endpoint, admin_endpoint, region, .. } = &*self.config;
        let place = endpoint.get().or(admin_endpoint.get()).or(region.get());
        place.unwrap_or("the region of its credentials").to_owned()
    }

    async fn queues(&self) -> Result<Arc<dyn QueueDriver>> {
        Ok(Arc::new(OciQueues::new(self.api().await?)))
    }

    async fn kv(&self, spec: &KvSpec) -> Result<Arc<dyn KvDriver>> {
        let name = spec.table.as_deref().unwrap_or(KvSpec::DEFAULT_TABLE);
        Ok(Arc::new(Table(NoSqlTable::open(self.api().await?, name).await?)))
    }

    async fn objects(&self) -> Result<Arc<dyn ObjectDriver>> {
        Ok(Arc::new(Buckets::open(self.api().await?).await?))
    }

    async fn secrets(&self, _: &str) -> Result<Arc<dyn SecretDriver>> {
        Ok(Arc::new(Vault(self.api().await?)))
    }
}
