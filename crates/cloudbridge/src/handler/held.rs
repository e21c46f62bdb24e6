//! A message as a listener holds it.

use std::sync::Arc;
use std::time::SystemTime;

use cloudbridge_core::queue::Receipt;
use tokio::time::Instant;

use crate::CancellationToken;
use crate::layers::babel::Envelope;
use crate::layers::babel::binding::Unfit;
use crate::wire::Parcel;

/// What never changes about one delivery.
pub(crate) struct Held {
    pub(crate) key: u64,
    pub(crate) id: String,
    pub(crate) receipt: Receipt,
    pub(crate) parcel: Parcel,
    /// On a listener that takes envelopes.
    pub(crate) reading: Option<Result<Arc<Envelope>, Unfit>>,
    /// The broker's count, unless an emulated delay has inflated it.
    pub(crate) deliveries: Option<u32>,
    pub(crate) sent_at: Option<SystemTime>,
    pub(crate) received_at: Instant,
    /// The driver's word that the lease has ended early.
    pub(crate) lease_lost: Option<CancellationToken>,
    /// Cancelled when the lease is lost, or the time to shut down has run out.
    pub(crate) stop: CancellationToken,
}
