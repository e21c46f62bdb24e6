//! omniqueue has no worker, so this is one: it receives batches, and has a task for each message,
//! which acknowledges it. There is no way to acknowledge several at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use omniqueue::backends::{RabbitMqBackend, RabbitMqConfig, RedisBackend, RedisConfig, SqsBackend};
use omniqueue::{Delivery, QueueConsumer};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::workload::{self, CONCURRENCY, Order};
use crate::{BATCH, meter};

const QUEUE: &str = "jobs";
/// A poll of SQS brings only ten, so several keep the handlers busy.
const SQS_POLLERS: usize = 8;
/// As much as CloudBridge gets.
const RABBITMQ_PREFETCH: u16 = 2000;

pub async fn drain(provider: &str, url: &str, count: u64) -> Result<()> {
    match provider {
        "redis" => {
            work(vec![RedisBackend::builder(redis(url)).build_consumer().await?], count).await
        }
        "rabbitmq" => {
            work(vec![RabbitMqBackend::builder(rabbitmq(url)).build_consumer().await?], count).await
        }
        "aws" => {
            let config = (aws_sdk_sqs::Config::builder()
                .behavior_version(BehaviorVersion::latest()))
            .region(Region::new("us-east-1"))
            .endpoint_url(url)
            .credentials_provider(Credentials::new("test", "test", None, None, "benchmark"))
            .http_client(meter::client(Duration::ZERO))
            .build();
            let lookup = aws_sdk_sqs::Client::from_conf(config.clone()).get_queue_url();
            let queue = lookup.queue_name(QUEUE).send().await?.queue_url.context("no URL")?;
            let mut consumers = Vec::new();
            for _ in 0..SQS_POLLERS {
                let builder = SqsBackend::builder(queue.as_str()).sqs_config(config.clone());
                consumers.push(builder.build_consumer().await?);
            }
            work(consumers, count).await
        }
        _ => bail!("omniqueue does not run on {provider}"),
    }
}

async fn work(consumers: Vec<impl QueueConsumer + 'static>, count: u64) -> Result<()> {
    let (slots, (report, mut outcomes)) =
        (Arc::new(Semaphore::new(CONCURRENCY)), mpsc::unbounded_channel());
    let poll = |consumer| poll(consumer, slots.clone(), report.clone());
    let mut pollers: JoinSet<_> = consumers.into_iter().map(poll).collect();
    let all = async {
        let (mut sum, mut handled, mut batch) = (0, 0, Vec::new());
        while handled < count {
            handled += outcomes.recv_many(&mut batch, BATCH).await as u64;
            sum += batch.drain(..).sum::<Result<u64>>()?;
        }
        workload::check(sum, count)
    };
    tokio::select! {
        all = all => all,
        Some(failed) = pollers.join_next() => failed?,
    }
}

async fn poll(
    mut consumer: impl QueueConsumer,
    slots: Arc<Semaphore>,
    report: mpsc::UnboundedSender<Result<u64>>,
) -> Result<()> {
    let most = consumer.max_messages().map_or(BATCH, usize::from);
    loop {
        for delivery in consumer.receive_all(most, Duration::from_secs(1)).await? {
            let (slot, report) = (slots.clone().acquire_owned().await?, report.clone());
            tokio::spawn(async move {
                let _slot = slot;
                report.send(handle(delivery).await)
            });
        }
    }
}

async fn handle(delivery: Delivery) -> Result<u64> {
    let order: Order = delivery.payload_serde_json()?.context("there is no body")?;
    let id = workload::handle(order).await;
    delivery.ack().await.map_err(|(error, _)| error)?;
    Ok(id)
}

fn redis(url: &str) -> RedisConfig {
    RedisConfig {
        dsn: url.into(),
        max_connections: CONCURRENCY as u16 + 1,
        reinsert_on_nack: false,
        queue_key: QUEUE.into(),
        delayed_queue_key: "delayed".into(),
        delayed_lock_key: "delayed-lock".into(),
        consumer_group: "workers".into(),
        consumer_name: "one".into(),
        payload_key: "body".into(),
        ack_deadline_ms: 30_000,
        dlq_config: None,
        sentinel_config: None,
    }
}

fn rabbitmq(url: &str) -> RabbitMqConfig {
    RabbitMqConfig {
        uri: url.into(),
        connection_properties: <_>::default(),
        publish_exchange: String::new(),
        publish_routing_key: QUEUE.into(),
        publish_options: <_>::default(),
        publish_properties: <_>::default(),
        consume_queue: QUEUE.into(),
        consumer_tag: "one".into(),
        consume_options: <_>::default(),
        consume_arguments: <_>::default(),
        consume_prefetch_count: Some(RABBITMQ_PREFETCH),
        requeue_on_nack: true,
    }
}
