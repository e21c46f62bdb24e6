use std::sync::Arc;

use cloudbridge_core::{Connection, Provider, Result};

use crate::connection::OciConnection;
use crate::{OciConfig, OciQueueConfig};

/// The provider `oci`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct OciProvider {}

impl OciProvider {
    /// A provider that goes by the configuration and the environment.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Provider for OciProvider {
    type Config = OciConfig;
    type QueueConfig = OciQueueConfig;

    fn name(&self) -> &'static str {
        "oci"
    }

    fn object_schemes(&self) -> &'static [&'static str] {
        &["oci"]
    }

    fn secret_schemes(&self) -> &'static [&'static str] {
        &["oci-vault"]
    }

    fn connect(&self, config: OciConfig) -> Result<Arc<dyn Connection>> {
        config.check()?;
        Ok(Arc::new(OciConnection::new(config)))
    }
}
