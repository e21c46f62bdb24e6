//! The only way to a shard's checkpoint. It refuses a former owner, and never goes back.

use std::sync::{Arc, Mutex};

use cloudbridge_core::stream::Read;
use tokio::sync::watch;

use crate::store::kv::Version;
use crate::store::lock::Validity;
use crate::stream::{Checkpoint, ConsumerGroup, Notes, Position, Sequence};
use crate::support::lock;
use crate::{Error, ErrorKind, Result};

pub(super) struct Fence {
    pub(super) shard: Arc<str>,
    pub(super) validity: Validity,
    /// How many [`Checkpointer`](crate::stream::consume::Checkpointer)s there are. It is also touched by each save.
    pub(super) checkpointers: watch::Sender<usize>,
    group: ConsumerGroup,
    saved: Mutex<Checkpoint>,
    /// Locked for a whole save.
    writer: tokio::sync::Mutex<Writer>,
}

struct Writer {
    version: Version,
    /// The furthest that we have tried to save. A save that failed may have been stored anyway.
    furthest: Option<Position>,
}

impl Fence {
    pub(super) fn new(
        group: ConsumerGroup,
        shard: &str,
        validity: Validity,
        (saved, version): (Checkpoint, Version),
    ) -> Self {
        let writer = Writer { version, furthest: None }.into();
        let (checkpointers, saved) = (watch::Sender::new(0), Mutex::new(saved));
        Self { shard: shard.into(), validity, checkpointers, group, saved, writer }
    }

    /// The read that follows the checkpoint.
    pub(super) fn read(&self) -> Read {
        lock(&self.saved).read(&self.shard, 1)
    }

    pub(super) fn noted<T>(&self, read: impl FnOnce(&Notes) -> T) -> T {
        read(&lock(&self.saved).notes)
    }

    /// Whether saving `position` would change anything.
    pub(super) fn lacks(&self, position: Option<&Position>) -> bool {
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

    pub(super) async fn note(&self, change: impl FnOnce(&mut Notes)) -> Result<()> {
        self.write(None, |next| change(&mut next.notes)).await
    }

    async fn write(
        &self,
        position: Option<Position>,
        change: impl FnOnce(&mut Checkpoint),
    ) -> Result<()> {
        let mut writer = self.writer.lock().await;
        writer.furthest = writer.furthest.take().max(position);
        let saved = lock(&self.saved).clone();
        let mut next = saved.clone();
        writer.furthest.iter().for_each(|done| next.advance(done));
        change(&mut next);
        if next == saved {
            return Ok(());
        }
        while self.validity.holds() {
            let expected = Some(writer.version.clone());
            if let Some(version) = self.group.save(&self.shard, &next, expected).await? {
                (writer.version, *lock(&self.saved)) = (version, next);
                self.checkpointers.send_modify(|_| {});
                return Ok(());
            }
            // The save that came first may be one of ours, whose answer was lost.
            match self.group.load(&self.shard).await? {
                Some((found, version))
                    if found.token == next.token && version != writer.version =>
                {
                    writer.version = version;
                }
                _ => self.validity.end(),
            }
        }
        let problem = format!("{} is no longer ours, so its checkpoint stays as it is", self.shard);
        Err(Error::new(ErrorKind::LeaseLost, problem))
    }
}
