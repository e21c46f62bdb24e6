//! The arguments that only a stream's handler can take.

use std::fmt;
use std::sync::Arc;

use super::checkpoint_writer::CheckpointWriter;
use crate::handler::{BatchArgument, Delivery, FromDelivery, Needs};
use crate::stream::{Position, RecordId};
use crate::{BoxError, Result};

pub(super) struct RecordReceipt {
    pub(super) id: RecordId,
    pub(super) checkpoints: Arc<CheckpointWriter>,
}

impl RecordReceipt {
    fn of(delivery: &Delivery) -> Option<&Self> {
        delivery.held().receipt.get()
    }
}

impl Delivery {
    /// On a stream, the record's shard and position. Its partition key is the message's group.
    pub fn record_id(&self) -> Option<&RecordId> {
        RecordReceipt::of(self).map(|receipt| &receipt.id)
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

/// Stores a shard's checkpoint at one record, or after a [`Batch`](crate::listener::Batch) at its
/// last. It may outlive its handler.
///
/// In [manual mode](crate::stream::CheckpointMode::Manual), a closed shard is finished once its
/// last record is checkpointed or all of these are dropped. Its children wait until then.
pub struct Checkpointer {
    checkpoints: Arc<CheckpointWriter>,
    position: Position,
}

impl Checkpointer {
    fn new(checkpoints: &Arc<CheckpointWriter>, position: &Position) -> Self {
        checkpoints.checkpointers.send_modify(|count| *count += 1);
        Self { checkpoints: checkpoints.clone(), position: position.clone() }
    }

    /// Says that this record and all before it in its shard are done. A later checkpoint stands.
    /// It fails with [`LeaseLost`](crate::ErrorKind::LeaseLost) once the shard has left this owner.
    pub async fn checkpoint(&self) -> Result<()> {
        self.checkpoints.save(Some(self.position.clone()), None).await
    }
}

impl Clone for Checkpointer {
    fn clone(&self) -> Self {
        Self::new(&self.checkpoints, &self.position)
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.checkpoints.checkpointers.send_modify(|count| *count -= 1);
    }
}

#[diagnostic::do_not_recommend]
impl FromDelivery for Checkpointer {
    fn declare(needs: &mut Needs) {
        (needs.of_record, needs.checkpoints) = (Some("Checkpointer"), true);
    }

    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        let RecordReceipt { id, checkpoints } = RecordReceipt::of(delivery).ok_or(NO_RECORD)?;
        Ok(Self::new(checkpoints, &id.position))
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
        write!(f, "Checkpointer({}/{})", self.checkpoints.shard, self.position)
    }
}
