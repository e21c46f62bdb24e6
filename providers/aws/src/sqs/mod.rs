//! SQS standard and FIFO queues.

mod address;
mod batch;
mod capabilities;
mod foreign;
mod message;
mod queue;
mod sns;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::Region;
use aws_sdk_sqs::types::QueueAttributeName;
use cloudbridge_core::queue::{Queue, QueueDriver, QueueSpec};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait};

use self::address::{Address, FIFO};
use self::queue::SqsQueue;
use crate::AwsQueueConfig;
use crate::error::from_sdk;

/// The longest that SQS offers. At its default of four days, dead letters would vanish over a holiday.
const RETENTION_SECONDS: &str = "1209600";
/// The throughput limit of a FIFO queue in high-throughput mode.
const PER_GROUP: &str = "perMessageGroupId";
const LOOK_AGAIN: Duration = Duration::from_millis(250);

pub(crate) struct SqsQueues {
    client: Client,
    prefix: String,
}

impl SqsQueues {
    pub(crate) fn new(client: Client, prefix: &str) -> Self {
        Self { client, prefix: prefix.to_owned() }
    }

    /// Requests go to the region's endpoint or the configured one, never to a host that a URL names.
    fn client_for(&self, address: &Address) -> Client {
        let Some(region) = address.region() else { return self.client.clone() };
        let config = self.client.config().to_builder().region(Region::new(region.to_owned()));
        Client::from_conf(config.build())
    }

    async fn open_at(&self, address: &Address, spec: &QueueSpec) -> Result<SqsQueue> {
        let client = self.client_for(address);
        let url = match address.url() {
            Some(url) => url,
            None => {
                let owner = address.account().map(str::to_owned);
                let request = client.get_queue_url().set_queue_owner_aws_account_id(owner);
                let found = request.queue_name(&address.name).send().await.map_err(from_sdk)?;
                found.queue_url.ok_or_else(|| Error::new(ErrorKind::Other, "SQS gave no URL"))?
            }
        };
        SqsQueue::open(client, url, address.is_fifo(), &config_of(spec, address)?).await
    }
}

#[async_trait]
impl QueueDriver for SqsQueues {
    async fn list(&self) -> Result<Vec<String>> {
        let prefix = Some(self.prefix.clone()).filter(|prefix| !prefix.is_empty());
        // Without a page size SQS stops at 1,000 queues, and gives no token to go on with.
        let request = self.client.list_queues().set_queue_name_prefix(prefix).max_results(1000);
        let urls = request.into_paginator().items().send().try_collect().await.map_err(from_sdk)?;
        let name = |url: &String| Some(url.rsplit('/').next()?.strip_prefix(&self.prefix)?.into());
        Ok(urls.iter().filter_map(name).collect())
    }

    async fn create(&self, spec: &QueueSpec) -> Result<()> {
        let address = Address::of(spec, &self.prefix)?;
        if !address.is_by_name() {
            // A queue would be made in our own account, whichever the address names.
            return self.open_at(&address, spec).await.map(drop).map_err(|error| {
                error.context("a queue can be created only by its name, not by its URL or ARN")
            });
        }
        let mut request = self.client.create_queue().queue_name(&address.name);
        request = request.attributes(QueueAttributeName::MessageRetentionPeriod, RETENTION_SECONDS);
        if address.is_fifo() {
            request = request.attributes(QueueAttributeName::FifoQueue, "true");
        }
        if config_of(spec, &address)?.high_throughput {
            request = (request.attributes(QueueAttributeName::DeduplicationScope, "messageGroup"))
                .attributes(QueueAttributeName::FifoThroughputLimit, PER_GROUP);
        }
        if let Err(error) = request.send().await
            && !error.as_service_error().is_some_and(|error| error.is_queue_name_exists())
        {
            return Err(from_sdk(error));
        }
        // A new queue can be unknown for a moment. The engine's deadline on the call ends the wait.
        let is_unknown = |error: Error| error.kind() == ErrorKind::NotFound;
        while self.open_at(&address, spec).await.is_err_and(is_unknown) {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>> {
        let address = Address::of(spec, &self.prefix)?;
        let mut opened = self.open_at(&address, spec).await;
        let is_missing = opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if is_missing && address.is_fifo() && !spec.destination.ends_with(FIFO) {
            // A standard queue may have the name. The engine knows whether that will do.
            let standard = Address::of(&spec.clone().ordered(false), &self.prefix)?;
            opened = self.open_at(&standard, spec).await.or(opened);
        }
        let (name, own_region) = (&address.name, self.client.config().region());
        let region = address.region().or(own_region.map(Region::as_ref)).unwrap_or("no region");
        let queue = opened.map_err(|error| match error.kind() {
            ErrorKind::NotFound => error.context(format_args!(
                "SQS has no queue {name:?} in {region}, or hides it for lack of sqs:GetQueueUrl"
            )),
            _ if *name == spec.destination => error,
            _ => error.context(format_args!("SQS queue {name:?}")),
        })?;
        Ok(Arc::new(queue))
    }

    fn listed_name(&self, spec: &QueueSpec) -> String {
        let ending = if spec.ordered && !spec.destination.ends_with(FIFO) { FIFO } else { "" };
        format!("{}{ending}", spec.destination)
    }

    fn dead_letter_name(&self, spec: &QueueSpec, suffix: &str) -> Result<String> {
        Ok(Address::of(spec, &self.prefix)?.dead_letter_name(suffix))
    }
}

fn config_of(spec: &QueueSpec, address: &Address) -> Result<AwsQueueConfig> {
    let config = spec.config::<AwsQueueConfig>().cloned().unwrap_or_default();
    if config.high_throughput && !address.is_fifo() {
        let problem =
            "aws.highThroughput is a mode of FIFO queues; set `ordered: true`, or remove it";
        return Err(Error::new(ErrorKind::Config, problem));
    }
    Ok(config)
}

/// SQS counts in whole seconds. Rounding up ends no delay or lease early.
fn seconds(time: Duration) -> i32 {
    time.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX)
}
