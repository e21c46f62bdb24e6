//! Vault's secrets, as a source of configuration.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge_core::secret::{Fetched, SecretDriver, SecretValue};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait};
use cloudbridge_http::Reply;
use serde::Deserialize;

use crate::api::{Api, Call, Problem};
use crate::config::{is_ocid, wrong};

pub(crate) struct Vault(pub(crate) Arc<Api>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundle {
    secret_bundle_content: Content,
}

#[derive(Deserialize)]
struct Content {
    #[serde(default)]
    content: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    secret_name: String,
}

impl Vault {
    async fn call(&self, call: &Call) -> Result<Reply> {
        let reply = self.0.send(call).await?;
        if reply.kind() == ErrorKind::NotFound && reply.json::<Problem>().is_err() {
            return Err(reply.error(ErrorKind::Config, "OCI", "check the vault's endpoints"));
        }
        self.0.checked(reply)
    }

    /// A bundle does not have it.
    async fn name_of(&self, id: &str) -> Result<String> {
        let setting = &self.0.config.vault.admin_endpoint;
        let endpoint = self.0.endpoint("vaults", "vault.adminEndpoint", setting).await?;
        match self.call(&Call::get(format!("{endpoint}/20180608/secrets/{id}"))).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let problem = "its name is hidden; allow `read secrets`, or import it by name";
                Err(Error::new(ErrorKind::Unauthorized, problem).with_source(error))
            }
            reply => Ok(reply?.json::<Description>()?.secret_name),
        }
    }
}

#[async_trait]
impl SecretDriver for Vault {
    async fn get(&self, name: &str) -> Result<Fetched> {
        let settings = &self.0.config.vault;
        let endpoint = self.0.endpoint("secrets.vaults", "vault.endpoint", &settings.endpoint);
        let bundles = format!("{}/20190301/secretbundles", endpoint.await?);
        let call = match settings.id.get() {
            _ if is_ocid(name) => Call::get(format!("{bundles}/{name}")),
            Some(vault) => Call::empty_post(format!("{bundles}/actions/getByName"))
                .query("secretName", name)
                .query("vaultId", vault),
            None => return Err(wrong("set cloud.oci.vault.id, or give the secret's OCID")),
        };
        let bundle: Bundle = self.call(&call).await?.json()?;
        let unreadable = |_| Error::new(ErrorKind::InvalidData, "its value is not base64");
        let bytes =
            BASE64_STANDARD.decode(bundle.secret_bundle_content.content).map_err(unreadable)?;
        let name = if is_ocid(name) { self.name_of(name).await? } else { name.to_owned() };
        Ok(Fetched::One(name, SecretValue::from_bytes(bytes)))
    }
}
