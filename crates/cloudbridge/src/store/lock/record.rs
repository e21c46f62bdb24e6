//! What a lock stores. `docs/formats.md` has the format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::RegistryKey;
use crate::store::kv::Version;
use crate::store::lease::LeasedKey;
use crate::{Result, async_trait};

/// Never deleted, so that tokens keep growing.
#[derive(Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Record {
    pub(super) token: u64,
    pub(super) holder: Option<Holder>,
}

#[derive(PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Holder {
    pub(super) owner: String,
    /// Tells contenders of one name apart.
    pub(super) claim: String,
    pub(super) lease_ms: u64,
}

pub(super) struct LockKey {
    pub(super) key: RegistryKey,
    pub(super) record: Record,
}

#[async_trait]
impl LeasedKey for LockKey {
    const NAMES_ITS_HOLDER: bool = true;

    async fn write(&self, expected: Option<Version>) -> Result<Option<Version>> {
        self.key.write(&self.record, expected).await
    }

    async fn free(&self, expected: Version) -> Result<bool> {
        let free = Record { token: self.record.token, holder: None };
        Ok(self.key.write(&free, Some(expected)).await?.is_some())
    }

    async fn find(&self) -> Result<Option<Version>> {
        let found = self.key.read::<Record>().await?;
        Ok(found.filter(|(record, _)| *record == self.record).map(|(_, version)| version))
    }
}

impl fmt::Display for LockKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key.fmt(f)
    }
}
