//! Finds where a queue's dead letters go, and sends them there.

use std::sync::Arc;

use cloudbridge_core::queue::Outgoing;

use super::{Open, QueueClient};
use crate::handler::{DeadLetter, DeadLetterPublisher};
use crate::link::Link;
use crate::send::Draft;
use crate::wire::Unwrapped;
use crate::{BoxError, Capabilities, Error, ErrorKind, Result, async_trait};

pub(crate) enum DeadLetterRoute {
    Queue(QueueClient),
    /// `deadLetter: native`: we tell the broker to dead-letter.
    Native,
    /// `deadLetter: none`: we give the message back until the broker's own policy takes it.
    LeftToBroker,
}

impl QueueClient {
    /// The queue to which this queue's listeners send what has failed for good.
    pub async fn dead_letters(&self) -> Result<QueueClient> {
        match self.dead_letter_route(None).await? {
            DeadLetterRoute::Queue(queue) => Ok(queue),
            DeadLetterRoute::Native | DeadLetterRoute::LeftToBroker => {
                let problem = "the broker keeps them; name its dead-letter queue directly";
                let found = self.native_dead_letters().await.and_then(|found| {
                    found.ok_or_else(|| Error::new(ErrorKind::Unsupported, problem))
                });
                found.map_err(self.endpoint.failed_to("find the dead letters of"))
            }
        }
    }

    /// Refuses a broker's policy that would drop dead letters. The listener itself needs no right
    /// to their queue, so being unable to look is only logged.
    pub(crate) async fn check_native_dead_letters(&self) -> Result<()> {
        let Some(Self { endpoint, .. }) = self.native_dead_letters().await? else { return Ok(()) };
        match endpoint.open_to_keep().await.map_err(endpoint.failed_to("check the dead-letter")) {
            Err(error) if error.kind() == ErrorKind::Config => return Err(error),
            Err(error) => tracing::warn!("{error:#}"),
            Ok(()) => {}
        }
        Ok(())
    }

    async fn native_dead_letters(&self) -> Result<Option<Self>> {
        let spec = self.endpoint.existing().await?.driver.native_dead_letters();
        let endpoint = spec.map(|spec| Arc::new(self.endpoint.named_by_broker(spec)));
        Ok(endpoint.map(|endpoint| Self { registry: self.registry.clone(), endpoint }))
    }

    /// `chosen` is a listener's own `deadLetter`, which beats the queue's.
    pub(crate) async fn dead_letter_route(&self, chosen: Option<&str>) -> Result<DeadLetterRoute> {
        let route =
            async { self.find_route(chosen, self.endpoint.existing().await?.capabilities()).await };
        route.await.map_err(self.endpoint.failed_to("find the dead letters of"))
    }

    /// For a queue that has these capabilities, or will have them.
    pub(crate) async fn find_route(
        &self,
        chosen: Option<&str>,
        capabilities: &Capabilities,
    ) -> Result<DeadLetterRoute> {
        let Self { registry, endpoint } = self;
        let refuse = |kind, problem| Err(Error::new(kind, problem));

        let name = match chosen.or(endpoint.settings.dead_letter.as_deref()) {
            Some(word) if word.eq_ignore_ascii_case("native") => {
                if capabilities.dead_letter.is_supported() {
                    return Ok(DeadLetterRoute::Native);
                }
                let problem = "`deadLetter: native` needs a broker that dead-letters on request; \
                               remove it, or name a queue";
                return refuse(ErrorKind::Unsupported, problem);
            }
            Some(word) if word.eq_ignore_ascii_case("none") => {
                if capabilities.limits.delivery_limit.is_some() {
                    return Ok(DeadLetterRoute::LeftToBroker);
                }
                let problem = "`deadLetter: none` needs the broker to have a dead-letter policy of \
                               its own, and this queue has none; remove it, or name a queue";
                return refuse(ErrorKind::Unsupported, problem);
            }
            Some(name) => name.to_owned(),
            None => {
                let driver = endpoint.link.queues().await?;
                driver.dead_letter_name(&endpoint.spec, &registry.messaging.dlq_suffix)?
            }
        };

        let queue = if registry.configured.get(&name).is_some() {
            registry.queue(&name)
        } else {
            let sibling = endpoint.sibling(&name, capabilities);
            Self { registry: registry.clone(), endpoint: Arc::new(sibling) }
        };
        if self.is_fed_by(&queue).await? {
            return refuse(ErrorKind::Config, "`deadLetter` names the queue itself");
        }
        queue.check_keeps_for(&endpoint.link)?;
        Ok(DeadLetterRoute::Queue(queue))
    }

    /// The copy as the driver would get it, without the claim check.
    pub(super) fn prepare_copy(&self, open: &Open, copy: Unwrapped) -> Result<Outgoing> {
        Draft::Copy(copy).prepare(open.capabilities(), &*self.registry.format, None)
    }

    /// Refuses to be the only place of messages that `source` would have kept longer.
    pub(crate) fn check_keeps_for(&self, source: &Link) -> Result<()> {
        if source.is_durable() && !self.is_durable() {
            let problem = format!(
                "{} ends with this process, and so would what it takes from {}; name a queue on \
                 another provider",
                self.endpoint, source.provider
            );
            return Err(Error::new(ErrorKind::Config, problem));
        }
        Ok(())
    }

    /// Whether this queue gets what `other` is sent, also as a topic that is spelt another way.
    pub(super) async fn is_fed_by(&self, other: &Self) -> Result<bool> {
        if !Arc::ptr_eq(&self.endpoint.link, &other.endpoint.link) {
            return Ok(false);
        }
        if self.destination() == other.destination() {
            return Ok(true);
        }
        let ours = self.topic().await?;
        Ok(ours.is_some() && ours == other.topic().await?)
    }

    async fn topic(&self) -> Result<Option<String>> {
        match self.endpoint.existing().await {
            Ok(open) => Ok(open.driver.subscriber().map(|subscriber| subscriber.topic)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.endpoint.failed_to("open")(error)),
        }
    }
}

#[async_trait]
impl DeadLetterPublisher for QueueClient {
    async fn publish(&self, letter: &DeadLetter) -> Result<(), BoxError> {
        self.endpoint.open_to_keep().await.map_err(self.endpoint.failed_to("send to"))?;
        let open = self.endpoint.open().await.map_err(self.endpoint.failed_to("send to"))?;
        let mut refusal = None;
        for (unwrapped, has_cause) in
            letter.forms(|it| self.prepare_copy(&open, it.clone()).is_ok())
        {
            match self.send_one(Draft::Copy(unwrapped)).await {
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
