//! Sending as a part of the application's own transaction.

use cloudbridge_core::queue::QueueTransaction;

use super::QueueClient;
use crate::Result;
use crate::layers::babel::Publication;
use crate::send::{Draft, claim_check};
use crate::telemetry::TraceHeaders;

impl QueueClient {
    /// Sends within an open transaction of the database that holds the queue: `&mut tx`, for sqlx and
    /// PostgreSQL. Listeners get the message if that commits, and only then.
    ///
    /// It takes and returns what [`publish`](Self::publish) does. A queue's first use opens it on
    /// another connection of the pool. For a queue anywhere else, use the [outbox](crate::layers::outbox).
    pub async fn send_in<'a, Database>(
        &self,
        transaction: impl QueueTransaction<Database>,
        what: impl Into<Publication<'a>>,
    ) -> Result<String> {
        let (endpoint, what) = (&self.endpoint, what.into());
        let span = endpoint.probe.send_span(1);
        let sent = async {
            let (message, options) = what.encode(self).await?;
            let draft = [Draft::New(message, options)];
            let open = self.open_for(&draft).await?;
            let [draft] = draft;
            let own_id = draft.envelope_id().map(str::to_owned);
            let outgoing = claim_check::prepare(&self.cloud, &draft, open.capabilities()).await?;
            let trace = span.in_scope(TraceHeaders::current);
            let outgoing = draft.traced(outgoing, trace.as_ref(), open.capabilities());
            let id = transaction.send(&**endpoint.link.native(), &endpoint.spec, outgoing).await;
            let id = id.map_err(|error| endpoint.link.hide_secrets(error));
            // The queue may have been deleted since it was opened, so the next send starts afresh.
            Ok(own_id.unwrap_or(id.inspect_err(|_| endpoint.forget())?))
        };
        let sent = sent.await;
        endpoint.probe.sent(&span, std::slice::from_ref(&sent));
        sent.map_err(endpoint.failed_to("send to"))
    }
}
