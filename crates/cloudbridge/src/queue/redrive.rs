//! Which dead letters go back, and by what way.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use cloudbridge_core::queue::{Stored, Subscriber};

use super::{DeadLetterRoute, QueueClient, Transfer};
use crate::wire::{FailureRecord, Format, Unwrapped, headers};
use crate::{Error, ErrorKind, Message, Result};

/// What a redrive adds to a move.
pub(super) struct Redrive {
    /// Every name by which a dead letter of ours can know its queue.
    names: Vec<String>,
    source_name: Option<String>,
    only_for: Option<Subscriber>,
    /// Whether the queue is configured to hold envelopes, or not to.
    has_envelopes: Option<bool>,
    format: Arc<dyn Format>,
    /// Its dead-letter queue is not the default one, and so is likely to be another queue's too.
    pub(super) is_shared: bool,
    /// BabelQueue's SDKs name a dead letter's queue as its producer did, which may be by a name that
    /// we do not know. In a dead-letter queue of the default name, such a letter is taken to be
    /// ours unless it names one of these queues. `None` where any other name is another queue's.
    existing_queues: Option<HashSet<String>>,
}

/// Why a redrive leaves a dead letter.
pub(super) enum SkipReason {
    OfQueue(String),
    WithoutEnvelope,
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OfQueue(other) => {
                write!(f, "of other queues, such as {other:?}; redrive them by that name")
            }
            Self::WithoutEnvelope => {
                f.write_str("that hold no envelope; read them with `dlq list`")
            }
        }
    }
}

impl QueueClient {
    /// Moves this queue's dead letters back to it, as they were before they failed. It refuses if
    /// that means sending to a topic that may have other subscribers.
    ///
    /// Where queues share a dead-letter queue, it leaves those of the others. An envelope goes back
    /// without its `dead_letter` block and with `attempts` at 0; a record that holds none stays.
    pub async fn redrive(&self) -> Result<Transfer> {
        self.redrive_to(self).await
    }

    async fn check_alone(&self) -> Result<()> {
        let alone = async {
            let open = self.endpoint.existing().await?;
            if open.driver.audience().await?.is_some_and(|n| n <= 1) {
                return Ok(());
            }
            let problem = "sending to its topic would repeat the messages for any other \
                           subscriber; redrive to another queue (--to), or mark them so that other \
                           CloudBridge listeners skip them (--via-topic)";
            Err(Error::new(ErrorKind::Unsupported, problem))
        };
        alone.await.map_err(self.endpoint.failed_to("redrive"))
    }

    /// Like [`redrive`](Self::redrive), for a subscription whose topic has other subscribers. They
    /// get the messages too, marked so that those which are CloudBridge listeners skip them.
    pub async fn redrive_via_topic(&self) -> Result<Transfer> {
        let subscriber = async {
            let problem = "it is not a subscription of a topic; redrive without --via-topic";
            let subscriber = self.endpoint.existing().await?.driver.subscriber();
            subscriber.ok_or_else(|| Error::new(ErrorKind::Unsupported, problem))
        };
        let only_for = subscriber.await.map_err(self.endpoint.failed_to("redrive"))?;
        self.prepare_redrive(self, Some(only_for)).await
    }

    /// Like [`redrive`](Self::redrive), to another queue.
    pub async fn redrive_to(&self, destination: &QueueClient) -> Result<Transfer> {
        if self.is_fed_by(destination).await? {
            self.check_alone().await?;
        }
        self.prepare_redrive(destination, None).await
    }

    /// Tells this queue's dead letters from those of others, by the queue that each names. Any
    /// process can be configured to share a dead-letter queue, whatever this one knows. `None` only
    /// if the broker keeps the dead letters within the queue itself, as Service Bus can.
    pub async fn dead_letter_filter(
        &self,
    ) -> Result<Option<impl Fn(&Stored) -> bool + Send + Sync + use<>>> {
        let is_native = matches!(self.dead_letter_route(None).await?, DeadLetterRoute::Native);
        let ours = Some(self.redrive_rules(None).await?);
        let ours = ours.filter(|ours| !is_native || ours.source_name.is_some());
        Ok(ours.map(|ours| {
            move |Stored { message, source, .. }: &Stored| {
                ours.stranger(message, ours.record(message).as_ref(), source.as_deref()).is_none()
            }
        }))
    }

    async fn prepare_redrive(&self, to: &Self, only_for: Option<Subscriber>) -> Result<Transfer> {
        Ok(self.dead_letters().await?.move_to(to).of(self.redrive_rules(only_for).await?))
    }

    async fn redrive_rules(&self, only_for: Option<Subscriber>) -> Result<Redrive> {
        let (endpoint, spec) = (&self.endpoint, &self.endpoint.spec);
        let open =
            endpoint.existing().await.map_err(endpoint.failed_to("find the dead letters of"))?;
        let own_name = spec.subscription.as_ref().unwrap_or(&spec.destination);
        let has_envelopes = endpoint.settings.is_babelqueue();
        let has_peers = open.capabilities().has_babelqueue_peers && has_envelopes != Some(false);
        let is_shared = endpoint.settings.dead_letter.is_some();
        let existing_queues = match has_peers && !is_shared {
            true => self.existing_queues().await?,
            false => None,
        };
        Ok(Redrive {
            names: vec![self.name().to_owned(), own_name.clone()],
            source_name: open.driver.source_name(),
            only_for,
            has_envelopes,
            format: self.registry.format.clone(),
            is_shared,
            existing_queues,
        })
    }

    /// `None` if the broker will not list them.
    async fn existing_queues(&self) -> Result<Option<HashSet<String>>> {
        let (link, configured) = (&self.endpoint.link, self.registry.configured.names());
        let configured = Vec::from_iter(configured.map(str::to_owned));
        match link.queues().await?.list().await {
            Ok(listed) => Ok(Some(listed.into_iter().chain(configured).collect())),
            Err(error) if error.is_retryable() => {
                Err(self.endpoint.failed_to("list the queues beside")(error))
            }
            Err(_) => Ok(None),
        }
    }
}

impl Redrive {
    fn record(&self, message: &Message) -> Option<FailureRecord> {
        // With our own cause beside it, a `dead_letter` member is part of what was sent.
        let is_plain =
            self.has_envelopes == Some(false) || message.header(headers::ERROR_TYPE).is_some();
        (!is_plain).then(|| self.format.failure_record(message)).flatten()
    }

    /// The other queue on which it failed, if it names one.
    fn stranger<'a>(
        &self,
        message: &'a Message,
        record: Option<&'a FailureRecord>,
        by_broker: Option<&'a str>,
    ) -> Option<&'a str> {
        let original = record.and_then(|record| {
            let existing = self.existing_queues.as_ref();
            let existing = existing.filter(|_| !record.is_ours);
            record.queue.as_deref().filter(|name| existing.is_none_or(|all| all.contains(*name)))
        });
        let named = message.header(headers::SOURCE_QUEUE).or(original);
        match by_broker.zip(self.source_name.as_deref()) {
            Some((source, ours)) => (source != ours).then_some(source),
            None => named.filter(|source| self.names.iter().all(|name| name != source)),
        }
    }

    /// Makes a dead letter what it was before it failed, or says why it stays.
    pub(super) fn restore(
        &self,
        unwrapped: &mut Unwrapped,
        by_broker: Option<&str>,
    ) -> Result<(), SkipReason> {
        let message = &mut unwrapped.message;
        let record = self.record(message);
        if let Some(other) = self.stranger(message, record.as_ref(), by_broker) {
            return Err(SkipReason::OfQueue(other.to_owned()));
        }

        let is_envelope = self.has_envelopes.unwrap_or(message.header(headers::BQ_JOB).is_some());
        if (is_envelope || record.is_some()) && !self.format.restore(message, record.is_some()) {
            return Err(SkipReason::WithoutEnvelope);
        }
        message.headers_mut().retain(|name, _| !headers::CAUSE.contains(&name.as_str()));
        unwrapped.only_for.clone_from(&self.only_for);
        Ok(())
    }
}
