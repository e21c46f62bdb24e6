use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge::driver::secret::SecretValue;
use cloudbridge::{CloudBuilder, Result, async_trait};
use cloudbridge_conformance::SecretStore;
use serde_json::json;

use super::sdk;
use crate::oci::oci_stand_in::Compartment;
use crate::support::assert_says;
use crate::support::stores::*;
use crate::testbed::unique;

const VAULT: &str = "ocid1.vault.oc1.iad.tests";

/// It may read bundles, and no more.
fn worker() -> CloudBuilder {
    Compartment::new().builder().set("cloud.oci.profile", "WORKER")
}

/// Returns the secret's OCID.
async fn set(name: &str, value: &[u8]) -> String {
    let secret = json!({ "vault": VAULT, "name": name, "content": BASE64_STANDARD.encode(value) });
    sdk("set_secret", secret).await.as_str().unwrap().to_owned()
}

struct Vault;

#[async_trait]
impl SecretStore for Vault {
    fn entry(&self, name: &str) -> String {
        format!("oci-vault:{name}")
    }

    async fn put(&self, name: &str, value: SecretValue) -> Result<()> {
        set(name, value.as_bytes()).await;
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn vault_passes_the_conformance_suite() {
    passes_secret_suite(worker().set("cloud.oci.vault.id", VAULT), Vault, &[]).await;
}

#[tokio::test]
async fn a_secret_that_is_imported_by_its_ocid_has_its_own_name() {
    let name = unique();
    let entry = format!("optional:oci-vault:{}", set(&name, b"word").await);
    let cloud = importing(Compartment::new().builder(), &entry).await.unwrap();
    assert_eq!(cloud.config().get::<String>(&name).unwrap(), "word");
    assert_says(importing(worker(), &entry).await.unwrap_err(), &["`read secrets`"]);
    assert_says(
        importing(worker(), "optional:oci-vault:a").await.unwrap_err(),
        &["cloud.oci.vault.id"],
    );
}
