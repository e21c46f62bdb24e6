//! How far a group has come in one shard, and where that is kept.

use serde::{Deserialize, Serialize};

use super::{Position, Sequence, Shard, StartPosition};
use crate::kv::Version;
use crate::lock::LockRegistry;
use crate::{KvClient, Result, async_trait, versioned};

/// How far a group has come in one shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub(crate) token: u64,
    pub(crate) resume: StartPosition,
    /// The shard's end, once all of it is handled.
    pub(crate) end: Option<Sequence>,
}

/// Apart from [`Checkpoint`], so that no store can write one without its version.
#[derive(Deserialize, Serialize)]
struct Stored {
    token: u64,
    resume: StartPosition,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<Sequence>,
}

impl Checkpoint {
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
        let Self { token, resume, end } = self.clone();
        versioned::encode(&Stored { token, resume, end })
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(stored: impl AsRef<[u8]>) -> Result<Self> {
        let Stored { token, resume, end } = versioned::decode(stored.as_ref())?;
        Ok(Self { token, resume, end })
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
