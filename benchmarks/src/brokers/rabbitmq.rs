//! A durable queue, and one consumer that acknowledges half of its prefetch at once.

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};

use super::BATCH;
use crate::workload::{self, Order};

pub const URL: &str = "amqp://guest:guest@127.0.0.1:24630/%2F";
const QUEUE: &str = "jobs";

async fn connect() -> Result<(Connection, Channel)> {
    let connection = Connection::connect(URL, <_>::default()).await?;
    let channel = connection.create_channel().await?;
    Ok((connection, channel))
}

pub async fn fill(count: u64) -> Result<()> {
    let (_connection, channel) = connect().await?;
    let durable = QueueDeclareOptions { durable: true, ..<_>::default() };
    channel.queue_declare(QUEUE.into(), durable, <_>::default()).await?;
    channel.confirm_select(<_>::default()).await?;
    let mut confirms = Vec::new();
    for id in 0..count {
        let (body, persistent) =
            (workload::body(id), BasicProperties::default().with_delivery_mode(2));
        let publish = channel.basic_publish(
            "".into(),
            QUEUE.into(),
            <_>::default(),
            body.as_bytes(),
            persistent,
        );
        confirms.push(publish.await?);
    }
    for confirm in confirms {
        confirm.await?;
    }
    Ok(())
}

pub async fn drain(count: u64) -> Result<()> {
    let ((_connection, channel), mut sum) = (connect().await?, 0);
    channel.basic_qos(2 * BATCH, <_>::default()).await?;
    let consume = channel.basic_consume(QUEUE.into(), "".into(), <_>::default(), <_>::default());
    let mut deliveries = consume.await?;
    for taken in 1..=count {
        let delivery = deliveries.next().await.context("the consumer was cancelled")??;
        sum += serde_json::from_slice::<Order>(&delivery.data)?.id;
        if taken.is_multiple_of(BATCH.into()) || taken == count {
            delivery.ack(BasicAckOptions { multiple: true }).await?;
        }
    }
    workload::check(sum, count)
}

pub async fn clear() -> Result<()> {
    let (_connection, channel) = connect().await?;
    Ok(channel.queue_delete(QUEUE.into(), <_>::default()).await.map(drop)?)
}
