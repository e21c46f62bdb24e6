//! The arguments that only a stream's handler can take.

use std::fmt;
use std::sync::Arc;

use super::fence::Fence;
use crate::handler::{BatchArgument, Delivery, FromDelivery, Needs};
use crate::stream::{Position, RecordId};
use crate::{BoxError, Result};

/// A record's receipt.
pub(crate) struct Origin {
    pub(crate) id: RecordId,
    pub(super) fence: Arc<Fence>,
}

impl Origin {
    pub(crate) fn of(delivery: &Delivery) -> Option<&Self> {
        delivery.held().receipt.get()
    }
}

const NO_RECORD: &str = "the message is no record of a stream";

#[diagnostic::do_not_recommend]
impl FromDelivery for RecordId {
    fn declare(needs: &mut Needs) {
        needs.of_record = Some("RecordId");
    }

    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        Ok(delivery.record_id().ok_or(NO_RECORD)?.clone())
    }
}

/// Stores a shard's checkpoint at one record, or after a [`Batch`](crate::handler::Batch) at its
/// last. It may outlive its handler.
///
/// In [manual mode](crate::stream::CheckpointMode::Manual), a closed shard is finished once its
/// last record is checkpointed or all of these are dropped. Its children wait until then.
pub struct Checkpointer {
    fence: Arc<Fence>,
    position: Position,
}

impl Checkpointer {
    fn new(fence: &Arc<Fence>, position: &Position) -> Self {
        fence.checkpointers.send_modify(|count| *count += 1);
        Self { fence: fence.clone(), position: position.clone() }
    }

    /// Says that this record and all before it in its shard are done. A later checkpoint stands.
    /// It fails with [`LeaseLost`](crate::ErrorKind::LeaseLost) once the shard has left this owner.
    pub async fn checkpoint(&self) -> Result<()> {
        self.fence.save(Some(self.position.clone()), None).await
    }
}

impl Clone for Checkpointer {
    fn clone(&self) -> Self {
        Self::new(&self.fence, &self.position)
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.fence.checkpointers.send_modify(|count| *count -= 1);
    }
}

#[diagnostic::do_not_recommend]
impl FromDelivery for Checkpointer {
    fn declare(needs: &mut Needs) {
        (needs.of_record, needs.checkpoints) = (Some("Checkpointer"), true);
    }

    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        let Origin { id, fence } = Origin::of(delivery).ok_or(NO_RECORD)?;
        Ok(Self::new(fence, &id.position))
    }
}

#[diagnostic::do_not_recommend]
impl BatchArgument for Checkpointer {
    fn declare(needs: &mut Needs) {
        <Self as FromDelivery>::declare(needs);
    }

    fn from_batch(deliveries: &[Delivery]) -> Result<Self, BoxError> {
        Self::from_delivery(deliveries.last().ok_or("a batch is never empty")?)
    }
}

impl fmt::Debug for Checkpointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpointer({}/{})", self.fence.shard, self.position)
    }
}
