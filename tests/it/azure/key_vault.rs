//! Key Vault, on our stand-in.

use axum::http::Method;
use cloudbridge::driver::secret::SecretValue;
use cloudbridge::{CloudBuilder, Error, ErrorKind, Result, async_trait};
use cloudbridge_conformance::SecretStore;
use serde_json::{Value, json};

use super::{azure, issuing};
use crate::support::stores::*;
use crate::support::{assert_says, secs};
use crate::testbed::{self, unique};

const SERVER: &str = "key_vault";

fn as_role(role: &'static str) -> CloudBuilder {
    let provider = issuing(secs(3600), move |scope, _| Some(format!("{role}@{scope}")));
    azure().provider(provider).set("cloud.azure.keyVault.endpoint", testbed::endpoint(SERVER))
}

/// Returns the version.
async fn set(name: &str, value: &str) -> String {
    let url = format!("{}/secrets/{name}?api-version=7.4", testbed::endpoint(SERVER));
    let officer = [("authorization", "Bearer officer@https://vault.azure.net/.default")];
    let (_, reply) = http(Method::PUT, &url, &officer, json!({ "value": value }).to_string()).await;
    let reply: Value = serde_json::from_slice(&reply).unwrap();
    reply["id"].as_str().unwrap().rsplit('/').next().unwrap().to_owned()
}

struct Vault;

#[async_trait]
impl SecretStore for Vault {
    fn entry(&self, name: &str) -> String {
        format!("azure-keyvault:{name}")
    }

    async fn put(&self, name: &str, value: SecretValue) -> Result<()> {
        let SecretValue::Text(text) = value else {
            return Err(Error::new(ErrorKind::Unsupported, "only text"));
        };
        set(name, &text).await;
        Ok(())
    }
}

#[tokio::test]
async fn key_vault_passes_the_conformance_suite() {
    passes_secret_suite(as_role("user"), Vault, &["secret/bytes_stay_bytes"]).await;
}

#[tokio::test]
async fn a_version_can_be_pinned_by_name_or_url() {
    let name = unique();
    let (first, _) = (set(&name, "one").await, set(&name, "two").await);
    for vault in [String::new(), format!("{}/secrets/", testbed::endpoint(SERVER))] {
        let cloud =
            importing(as_role("user"), &format!("azure-keyvault:{vault}{name}/{first}")).await;
        assert_eq!(cloud.unwrap().config().get::<String>(&name).unwrap(), "one");
    }
}

#[tokio::test]
async fn optional_covers_no_denial_and_a_token_goes_to_no_other_host() {
    let elsewhere = format!("http://localhost:{}/secrets/a", testbed::port(SERVER));
    for (role, name, says) in [
        ("reader", "a", "Key Vault Secrets User"),
        ("user", &elsewhere, "only to a host of Key Vault"),
        ("user", "../keys/a", "letters, digits"),
    ] {
        let error = importing(as_role(role), &format!("optional:azure-keyvault:{name}")).await;
        assert_says(error.unwrap_err(), &[says]);
    }
}

mod azure_sdk {
    use super::*;

    #[tokio::test]
    async fn the_stand_in_satisfies_the_sdk() {
        let url = format!("https://localhost:{}", testbed::port(SERVER) + 1);
        let arguments = [&*url, &testbed::authority(SERVER)];
        assert_eq!(
            testbed::python("azure_sdk", "key_vault_stand_in.py", &arguments).await,
            "passed\n"
        );
    }
}
