mod processes;

use cloudbridge::CloudBuilder;
use cloudbridge::aws::AwsConnection;
use cloudbridge::aws::aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement,
};

use super::{FIRST_SHARD, put, quick};
use crate::aws::proxy::Proxy;
use crate::aws::{aws_at, setting};
use crate::support::stores::passes_stream_suite;
use crate::support::{Log, Warnings, assert_says};
use crate::testbed::{endpoint, finish, unique};

fn kinesis() -> CloudBuilder {
    aws_at(&endpoint("ministack")).set("cloud.aws.kinesis.endpoint", endpoint("kinesalite"))
}

#[tokio::test(flavor = "multi_thread")]
async fn kinesis_and_dynamodb_pass_the_suite() {
    passes_stream_suite(kinesis()).await;
}

#[tokio::test]
async fn a_finished_parent_is_not_read_locked_or_complained_of_again() {
    let [streams, store] =
        [Proxy::to(endpoint("kinesalite")).await, Proxy::to(endpoint("ministack")).await];
    let cloud = aws_at(&store.endpoint).set("cloud.aws.kinesis.endpoint", &streams.endpoint);
    let (cloud, log) = (cloud.build().await.unwrap(), Log::new());
    let stream = cloud.stream(unique());
    let run_two = async || {
        let member = |id| (stream.name(), quick().id(id), log.failing(|_, _| false));
        let add = |all: cloudbridge::listener::Listeners, (name, options, handler)| {
            all.listen_to_stream(name, options, handler)
        };
        let both = ["one", "two"].map(member).into_iter().fold(cloud.listeners(), add);
        finish(&both.start().await.unwrap()).await;
    };
    put(&stream, 0..20).await;
    stream.split(FIRST_SHARD).await.unwrap();
    run_two().await;

    let (warnings, before) = (Warnings::record(), [streams.calls.len(), store.calls.len()]);
    put(&stream, 20..40).await;
    run_two().await;
    assert_eq!((log.len(), warnings.text()), (40, String::new()));
    let mut calls = streams.calls.entries().split_off(before[0]);
    calls.extend(store.calls.entries().split_off(before[1]));
    let names_parent =
        |target: &serde_json::Value| target.as_str().is_some_and(|it| it.ends_with(FIRST_SHARD));
    calls.retain(|call| {
        names_parent(&call.body["ShardId"]) || names_parent(&call.body["Item"]["pk"]["S"])
    });
    assert_eq!(calls, []);
}

#[tokio::test]
async fn a_group_starts_from_the_spring_binders_checkpoints() {
    let (cloud, log) = (kinesis().build().await.unwrap(), Log::new());
    let (stream, table) = (cloud.stream(unique()), setting(&cloud, "dynamoTable") + "-spring");
    put(&stream, 0..5).await;
    stream.split(FIRST_SHARD).await.unwrap();
    let ids = stream.put_batch(["5", "6", "7"].map(|body| ("key", body))).await;
    let handled = ids[0].as_ref().unwrap();
    let start = || {
        let options = quick().spring_checkpoint_table(&table);
        cloud
            .listeners()
            .listen_to_stream(stream.name(), options, log.failing(|_, _| false))
            .start()
    };
    assert_says(start().await.unwrap_err(), &["Spring table", &table]);

    let dynamodb = cloud.connection::<AwsConnection>(None).unwrap().dynamodb().await;
    let key = KeySchemaElement::builder().attribute_name("metadataKey").key_type("HASH".into());
    let text =
        AttributeDefinition::builder().attribute_name("metadataKey").attribute_type("S".into());
    let request =
        dynamodb.create_table().table_name(&table).billing_mode(BillingMode::PayPerRequest);
    let request =
        request.key_schema(key.build().unwrap()).attribute_definitions(text.build().unwrap());
    request.send().await.unwrap();
    let end = stream.shards().await.unwrap().remove(0).end.unwrap();
    for (shard, last) in [(FIRST_SHARD, &end), (&*handled.shard, &handled.position.sequence)] {
        let key = AttributeValue::S(format!("billing:{}:{shard}", stream.name()));
        let item = dynamodb.put_item().table_name(&table).item("metadataKey", key);
        item.item("metadataValue", AttributeValue::S(last.to_string())).send().await.unwrap();
    }
    for _ in 0..2 {
        finish(&start().await.unwrap()).await;
        assert_eq!(log.line(), "6 7");
    }
}
