//! The memory provider with less to offer, so that the engine has to make up the difference.
//! Each refuses what its capabilities rule out.

use cloudbridge::driver::queue::{
    Action, Outgoing, Queue, Receive, Received, Settlement, Subscription,
};
use cloudbridge::testing::Faults;
use cloudbridge::{Capabilities, Result, Support, async_trait};
use tokio::time::Instant;

use super::secs;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Broker {
    /// All that the memory provider has.
    Full,
    /// Text only, ten headers, batches of ten, short delays, and every delivery counts.
    Narrow,
    /// No delays, no delivery counts, no deduplication, and short header values.
    Forgetful,
    /// What is given back returns at once, and counts.
    Impatient,
}

impl Broker {
    pub(crate) const ALL: [Self; 4] = [Self::Full, Self::Narrow, Self::Forgetful, Self::Impatient];

    fn limited(self, mut capabilities: Capabilities) -> Capabilities {
        self.capabilities("", &mut capabilities);
        capabilities
    }
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c.is_control() && !c.is_whitespace())
}

fn is_name(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

#[async_trait]
impl Faults for Broker {
    fn capabilities(&self, _: &str, capabilities: &mut Capabilities) {
        let limits = &mut capabilities.limits;
        match self {
            Self::Full => return,
            Self::Narrow => {
                (limits.max_message_bytes, limits.max_send_bytes) = (1 << 20, 1 << 20);
                (limits.max_headers, limits.header_overhead) = (10, 6);
                limits.accepts_body = |body| str::from_utf8(body).is_ok_and(is_plain);
                limits.accepts_header = |name, value| is_name(name) && is_plain(value);
                limits.accepts_id = is_name;
                (limits.max_send_batch, limits.max_receive_batch, limits.max_settle_batch) =
                    (10, 10, 10);
                (limits.max_delay, limits.max_release_delay) = (secs(1), secs(600));
                (limits.max_receive_wait, limits.parallel_sends) = (secs(20), 8);
                capabilities.requires_deduplication_id = capabilities.ordering.is_supported();
            }
            Self::Forgetful => {
                limits.accepts_header = |name, value| is_name(name) && value.len() <= 1024;
                (limits.max_headers, limits.max_release_delay) = (100, secs(600));
                (capabilities.delay, capabilities.deduplication) = Default::default();
                capabilities.counts_deliveries = false;
            }
            Self::Impatient => {
                (limits.max_release_delay, limits.max_settle_batch) = (secs(0), 1);
                capabilities.peek = Support::Unsupported;
            }
        }
        (capabilities.uncounted_release, capabilities.attempts) = Default::default();
        (capabilities.picks, capabilities.limits_groups) = (false, false);
    }

    async fn send(
        &self,
        _: &str,
        real: &dyn Queue,
        batch: Vec<Outgoing>,
    ) -> Result<Vec<Result<String>>> {
        let capabilities = self.limited(real.capabilities().clone());
        let limits = &capabilities.limits;
        let bytes: usize = batch.iter().map(|outgoing| limits.size_of(&outgoing.message)).sum();
        assert!(batch.len() <= limits.max_send_batch && bytes <= limits.max_send_bytes);
        for Outgoing { message, delay, deduplication_id: id, .. } in &batch {
            assert!((limits.accepts_body)(message.body()));
            assert!(message.headers().len() <= limits.max_headers);
            assert!(
                message.headers().iter().all(|(name, value)| (limits.accepts_header)(name, value))
            );
            assert!(message.group().into_iter().chain(id.as_deref()).all(limits.accepts_id));
            assert_eq!(message.group().is_some(), capabilities.ordering.is_supported());
            assert!(
                delay.is_zero() || capabilities.delay.is_supported() && *delay <= limits.max_delay
            );
            match id {
                Some(_) => assert!(capabilities.deduplication.is_supported()),
                None => assert!(!capabilities.requires_deduplication_id),
            }
        }
        real.send(batch).await
    }

    async fn receive(
        &self,
        _: &str,
        real: &dyn Subscription,
        request: Receive,
    ) -> Result<Vec<Received>> {
        assert!(request.max > 0 && (*self != Self::Narrow || request.max <= 10));
        let mut received = real.receive(request).await?;
        if *self == Self::Forgetful {
            received.iter_mut().for_each(|one| one.stored.deliveries = None);
        }
        Ok(received)
    }

    async fn settle(
        &self,
        _: &str,
        real: &dyn Subscription,
        mut batch: Vec<Settlement>,
    ) -> Result<Vec<Result<Option<Instant>>>> {
        if let Self::Narrow | Self::Impatient = self {
            assert!(batch.len() <= self.limited(Capabilities::default()).limits.max_settle_batch);
        }
        for entry in batch.iter_mut().filter(|_| *self != Self::Full) {
            if let Action::Release { after, counts } = &mut entry.action {
                assert!(*after <= self.limited(Capabilities::default()).limits.max_release_delay);
                *counts = true;
            }
        }
        real.settle(batch).await
    }
}
