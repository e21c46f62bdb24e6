//! The only way to a shard's checkpoint. It refuses a former owner, and never goes back.

use std::sync::{Arc, Mutex};

use cloudbridge_core::stream::Read;
use tokio::sync::watch;

use crate::store::kv::Version;
use crate::store::lease::Validity;
use crate::stream::{Checkpoint, ConsumerGroup, Metadata, Position, Sequence};
use crate::support::lock;
use crate::{Error, ErrorKind, Result};

pub(super) struct CheckpointWriter {
    pub(super) shard: Arc<str>,
    pub(super) validity: Validity,
    /// How many [`Checkpointer`](crate::stream::consume::Checkpointer)s there are. It is also touched by each save.
    pub(super) checkpointers: watch::Sender<usize>,
    group: ConsumerGroup,
    saved: Mutex<Checkpoint>,
    /// Locked for a whole save.
    writes: tokio::sync::Mutex<Writes>,
}

struct Writes {
    version: Version,
    /// The furthest that we have tried to save. A save that failed may have been stored anyway.
    furthest: Option<Position>,
    /// The last save got no answer, so the store may differ from `saved`.
    is_in_doubt: bool,
}

impl CheckpointWriter {
    pub(super) fn new(
        group: ConsumerGroup,
        shard: &str,
        validity: Validity,
        (saved, version): (Checkpoint, Version),
    ) -> Self {
        let writes = Writes { version, furthest: None, is_in_doubt: false }.into();
        let (checkpointers, saved) = (watch::Sender::new(0), Mutex::new(saved));
        Self { shard: shard.into(), validity, checkpointers, group, saved, writes }
    }

    /// The read that follows the checkpoint.
    pub(super) fn read(&self) -> Read {
        lock(&self.saved).read(&self.shard, 1)
    }

    pub(super) fn metadata<T>(&self, read: impl FnOnce(&Metadata) -> T) -> T {
        read(&lock(&self.saved).metadata)
    }

    /// Whether saving `position` would change anything.
    pub(super) fn is_behind(&self, position: Option<&Position>) -> bool {
        position.is_some() && position != lock(&self.saved).position()
    }

    /// Stores that all up to `position` is done, and with `end` that the shard is finished.
    pub(super) async fn save(
        &self,
        position: Option<Position>,
        end: Option<Sequence>,
    ) -> Result<()> {
        self.write(position, |next| next.end = end.or(next.end.take())).await
    }

    /// Stores a change that does not move the position.
    pub(super) async fn update(&self, change: impl FnOnce(&mut Checkpoint)) -> Result<()> {
        self.write(None, change).await
    }

    async fn write(
        &self,
        position: Option<Position>,
        change: impl FnOnce(&mut Checkpoint),
    ) -> Result<()> {
        let mut writes = self.writes.lock().await;
        writes.furthest = writes.furthest.take().max(position);
        let saved = lock(&self.saved).clone();
        let mut next = saved.clone();
        writes.furthest.iter().for_each(|done| next.advance(done));
        change(&mut next);
        if next == saved && !writes.is_in_doubt {
            return Ok(());
        }
        writes.is_in_doubt = true;
        while self.validity.holds() {
            let expected = Some(writes.version.clone());
            if let Some(version) = self.group.save(&self.shard, &next, expected).await? {
                (writes.version, *lock(&self.saved)) = (version, next);
                writes.is_in_doubt = false;
                self.checkpointers.send_modify(|_| {});
                return Ok(());
            }
            // The save that came first may be one of ours, whose answer was lost.
            match self.group.load(&self.shard).await? {
                Some((found, version))
                    if found.token == next.token && version != writes.version =>
                {
                    writes.version = version;
                }
                _ => self.validity.end(),
            }
        }
        let problem = format!("{} is no longer ours, so its checkpoint stays as it is", self.shard);
        Err(Error::new(ErrorKind::LeaseLost, problem))
    }
}
