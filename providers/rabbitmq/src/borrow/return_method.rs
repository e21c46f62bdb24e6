//! Chooses how messages are given back, so that none is dropped and a live queue keeps its order.

use cloudbridge_core::queue::Purpose;
use cloudbridge_core::{Error, ErrorKind, Result};

use crate::config::QueueType;
use crate::declaration::{Declared, Order};
use crate::limit::DeliveryLimit;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReturnMethod {
    /// All stay unacknowledged, without their bodies, and are requeued at the end. This leaves no
    /// duplicate even if the process is killed.
    Requeue,
    /// As `Requeue`, on a quorum queue, which keeps their order only by putting them at its end.
    RequeueBehind,
    /// As `Requeue`, but through one consumer with a listener's prefetch, since an ordered queue
    /// passes to the next consumer between two of ours. It sees no further than that prefetch.
    Window(u16),
    /// Each is copied to the end of the queue and then acknowledged, a few at a time, so that a
    /// quorum queue counts nothing against it. An ordered queue is turned full circle.
    Copy,
}

impl ReturnMethod {
    /// Whether messages go to the end of a quorum queue, and not back to their places.
    pub(super) fn sends_back(self) -> bool {
        matches!(self, Self::Copy | Self::RequeueBehind)
    }
}

pub(crate) struct Situation<'a> {
    pub(crate) declared: &'a Declared,
    pub(crate) limit: DeliveryLimit,
    pub(crate) purpose: Purpose,
    pub(crate) has_dead_letters: bool,
    pub(crate) ready: Option<u64>,
    pub(crate) ordered_prefetch: u16,
}

impl Situation<'_> {
    /// `None` if only a listener's consumer is safe, which rescues what reaches the limit.
    pub(crate) fn method(&self) -> Result<Option<ReturnMethod>> {
        let Self { declared, limit, ready, ordered_prefetch, .. } = *self;
        let refuse = |problem| Err(Error::new(ErrorKind::Unsupported, problem));
        if declared.is_auto_delete {
            return refuse(
                "it is an auto-delete queue, which RabbitMQ would delete when we stop reading it",
            );
        }
        let (is_classic, window) =
            (declared.kind == Some(QueueType::Classic), ReturnMethod::Window(ordered_prefetch));
        let is_unlimited = limit == DeliveryLimit::None;
        let fits_window = ready.is_some_and(|ready| ready <= ordered_prefetch.into());
        Ok(Some(match (declared.order == Order::Kept, self.has_dead_letters) {
            (false, _) | (true, true) if is_classic => ReturnMethod::Requeue,
            (false, true) if is_unlimited => ReturnMethod::RequeueBehind,
            (true, true) if is_unlimited && fits_window => window,
            // Where there are listeners, the server's count would also be taken for attempts.
            (false, _) | (true, true) => ReturnMethod::Copy,
            (true, false) => match (limit, self.purpose) {
                (DeliveryLimit::None, _) => window,
                (DeliveryLimit::At(0), Purpose::Transfer) => ReturnMethod::Copy,
                (DeliveryLimit::At(_), Purpose::Transfer) => return Ok(None),
                (DeliveryLimit::Unknown, Purpose::Transfer) => window,
                (DeliveryLimit::Unknown, _) if ready == Some(0) => window,
                (DeliveryLimit::Unknown, _) => return refuse(LIMIT_UNKNOWN),
                (DeliveryLimit::At(_), _) => {
                    return refuse(
                        "each look at an ordered quorum queue counts towards its delivery limit, at \
                         which RabbitMQ drops messages; remove the limit from its policy or its \
                         arguments",
                    );
                }
            },
        }))
    }
}

pub(super) const LIMIT_UNKNOWN: &str = "each look at an ordered quorum queue counts towards a \
    delivery limit that a policy may have set, at which RabbitMQ drops messages; set \
    cloud.rabbitmq.managementUrl, so that the policies can be read";
