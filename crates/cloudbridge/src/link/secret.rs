//! Which calls of a secret store are repeated.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::Connection;
use cloudbridge_core::secret::{Fetched, SecretDriver};
use futures_util::future::BoxFuture;

use super::{Caller, Repeat, Supervised};
use crate::config::Hidden;
use crate::{Result, async_trait};

/// Secrets are fetched while the configuration loads, before any link can be made.
pub(crate) fn open_secrets(
    connection: Arc<dyn Connection>,
    scheme: &str,
    timeout: Duration,
) -> BoxFuture<'_, Result<Arc<dyn SecretDriver>>> {
    Box::pin(async move {
        let caller = Caller::new(timeout, Hidden::default());
        let driver = caller.call(Repeat::Patient, || connection.secrets(scheme)).await?;
        Ok(Arc::new(caller.supervise(driver)) as _)
    })
}

#[async_trait]
impl SecretDriver for Supervised<dyn SecretDriver> {
    async fn get(&self, name: &str) -> Result<Fetched> {
        self.caller.call(Repeat::Patient, || self.driver.get(name)).await
    }
}
