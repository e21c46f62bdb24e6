//! Sending as a part of the application's own transaction.

use cloudbridge_core::queue::QueueTransaction;

use super::QueueClient;
use crate::send::{Draft, SendOptions};
use crate::telemetry::TraceHeaders;
use crate::{Message, Result};

impl QueueClient {
    pub(crate) async fn send_encoded_in<Database>(
        &self,
        transaction: impl QueueTransaction<Database>,
        encode: impl Future<Output = Result<(Message, SendOptions)>>,
    ) -> Result<String> {
        let endpoint = &self.endpoint;
        let span = endpoint.probe.send_span(1);
        let sent = async {
            let (message, options) = encode.await?;
            let draft = [Draft::New(message, options)];
            let open = self.open_for(&draft).await?;
            let [draft] = draft;
            let own_id = draft.envelope_id().map(str::to_owned);
            let outgoing = self
                .registry
                .claim_check
                .prepare(&draft, open.capabilities(), &*self.registry.format)
                .await?;
            let trace = span.in_scope(TraceHeaders::current);
            let outgoing = draft.traced(outgoing, trace.as_ref(), open.capabilities());
            let id = transaction.send(&**endpoint.link.native(), &endpoint.spec, outgoing).await;
            let id = id.map_err(|error| endpoint.link.caller.hide(error));
            // The queue may have been deleted since it was opened, so the next send starts afresh.
            Ok(own_id.unwrap_or(id.inspect_err(|_| endpoint.forget())?))
        };
        let sent = sent.await;
        endpoint.probe.sent(&span, std::slice::from_ref(&sent));
        sent.map_err(endpoint.failed_to("send to"))
    }
}
