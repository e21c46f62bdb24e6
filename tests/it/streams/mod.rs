//! Consumer groups and locks, on memory and paused time.

mod checkpoints;
mod crashes;
mod failures;
mod groups;
mod locks;
mod loss;
mod pacing;
mod shutdown;
mod simulation;
mod starts;
mod store;
mod suspects;

use cloudbridge::listener::{Handler, ListenerHandle};
use cloudbridge::prelude::*;
use cloudbridge::stream::CreateOptions;

use self::store::{Condition, Store};
use crate::support::stores::passes_stream_suite;
use crate::support::{Log, builder, finish, memory};

const STREAM: &str = "clicks";

#[tokio::test(start_paused = true)]
async fn memory_passes_the_suite() {
    passes_stream_suite(builder()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_passes_the_suite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("streams.db");
    passes_stream_suite(Cloud::builder().set("cloud.sqlite.path", path.display())).await;
}

fn billing() -> StreamOptions {
    StreamOptions::new().group("billing")
}

fn shard(number: usize) -> String {
    format!("shardId-{number:012}")
}

async fn with_shards(count: u32) -> (Cloud, StreamClient) {
    let cloud = memory().await;
    let stream = cloud.stream(STREAM);
    stream.create_with(CreateOptions::new().shards(count)).await.unwrap();
    (cloud, stream)
}

/// Each under the key of its first letter: `A1 A2 B1`.
async fn put(stream: &StreamClient, bodies: &str) -> Vec<RecordId> {
    let records = bodies.split(' ').map(|body| (&body[..1], body.to_owned()));
    stream.put_batch(records).await.into_iter().map(Result::unwrap).collect()
}

/// Puts a record of each letter with this suffix, which reaches every one of a few shards.
async fn put_everywhere(stream: &StreamClient, suffix: &str) -> Vec<RecordId> {
    let bodies = Vec::from_iter(('A'..='Z').map(|key| format!("{key}{suffix}")));
    put(stream, &bodies.join(" ")).await
}

async fn listen<Args>(
    cloud: &Cloud,
    options: StreamOptions,
    handler: impl Handler<Args>,
) -> ListenerHandle {
    cloud.listeners().listen_to_stream(STREAM, options, handler).start().await.unwrap()
}

/// The bodies that a listener gets until the stream is drained.
async fn drain(cloud: &Cloud, options: StreamOptions) -> String {
    let log = Log::new();
    finish(&listen(cloud, options, log.failing(|_, _| false)).await).await;
    log.line()
}

fn owned(member: &ListenerHandle) -> Vec<String> {
    member.health().remove(0).shards.into_iter().map(|shard| shard.id).collect()
}
