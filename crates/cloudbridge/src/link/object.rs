//! Which calls of an object store are repeated.

use std::ops::Range;
use std::time::Duration;

use cloudbridge_core::object::{
    Access, Chunk, Commit, Listed, Location, ObjectCapabilities, ObjectDriver, ObjectInfo, Part,
    Precondition, Upload, WriteOptions,
};
use cloudbridge_core::{Cursor, Page};

use super::{Caller, Repeat, Supervised};
use crate::{Bytes, Error, ErrorKind, Result};

/// A transfer is given up only if it is slower than this.
const SLOWEST_BYTES_A_SECOND: u64 = 16 << 10;

impl Supervised<dyn ObjectDriver> {
    pub(crate) fn capabilities(&self) -> ObjectCapabilities {
        self.driver.capabilities()
    }

    pub(crate) async fn head(&self, at: &Location) -> Result<ObjectInfo> {
        self.caller.call(Repeat::Patient, || self.driver.head(at)).await
    }

    pub(crate) async fn read(&self, at: &Location, range: &Range<u64>) -> Result<Option<Chunk>> {
        let caller = self.caller.carrying(range.end - range.start);
        caller.call(Repeat::Patient, || self.driver.read(at, range.clone())).await
    }

    pub(crate) async fn put(
        &self,
        at: &Location,
        body: Bytes,
        options: &WriteOptions,
    ) -> Result<Commit> {
        let put = || self.driver.put(at, body.clone(), options);
        self.caller.carrying(body.len() as u64).commit(options, put).await
    }

    pub(crate) async fn begin(
        &self,
        at: &Location,
        options: &WriteOptions,
    ) -> Result<Supervised<dyn Upload>> {
        let upload = self.caller.call(Repeat::Patient, || self.driver.begin(at, options)).await?;
        Ok(self.caller.supervise(upload))
    }

    pub(crate) async fn list(
        &self,
        prefix: &Location,
        is_recursive: bool,
        from: Option<Cursor>,
    ) -> Result<Page<Listed>> {
        let list = || self.driver.list(prefix, is_recursive, from.clone());
        self.caller.call(Repeat::Patient, list).await
    }

    pub(crate) async fn delete(&self, at: &Location) -> Result<()> {
        self.caller.call(Repeat::Patient, || self.driver.delete(at)).await
    }

    pub(crate) async fn presign(
        &self,
        at: &Location,
        access: Access,
        lasts: Duration,
    ) -> Result<String> {
        self.caller.call(Repeat::Patient, || self.driver.presign(at, access, lasts)).await
    }

    pub(crate) async fn web_url(&self, at: &Location) -> Result<String> {
        self.caller.call(Repeat::Patient, || self.driver.web_url(at)).await
    }
}

impl Supervised<dyn Upload> {
    pub(crate) async fn part(&self, part: Part) -> Result<String> {
        let caller = self.caller.carrying(part.bytes.len() as u64);
        caller.call(Repeat::Patient, || self.driver.part(part.clone())).await
    }

    /// A store may send the last part, of `last_bytes`, only now.
    pub(crate) async fn finish(
        &self,
        receipts: Vec<String>,
        options: &WriteOptions,
        last_bytes: u64,
    ) -> Result<Commit> {
        self.caller
            .carrying(last_bytes)
            .commit(options, || self.driver.finish(receipts.clone()))
            .await
    }

    pub(crate) async fn abort(&self) -> Result<()> {
        self.caller.call(Repeat::Patient, || self.driver.abort()).await
    }
}

impl Caller {
    fn carrying(&self, bytes: u64) -> Self {
        self.allowing(Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND))
    }

    /// A write that may have gone through is not repeated under a precondition, which it would fail.
    async fn commit<F: Future<Output = Result<Commit>>>(
        &self,
        WriteOptions { precondition, .. }: &WriteOptions,
        call: impl Fn() -> F,
    ) -> Result<Commit> {
        let is_plain = matches!(precondition, Precondition::Always);
        let repeat = if is_plain { Repeat::Patient } else { Repeat::Throttled };
        self.call(repeat, call).await.map_err(|error| name_condition(error, precondition))
    }
}

/// Stores say only that a precondition has failed, not which.
fn name_condition(error: Error, precondition: &Precondition) -> Error {
    match (error.kind(), precondition) {
        (ErrorKind::Conflict, Precondition::Absent) => error.context("it must not exist yet"),
        (ErrorKind::Conflict, Precondition::Matches(etag)) => {
            error.context(format_args!("it must still have the ETag {etag:?}, so read it again"))
        }
        _ => error,
    }
}
