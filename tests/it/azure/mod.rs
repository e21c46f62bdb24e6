//! The Azure provider, over the wire.

#[cfg(feature = "azure-storage")]
mod azurite;
#[cfg(all(feature = "azure-service-bus", feature = "azure-storage"))]
mod config;
#[cfg(feature = "azure-key-vault")]
mod key_vault;
#[cfg(feature = "azure-service-bus")]
pub(crate) mod service_bus;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cloudbridge::azure::azure_core::credentials::{
    AccessToken, TokenCredential, TokenRequestOptions,
};
use cloudbridge::azure::{AzureProvider, azure_core};
use cloudbridge::{Cloud, CloudBuilder, async_trait};
use serde_json::Value;

use crate::testbed;

/// With no way to a machine's own identity.
fn azure() -> CloudBuilder {
    let builder = Cloud::builder().set("cloud.provider", "azure");
    builder.set("cloud.azure.credentials.managedIdentity", false)
}

/// Runs an action of Microsoft's Python SDK.
pub(crate) async fn peer(arguments: &[&str]) -> Value {
    serde_json::from_str(&testbed::python("azure_sdk", "azure_peer.py", arguments).await).unwrap()
}

/// A provider with an application's own credential, which makes a token from a scope and an expiry.
fn issuing(
    life: Duration,
    token: impl Fn(&str, SystemTime) -> Option<String> + Send + Sync + 'static,
) -> AzureProvider {
    AzureProvider::new().credential(Arc::new(Issuer { life, token }))
}

struct Issuer<F> {
    life: Duration,
    token: F,
}

#[async_trait]
impl<F: Fn(&str, SystemTime) -> Option<String> + Send + Sync> TokenCredential for Issuer<F> {
    async fn get_token(
        &self,
        scopes: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let expiry = SystemTime::now() + self.life;
        let token = (self.token)(scopes[0], expiry).ok_or(azure_core::error::ErrorKind::Io)?;
        Ok(AccessToken::new(token, expiry.into()))
    }
}

impl<F> fmt::Debug for Issuer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Issuer")
    }
}
