//! Workers that each receive ten messages, and delete them in one request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudbridge::aws::aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use cloudbridge::aws::aws_sdk_sqs::types::{
    DeleteMessageBatchRequestEntry, SendMessageBatchRequestEntry,
};
use cloudbridge::aws::aws_sdk_sqs::{Client, Config};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;

use super::{batches, body, handle_all};
use crate::queues::FAUXQS;
use crate::{meter, workload};

const QUEUE: &str = "jobs";

pub fn client(added_latency: Duration) -> Client {
    let config = (Config::builder().behavior_version(BehaviorVersion::latest()))
        .region(Region::new("us-east-1"))
        .endpoint_url(FAUXQS)
        .credentials_provider(Credentials::new("test", "test", None, None, "benchmark"))
        .http_client(meter::client(added_latency));
    Client::from_conf(config.build())
}

async fn connect() -> Result<(Client, String)> {
    let sqs = client(Duration::ZERO);
    let url = sqs.create_queue().queue_name(QUEUE).send().await?.queue_url.context("no URL")?;
    Ok((sqs, url))
}

pub async fn clear() -> Result<()> {
    let sqs = client(Duration::ZERO);
    for url in sqs.list_queues().send().await?.queue_urls() {
        sqs.delete_queue().queue_url(url).send().await?;
    }
    Ok(())
}

pub async fn fill(count: u64) -> Result<()> {
    let (sqs, url) = &connect().await?;
    let send = async |ids| {
        let mut request = sqs.send_message_batch().queue_url(url);
        for id in ids {
            let entry = SendMessageBatchRequestEntry::builder().id(format!("{id}"));
            request = request.entries(entry.message_body(body(id)).build()?);
        }
        ensure!(request.send().await?.failed.is_empty(), "a send failed");
        Ok(())
    };
    stream::iter(batches(count, 10)).map(Ok).try_for_each_concurrent(16, send).await
}

pub async fn drain(count: u64, most: u16, workers: usize) -> Result<()> {
    let (sqs, url) = connect().await?;
    let (sum, deleted) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let worker = |_| {
        let (sqs, url, sum, deleted) = (sqs.clone(), url.clone(), sum.clone(), deleted.clone());
        async move {
            while deleted.load(Relaxed) < count {
                let poll =
                    sqs.receive_message().queue_url(&url).max_number_of_messages(most.into());
                let Some(batch) = poll.wait_time_seconds(10).send().await?.messages else {
                    continue;
                };
                let bodies = Vec::from_iter(batch.iter().map(|it| it.body().unwrap_or_default()));
                sum.fetch_add(handle_all(bodies).await?, Relaxed);
                let mut delete = sqs.delete_message_batch().queue_url(&url);
                for (at, message) in batch.iter().enumerate() {
                    let entry = DeleteMessageBatchRequestEntry::builder().id(at.to_string());
                    delete = delete
                        .entries(entry.set_receipt_handle(message.receipt_handle.clone()).build()?);
                }
                ensure!(
                    batch.is_empty() || delete.send().await?.failed.is_empty(),
                    "a delete failed"
                );
                deleted.fetch_add(batch.len() as u64, Relaxed);
            }
            Ok(())
        }
    };
    // The first to end has seen the last delete.
    let mut workers: JoinSet<Result<()>> = (0..workers).map(worker).collect();
    workers.join_next().await.context("there are no workers")???;
    workload::check(sum.load(Relaxed), count)
}
