//! What is published, and its way to the wire.

use std::fmt;
use std::time::Duration;

use cloudbridge_core::queue::QueueTransaction;

use super::{BabelMessage, BabelQueue, Envelope, binding, envelope};
use crate::handler::trace;
use crate::send::Draft;
use crate::{Error, ErrorKind, Headers, Message, QueueClient, Result, SendOptions};

/// Is given the queue's name, and the trace that was chosen and the one that is being handled.
type Make<'a> =
    dyn FnOnce(&str, Option<&str>, Option<&str>) -> Result<Envelope, envelope::Error> + Send + 'a;

/// Something to publish or to write to the outbox: a reference to a [`BabelMessage`], an
/// [`Envelope`], or a plain [`Message`]. Convert it by hand only to add something.
#[must_use]
pub struct Publication<'a> {
    make: Option<Box<Make<'a>>>,
    /// Without `make`, all of it. Otherwise its headers and group.
    message: Message,
    options: SendOptions,
    trace_id: Option<String>,
}

impl<'a, T: BabelMessage + Sync> From<&'a T> for Publication<'a> {
    fn from(typed: &'a T) -> Self {
        Self::making(Box::new(move |queue, chosen, handled| {
            let trace = chosen.or(typed.trace_id()).or(handled).unwrap_or_default();
            Envelope::make(T::URN, typed).queue(queue).trace_id(trace).build()
        }))
    }
}

/// It keeps its id and its trace.
impl From<Envelope> for Publication<'_> {
    fn from(envelope: Envelope) -> Self {
        Self::making(Box::new(|_, _, _| Ok(envelope)))
    }
}

/// Its body stays as it is, so it is neither validated nor encrypted.
impl From<Message> for Publication<'_> {
    fn from(message: Message) -> Self {
        Self { make: None, message, options: SendOptions::new(), trace_id: None }
    }
}

impl<'a> Publication<'a> {
    fn making(make: Box<Make<'a>>) -> Self {
        Self { make: Some(make), ..Message::default().into() }
    }

    /// Sets a header, which travels beside an envelope.
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.message = self.message.with_header(name, value);
        self
    }

    /// Sets several headers.
    pub fn with_headers(mut self, headers: Headers) -> Self {
        self.message.headers_mut().extend(headers);
        self
    }

    /// Sets the group. On an ordered queue, an envelope without one gets the queue's name.
    pub fn with_group(mut self, group: impl Into<String>) -> Self {
        self.message = self.message.with_group(group);
        self
    }

    /// Keeps it from listeners for this long.
    pub fn with_delay(mut self, delay: Duration) -> Self {
        self.options = self.options.delay(delay);
        self
    }

    /// Sets the broker's deduplication id, in place of the message's own id.
    pub fn with_deduplication_id(mut self, id: impl Into<String>) -> Self {
        self.options = self.options.deduplication_id(id);
        self
    }

    /// Makes a typed message continue this trace, as a task that a handler has spawned needs to.
    pub fn with_trace_id(mut self, trace_id: impl Into<String>) -> Self {
        self.trace_id = Some(trace_id.into());
        self
    }

    /// Makes the envelope, and validates and encrypts it. It does not open the queue.
    pub(crate) async fn encode(self, queue: &QueueClient) -> Result<(Message, SendOptions)> {
        let Self { make, mut message, mut options, trace_id } = self;
        let Some(make) = make else { return queue.bind(message, options) };
        if queue.endpoint.settings.is_babelqueue() == Some(false) {
            let problem = "its format is `plain`, and this is an envelope; set it to `babelqueue`";
            return Err(Error::new(ErrorKind::Config, problem));
        }
        let made = make(queue.name(), trace_id.as_deref(), trace::current().as_deref());
        let made = made.and_then(|envelope| envelope.check().map(|()| envelope));
        let mut envelope = made.map_err(|cause| {
            Error::new(ErrorKind::InvalidInput, "it makes no valid envelope").with_source(cause)
        })?;
        BabelQueue::of(&*queue.registry.format)?.sealing.seal(&mut envelope).await?;
        binding::project(&envelope, &mut message);
        options.envelope_of = Some(queue.endpoint.name.clone());
        Ok((message.with_body(envelope.encode()), options))
    }
}

/// Publishing envelopes.
impl QueueClient {
    /// Sends a typed message or an [`Envelope`], and returns its `meta.id` once the broker has it.
    /// For a plain [`Message`] it returns the broker's id.
    ///
    /// The data is validated and encrypted as the schemas say. Inside a handler, a typed message
    /// continues the trace of the envelope that is being handled.
    pub async fn publish<'a>(&self, what: impl Into<Publication<'a>>) -> Result<String> {
        let result = self.publish_batch([what.into()]).await.pop();
        result.unwrap_or_else(|| Err(Error::new(ErrorKind::Other, "a send gave no result")))
    }

    /// Sends within an open transaction of the database that holds the queue: `&mut tx`, for sqlx and
    /// PostgreSQL. Listeners get the message if that commits, and only then.
    ///
    /// It takes and returns what [`publish`](Self::publish) does. A queue's first use opens it on
    /// another connection of the pool. For a queue anywhere else, use the [outbox](crate::outbox).
    pub async fn send_in<'a, Database>(
        &self,
        transaction: impl QueueTransaction<Database>,
        what: impl Into<Publication<'a>>,
    ) -> Result<String> {
        self.send_encoded_in(transaction, what.into().encode(self)).await
    }

    /// The message that [`publish`](Self::publish) would send, validated and encrypted. No broker is
    /// contacted.
    pub async fn encode<'a>(&self, what: impl Into<Publication<'a>>) -> Result<Message> {
        let encoded = what.into().encode(self).await;
        Ok(encoded.map_err(self.endpoint.failed_to("encode a message for"))?.0)
    }

    /// Publishes any number, with a result for each, as [`send_batch`](Self::send_batch) does.
    #[must_use = "each message can fail by itself"]
    pub async fn publish_batch<'a, P: Into<Publication<'a>>>(
        &self,
        all: impl IntoIterator<Item = P>,
    ) -> Vec<Result<String>> {
        let all: Vec<Publication<'a>> = all.into_iter().map(Into::into).collect();
        let mut drafts = Vec::with_capacity(all.len());
        for one in all {
            let usual_group = one.make.as_ref().map(|_| self.name());
            let group = one.message.group().or(usual_group).map(str::to_owned);
            drafts.push(Draft::encoded(one.encode(self).await, group));
        }
        let sent = self.send_drafts(&drafts).await.into_iter().zip(&drafts);
        let own_id = |draft: &Draft, id| draft.envelope_id().map_or(id, str::to_owned);
        sent.map(|(sent, draft)| sent.map(|id| own_id(draft, id))).collect()
    }
}

impl fmt::Debug for Publication<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publication").field("message", &self.message).finish_non_exhaustive()
    }
}
