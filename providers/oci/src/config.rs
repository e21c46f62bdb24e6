//! The keys of `cloud.oci`.

use cloudbridge_core::setting::Text;
use cloudbridge_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// The section `cloud.oci`, whose keys the provider guide lists.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OciConfig {
    pub(crate) region: Text,
    pub(crate) compartment_id: Text,
    pub(crate) authentication: Authentication,
    pub(crate) config_file_path: Text,
    pub(crate) profile: Text,
    pub(crate) endpoint: Text,
    pub(crate) admin_endpoint: Text,
    pub(crate) metadata_endpoint: Text,
    pub(crate) federation_endpoint: Text,
    /// Messages per receive, as in Java CloudBridge. OCI's setting of this name is another thing.
    pub(crate) channel_consumption_limit: u32,
    pub(crate) visibility_in_seconds: u32,
    pub(crate) polling_timeout_seconds: Option<u32>,
    pub(crate) nosql: NoSql,
    pub(crate) object_storage: ObjectStorage,
    pub(crate) vault: Vault,
}

/// The section `cloud.queues.<name>.oci`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct OciQueueConfig {
    pub(crate) endpoint: Text,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Authentication {
    #[default]
    ConfigFile,
    InstancePrincipal,
    ResourcePrincipal,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NoSql {
    pub(crate) endpoint: Text,
    pub(crate) create_table: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct ObjectStorage {
    pub(crate) endpoint: Text,
    pub(crate) namespace: Text,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Vault {
    pub(crate) id: Text,
    pub(crate) endpoint: Text,
    pub(crate) admin_endpoint: Text,
}

impl Default for OciConfig {
    fn default() -> Self {
        Self {
            region: Text::default(),
            compartment_id: Text::default(),
            authentication: Authentication::default(),
            config_file_path: Text::default(),
            profile: Text::default(),
            endpoint: Text::default(),
            admin_endpoint: Text::default(),
            metadata_endpoint: Text::default(),
            federation_endpoint: Text::default(),
            channel_consumption_limit: 10,
            visibility_in_seconds: 30,
            polling_timeout_seconds: None,
            nosql: NoSql::default(),
            object_storage: ObjectStorage::default(),
            vault: Vault::default(),
        }
    }
}

impl OciConfig {
    pub(crate) fn check(&self) -> Result<()> {
        for (key, endpoint) in [
            ("endpoint", &self.endpoint),
            ("adminEndpoint", &self.admin_endpoint),
            ("metadataEndpoint", &self.metadata_endpoint),
            ("federationEndpoint", &self.federation_endpoint),
            ("nosql.endpoint", &self.nosql.endpoint),
            ("objectStorage.endpoint", &self.object_storage.endpoint),
            ("vault.endpoint", &self.vault.endpoint),
            ("vault.adminEndpoint", &self.vault.admin_endpoint),
        ] {
            url(key, endpoint)?;
        }
        for (key, value, least, most) in [
            ("channelConsumptionLimit", self.channel_consumption_limit, 1, 20),
            ("visibilityInSeconds", self.visibility_in_seconds, 1, 43_200),
            ("pollingTimeoutSeconds", self.polling_timeout_seconds.unwrap_or(0), 0, 30),
        ] {
            if !(least..=most).contains(&value) {
                return Err(wrong(format!("{key}: expected {least} to {most}, found {value}")));
            }
        }
        if let Some(region) = self.region.get().filter(|region| !is_region(region)) {
            let problem = format!("region: expected one such as us-ashburn-1, found {region:?}");
            return Err(wrong(problem));
        }
        match self.compartment_id.get() {
            Some(id) if !is_ocid(id) => Err(wrong(format!(
                "compartmentId: expected an OCID such as ocid1.compartment.oc1..a, found {id:?}"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn compartment(&self, needed_for: &str) -> Result<&str> {
        let missing = || wrong(format!("set cloud.oci.compartmentId, which {needed_for} needs"));
        self.compartment_id.get().ok_or_else(missing)
    }
}

/// The setting `key` as a base URL, if it is set.
pub(crate) fn url(key: &str, setting: &Text) -> Result<Option<String>> {
    setting.get().map(|value| cloudbridge_http::endpoint(key, value)).transpose()
}

pub(crate) fn wrong(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, problem)
}

/// A region becomes part of a host's name. A short code such as `iad` names no host.
pub(crate) fn is_region(text: &str) -> bool {
    text.contains('-') && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

pub(crate) fn is_ocid(text: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    text.starts_with("ocid1.") && text.bytes().all(is_legal)
}
