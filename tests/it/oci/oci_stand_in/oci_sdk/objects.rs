use cloudbridge::object::{Encryption, WriteOptions};
use serde_json::json;

use super::sdk;
use crate::oci::oci_stand_in::Compartment;
use crate::support::assert_says;
use crate::support::stores::*;

/// Returns its name.
async fn new_bucket(versioning: Option<&str>) -> String {
    let made = sdk("create_bucket", json!({ "versioning": versioning })).await;
    made.as_str().unwrap().to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn object_storage_passes_the_conformance_suite() {
    passes_object_suite(
        Compartment::new().builder(),
        &format!("oci://{}/", new_bucket(None).await),
    )
    .await;
}

#[tokio::test]
async fn versions_presigned_urls_and_unfinished_writes() {
    let (cloud, bucket) = (Compartment::new().cloud().await, new_bucket(Some("Enabled")).await);
    let top = cloud.object(format!("oci://{bucket}/")).unwrap();
    a_url_picks_a_version(&cloud, &format!("oci://{bucket}/a")).await;
    presigned_urls_allow_one_thing(&top, &[]).await;
    let uploads =
        async || sdk("uploads", json!({ "bucket": bucket })).await.as_array().unwrap().len();
    an_unfinished_write_leaves_nothing(&top.join("b").unwrap(), uploads).await;
}

#[tokio::test]
async fn the_sdk_sees_all_that_we_set() {
    let (cloud, bucket) = (Compartment::new().cloud().await, new_bucket(None).await);
    let options = WriteOptions::new().content_type("text/csv").storage_class("InfrequentAccess");
    let options =
        options.encryption(Encryption::Key("our-key".into())).metadata("order-id", "1042");
    for size in [10, LARGE] {
        let object = cloud.object(format!("oci://{bucket}/a b/é")).unwrap();
        object.put_with(noise(size), options.clone()).await.unwrap();
        let head = sdk("head", json!({ "bucket": bucket, "name": "a b/é" })).await;
        let names = [
            "content-length",
            "content-type",
            "storage-tier",
            "opc-sse-kms-key-id",
            "opc-meta-order-id",
        ];
        let seen = names.map(|name| head[name].as_str().unwrap());
        assert_eq!(seen, [&size.to_string(), "text/csv", "InfrequentAccess", "our-key", "1042"]);
    }
}

#[tokio::test]
async fn a_hidden_namespace_is_an_error_and_not_a_missing_object() {
    let cloud = Compartment::new().builder().set("cloud.oci.profile", "WORKER").build().await;
    let error = cloud.unwrap().object("oci://b/k").unwrap().exists().await.unwrap_err();
    assert_says(error, &["cloud.oci.objectStorage.namespace"]);
}
