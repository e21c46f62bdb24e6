//! What a message that has failed for good turns into, and where it goes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;

use super::{Context, Failure, FailureKind, Held};
use crate::wire::{Cause, Unwrapped};
use crate::{BoxError, Error, ErrorKind, Headers, Message, Result, async_trait, headers, support};

const MAX_ERROR_BYTES: usize = 1000;

/// Keeps what has failed for good. The default is the dead-letter queue's
/// [`QueueClient`](crate::QueueClient).
#[async_trait]
pub trait DeadLetterPublisher: Send + Sync + 'static {
    /// Returns `Ok` only once the letter is safe, because the original is then acknowledged. After
    /// an error the message is held, and this is called again.
    async fn publish(&self, letter: &DeadLetter) -> Result<(), BoxError>;
}

/// A message that has failed for good, and why.
pub struct DeadLetter {
    pub(crate) held: Arc<Held>,
    pub(crate) queue: String,
    pub(crate) failure: Failure,
    pub(crate) attempts: u32,
    /// The message with its body from object storage, for a publisher of the application's.
    pub(crate) claimed: Option<Message>,
}

impl DeadLetter {
    /// The broker's id of the message.
    pub fn id(&self) -> &str {
        &self.held.id
    }

    /// The message as it was received, whatever interceptors made of it.
    pub fn message(&self) -> &Message {
        self.claimed.as_ref().unwrap_or(&self.held.unwrapped.message)
    }

    /// The queue or stream on which it failed.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// Its last failure.
    pub fn failure(&self) -> &Failure {
        &self.failure
    }

    /// How many attempts were made.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// One try, whose failure is logged.
    pub(crate) async fn publish_to(
        &self,
        publisher: &dyn DeadLetterPublisher,
        Context { listener, queue, services, .. }: &Context,
    ) -> Result<()> {
        // Room for the tries that a send makes by itself.
        let limit = services.call_timeout.saturating_mul(4);
        // A failure prints safely, whatever the application's error does.
        let refused = |cause: BoxError| {
            Error::new(ErrorKind::Other, format!("it was not taken: {:#}", Failure::from(cause)))
        };
        let published =
            support::with_deadline(limit, async { publisher.publish(self).await.map_err(refused) });
        published.await.inspect_err(|error| {
            tracing::error!(
                listener,
                queue,
                id = self.id(),
                "cannot dead-letter a message, and will try again: {error:#}"
            );
        })
    }

    /// The wait after this many such tries have failed.
    pub(crate) fn backoff(failures: u32) -> Duration {
        support::backoff(Duration::from_secs(1), Duration::from_secs(30), failures)
    }

    pub(crate) fn error_text(&self) -> String {
        let mut text = format!("{:#}", self.failure);
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
        if text.is_empty() { "(no message)".to_owned() } else { text }
    }

    pub(crate) fn cause_as_headers(&self) -> Headers {
        self.cause().into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// An envelope with the cause written into it, as its format has that.
    fn body_with_cause(&self) -> Option<Vec<u8>> {
        let (reading, kind) = (self.held.reading.as_ref()?, self.failure.kind());
        let cause = Cause {
            queue: &self.queue,
            attempts: self.attempts,
            kind: kind.to_string(),
            error: self.error_text(),
            is_unknown_type: kind == FailureKind::UnknownUrn,
        };
        reading.with_failure(self.message().body(), &cause)
    }

    /// What to send, best first, and whether each tells the whole cause.
    pub(crate) fn forms(
        &self,
        fits: impl FnOnce(&Unwrapped) -> bool,
    ) -> impl Iterator<Item = (Unwrapped, bool)> {
        let copy = || Unwrapped { not_before: None, only_for: None, ..self.held.unwrapped.clone() };
        let record = self.body_with_cause().map(|record| {
            let mut unwrapped = copy();
            unwrapped.message = unwrapped.message.with_body(record);
            unwrapped
                .message
                .headers_mut()
                .retain(|name, _| !headers::CAUSE.contains(&name.as_str()));
            (unwrapped, true)
        });
        // In object storage a record would hide its cause from filters and from a redrive.
        let record = record.filter(|(unwrapped, _)| fits(unwrapped));
        let cause = self.cause();
        let with_headers = [cause.len(), 2, 0].into_iter().map(move |count| {
            let mut unwrapped = copy();
            let added =
                cause[..count].iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
            unwrapped.message.headers_mut().extend(added);
            (unwrapped, count == cause.len())
        });
        record.into_iter().chain(with_headers)
    }

    pub(crate) fn warn_unless(&self, has_cause: bool) {
        if !has_cause {
            let (queue, id, cause) = (self.queue(), self.id(), self.error_text());
            tracing::warn!(queue, id, cause, "the dead letter has no room for its cause");
        }
    }

    /// The headers that tell the cause, the most useful first.
    fn cause(&self) -> [(&'static str, String); 6] {
        [
            (headers::SOURCE_QUEUE, self.queue.clone()),
            (headers::ERROR_TYPE, self.failure.kind().to_string()),
            (headers::ERROR_MESSAGE, self.error_text()),
            (headers::ATTEMPTS, self.attempts.to_string()),
            (headers::FAILED_AT, humantime::format_rfc3339_millis(clock::now()).to_string()),
            (headers::SOURCE_ID, self.held.id.clone()),
        ]
    }
}

impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter")
            .field("id", &self.id())
            .field("queue", &self.queue)
            .field("kind", &self.failure.kind())
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}
