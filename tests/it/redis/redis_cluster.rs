use cloudbridge::driver::queue::QueueSpec;
use cloudbridge::prelude::*;
use cloudbridge::redis::RedisProvider;
use cloudbridge::redis::redis::cluster::ClusterClient;
use cloudbridge::{CloudBuilder, ErrorKind};
use futures_util::future::join_all;

use super::{Peer, Raw, at, conforms, until, works_with_the_guides_acl};
use crate::support::{Log, assert_says, counts, drain, listen, send};
use crate::testbed::{self, OwnServer, quick, soon, unique};

fn node(number: u16) -> String {
    format!("redis://127.0.0.1:{}", testbed::port("redis_cluster") + number)
}

fn cluster() -> CloudBuilder {
    at(&format!("{} {}", node(1), node(2)))
        .set("cloud.redis.cluster", true)
        .set("cloud.redis.password", "cluster-secret")
}

async fn peers(first_port: u16) -> Vec<Peer> {
    join_all((1..=6).map(|number| Peer::at(first_port + number, "cluster-secret"))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_native_layout_conforms() {
    conforms(cluster(), &[]).await;
}

#[tokio::test]
async fn only_real_failures_are_attempts() {
    super::crashes::attempts_are_true(cluster).await;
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
async fn a_message_cannot_move_to_another_slot() {
    let raw = Raw::create(&cluster().build().await.unwrap(), "q", None).await;
    assert!(!raw.queue.can_move_to(&QueueSpec::new("q.dlq")));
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

#[tokio::test]
async fn the_guides_acl_is_enough() {
    works_with_the_guides_acl(cluster(), &peers(testbed::port("redis_cluster")).await).await;
}

#[cfg(unix)]
async fn freeze(server: &Peer) {
    let info: String = server.ask(&["INFO", "server"]).await;
    let pid = info.lines().find_map(|line| line.strip_prefix("process_id:")).unwrap();
    let stop = tokio::process::Command::new("kill").args(["-STOP", pid]).status();
    assert!(stop.await.unwrap().success());
}

/// The configuration names only the primary that stops.
#[cfg(unix)]
#[tokio::test]
async fn a_frozen_primary_is_left_for_its_replica_and_a_frozen_replica_confirms_nothing() {
    let mut own = OwnServer::start("redis_cluster").await;
    let (nodes, log) = (peers(own.port).await, Log::<String>::new());
    let cloud = at(&format!("redis://:cluster-secret@127.0.0.1:{}", own.port + 1));
    let cloud = cloud.set("cloud.redis.cluster", true).set("cloud.redis.timeoutMs", 6000);
    let cloud = cloud.build().await.unwrap();
    let (on_first, on_second) = ("b", "c");
    assert_eq!(nodes[0].ask::<u16>(&["CLUSTER", "KEYSLOT", on_first]).await, 3300);
    assert_eq!(nodes[0].ask::<u16>(&["CLUSTER", "KEYSLOT", on_second]).await, 7365);

    let seen = log.clone();
    let running = listen(&cloud, on_first, quick(), move |body: String| seen.noted(body)).await;
    send(&cloud, on_first, ["before"]).await;
    soon(log.reaches(1)).await;
    for node in &nodes {
        node.tell(&["CONFIG", "SET", "cluster-node-timeout", "2000"]).await;
    }
    freeze(&nodes[0]).await;
    until(async || cloud.queue(on_first).send("after").await.is_ok()).await;
    until(async || log.entries().contains(&"after".to_owned())).await;
    assert!(nodes[3].info_has("role:master").await);
    running.shutdown().await.unwrap();

    send(&cloud, on_second, ["confirmed"]).await;
    freeze(&nodes[4]).await;
    let error = cloud.queue(on_second).send("unconfirmed").await.unwrap_err();
    assert_says(error, &["did not confirm"]);
    own.kill().await;
    own.stop().await;
}
