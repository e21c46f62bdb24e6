//! A queue as the place where messages are sent.

use cloudbridge_core::queue::{Outgoing, Queue};
use futures_util::TryFutureExt;

use super::{Open, QueueRegistry};
use crate::Result;
use crate::link::Supervised;
use crate::send::Draft;
use crate::send::sender::{BatchLimits, Producer};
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
    let mut sending = open.sender.begin(capabilities.ordering.is_supported() && drafts.len() > 1);
    for draft in drafts {
        sending
            .add(
                draft.group(),
                registry
                    .claim_check
                    .prepare(draft, capabilities, &*registry.format)
                    .map_ok(|it| draft.traced(it, trace, capabilities)),
            )
            .await;
    }
    sending.finish().await
}
