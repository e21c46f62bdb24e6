//! What a message that has failed for good turns into, and where it goes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;

use super::{Context, Failure, FailureKind, Held};
use crate::layers::babel::binding::Unfit;
use crate::layers::babel::envelope::{self, Reason, poison_record};
use crate::send::Draft;
use crate::wire::Parcel;
use crate::{
    BoxError, Capabilities, Error, ErrorKind, Headers, Message, QueueClient, Result, async_trait,
    headers, support,
};

const MAX_ERROR_BYTES: usize = 1000;

/// Keeps what has failed for good. The default is the dead-letter queue's [`QueueClient`].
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
        self.claimed.as_ref().unwrap_or(&self.held.parcel.message)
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
        Context { listener, queue, cloud, .. }: &Context,
    ) -> Result<()> {
        // Room for the tries that a send makes by itself.
        let limit = cloud.config().settings.messaging.call_timeout().saturating_mul(4);
        let refused = |cause| Error::new(ErrorKind::Other, "it was not taken").with_source(cause);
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

    /// The body that BabelQueue's SDKs expect. What the version gate has stopped has none.
    fn babelqueue_record(&self) -> Option<Vec<u8>> {
        let kind = self.failure.kind();
        let block = |reason| {
            let failed_at = clock::epoch_millis(clock::now()).try_into().unwrap_or(i64::MAX);
            let block = envelope::DeadLetter::new(reason, &self.queue, self.attempts.into());
            let block = block.with_error(self.error_text()).with_exception(kind.to_string());
            block.with_failed_at(failed_at)
        };
        match self.held.reading.as_ref()? {
            Err(Unfit::Version(_)) => None,
            Err(Unfit::Poison(_)) => {
                Some(poison_record(self.message().body(), &block(Reason::Poison)))
            }
            Ok(envelope) => {
                let is_unknown = kind == FailureKind::UnknownUrn;
                let reason = if is_unknown { Reason::UnknownUrn } else { Reason::Failed };
                let mut record = envelope.annotate(&block(reason));
                record.set_attempts(self.attempts.into());
                Some(record.encode())
            }
        }
    }

    /// What to send, best first, and whether each tells the whole cause.
    pub(crate) fn forms(&self, queue: &Capabilities) -> impl Iterator<Item = (Parcel, bool)> {
        let copy = || Parcel { not_before: None, only_for: None, ..self.held.parcel.clone() };
        let record = self.babelqueue_record().map(|record| {
            let mut parcel = copy();
            parcel.message = parcel.message.with_body(record);
            parcel.message.headers_mut().retain(|name, _| !headers::CAUSE.contains(&name.as_str()));
            (parcel, true)
        });
        // In object storage a record would hide its cause from filters and from a redrive.
        let record =
            record.filter(|(parcel, _)| Draft::Copy(parcel.clone()).prepare(queue, None).is_ok());
        let cause = self.cause();
        let with_headers = [cause.len(), 2, 0].into_iter().map(move |count| {
            let mut parcel = copy();
            let added =
                cause[..count].iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
            parcel.message.headers_mut().extend(added);
            (parcel, count == cause.len())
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

#[async_trait]
impl DeadLetterPublisher for QueueClient {
    async fn publish(&self, letter: &DeadLetter) -> Result<(), BoxError> {
        self.endpoint.open_to_keep().await.map_err(self.endpoint.failed_to("send to"))?;
        let open = self.endpoint.open().await.map_err(self.endpoint.failed_to("send to"))?;
        let mut refusal = None;
        for (parcel, has_cause) in letter.forms(open.capabilities()) {
            match self.send_one(Draft::Copy(parcel)).await {
                Ok(_) => {
                    letter.warn_unless(has_cause);
                    return Ok(());
                }
                Err(error) if does_not_fit(&error) => refusal = Some(error),
                Err(error) => return Err(error.into()),
            }
        }
        Err(refusal.map_or_else(|| "the dead letter has no form".into(), Into::into))
    }
}

fn does_not_fit(error: &Error) -> bool {
    use ErrorKind::{InvalidInput, TooLarge, Unsupported};
    matches!(error.kind(), TooLarge | InvalidInput | Unsupported)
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
