//! How far a group has come in one shard, and where that is kept.

use cloudbridge_core::clock;
use cloudbridge_core::stream::Read;
use serde::{Deserialize, Serialize};

use super::{Position, Sequence, Shard, StartPosition};
use crate::store::kv::Version;
use crate::store::lock::LockRegistry;
use crate::support::versioned;
use crate::{KvClient, Result, async_trait};

/// How far a group has come in one shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub(crate) token: u64,
    pub(crate) resume: StartPosition,
    /// The shard's end, once all of it is handled.
    pub(crate) end: Option<Sequence>,
    pub(crate) metadata: Metadata,
}

/// What one owner of a shard leaves for the next, beside its position. Times are in epoch milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    /// The next record, where `resume` does not lead to it by number: before any has been handled,
    /// and after a loss. Its absence is a loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) first: Option<Sequence>,
    /// When the shard had nothing more, to within a 24th of its retention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) caught_up_at: Option<u64>,
    /// When records were last found to have aged out unhandled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) lost_at: Option<u64>,
    /// The owners that have died since the position last moved.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) crashes: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) suspect: Option<Suspect>,
}

/// A record that was running alone when its owner last wrote.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Suspect {
    pub(crate) position: Position,
    pub(crate) deliveries: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// Apart from [`Checkpoint`], so that no store can write one without its version.
#[derive(Deserialize, Serialize)]
struct Stored {
    token: u64,
    resume: StartPosition,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<Sequence>,
    #[serde(flatten)]
    metadata: Metadata,
}

impl Checkpoint {
    pub(crate) fn new(token: u64, resume: StartPosition) -> Self {
        Self { token, resume, end: None, metadata: Metadata::default() }
    }

    /// The read with which an owner begins.
    pub(crate) fn read(&self, shard: &str, max: usize) -> Read {
        let first =
            self.metadata.first.clone().map(|it| StartPosition::At(Position::new(it, None)));
        let mut read = Read::new(shard, first.unwrap_or_else(|| self.resume.clone()), max);
        read.caught_up_at = self.metadata.caught_up_at.map(clock::from_epoch_millis);
        read
    }

    /// All up to `done` is handled.
    pub(crate) fn advance(&mut self, done: &Position) {
        if self.position() != Some(done) {
            self.resume = StartPosition::After(done.clone());
            self.metadata.crashes = 0;
            self.metadata.first.take_if(|first| *first <= done.sequence);
            self.metadata.suspect.take_if(|suspect| suspect.position <= *done);
        }
    }

    /// A record that is done needs no mark.
    pub(crate) fn set_suspect(&mut self, suspect: Option<Suspect>) {
        self.metadata.suspect = suspect.filter(|it| Some(&it.position) > self.position());
    }

    /// The fencing token of the shard's latest owner.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// The last record that was handled, if any was.
    pub fn position(&self) -> Option<&Position> {
        match &self.resume {
            StartPosition::After(position) => Some(position),
            _ => None,
        }
    }

    /// The text to store.
    pub fn encode(&self) -> Result<String> {
        let Self { token, resume, end, metadata } = self.clone();
        versioned::encode(&Stored { token, resume, end, metadata })
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(stored: impl AsRef<[u8]>) -> Result<Self> {
        let Stored { token, resume, end, metadata } = versioned::decode(stored.as_ref())?;
        Ok(Self { token, resume, end, metadata })
    }

    /// False for the checkpoint of a shard that had this id in an earlier stream.
    pub(crate) fn finishes(&self, shard: &Shard) -> bool {
        self.end.is_some() && self.end == shard.end
    }
}

/// Keeps checkpoints under keys of the form `<group>:<stream>:<shard>`. The default is a
/// [`KvClient`].
#[async_trait]
pub trait CheckpointStore: Send + Sync + 'static {
    /// The checkpoint, as the last save that has returned left it.
    async fn load(&self, key: &str) -> Result<Option<(Checkpoint, Version)>>;

    /// Stores `checkpoint` if the key is at the version `expected`, or with `None` if it is absent.
    /// Otherwise it fails with `Conflict`, which is what stops a former owner.
    async fn save(
        &self,
        key: &str,
        checkpoint: &Checkpoint,
        expected: Option<Version>,
    ) -> Result<Version>;
}

/// Checkpoints need no more than a registry has.
macro_rules! checkpoints_in_registry {
    ($($Registry:ty),*) => {$(
        #[async_trait]
        impl CheckpointStore for $Registry {
            async fn load(&self, key: &str) -> Result<Option<(Checkpoint, Version)>> {
                let found = self.read(&format!("checkpoint/{key}")).await?;
                found.map(|(stored, version)| Ok((Checkpoint::decode(stored)?, version))).transpose()
            }

            async fn save(
                &self,
                key: &str,
                checkpoint: &Checkpoint,
                expected: Option<Version>,
            ) -> Result<Version> {
                self.write(&format!("checkpoint/{key}"), checkpoint.encode()?.into(), expected).await
            }
        }
    )*};
}

checkpoints_in_registry!(KvClient, super::scratch::Scratch);
