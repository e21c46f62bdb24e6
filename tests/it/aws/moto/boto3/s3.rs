use cloudbridge::object::{Encryption, WriteOptions};
use serde_json::json;

use super::boto3;
use crate::aws::moto::moto;
use crate::aws::{new_bucket, open_uploads};
use crate::support::stores::*;

#[tokio::test(flavor = "multi_thread")]
async fn s3_passes_the_conformance_suite() {
    let (_, bucket) = new_bucket(&moto().build().await.unwrap()).await;
    passes_object_suite_but("conditions_hold_for_parts", moto(), &format!("s3://{bucket}/")).await;
}

#[tokio::test]
async fn boto3_sees_all_that_we_set() {
    let cloud = moto().build().await.unwrap();
    let (_, bucket) = new_bucket(&cloud).await;
    let options = (WriteOptions::new().content_type("text/csv").cache_control("no-cache"))
        .content_disposition("attachment")
        .content_encoding("gzip")
        .content_language("en-GB")
        .storage_class("STANDARD_IA")
        .acl("public-read")
        .tag("cost centre", "a+b=c")
        .metadata("Order-Id", "1042");
    let managed = (Encryption::Managed, json!(["AES256", null]));
    let own_key = (Encryption::Key("our-key".into()), json!(["aws:kms", "our-key"]));
    for (size, (encryption, expected)) in
        [(10, managed.clone()), (LARGE, managed), (10, own_key.clone()), (LARGE, own_key)]
    {
        let object = cloud.object(format!("s3://{bucket}/a.csv")).unwrap();
        object.put_with(noise(size), options.clone().encryption(encryption)).await.unwrap();

        let ask = |method| boto3("s3", method, json!({ "Bucket": bucket, "Key": "a.csv" }));
        let (head, tags, acl) =
            tokio::join!(ask("head_object"), ask("get_object_tagging"), ask("get_object_acl"));
        let all = json!({
            "ContentLength": size, "ContentType": "text/csv", "CacheControl": "no-cache",
            "ContentDisposition": "attachment", "ContentEncoding": "gzip", "ContentLanguage": "en-GB",
            "StorageClass": "STANDARD_IA", "Metadata": { "order-id": "1042" },
        });
        for (name, value) in all.as_object().unwrap() {
            assert_eq!(&head[name], value, "{name} at {size} bytes");
        }
        assert_eq!(json!([head["ServerSideEncryption"], head["SSEKMSKeyId"]]), expected);
        assert_eq!(tags["TagSet"], json!([{ "Key": "cost centre", "Value": "a+b=c" }]));
        assert!(acl["Grants"].to_string().contains("AllUsers"), "{acl}");
    }
}

#[tokio::test]
async fn versions_and_unfinished_writes() {
    let cloud = moto().build().await.unwrap();
    let (s3, bucket) = new_bucket(&cloud).await;
    let enabled = json!({ "Bucket": bucket, "VersioningConfiguration": { "Status": "Enabled" } });
    boto3("s3", "put_bucket_versioning", enabled).await;
    a_url_picks_a_version(&cloud, &format!("s3://{bucket}/a")).await;
    let object = cloud.object(format!("s3://{bucket}/b")).unwrap();
    an_unfinished_write_leaves_nothing(&object, async || open_uploads(&s3, &bucket).await).await;
}
