//! Which calls of a key-value table and of an outbox are repeated.

use std::time::Duration;

use cloudbridge_core::kv::{Condition, Entry, KvDriver, Version};
use cloudbridge_core::outbox::{Claim, Commits, Failed, OutboxStatus, OutboxStore, Row, RowId};
use cloudbridge_core::{Cursor, Page};

use super::{Repeat, Supervised};
use crate::{Bytes, Result};

/// A second write would fail its own condition, or undo what another client wrote in between.
impl Supervised<dyn KvDriver> {
    pub(crate) async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.caller.call(Repeat::Safe, || self.driver.get(key)).await
    }

    pub(crate) async fn put(
        &self,
        key: &str,
        value: Bytes,
        ttl: Option<Duration>,
        condition: Condition,
    ) -> Result<Version> {
        let put = || self.driver.put(key, value.clone(), ttl, condition.clone());
        self.caller.call(Repeat::Throttled, put).await
    }

    pub(crate) async fn delete(&self, key: &str, version: Option<Version>) -> Result<()> {
        self.caller.call(Repeat::Throttled, || self.driver.delete(key, version.clone())).await
    }

    pub(crate) async fn list(&self, prefix: &str, from: Option<Cursor>) -> Result<Page<Entry>> {
        self.caller.call(Repeat::Safe, || self.driver.list(prefix, from.clone())).await
    }
}

/// A second claim, failure or release could touch rows that another relay has taken since.
impl Supervised<dyn OutboxStore> {
    pub(crate) async fn claim(&self, claim: Claim) -> Result<Vec<Row>> {
        self.caller.call(Repeat::Throttled, || self.driver.claim(claim.clone())).await
    }

    pub(crate) async fn mark_published(&self, ids: &[RowId]) -> Result<()> {
        self.caller.call(Repeat::Safe, || self.driver.mark_published(ids)).await
    }

    pub(crate) async fn mark_failed(&self, failures: &[Failed]) -> Result<()> {
        self.caller.call(Repeat::Throttled, || self.driver.mark_failed(failures)).await
    }

    pub(crate) async fn release(&self, ids: &[RowId]) -> Result<u64> {
        self.caller.call(Repeat::Throttled, || self.driver.release(ids)).await
    }

    pub(crate) async fn commits(&self) -> Result<Option<Box<dyn Commits>>> {
        self.caller.call(Repeat::Throttled, || self.driver.commits()).await
    }

    pub(crate) async fn create_tables(&self) -> Result<()> {
        self.caller.call(Repeat::Safe, || self.driver.create_tables()).await
    }

    pub(crate) async fn status(&self) -> Result<OutboxStatus> {
        self.caller.call(Repeat::Safe, || self.driver.status()).await
    }

    pub(crate) async fn failing(&self, after: RowId, limit: usize) -> Result<Vec<Row>> {
        self.caller.call(Repeat::Safe, || self.driver.failing(after, limit)).await
    }
}
