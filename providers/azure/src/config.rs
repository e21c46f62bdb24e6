//! The keys of `cloud.azure`.

use cloudbridge_core::setting::{Secret, Text};
use cloudbridge_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// The section `cloud.azure`, whose keys the provider guide lists.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AzureConfig {
    pub(crate) connection_string: Secret,
    pub(crate) namespace: Text,
    pub(crate) storage_connection_string: Secret,
    pub(crate) storage_account: Text,
    pub(crate) credentials: CredentialsConfig,
    pub(crate) service_bus: ServiceBusConfig,
    pub(crate) table: TableConfig,
    pub(crate) blob: Service,
    pub(crate) key_vault: Service,
}

/// The section `cloud.queues.<name>.azure`: how to create the queue, and what to assume of it if
/// its description cannot be read.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AzureQueueConfig {
    pub(crate) lock_seconds: Option<u64>,
    pub(crate) max_delivery_count: Option<u32>,
    pub(crate) duplicate_detection: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CredentialsConfig {
    pub(crate) tenant_id: Text,
    pub(crate) client_id: Text,
    pub(crate) client_secret: Secret,
    pub(crate) federated_token_file: Text,
    pub(crate) authority_host: Text,
    pub(crate) managed_identity: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServiceBusConfig {
    pub(crate) endpoint: Text,
    pub(crate) admin_endpoint: Text,
    pub(crate) queue_defaults: AzureQueueConfig,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TableConfig {
    pub(crate) endpoint: Text,
    pub(crate) create_table: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Service {
    pub(crate) endpoint: Text,
}

/// The error for a setting, in the form to which the engine adds the key's file and line.
pub(crate) fn refuse<T>(key: &str, problem: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Config, format!("{key}: {problem}")))
}

/// Whether `text` is a host's name or one label of it, and so cannot change the rest of a URL.
pub(crate) fn is_host(text: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    text.split('.').all(|label| !label.is_empty() && label.bytes().all(is_legal))
}
