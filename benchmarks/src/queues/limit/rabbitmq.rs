//! A durable queue, and one consumer that acknowledges half of its prefetch at once.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};

use super::{batches, body, handle_all};
use crate::queues::engine;
use crate::queues::job::Site;

const QUEUE: &str = "jobs";

async fn connect(url: &str) -> Result<(Connection, Channel)> {
    let connection = Connection::connect(url, <_>::default()).await?;
    let channel = connection.create_channel().await?;
    Ok((connection, channel))
}

pub async fn clear(site: &Site) -> Result<()> {
    let (_connection, channel) = connect(&site.address).await?;
    channel.queue_delete(QUEUE.into(), <_>::default()).await?;
    // Only the driver knows the queues in which delayed messages wait.
    let cloud = engine::connect(site, <_>::default()).await?;
    for name in [engine::QUEUE, engine::ORDERED_QUEUE, engine::DEAD_LETTERS] {
        cloud.queue(name).create().await?;
        cloud.queue(name).delete().await?;
    }
    Ok(())
}

pub async fn fill(url: &str, count: u64, batch: u64) -> Result<()> {
    let (_connection, channel) = connect(url).await?;
    let durable = QueueDeclareOptions { durable: true, ..<_>::default() };
    channel.queue_declare(QUEUE.into(), durable, <_>::default()).await?;
    channel.confirm_select(<_>::default()).await?;
    let publish = async |id| {
        let (body, persistent) = (body(id), BasicProperties::default().with_delivery_mode(2));
        let (exchange, options) = ("".into(), <_>::default());
        channel
            .basic_publish(exchange, QUEUE.into(), options, body.as_bytes(), persistent)
            .await?
            .await
    };
    for ids in batches(count, batch) {
        try_join_all(ids.map(publish)).await?;
    }
    Ok(())
}

pub async fn drain(url: &str, batch: u16, count: u64) -> Result<u64> {
    let ((_connection, channel), mut sum) = (connect(url).await?, 0);
    channel.basic_qos(2 * batch, <_>::default()).await?;
    let consume = channel.basic_consume(QUEUE.into(), "".into(), <_>::default(), <_>::default());
    let mut deliveries = consume.await?;
    for ids in batches(count, batch.into()) {
        let taken: Vec<_> = deliveries.by_ref().take(ids.count()).try_collect().await?;
        sum += handle_all(taken.iter().map(|delivery| &delivery.data).collect()).await?;
        let last = taken.last().context("the consumer was cancelled")?;
        last.ack(BasicAckOptions { multiple: true }).await?;
    }
    Ok(sum)
}
