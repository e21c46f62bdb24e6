use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge::driver::secret::SecretValue;
use cloudbridge::{Error, ErrorKind, Result, async_trait};
use cloudbridge_conformance::SecretStore;
use serde_json::json;

use super::boto3;
use crate::aws::moto::moto;
use crate::support::stores::*;
use crate::support::{Log, assert_says};
use crate::testbed::unique;

/// With the names that it has created.
struct SecretsManager(Log);

#[async_trait]
impl SecretStore for SecretsManager {
    fn entry(&self, name: &str) -> String {
        format!("aws-secretsmanager:/secrets/prod/{name}")
    }

    async fn put(&self, name: &str, value: SecretValue) -> Result<()> {
        let mut call = match value {
            SecretValue::Text(text) => json!({ "SecretString": text }),
            SecretValue::Binary(bytes) => {
                json!({ "SecretBinary": { "base64": BASE64_STANDARD.encode(bytes) } })
            }
        };
        let (method, key) = match self.0.push(name) {
            1 => ("create_secret", "Name"),
            _ => ("put_secret_value", "SecretId"),
        };
        call[key] = json!(format!("/secrets/prod/{name}"));
        boto3("secretsmanager", method, call).await;
        Ok(())
    }
}

struct ParameterStore;

async fn put_parameter(name: &str, value: &str) {
    let call = json!({ "Name": name, "Value": value, "Type": "SecureString", "Overwrite": true });
    boto3("ssm", "put_parameter", call).await;
}

#[async_trait]
impl SecretStore for ParameterStore {
    fn entry(&self, name: &str) -> String {
        format!("aws-parameterstore:/config/{name}/")
    }

    async fn put(&self, name: &str, value: SecretValue) -> Result<()> {
        let SecretValue::Text(text) = value else {
            return Err(Error::new(ErrorKind::Unsupported, "only text"));
        };
        put_parameter(&format!("/config/{name}/{name}"), &text).await;
        Ok(())
    }

    fn is_folder(&self) -> bool {
        true
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn secrets_manager_passes_the_conformance_suite() {
    passes_secret_suite(moto(), SecretsManager(Log::new()), &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn parameter_store_passes_the_conformance_suite() {
    let skips = ["secret/a_json_object_gives_its_members", "secret/bytes_stay_bytes"];
    passes_secret_suite(moto(), ParameterStore, &skips).await;
}

#[tokio::test]
async fn springs_import_of_an_arn_is_named_after_the_secret_and_a_denial_is_not_optional() {
    let call = json!({ "Name": format!("/{}/jdbc-url", unique()), "SecretString": "jdbc:h2" });
    let arn = boto3("secretsmanager", "create_secret", call).await["ARN"].take();
    let entry = format!("optional:aws-secretsmanager:{}", arn.as_str().unwrap());
    let elsewhere = moto().set("cloud.aws.region", "eu-west-1");
    let cloud = elsewhere.set("spring.config.import", &entry).build().await.unwrap();
    assert_eq!(cloud.config().get::<String>("jdbc-url").unwrap(), "jdbc:h2");

    let wrong = moto().set("cloud.aws.credentials.secretKey", "hunter2");
    let error = importing(wrong, &entry).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized);
    assert_says(error, &["jdbc-url", "check the credentials"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_path_gives_all_its_pages_as_dotted_keys() {
    let top = unique();
    let names = Vec::from_iter((0..11).map(|number| format!("/{top}/db/n{number}")));
    let others = [format!("/{top}-other/db/x")];
    futures_util::future::join_all(
        names.iter().chain(&others).map(|name| put_parameter(name, "v")),
    )
    .await;
    let cloud = importing(moto(), &format!("aws-parameterstore:/{top}")).await.unwrap();
    assert_eq!(cloud.config().settings_under("db").len(), 11);
    assert_eq!(cloud.config().get::<String>("db.n10").unwrap(), "v");
}
