//! Which calls of a stream are repeated.

use std::time::{Duration, SystemTime};

use cloudbridge_core::stream::{
    NewRecord, Read, RecordId, Records, Sequence, Shard, Stream, StreamDriver, StreamLimits,
    StreamSpec,
};

use super::{Repeat, Supervised};
use crate::Result;
use crate::telemetry::Operation;

impl Supervised<dyn StreamDriver> {
    pub(crate) async fn list(&self) -> Result<Vec<String>> {
        self.caller.call(Repeat::Safe, || self.driver.list()).await
    }

    pub(crate) async fn create(&self, spec: &StreamSpec) -> Result<()> {
        let caller = self.caller.allowing(self.change_time());
        caller.call(Repeat::Safe, || self.driver.create(spec)).await
    }

    pub(crate) async fn open(&self, spec: &StreamSpec) -> Result<Supervised<dyn Stream>> {
        Ok(self.caller.supervise(self.caller.call(Repeat::Safe, || self.driver.open(spec)).await?))
    }

    pub(crate) fn change_time(&self) -> Duration {
        self.driver.change_time()
    }

    pub(crate) fn creates_on_first_use(&self) -> bool {
        self.driver.creates_on_first_use()
    }
}

impl Supervised<dyn Stream> {
    pub(crate) fn limits(&self) -> &StreamLimits {
        self.driver.limits()
    }

    /// Sorted by their ids.
    pub(crate) async fn shards(&self) -> Result<Vec<Shard>> {
        let mut shards = self.caller.call(Repeat::Safe, || self.driver.shards()).await?;
        shards.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        Ok(shards)
    }

    /// One try. The sender repeats what has failed.
    pub(crate) async fn put(&self, batch: Vec<NewRecord>) -> Vec<Result<RecordId>> {
        self.caller.timed_batch(Operation::Send, batch.len(), self.driver.put(batch)).await
    }

    /// One try, for a listener, which paces its reads by the shard's limits.
    pub(crate) async fn read_once(&self, request: Read) -> Result<Records> {
        self.caller.timed(Operation::Receive, self.driver.read(request)).await
    }

    pub(crate) async fn read(&self, request: &Read) -> Result<Records> {
        self.caller.repeat(Repeat::Safe, || self.read_once(request.clone())).await
    }

    pub(crate) async fn present(&self) -> Result<SystemTime> {
        self.caller.call(Repeat::Safe, || self.driver.present()).await
    }

    pub(crate) async fn spring_checkpoint(
        &self,
        table: &str,
        key: &str,
    ) -> Result<Option<Sequence>> {
        self.caller.call(Repeat::Safe, || self.driver.spring_checkpoint(table, key)).await
    }

    /// Splits, merges or deletes, which may take `change_time` longer than other calls.
    pub(crate) async fn change(&self, change: Change<'_>, change_time: Duration) -> Result<()> {
        let call = || match change {
            Change::Split(shard) => self.driver.split(shard),
            Change::Merge(shard, neighbour) => self.driver.merge(shard, neighbour),
            Change::Delete => self.driver.delete(),
        };
        self.caller.allowing(change_time).call(Repeat::Throttled, call).await
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Split(&'a str),
    Merge(&'a str, &'a str),
    Delete,
}
