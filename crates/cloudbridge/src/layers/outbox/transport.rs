use std::sync::Arc;

use super::Record;
use crate::queue::QueueRegistry;
use crate::send::Draft;
use crate::telemetry::TraceHeaders;
use crate::{Result, SendOptions, async_trait, headers};

/// Where a relay publishes. The default is the [`Cloud`](crate::Cloud), and so the configured queues.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Publishes records of one queue, with a result for each. `Ok` means that the broker has it.
    async fn publish(&self, queue: &str, records: &[Record]) -> Vec<Result<()>>;

    /// Whether `publish` sends nothing more of a group once a record of it has failed. If not, it is
    /// given one record of each group at a time.
    async fn stops_group_at_failure(&self, _queue: &str) -> bool {
        false
    }
}

/// Publishes each record to the queue that it names.
pub(crate) struct ToQueues(pub(crate) Arc<QueueRegistry>);

#[async_trait]
impl Transport for ToQueues {
    async fn publish(&self, queue: &str, records: &[Record]) -> Vec<Result<()>> {
        let queue = self.0.queue(queue);
        let draft = |Record { message, deduplication_id, delay, .. }: &Record| {
            let mut options = SendOptions::new().delay(*delay).deduplication_id(deduplication_id);
            options.is_repeatable = true;
            let is_envelope = message.header(headers::MESSAGE_ID).is_none()
                && message.header(headers::BQ_JOB).is_some();
            options.envelope_of = is_envelope.then(|| queue.endpoint.name.clone());
            let mut message = message.clone();
            options.trace = TraceHeaders::take_from(&mut message).map(Box::new);
            Draft::New(message, options)
        };
        let drafts = Vec::from_iter(records.iter().map(draft));
        let sent = queue.send_drafts(&drafts).await;
        let lacks_group = |((record, draft), sent): ((&Record, &Draft), &Result<_>)| {
            sent.is_ok() && draft.envelope_id().is_some() && record.message.group().is_none()
        };
        if records.iter().zip(&drafts).zip(&sent).any(lacks_group)
            && queue.capabilities().await.is_ok_and(|can| can.ordering.is_supported())
        {
            tracing::warn!(
                "{} is ordered, but rows without a group keep no order on their way to it; give \
                 them one, or set `ordered: true` where they are written",
                queue.endpoint
            );
        }
        sent.into_iter().map(|sent| sent.map(drop)).collect()
    }

    async fn stops_group_at_failure(&self, queue: &str) -> bool {
        // If the queue cannot be opened, publishing tells why.
        let open = self.0.queue(queue).endpoint.existing().await;
        open.is_ok_and(|open| open.capabilities().stops_group_at_failure)
    }
}
