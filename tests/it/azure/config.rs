//! Settings, with no server.

use cloudbridge::{Cloud, ErrorKind};

use super::azure;
use crate::support::assert_says;

const BUS: &str = "Endpoint=sb://localhost/;SharedAccessKeyName=n;SharedAccessKey=hunter2=";

async fn with(settings: &[(&str, &str)]) -> cloudbridge::Result<Cloud> {
    let settings = settings.iter().map(|(key, value)| (format!("cloud.azure.{key}"), value));
    settings.fold(azure(), |builder, (key, value)| builder.set(&key, value)).build().await
}

#[tokio::test]
async fn each_way_to_name_a_service_leads_to_its_endpoint() {
    let untidy = " \"endpoint = sb://Shop.servicebus.windows.net/ ; sharedaccesskeyname=n;;\
                  SHAREDACCESSKEY=k;EntityPath=q;\"\r\n";
    let china = "AccountName=shop;AccountKey=aw==;EndpointSuffix=core.chinacloudapi.cn";
    for (key, value, endpoint) in [
        ("connectionString", untidy, "amqps://shop.servicebus.windows.net:5671"),
        (
            "connectionString",
            &format!("{BUS};UseDevelopmentEmulator=True"),
            "amqp://localhost:5672",
        ),
        ("namespace", "Shop", "amqps://shop.servicebus.windows.net:5671"),
        (
            "namespace",
            "a.servicebus.usgovcloudapi.net",
            "amqps://a.servicebus.usgovcloudapi.net:5671",
        ),
        (
            "storageAccount",
            "shop",
            "https://shop.table.core.windows.net and https://shop.blob.core.windows.net",
        ),
        (
            "storageConnectionString",
            "BlobEndpoint=https://b.test;SharedAccessSignature=s",
            "https://b.test",
        ),
        ("keyVault.endpoint", "https://Shop.vault.azure.net/", "https://shop.vault.azure.net"),
        (
            "storageConnectionString",
            china,
            "https://shop.table.core.chinacloudapi.cn and https://shop.blob.core.chinacloudapi.cn",
        ),
        (
            "storageConnectionString",
            "UseDevelopmentStorage=true",
            "http://127.0.0.1:10002/devstoreaccount1 and http://127.0.0.1:10000/devstoreaccount1",
        ),
    ] {
        assert_eq!(with(&[(key, value)]).await.unwrap().drivers().describe(), endpoint);
    }
}

#[tokio::test]
async fn a_mistake_names_its_key_and_shows_no_secret() {
    let cases: [(&[_], _); 11] = [
        (&[("connectionString", "hunter2")], "Name=value"),
        (&[("connectionString", "Endpoint=sb://localhost;SharedAccessKey=hunter2")], "KeyName"),
        (&[("connectionString", "Endpoint=hunter2")], "expected an Endpoint"),
        (&[("namespace", "shop"), ("connectionString", BUS)], "alone"),
        (&[("namespace", "sb://shop/")], "expected NAME"),
        (&[("serviceBus.endpoint", "amqp://u:hunter2@localhost"), ("namespace", "a")], "password"),
        (&[("serviceBus.endpoint", "amqp://bus.invalid"), ("namespace", "a")], "only over TLS"),
        (&[("serviceBus.queueDefaults.lockSeconds", "301"), ("namespace", "a")], "5 to 300"),
        (&[("storageConnectionString", "AccountName=a;AccountKey=hunter2!")], "not base64"),
        (&[("storageAccount", "https://shop")], "name alone"),
        (&[("table.endpoint", "http://shop.invalid"), ("storageAccount", "a")], "only over TLS"),
    ];
    for (settings, words) in cases {
        let error = with(settings).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_says(&error, &[settings[0].0, words]);
        assert!(!format!("{error:#} {error:?}").contains("hunter2"), "{error:?}");
    }
}

#[tokio::test]
async fn a_service_that_is_not_set_up_fails_only_when_it_is_used() {
    let cloud = with(&[("connectionString", BUS)]).await.unwrap();
    assert_says(cloud.kv().get("k").await.unwrap_err(), &["cloud.azure.storageConnectionString"]);
    assert!(!format!("{cloud:?}").contains("hunter2"));
    let cloud = with(&[("storageAccount", "shop")]).await.unwrap();
    assert_says(cloud.queue("q").send("x").await.unwrap_err(), &["cloud.azure.connectionString"]);
}

#[tokio::test]
async fn a_name_that_would_change_a_url_is_refused_before_any_call() {
    let cloud = with(&[("connectionString", BUS)]).await.unwrap();
    for name in ["a/../b", "a?x=1", "a#b", "a b", "é", "-a", "a//b", "t/subscriptions/s/x"] {
        let error = cloud.queue(name).create().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
    for name in ["ab", "1abc", "a/bc", "Tables", "a'bc"] {
        let builder =
            azure().set("cloud.azure.storageConnectionString", "UseDevelopmentStorage=true");
        let cloud = builder.set("cloud.storage.tableName", name).build().await.unwrap();
        assert_says(cloud.kv().get("k").await.unwrap_err(), &[name, "cloud.storage.tableName"]);
    }
}
