use std::fmt;
use std::sync::Arc;

use cloudbridge_core::{Connection, NoConfig, Provider, Result};
use google_cloud_auth::credentials::Credentials;

use crate::{GcpConfig, GcpConnection};

/// The provider `gcp`. Its connections are [`GcpConnection`]s.
///
/// To bring your own credentials, register one with `CloudBuilder::provider`. They are then used
/// for every GCP connection of that cloud.
#[derive(Clone, Default)]
#[must_use]
pub struct GcpProvider {
    credentials: Option<Credentials>,
}

impl GcpProvider {
    /// A provider that goes by the configuration and the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces `cloud.gcp.credentialsFile` and the application default credentials.
    pub fn credentials(mut self, credentials: impl Into<Credentials>) -> Self {
        self.credentials = Some(credentials.into());
        self
    }
}

impl Provider for GcpProvider {
    type Config = GcpConfig;
    type QueueConfig = NoConfig;

    fn name(&self) -> &'static str {
        "gcp"
    }

    fn object_schemes(&self) -> &'static [&'static str] {
        &[
            #[cfg(feature = "storage")]
            "gs",
        ]
    }

    fn secret_schemes(&self) -> &'static [&'static str] {
        &[
            #[cfg(feature = "secret-manager")]
            "gcp-secretmanager",
        ]
    }

    fn connect(&self, config: GcpConfig) -> Result<Arc<dyn Connection>> {
        Ok(Arc::new(GcpConnection::new(config.resolve()?, self.credentials.clone())))
    }
}

impl fmt::Debug for GcpProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GcpProvider").finish_non_exhaustive()
    }
}
