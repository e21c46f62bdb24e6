use cloudbridge::driver::clock;
use cloudbridge::prelude::*;
use cloudbridge::stream::CreateOptions;
use tokio::time::sleep;

use super::{STREAM, billing, drain, listen, put, put_everywhere, shard, with_shards};
use crate::support::{Log, Warnings, assert_says, builder, finish, memory, millis, secs};

#[tokio::test(start_paused = true)]
async fn each_start_position_holds_until_there_is_a_checkpoint() {
    let (cloud, stream) = with_shards(1).await;
    let second = put(&stream, "A1 A2 A3").await.remove(1).position;
    sleep(secs(10)).await;
    put(&stream, "A4").await;
    let starts = [
        (StartPosition::Earliest, "A1 A2 A3 A4"),
        (StartPosition::At(second.clone()), "A2 A3 A4"),
        (StartPosition::After(second), "A3 A4"),
        (StartPosition::Since(clock::now() - secs(5)), "A4"),
        (StartPosition::Latest, ""),
    ];
    for (group, (start, expected)) in starts.iter().enumerate() {
        let options = billing().group(group.to_string()).shard_iterator_type(start.clone());
        assert_eq!(drain(&cloud, options).await, *expected, "{start}");
    }
    put(&stream, "A5").await;
    for group in 0..starts.len() {
        assert_eq!(drain(&cloud, billing().group(group.to_string())).await, "A5");
    }
}

#[tokio::test(start_paused = true)]
async fn latest_misses_nothing_that_is_put_before_a_shard_is_first_read() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A0").await;
    stream.split(&shard(0)).await.unwrap();
    put(&stream, "A1").await;
    let latest = || billing().shard_iterator_type(StartPosition::Latest);
    listen(&cloud, latest().auto_startup(false), async || {}).await.shutdown().await.unwrap();

    let parent = put(&stream, "A2").await.remove(0).shard;
    stream.split(&parent).await.unwrap();
    put(&stream, "A3").await;
    sleep(secs(60)).await;
    assert_eq!(drain(&cloud, latest()).await, "A2 A3");
}

#[tokio::test(start_paused = true)]
async fn anonymous_listeners_each_get_all_and_store_nothing() {
    let (cloud, stream) = with_shards(1).await;
    let logs = [Log::new(), Log::new()];
    let first = listen(&cloud, StreamOptions::new(), logs[0].taking(millis(1))).await;
    put(&stream, "A1").await;
    let second = listen(&cloud, StreamOptions::new(), logs[1].taking(millis(1))).await;
    put(&stream, "A2").await;
    tokio::join!(finish(&first), finish(&second));
    assert_eq!(logs.map(|log| log.line()), ["A1 A2", "A2"]);
    assert_eq!(futures_util::StreamExt::count(cloud.kv().list("")).await, 0);
}

#[tokio::test(start_paused = true)]
async fn one_shards_sequence_number_is_never_applied_to_another() {
    let (cloud, stream) = with_shards(2).await;
    let ids = put_everywhere(&stream, "1").await;
    let last = ids.last().unwrap();
    let options = || billing().shard_iterator_type(StartPosition::After(last.position.clone()));
    assert_eq!(drain(&cloud, options().shard_id(&*last.shard)).await, "");
    let elsewhere = ids.iter().filter(|id| id.shard != last.shard).count();
    assert_eq!(drain(&cloud, options()).await.split(' ').count(), elsewhere);
}

#[tokio::test(start_paused = true)]
async fn streams_of_one_name_on_two_connections_keep_their_groups_apart() {
    let cloud = builder().set("cloud.connections.us.provider", "memory");
    let cloud =
        cloud.set("cloud.streams.us.connection", "us").set("cloud.streams.us.destination", STREAM);
    let cloud = cloud.build().await.unwrap();
    put(&cloud.stream("us"), "U1").await;
    let listeners = cloud.listeners().listen_to_stream("us", billing(), async || {});
    listeners.run_until_empty().await.unwrap();
    put(&cloud.stream(STREAM), "E1 E2").await;
    assert_eq!(drain(&cloud, billing()).await, "E1 E2");
    assert_eq!(cloud.stream("us").group_names().await.unwrap(), ["billing"]);
}

async fn loses_only_what_has_aged_out(cloud: Cloud) {
    let (stream, warnings) = (cloud.stream(STREAM), Warnings::record());
    let quick = || billing().consumer_backoff(millis(10)).idle_between_polls(millis(10));
    stream.create_with(CreateOptions::new().retention(secs(3))).await.unwrap();
    put(&stream, "A1").await;
    assert_eq!(drain(&cloud, quick()).await, "A1");
    put(&stream, "A2").await;
    assert_eq!(warnings.text(), "");
    while stream.group("billing").status().await.unwrap()[0].lag.is_some() {
        sleep(millis(100)).await;
    }
    put(&stream, "A3").await;
    assert_eq!(drain(&cloud, quick()).await, "A3");
    assert_says(warnings.text(), &["records may be lost", &shard(0)]);
}

#[tokio::test(start_paused = true)]
async fn records_age_out_of_memory_with_a_warning() {
    loses_only_what_has_aged_out(memory().await).await;
}

#[tokio::test]
async fn records_age_out_of_sqlite_with_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let cloud = Cloud::builder().set("cloud.sqlite.path", folder.path().join("s.db").display());
    loses_only_what_has_aged_out(cloud.build().await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_keeps_its_place_when_another_provider_becomes_the_default() {
    let folder = tempfile::tempdir().unwrap();
    let sqlite = Cloud::builder().set("cloud.sqlite.path", folder.path().join("s.db").display());
    let before = sqlite.clone().build().await.unwrap();
    put(&before.stream(STREAM), "A1").await;
    assert_eq!(drain(&before, billing()).await, "A1");

    let after = sqlite.set("cloud.provider", "memory").set("cloud.storage.provider", "sqlite");
    let after = after.set("cloud.streams.clicks.provider", "sqlite").build().await.unwrap();
    put(&after.stream(STREAM), "A2").await;
    assert_eq!(drain(&after, billing()).await, "A2");
}

#[tokio::test(start_paused = true)]
async fn a_new_group_has_idempotency_keys_of_its_own() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A1 A2").await;
    for group in ["billing", "replay"] {
        let once = Idempotency::new().key(|it| it.message().text().ok().map(str::to_owned));
        let options = StreamOptions::new().id("on_click").group(group).idempotency(once);
        assert_eq!(drain(&cloud, options).await, "A1 A2", "{group}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_configuration_names_the_group_the_start_and_the_stream() {
    let variables = [
        ("CLOUD_STREAMS_CLICKS_GROUP", "audit"),
        ("CLOUD_STREAMS_CLICKS_SHARD_ITERATOR_TYPE", "trim_horizon"),
        ("CLOUD_STREAMS_CLICKS_LOCKS_LEASE_DURATION", "12s"),
    ];
    let cloud =
        builder().variables(variables).set("cloud.streams.clicks.checkpoint-mode", "RECORD");
    let cloud = cloud.set("cloud.streams.clicks.destination", "prod.clicks");
    let cloud = cloud.set("cloud.streams.clicks.shards", 3).build().await.unwrap();
    put(&cloud.stream(STREAM), "A1").await;
    assert_eq!(drain(&cloud, StreamOptions::new()).await, "A1");
    assert_eq!(cloud.stream_names().await.unwrap(), ["prod.clicks"]);
    assert_eq!(cloud.stream(STREAM).group("audit").status().await.unwrap().len(), 3);
    let key = format!("cloudbridge/checkpoint/audit:prod.clicks@memory:{}", shard(0));
    assert!(cloud.kv().get(&key).await.unwrap().unwrap().starts_with(r#"v1:{"token":1,"resume":"#));

    for (key, value, words) in [
        ("shardIteratorType", "oldest", "AT_TIMESTAMP"),
        ("locks.leaseDuration", "1ms", "at least 100ms"),
        ("messageVisibility", "1s", "unknown key"),
    ] {
        let built = builder().set(format!("cloud.streams.clicks.{key}"), value).build().await;
        assert_says(built.unwrap_err(), &[key, words]);
    }
}
