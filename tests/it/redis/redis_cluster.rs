use cloudbridge::prelude::*;
use cloudbridge::redis::RedisProvider;
use cloudbridge::redis::redis::cluster::ClusterClient;
use cloudbridge::{CloudBuilder, ErrorKind};

use super::{at, conforms};
use crate::support::{assert_says, counts, drain, send};
use crate::testbed::{self, quick, unique};

fn node(number: u16) -> String {
    format!("redis://127.0.0.1:{}", testbed::port("redis_cluster") + number)
}

fn cluster() -> CloudBuilder {
    at(&format!("{} {}", node(1), node(2)))
        .set("cloud.redis.cluster", true)
        .set("cloud.redis.password", "cluster-secret")
}

#[tokio::test(flavor = "multi_thread")]
async fn the_native_layout_conforms() {
    conforms(cluster(), &[]).await;
}

#[tokio::test]
async fn any_name_keeps_its_keys_in_one_slot() {
    let client = ClusterClient::builder([node(3)]).password("cluster-secret").build().unwrap();
    let builder = Cloud::builder().provider(RedisProvider::new().client(client));
    let builder = builder.set("cloud.provider", "redis").set("cloud.redis.namespace", unique());
    let cloud = builder.set("cloud.storage.tableName", "}{").build().await.unwrap();
    let mut names = ["}", "{}", "a{b}c", "a%7Bb%7Dc", "a}:meta", "*", "ключ"];
    for name in names {
        cloud
            .queue(name)
            .send_with(name, SendOptions::new().deduplication_id("{x}"))
            .await
            .unwrap();
        cloud.kv().put(name, name).await.unwrap();
    }
    names.sort_unstable();
    assert_eq!(cloud.queue_names().await.unwrap(), names);
    for name in names {
        assert_eq!(crate::support::peek(&cloud, name).await, [name.into()]);
        assert_eq!(cloud.kv().get(name).await.unwrap().as_deref(), Some(name));
    }
}

#[tokio::test]
async fn a_babelqueue_layout_needs_braces() {
    for layout in ["laravel", "list"] {
        let cloud = cluster().set("cloud.redis.layout", layout).build().await.unwrap();
        assert_says(cloud.queue(unique()).send("a").await.unwrap_err(), &["{orders}"]);

        // The first has its dead letters in its own slot, and the second elsewhere.
        for elsewhere in [None, Some(format!("{{{}}}", unique()))] {
            let name = format!("{{{}}}", unique());
            let dead_letters = elsewhere.unwrap_or(format!("{name}.dlq"));
            send(&cloud, &name, ["a"]).await;
            let options = quick().dead_letter(&dead_letters);
            drain(&cloud, &name, options, async || Err(permanent("no"))).await;
            assert_eq!(counts(&cloud, &dead_letters).await[0], 1);
        }
    }
}

#[tokio::test]
async fn a_wrong_password_or_a_missing_setting_is_explained() {
    let cloud = cluster().set("cloud.redis.password", "hunter2").build().await.unwrap();
    let error = cloud.kv().get("a").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error:#}");
    assert!(!format!("{error:#} {error:?}").contains("hunter2"));

    let mut errors = Vec::new();
    for number in [1, 2] {
        let lone = at(&node(number)).set("cloud.redis.password", "cluster-secret");
        errors.extend(lone.build().await.unwrap().kv().get("a").await.err());
    }
    assert_says(&errors[0], &["`cluster: true`"]);
}
