//! CloudBridge as a subject, on any provider.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use cloudbridge::CloudBuilder;
use cloudbridge::aws::AwsProvider;
use cloudbridge::listener::{Handler, Health, OnExhausted};
use cloudbridge::prelude::*;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::job::Site;
use super::{Provider, limit};
use crate::workload::{self, BYTES, CONCURRENCY, Order};

pub const QUEUE: &str = "q";
pub const ORDERED_QUEUE: &str = "q.fifo";
pub const DEAD_LETTERS: &str = "failed";

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Backlog {
    pub count: u64,
    pub bytes: usize,
    /// 0 for a queue that is not ordered.
    pub groups: u64,
    /// So many more messages that are not due.
    pub delayed: u64,
    /// So many more in a group that is blocked.
    pub blocked: u64,
    /// How many are sent at once.
    pub batch: u64,
}

impl Backlog {
    pub fn of(count: u64) -> Self {
        Self { count, bytes: BYTES, groups: 0, delayed: 0, blocked: 0, batch: 10_000 }
    }

    pub fn queue(self) -> &'static str {
        if self.groups == 0 { QUEUE } else { ORDERED_QUEUE }
    }
}

/// What differs from the default settings.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Setup {
    pub has_metrics: bool,
    /// The handler sleeps for a millisecond, and a thousand run at once.
    pub sleeps: bool,
    /// To each request to SQS.
    pub added_latency: Duration,
}

impl Setup {
    pub fn options(self) -> ListenerOptions {
        ListenerOptions::new().concurrency(if self.sleeps { 1000 } else { CONCURRENCY })
    }
}

pub async fn connect(site: &Site, setup: Setup) -> Result<Cloud> {
    Ok(builder(site, setup)?.build().await?)
}

pub fn builder(site: &Site, setup: Setup) -> Result<CloudBuilder> {
    let name = site.provider.name();
    let mut builder = (Cloud::builder().set("cloud.provider", name))
        .set("cloud.messaging.missingQueue", "create")
        .set(format!("cloud.queues.{QUEUE}.deadLetter"), DEAD_LETTERS);
    if setup.has_metrics {
        let exporter = opentelemetry_prometheus::exporter().build()?;
        let meters = SdkMeterProvider::builder().with_reader(exporter).build();
        builder = builder.meter_provider(Box::leak(Box::new(meters)));
    }
    Ok(match site.provider {
        Provider::Memory => builder,
        Provider::Sqlite => builder.set("cloud.sqlite.path", &site.address),
        Provider::Sqs => {
            builder.provider(AwsProvider::new().sqs_client(limit::sqs::client(setup.added_latency)))
        }
        // As the hand-written loop and the peers declare theirs, so that durability is equal.
        Provider::Rabbitmq => (builder.set("cloud.rabbitmq.url", &site.address))
            .set("cloud.rabbitmq.queueType", "classic"),
        _ => builder.set(format!("cloud.{name}.url"), &site.address),
    })
}

pub async fn fill(cloud: &Cloud, backlog: Backlog) -> Result<()> {
    let (queue, now) = (cloud.queue(backlog.queue()), SendOptions::new());
    queue.create().await?;
    let later = SendOptions::new().delay(Duration::from_secs(3600));
    send_all(&queue, backlog.delayed, backlog.batch, |id| {
        (order(id, backlog.bytes, 0), later.clone())
    })
    .await?;
    // The handler cannot decode these, and the group is held.
    let garbage = Message::from("x".repeat(BYTES)).with_group("blocked");
    send_all(&queue, backlog.blocked, backlog.batch, |_| (garbage.clone(), now.clone())).await?;
    let message = |id| (order(id, backlog.bytes, backlog.groups), now.clone());
    send_all(&queue, backlog.count, backlog.batch, message).await
}

/// With 0 `groups` it has none.
pub fn order(id: u64, bytes: usize, groups: u64) -> Message {
    let group = id.checked_rem(groups).map(|group| group.to_string());
    group.into_iter().fold(Message::from(workload::body(id, bytes)), Message::with_group)
}

async fn send_all(
    queue: &QueueClient,
    count: u64,
    batch: u64,
    message: impl Fn(u64) -> (Message, SendOptions),
) -> Result<()> {
    for first in (0..count).step_by(batch as usize) {
        let messages = (first..count.min(first + batch)).map(&message);
        queue.send_batch_with(messages).await.into_iter().try_for_each(|sent| sent.map(drop))?;
    }
    Ok(())
}

pub async fn send_singly(cloud: &Cloud, count: u64, tasks: usize) -> Result<()> {
    let sender = |first| {
        let queue = cloud.queue(QUEUE);
        async move {
            for id in (first..count).step_by(tasks) {
                queue.send(workload::body(id, BYTES)).await?;
            }
            Ok(())
        }
    };
    let senders: JoinSet<Result<()>> = (0..tasks as u64).map(sender).collect();
    senders.join_all().await.into_iter().collect()
}

pub async fn drain(
    cloud: &Cloud,
    backlog: Backlog,
    options: ListenerOptions,
    sleeps: bool,
) -> Result<()> {
    let handler = move |Json(order): Json<Order>, State(sum): State<Arc<AtomicU64>>| async move {
        if sleeps {
            Box::pin(tokio::time::sleep(Duration::from_millis(1))).await;
        }
        sum.fetch_add(if sleeps { order.id } else { workload::handle(order).await }, Relaxed);
    };
    drain_with(cloud, backlog, options, handler).await
}

/// Returns at the last acknowledgement. The listener is left running, to end with the process. The
/// handler adds each id to its state.
pub async fn drain_with<Args>(
    cloud: &Cloud,
    backlog: Backlog,
    mut options: ListenerOptions,
    handler: impl Handler<Args>,
) -> Result<()> {
    let (sum, acknowledged) = (Arc::new(AtomicU64::new(0)), AtomicU64::new(0));
    let done = CancellationToken::new();
    let all_acknowledged = done.clone();
    if backlog.blocked > 0 {
        options = options.on_exhausted(OnExhausted::Hold);
    }
    let options = options.on_ack_result(move |results| {
        let more = results.len() as u64;
        if acknowledged.fetch_add(more, Relaxed) + more >= backlog.count {
            all_acknowledged.cancel();
        }
    });
    let listeners = cloud.listeners().state(sum.clone()).listen(backlog.queue(), options, handler);
    let running = listeners.start().await?;
    done.cancelled().await;
    let is_sound = |health: &Health| health.is_healthy() || !health.held_groups.is_empty();
    anyhow::ensure!(running.health().iter().all(is_sound), "{running:?}");
    workload::check(sum.load(Relaxed), backlog.count)
}
