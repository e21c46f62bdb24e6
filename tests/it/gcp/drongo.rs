//! Secret Manager.

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge::driver::secret::SecretValue;
use cloudbridge::{CloudBuilder, ErrorKind, Result, async_trait};
use cloudbridge_conformance::SecretStore;
use serde_json::json;

use super::{gcp, local, post};
use crate::support::assert_says;
use crate::support::stores::*;
use crate::testbed::{self, unique};

fn drongo() -> CloudBuilder {
    let host = local(testbed::port("drongo"));
    gcp().set("cloud.gcp.projectId", "shop").set("cloud.gcp.secretManager.emulatorHost", host)
}

struct Project(&'static str);

#[async_trait]
impl SecretStore for Project {
    fn entry(&self, name: &str) -> String {
        format!("gcp-secretmanager:{name}")
    }

    async fn put(&self, name: &str, value: SecretValue) -> Result<()> {
        let secrets = format!("{}/v1/projects/{}/secrets", testbed::endpoint("drongo"), self.0);
        post(&format!("{secrets}?secretId={name}"), json!({ "replication": { "automatic": {} } }))
            .await;
        let version = json!({ "payload": { "data": BASE64_STANDARD.encode(value.as_bytes()) } });
        assert_eq!(post(&format!("{secrets}/{name}:addVersion"), version).await, 200);
        Ok(())
    }
}

#[tokio::test]
async fn secret_manager_passes_the_conformance_suite() {
    passes_secret_suite(drongo(), Project("shop"), &[]).await;
}

#[tokio::test]
async fn a_whole_name_picks_another_project_and_a_version() {
    let name = unique();
    for value in ["one", "two"] {
        Project("bank").put(&name, SecretValue::Text(value.into())).await.unwrap();
    }
    for (end, expected) in [("", "two"), ("/versions/1", "one")] {
        let entry = format!("gcp-secretmanager:projects/bank/secrets/{name}{end}");
        let cloud = importing(drongo(), &entry).await.unwrap();
        assert_eq!(cloud.config().get::<String>(&name).unwrap(), expected);
    }
    let ours = importing(drongo(), &format!("gcp-secretmanager:{name}")).await;
    assert_eq!(ours.unwrap_err().kind(), ErrorKind::NotFound);
    let escape = importing(drongo(), "optional:gcp-secretmanager:../a").await;
    assert_says(escape.unwrap_err(), &["expected SECRET"]);
}
