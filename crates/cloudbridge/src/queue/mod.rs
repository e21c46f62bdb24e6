//! Sending to a queue, and looking after it.

mod admin;
mod borrow;
pub(crate) mod consume;
mod dead_letters;
mod endpoint;
pub(crate) mod options;
mod peek;
mod producer;
mod redrive;
mod registry;
mod settings;
pub(crate) mod shared_options;
mod transaction;
mod transfer;

use std::fmt;
use std::sync::Arc;

pub use cloudbridge_core::queue::{QueueStats, Stored};

pub(crate) use self::dead_letters::DeadLetterRoute;
pub(crate) use self::endpoint::{Endpoint, Open};
pub use self::peek::Peek;
pub(crate) use self::registry::QueueRegistry;
pub(crate) use self::settings::{Messaging, QueueSettings};
pub use self::transfer::{Transfer, Transferred};
pub use crate::send::SendOptions;
use crate::send::{Draft, can_emulate_delay, not_ordered};
use crate::telemetry::TraceHeaders;
use crate::wire::Unwrapped;
use crate::{Capabilities, Error, ErrorKind, Message, Result, Support};

/// One queue, from [`Cloud::queue`](crate::Cloud::queue). It is cheap to clone, and concurrent sends share requests.
#[derive(Clone)]
pub struct QueueClient {
    pub(crate) registry: Arc<QueueRegistry>,
    pub(crate) endpoint: Arc<Endpoint>,
}

impl QueueClient {
    /// The logical name.
    pub fn name(&self) -> &str {
        &self.endpoint.name
    }

    /// The provider's name for it.
    pub fn destination(&self) -> &str {
        &self.endpoint.spec.destination
    }

    /// The name under which [`Cloud::queue_names`](crate::Cloud::queue_names) lists it. That is its
    /// destination, unless the provider adds to it, as SQS adds `.fifo` for an ordered queue.
    pub async fn listed_name(&self) -> Result<String> {
        let driver = self.endpoint.link.queues().await.map_err(self.endpoint.failed_to("name"))?;
        Ok(driver.listed_name(&self.endpoint.spec))
    }

    /// Whether its name or its configuration asks for order, so that it would be created ordered.
    /// [`capabilities`](Self::capabilities) tells whether the queue that exists keeps order.
    pub fn is_declared_ordered(&self) -> bool {
        self.endpoint.spec.ordered
    }

    /// Whether its messages outlast this process.
    pub fn is_durable(&self) -> bool {
        self.endpoint.link.is_durable()
    }

    /// Sends a message, and returns the broker's id for it once the broker has it.
    ///
    /// After an error of kind [`Timeout`](ErrorKind::Timeout), or if this future is dropped, the
    /// message may have been sent or not. A deduplication id makes it safe to send again.
    pub async fn send(&self, message: impl Into<Message>) -> Result<String> {
        self.send_with(message, SendOptions::new()).await
    }

    /// Like [`send`](Self::send), with a delay or a deduplication id.
    pub async fn send_with(
        &self,
        message: impl Into<Message>,
        options: SendOptions,
    ) -> Result<String> {
        self.send_one(self.draft(message.into(), options)).await
    }

    /// Sends any number of messages, and returns a result for each, in order. One that fails does
    /// not stop the others, except those behind it in its group that have not yet left.
    #[must_use = "each message can fail by itself"]
    pub async fn send_batch<M: Into<Message>>(
        &self,
        messages: impl IntoIterator<Item = M>,
    ) -> Vec<Result<String>> {
        self.send_batch_with(messages.into_iter().map(|m| (m, SendOptions::new()))).await
    }

    /// Like [`send_batch`](Self::send_batch), with options for each message.
    #[must_use = "each message can fail by itself"]
    pub async fn send_batch_with<M: Into<Message>>(
        &self,
        messages: impl IntoIterator<Item = (M, SendOptions)>,
    ) -> Vec<Result<String>> {
        let draft = |(message, options): (M, _)| self.draft(message.into(), options);
        let drafts: Vec<Draft> = messages.into_iter().map(draft).collect();
        self.send_drafts(&drafts).await
    }

    /// Sends messages that were taken from a queue, as a move does: each keeps its group, also where
    /// the queue is not ordered, and none is checked as an envelope or dropped as a duplicate.
    #[must_use = "each message can fail by itself"]
    pub async fn send_copies(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Vec<Result<String>> {
        let copy = |message| Draft::Copy(Unwrapped::new(message));
        let copies = Vec::from_iter(messages.into_iter().map(copy));
        self.send_drafts(&copies).await
    }

    /// What this queue can do, natively or through CloudBridge.
    pub async fn capabilities(&self) -> Result<Capabilities> {
        let open = self.endpoint.open().await.map_err(self.endpoint.failed_to("open"))?;
        let mut capabilities = open.capabilities().clone();
        if !capabilities.delay.is_supported() && can_emulate_delay(&capabilities) {
            capabilities.delay = Support::Emulated;
        }
        if !capabilities.peek.is_supported() {
            let harm = self.harm_of_a_look(&open).await.map_err(self.endpoint.failed_to("open"))?;
            capabilities.peek = harm.map_or(Support::Emulated, |_| Support::Unsupported);
        }
        if !capabilities.dead_letter.is_supported() {
            capabilities.dead_letter = Support::Emulated;
        }
        Ok(capabilities)
    }

    /// On a queue of envelopes a body that is sent as it is must be one, and gets its headers.
    pub(crate) fn bind(
        &self,
        mut message: Message,
        mut options: SendOptions,
    ) -> Result<(Message, SendOptions)> {
        if self.endpoint.settings.is_babelqueue() == Some(true) {
            self.registry.format.bind(&mut message)?;
            options.envelope_of = Some(self.endpoint.name.clone());
        }
        Ok((message, options))
    }

    fn draft(&self, message: Message, options: SendOptions) -> Draft {
        let group = message.group().map(str::to_owned);
        Draft::encoded(self.bind(message, options), group)
    }

    pub(crate) async fn send_one(&self, draft: Draft) -> Result<String> {
        let result = self.send_drafts(&[draft]).await.pop();
        result.unwrap_or_else(|| Err(Error::new(ErrorKind::Other, "a send gave no result")))
    }

    pub(crate) async fn send_drafts(&self, drafts: &[Draft]) -> Vec<Result<String>> {
        let span = self.endpoint.probe.send_span(drafts.len());
        let trace = span.in_scope(TraceHeaders::current);
        let send = || self.send_once(drafts, trace.as_ref());
        let results = self.endpoint.send(drafts.len(), send).await;
        self.endpoint.probe.sent(&span, &results);
        results
            .into_iter()
            .map(|result| result.map_err(self.endpoint.failed_to("send to")))
            .collect()
    }

    async fn send_once(
        &self,
        drafts: &[Draft],
        trace: Option<&TraceHeaders>,
    ) -> Result<Vec<Result<String>>> {
        if let Some(refusals) = drafts.iter().map(Draft::refusal).collect::<Option<Vec<_>>>() {
            return Ok(refusals.into_iter().map(Err).collect());
        }
        Ok(producer::send(&*self.open_for(drafts).await?, &self.registry, drafts, trace).await)
    }

    async fn open_for(&self, drafts: &[Draft]) -> Result<Arc<Open>> {
        if drafts.first().is_some_and(Draft::is_envelope) {
            self.endpoint.expect_envelopes();
        }
        let needs_order = |draft: &Draft| matches!(draft, Draft::New(m, _) if m.group().is_some());
        if !self.endpoint.spec.ordered && drafts.iter().any(needs_order) {
            // Created now, the queue would be unordered for good, and refuse these.
            self.endpoint.existing().await.map_err(|error| match error.kind() {
                ErrorKind::NotFound => not_ordered(),
                _ => error,
            })?;
        }
        self.endpoint.open().await
    }
}

impl fmt::Debug for QueueClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueueClient").field(&format_args!("{}", self.endpoint)).finish()
    }
}
