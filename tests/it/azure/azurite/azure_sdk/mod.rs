//! The stored layout and shared access signatures, with Microsoft's SDK as the other side.

mod blobs;

use cloudbridge::ErrorKind;
use futures_util::TryStreamExt;
use serde_json::json;

use super::{STRING, connection_string, endpoint, kv, with_table};
use crate::azure::peer;
use crate::support::assert_says;
use crate::testbed::{self, unique};

#[tokio::test]
async fn entities_have_the_documented_layout_both_ways() {
    let (table, connection) = (unique(), connection_string());
    let kv = kv(with_table(&format!("{table}_kv"))).await;
    let table = table + "kv";
    let version = kv.put("order/1", [0, 255]).await.unwrap();
    let mut entity = json!({
        "PartitionKey": "order!2F1",
        "RowKey": "f2d593139ad70a565dc632c68c3ef89432d3b028948f37e02dc4e8e48f69d158",
        "cbFormat": 1,
        "cbKey": "order!2F1",
        "cbVersion": version.as_str(),
        "cbValue0": [0, 255],
    });
    assert_eq!(peer(&["entities", &connection, &table]).await, json!([entity]));

    let upsert = async |entity: &serde_json::Value| {
        peer(&["upsert", &connection, &table, &entity.to_string()]).await
    };
    entity["cbValue0"] = json!(b"paid");
    upsert(&entity).await;
    upsert(&json!({ "PartitionKey": "order", "RowKey": "another program's" })).await;
    let values: Vec<_> = kv.list("").map_ok(|entry| entry.value).try_collect().await.unwrap();
    assert_eq!(values, ["paid"]);

    entity["cbFormat"] = json!(2);
    upsert(&entity).await;
    assert_says(kv.get("order/1").await.unwrap_err(), &["format 2", "upgrade"]);
}

#[tokio::test]
async fn a_shared_access_signature_gives_its_rights_and_stays_out_of_errors() {
    let table = unique();
    kv(with_table(&table)).await.put("k", "1").await.unwrap();
    let signed = async |rights| {
        let signature = peer(&["signature", &connection_string(), &table, rights]).await;
        let (url, signature) = (endpoint(testbed::port("azurite")), signature.as_str().unwrap());
        kv(with_table(&table).set(STRING, format!("{url};SharedAccessSignature={signature}"))).await
    };
    signed("raud").await.put("k", "2").await.unwrap();

    let reader = signed("r").await;
    assert_eq!(reader.list("k").try_next().await.unwrap().unwrap().value, "2");
    let error = reader.put("k", "3").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized);
    assert!(!format!("{error:#} {error:?}").contains("sig="), "{error:?}");
}
