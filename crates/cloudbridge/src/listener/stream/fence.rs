//! The only way to a shard's checkpoint. It refuses a former owner, and never goes back.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::guard::lock;
use crate::kv::Version;
use crate::lock::Validity;
use crate::stream::{Checkpoint, ConsumerGroup, Position, Sequence, StartPosition};
use crate::{Error, ErrorKind, Result};

pub(super) struct Fence {
    pub(super) shard: Arc<str>,
    pub(super) validity: Validity,
    /// How many [`Checkpointer`](super::Checkpointer)s there are. It is also touched by each save.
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

    pub(super) fn resume(&self) -> StartPosition {
        lock(&self.saved).resume.clone()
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
        let mut writer = self.writer.lock().await;
        writer.furthest = writer.furthest.take().max(position);
        let saved = lock(&self.saved).clone();
        let resume = writer.furthest.clone().map_or(saved.resume.clone(), StartPosition::After);
        let next = Checkpoint { token: saved.token, resume, end: end.or(saved.end.clone()) };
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
