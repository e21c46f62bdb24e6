//! A queue as the place where messages are sent.

use cloudbridge_core::queue::{Outgoing, Queue};

use super::{Open, QueueRegistry};
use crate::Result;
use crate::link::Supervised;
use crate::send::Draft;
use crate::send::sender::{BatchLimits, Producer, behind_a_failure};
use crate::telemetry::TraceHeaders;

pub(super) struct QueueProducer(pub(super) Supervised<dyn Queue>);

impl Producer for QueueProducer {
    type Item = Outgoing;
    type Id = String;

    fn limits(&self) -> BatchLimits {
        let limits = &self.0.capabilities().limits;
        BatchLimits {
            max_batch: limits.max_send_batch,
            max_bytes: limits.max_send_bytes,
            parallel: limits.parallel_sends,
        }
    }

    fn size(&self, item: &Outgoing) -> usize {
        self.0.capabilities().limits.size_of(&item.message).max(item.message.size())
    }

    fn group(item: &Outgoing) -> Option<&str> {
        item.message.group()
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Vec<Result<String>> {
        self.0.send_batch(batch).await
    }
}

pub(super) async fn send(
    open: &Open,
    registry: &QueueRegistry,
    drafts: &[Draft],
    trace: Option<&TraceHeaders>,
) -> Vec<Result<String>> {
    let capabilities = open.capabilities();
    let keeps_order = capabilities.ordering.is_supported() && drafts.len() > 1;
    let mut sending = open.sender.begin(drafts.len(), keeps_order);
    for draft in drafts {
        // Preparing can store a large body.
        let prepared = match sending.refuses(draft.group()) {
            true => Err(behind_a_failure()),
            false => registry.claim_check.prepare(draft, capabilities, &*registry.format).await,
        };
        sending.add(draft.group(), prepared.map(|it| draft.traced(it, trace, capabilities))).await;
    }
    sending.finish().await
}
