//! Decides whether a look may receive messages and give them back, where the broker cannot peek.

use cloudbridge_core::AttemptStorage;
use cloudbridge_core::queue::QueueSpec;

use crate::queue::{Open, QueueClient};
use crate::{Error, ErrorKind, Result};

/// How the deliveries of a look could get a message dead-lettered that has never failed.
#[derive(Clone, Copy)]
pub(in crate::queue) enum Harm {
    /// The broker has a delivery limit of its own.
    BrokersPolicy,
    /// A listener cannot mark a solo run here, so it must take the delivery count for crashes.
    MaxDeliveries,
}

impl Harm {
    /// `receiving` says what would be received, and `way_out` what to do instead.
    pub(in crate::queue) fn refusal(self, receiving: &str, way_out: &str) -> Error {
        let problem = match self {
            Self::BrokersPolicy => format!(
                "{receiving}, which counts towards the broker's own dead-letter policy; {way_out}"
            ),
            Self::MaxDeliveries => format!(
                "{receiving}, which on this queue counts towards maxDeliveries as a crash does; \
                 {way_out}. If it holds dead letters, name it in its source's `deadLetter`"
            ),
        };
        Error::new(ErrorKind::Unsupported, problem)
    }
}

impl QueueClient {
    /// `None` if giving a message back does it no harm.
    pub(in crate::queue) async fn harm_of_a_look(&self, open: &Open) -> Result<Option<Harm>> {
        let can = open.capabilities();
        if can.uncounted_release {
            return Ok(None);
        }
        if can.limits.delivery_limit.is_some() {
            return Ok(Some(Harm::BrokersPolicy));
        }
        let is_harmless = !can.counts_deliveries
            || can.attempts != AttemptStorage::None
            || self.keeps_dead_letters().await?
            || !can.ordering.is_supported() && open.driver.returns_copies().await?;
        Ok((!is_harmless).then_some(Harm::MaxDeliveries))
    }

    /// Whether it was found as a dead-letter queue, is configured as one, or is named like one.
    async fn keeps_dead_letters(&self) -> Result<bool> {
        let Self { registry, endpoint } = self;
        let names = [self.name(), self.destination()];
        if endpoint.spec.dead_letters_of.is_some()
            || endpoint.is_named_by_broker()
            || names.iter().any(|name| registry.named_for_dead_letters.contains(*name))
        {
            return Ok(true);
        }

        // A driver may respell the suffix: on SQS, `.dlq` becomes `-dlq` or `-dlq.fifo`.
        let (driver, suffix) = (endpoint.link.queues().await?, &registry.messaging.dlq_suffix);
        for is_ordered in [false, true] {
            let example =
                driver.dead_letter_name(&QueueSpec::new("q").ordered(is_ordered), suffix)?;
            let ending = example.strip_prefix('q').filter(|ending| !ending.is_empty());
            if ending.is_some_and(|ending| names.iter().any(|name| name.ends_with(ending))) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
