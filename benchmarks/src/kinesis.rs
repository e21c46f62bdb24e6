//! Kinesis, on kinesalite: a consumer group beside a bare `GetRecords` loop on the same SDK.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use cloudbridge::aws::AwsConnection;
use cloudbridge::aws::aws_sdk_kinesis::Client;
use cloudbridge::aws::aws_sdk_kinesis::types::ShardIteratorType;
use cloudbridge::prelude::*;
use cloudbridge::stream::CreateOptions;
use tokio::task::JoinSet;

use crate::runner::{Bound, Runner, Subject, step};
use crate::sample::measure;
use crate::workload::{self, Order};

// As `testbed/servers.toml` declares them.
const KINESALITE: &str = "http://127.0.0.1:24569";
const MINISTACK: &str = "http://127.0.0.1:24566";
const STREAM: &str = "benchmark";
const SHARDS: u32 = 4;

#[derive(Args)]
pub struct Step {
    action: Action,
    count: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    Fill,
    Loop,
    Records,
    Batches,
    Delete,
}

pub fn compare(runner: &Runner) -> Result<()> {
    let count = 100_000;
    let run = |action: &str, count: u64| step(&["kinesis-step", action, &count.to_string()]);
    let read = |action| move |count| Ok(serde_json::from_slice(&run(action, count)?)?);
    run("fill", runner.shrunk(count))?;
    let [by_hand, records, batches] = runner.medians([
        Subject { name: "Bare loop", count, run: &read("loop") },
        Subject { name: "CloudBridge, a record handler", count, run: &read("records") },
        Subject { name: "CloudBridge, a batch handler", count, run: &read("batches") },
    ])?;
    run("delete", 0)?;
    runner.judge(&[
        ("Records, of the loop", records.rate / by_hand.rate, Bound::AtLeast(0.9)),
        ("Batches, of the loop", batches.rate / by_hand.rate, Bound::AtLeast(0.9)),
    ])
}

impl Step {
    pub async fn run(self) -> Result<()> {
        let cloud = (Cloud::builder().set("cloud.aws.endpoint", MINISTACK))
            .set("cloud.aws.kinesis.endpoint", KINESALITE)
            .set("cloud.aws.kinesis.ignoreReadLimits", true)
            .set("cloud.aws.dynamodb.createTable", true)
            .set("cloud.aws.credentials.accessKey", "test")
            .set("cloud.aws.credentials.secretKey", "test")
            .build()
            .await?;
        let kinesis = cloud.connection::<AwsConnection>(None)?.kinesis().await;
        let (stream, Self { action, count }) = (cloud.stream(STREAM), self);
        // Each subject's clients are made before its clock starts.
        cloud.kv().get("warm").await?;
        cloud.stream_names().await?;
        match action {
            Action::Fill => {
                stream.create_with(CreateOptions::new().shards(SHARDS)).await?;
                let records =
                    (0..count).map(|id| (id.to_string(), workload::body(id, workload::BYTES)));
                Ok(stream.put_batch(records).await.into_iter().try_for_each(|put| put.map(drop))?)
            }
            Action::Loop => measure(count, read_by_hand(kinesis, count)).await,
            Action::Records | Action::Batches => {
                measure(count, listen(&cloud, action, count)).await
            }
            Action::Delete => Ok(stream.delete().await?),
        }
    }
}

#[derive(Default)]
struct Tally {
    left: AtomicU64,
    sum: AtomicU64,
    done: CancellationToken,
}

impl Tally {
    fn of(count: u64) -> Arc<Self> {
        Arc::new(Self { left: count.into(), ..Self::default() })
    }

    fn add(&self, order: &Order) {
        self.sum.fetch_add(order.id, Relaxed);
        if self.left.fetch_sub(1, Relaxed) == 1 {
            self.done.cancel();
        }
    }
}

/// The time includes joining the group, taking the shards, and the last checkpoints.
async fn listen(cloud: &Cloud, action: Action, count: u64) -> Result<()> {
    type Shared = State<Arc<Tally>>;
    let (tally, group) = (Tally::of(count), format!("group-{}", std::process::id()));
    let options = StreamOptions::new().group(group).idle_between_polls(Duration::ZERO);
    let listeners = cloud.listeners().state(tally.clone());
    let each = async |Json(order): Json<Order>, tally: Shared| tally.add(&order);
    let all = async |orders: Batch<Json<Order>>, tally: Shared| {
        orders.iter().for_each(|order| tally.add(order));
    };
    let listeners = match action {
        Action::Batches => listeners.listen_to_stream(STREAM, options, all),
        _ => listeners.listen_to_stream(STREAM, options, each),
    };
    listeners.run_until(tally.done.cancelled()).await?;
    workload::check(tally.sum.load(Relaxed), count)
}

/// A task for each shard, which decodes inline and stores nothing.
async fn read_by_hand(kinesis: Client, count: u64) -> Result<()> {
    let (tally, shards) =
        (Tally::of(count), kinesis.list_shards().stream_name(STREAM).send().await?);
    let mut readers = JoinSet::<Result<()>>::new();
    for shard in shards.shards.unwrap_or_default() {
        let (kinesis, tally) = (kinesis.clone(), tally.clone());
        readers.spawn(async move {
            let seek = kinesis.get_shard_iterator().stream_name(STREAM).shard_id(shard.shard_id);
            let seek = seek.shard_iterator_type(ShardIteratorType::TrimHorizon);
            let mut iterator = seek.send().await?.shard_iterator;
            loop {
                let page = kinesis.get_records().set_shard_iterator(iterator).send().await?;
                for record in &page.records {
                    tally.add(&serde_json::from_slice(record.data.as_ref())?);
                }
                if page.records.is_empty() || tally.done.is_cancelled() {
                    return Ok(());
                }
                iterator = Some(page.next_shard_iterator.context("the shard has ended")?);
            }
        });
    }
    readers.join_all().await.into_iter().collect::<Result<()>>()?;
    workload::check(tally.sum.load(Relaxed), count)
}
