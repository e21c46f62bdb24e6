//! Blob Storage. Microsoft's SDK makes the containers, and sees what we write.

use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cloudbridge::driver::clock::epoch_millis;
use cloudbridge::object::{Access, Object, WriteOptions};
use cloudbridge::{CloudBuilder, ErrorKind};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::azure::azurite::{KEY, STRING};
use crate::azure::{azure, issuing, peer};
use crate::support::stores::*;
use crate::support::{assert_says, secs};
use crate::testbed::{self, unique};

const BLOCK_BLOB: &[(&str, &str)] = &[("x-ms-blob-type", "BlockBlob")];

fn endpoint() -> String {
    format!("http://127.0.0.1:{}/devstoreaccount1", testbed::port("azurite") + 1)
}

fn connection_string() -> String {
    format!("AccountName=devstoreaccount1;AccountKey={KEY};BlobEndpoint={}", endpoint())
}

fn with_key() -> CloudBuilder {
    azure().set(STRING, connection_string())
}

async fn container(builder: CloudBuilder) -> Object {
    let name = unique();
    peer(&["create_container", &connection_string(), &name]).await;
    builder.build().await.unwrap().object(format!("az://{name}/")).unwrap()
}

/// Azurite checks a token's claims, but not its signature.
fn token(scope: &str, expiry: SystemTime) -> Option<String> {
    let claims = json!({
        "aud": scope.trim_end_matches("/.default"), "iss": "https://sts.windows.net/tenant/",
        "iat": 1, "nbf": 1, "exp": epoch_millis(expiry) / 1000, "oid": "app", "tid": "tenant",
    });
    let parts = [json!({ "alg": "RS256", "typ": "JWT" }), claims, json!("unsigned")];
    Some(parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join("."))
}

#[tokio::test(flavor = "multi_thread")]
async fn blobs_pass_the_conformance_suite() {
    passes_object_suite(with_key(), &container(with_key()).await.url().to_string()).await;
}

#[tokio::test]
async fn an_accounts_key_and_entra_id_both_sign_urls() {
    let entra = azure().provider(issuing(secs(3600), token));
    let entra = entra.set("cloud.azure.storageAccount", "devstoreaccount1");
    for builder in [with_key(), entra.set("cloud.azure.blob.endpoint", endpoint())] {
        presigned_urls_allow_one_thing(&container(builder).await, BLOCK_BLOB).await;
    }
}

#[tokio::test]
async fn the_sdk_sees_all_that_we_set() {
    let object = container(with_key()).await.join("a b/é.csv").unwrap();
    let options = WriteOptions::new().content_type("text/csv").storage_class("Cool");
    let options = options.tag("cost centre", "a+b=c").metadata("order_id", "1042");
    for size in [10, LARGE] {
        object.put_with(noise(size), options.clone()).await.unwrap();
        let seen = peer(&["blob", &connection_string(), object.url().bucket(), "a b/é.csv"]).await;
        let expected =
            json!([size, "text/csv", "Cool", { "order_id": "1042" }, { "cost centre": "a+b=c" }]);
        assert_eq!(seen, expected);
    }
    let illegal = object.put_with("x", options.metadata("order-id", "1")).await;
    assert_says(illegal.unwrap_err(), &["order-id", "cannot have a `-`"]);
}

#[tokio::test]
async fn a_shared_access_signature_is_enough_for_all_but_signing() {
    let top = container(with_key()).await;
    let signature = peer(&["container_signature", &connection_string(), top.url().bucket()]).await;
    let string = format!(
        "BlobEndpoint={};SharedAccessSignature={}",
        endpoint(),
        signature.as_str().unwrap()
    );
    let top = azure().set(STRING, string).build().await.unwrap().object(top.url()).unwrap();
    let object = top.join("a").unwrap();
    object.put(noise(LARGE)).await.unwrap();
    assert!(
        top.list().try_next().await.unwrap().unwrap().object.bytes().await.unwrap() == noise(LARGE)
    );
    assert_eq!(
        object.presign(Access::Read, secs(9)).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[tokio::test]
async fn a_wrong_key_is_an_error_and_not_a_missing_object() {
    let wrong = container(azure().set(STRING, connection_string().replace(KEY, "aw=="))).await;
    assert_eq!(
        wrong.join("a").unwrap().exists().await.unwrap_err().kind(),
        ErrorKind::Unauthorized
    );
    let nowhere = with_key().build().await.unwrap().object("az://nowhere/a").unwrap();
    assert_says(nowhere.put("x").await.unwrap_err(), &["az://nowhere/a", "ContainerNotFound"]);
}
