//! Kinesis. The tests whose groups are kept in DynamoDB are in a module named after that server.

mod ministack;
mod producer;
mod reading;

use std::sync::Arc;

use cloudbridge::prelude::*;
use cloudbridge::stream::CreateOptions;

use super::aws_at;
use super::proxy::Proxy;
use crate::support::millis;
use crate::testbed::{self, unique};

const FIRST_SHARD: &str = "shardId-000000000000";

/// A new stream behind a proxy, whose groups are kept in memory.
async fn proxied(shards: u32) -> (Cloud, StreamClient, Arc<Proxy>) {
    let proxy = Proxy::to(testbed::endpoint("kinesalite")).await;
    let cloud = aws_at(&proxy.endpoint).set("cloud.storage.provider", "memory");
    let cloud = cloud.build().await.unwrap();
    let stream = cloud.stream(unique());
    stream.create_with(CreateOptions::new().shards(shards)).await.unwrap();
    (cloud, stream, proxy)
}

fn quick() -> StreamOptions {
    StreamOptions::new().group("billing").idle_between_polls(millis(0)).consumer_backoff(millis(10))
}

/// Each under a key of its own.
async fn put(stream: &StreamClient, numbers: std::ops::Range<usize>) -> Vec<RecordId> {
    let results = stream.put_batch(numbers.map(|n| (n.to_string(), n.to_string()))).await;
    results.into_iter().map(Result::unwrap).collect()
}
