//! Table Storage and Blob Storage.

mod azure_sdk;

use axum::extract::Request;
use axum::http::StatusCode;
use cloudbridge::kv::PutOptions;
use cloudbridge::{CloudBuilder, ErrorKind, KvClient};
use cloudbridge_conformance::Suite;
use futures_util::TryStreamExt;

use super::{azure, issuing};
use crate::support::{Log, assert_says, numbers, secs};
use crate::testbed::{self, Cable, soon, unique};

/// The key that Microsoft publishes for its emulators.
const KEY: &str =
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";
const STRING: &str = "cloud.azure.storageConnectionString";
const LARGEST: usize = 720_896;

fn endpoint(port: u16) -> String {
    format!("TableEndpoint=http://127.0.0.1:{port}/devstoreaccount1")
}

fn connection_string() -> String {
    format!("AccountName=devstoreaccount1;AccountKey={KEY};{}", endpoint(testbed::port("azurite")))
}

fn with_table(table: &str) -> CloudBuilder {
    let builder = azure().set(STRING, connection_string()).set("cloud.storage.tableName", table);
    builder.set("cloud.azure.table.createTable", true)
}

async fn kv(builder: CloudBuilder) -> KvClient {
    builder.build().await.unwrap().kv()
}

#[tokio::test(flavor = "multi_thread")]
async fn table_storage_passes_the_conformance_suite_on_the_default_table() {
    let suite = Suite::new(with_table("cloud_bridge_kv")).patience(secs(60)).only("kv/");
    let report = suite.run().await.unwrap();
    assert!(report.passed(), "{report}");
    assert_eq!(report.skipped().count(), 0);
}

#[tokio::test]
async fn a_large_value_is_split_and_leaves_no_part_behind() {
    let kv = kv(with_table(&unique())).await;
    for size in [LARGEST, 65_537, 65_536, 0] {
        let value: Vec<u8> = (0..size).map(|n| (n % 251) as u8).collect();
        kv.put("k", &value).await.unwrap();
        assert!(kv.entry("k").await.unwrap().unwrap().value == value, "{size}");
    }
    assert_eq!(kv.put("k", vec![0; LARGEST + 1]).await.unwrap_err().kind(), ErrorKind::TooLarge);
}

#[tokio::test]
async fn keys_that_differ_only_past_the_partition_key_stay_apart() {
    let (kv, stem) = (kv(with_table(&unique())).await, "é".repeat(511));
    for end in ["a1", "a2", "b1"] {
        kv.put(&format!("{stem}{end}"), end).await.unwrap();
    }
    let prefix = format!("{stem}a");
    let mut found: Vec<_> = kv.list(&prefix).map_ok(|it| it.value).try_collect().await.unwrap();
    found.sort();
    assert_eq!(found, ["a1", "a2"]);
}

#[tokio::test]
async fn a_missing_table_and_a_wrong_key_are_errors_and_not_an_absent_key() {
    let table = unique();
    let missing = kv(with_table(&table).set("cloud.azure.table.createTable", false)).await;
    for result in [
        missing.get("k").await.map(drop),
        missing.put("k", "v").await.map(drop),
        missing.list("").try_next().await.map(drop),
    ] {
        assert_says(result.unwrap_err(), &[&table, "createTable"]);
    }
    let wrong = kv(with_table(&table).set(STRING, connection_string().replace(KEY, "aw=="))).await;
    assert_eq!(wrong.get("k").await.unwrap_err().kind(), ErrorKind::Unauthorized);
}

#[tokio::test(flavor = "multi_thread")]
async fn cut_connections_and_an_outage_lose_no_write() {
    let cable = Cable::to(testbed::port("azurite")).await;
    let through = format!("{};{}", connection_string(), endpoint(cable.port));
    let kv = kv(with_table(&unique()).set(STRING, through)).await;
    for key in numbers(30) {
        let cut = async {
            tokio::time::sleep(crate::support::millis(key.parse().unwrap()) / 4).await;
            cable.cut();
        };
        let (put, ()) = tokio::join!(kv.put_with(&key, &key, PutOptions::new().if_absent()), cut);
        put.unwrap();
    }
    cable.unplug();
    assert_eq!(soon(kv.get("7")).await.unwrap_err().kind(), ErrorKind::Unavailable);
    cable.cut();
    assert_eq!(kv.list("").try_collect::<Vec<_>>().await.unwrap().len(), 30);
}

#[tokio::test]
async fn an_account_by_name_is_opened_with_one_storage_token() {
    let (seen, scopes) = (Log::<String>::new(), Log::<String>::new());
    let log = seen.clone();
    let mock = axum::Router::new().fallback(async move |request: Request| {
        log.push(request.headers()["authorization"].to_str().unwrap());
        (StatusCode::NOT_FOUND, [("x-ms-error-code", "ResourceNotFound")])
    });
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    tokio::spawn(axum::serve(socket, mock).into_future());

    let asked = scopes.clone();
    let provider = issuing(secs(3600), move |scope, _| Some(format!("t{}", asked.push(scope))));
    let builder = azure().provider(provider).set("cloud.azure.storageAccount", "shop");
    let kv = kv(builder.set("cloud.azure.table.endpoint", url)).await;
    assert_eq!((kv.get("a").await.unwrap(), kv.get("b").await.unwrap()), (None, None));
    assert_eq!(seen.entries(), ["Bearer t1", "Bearer t1"]);
    assert_eq!(scopes.entries(), ["https://storage.azure.com/.default"]);
}
