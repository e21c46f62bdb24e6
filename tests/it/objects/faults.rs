//! A store that fails, or that is broken.

use std::ops::Range;
use std::sync::Arc;

use cloudbridge::driver::object::{
    Chunk, Commit, Listed, Location, ObjectCapabilities, ObjectDriver, ObjectInfo, Part,
    Precondition, Upload, WriteOptions,
};
use cloudbridge::driver::{Cursor, Page};
use cloudbridge::object::Object;
use cloudbridge::testing::Faults;
use cloudbridge::{Bytes, Error, ErrorKind, Result, async_trait};
use cloudbridge_conformance::Suite;
use tokio::io::AsyncWriteExt;

use crate::support::stores::*;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The first two of each call.
    Flaky,
    Denied,
    SecondPartFails,
    ThirdPartFailsOnce,
    /// A `put` is carried out, and its answer is lost.
    AnswerLost,
    SlowParts,
    IgnoresConditions,
    DropsMetadata,
    CommitsOnAbort,
    StopsAtOnePage,
}

#[derive(Clone)]
pub(crate) struct Spoiler {
    fault: Fault,
    pub(crate) calls: Log,
}

impl Spoiler {
    pub(crate) fn new(fault: Fault) -> Self {
        Self { fault, calls: Log::new() }
    }

    async fn object(&self) -> Object {
        faulty(self.clone()).await.object("memory://b/k").unwrap()
    }

    fn enter(&self, call: &str) -> Result<()> {
        match (self.fault, call, self.calls.push(call)) {
            (Fault::Flaky, _, ..=2) | (Fault::SecondPartFails, "part-2", _) => Err(unavailable()),
            (Fault::ThirdPartFailsOnce, "part-3", 1) => Err(unavailable()),
            (Fault::Denied, ..) => Err(Error::new(ErrorKind::Unauthorized, "denied")),
            _ => Ok(()),
        }
    }
}

impl Faults for Spoiler {
    fn objects(&self, real: Arc<dyn ObjectDriver>) -> Arc<dyn ObjectDriver> {
        Arc::new(Spoilt(self.clone(), real))
    }
}

struct Spoilt<T: ?Sized>(Spoiler, Arc<T>);

#[async_trait]
impl ObjectDriver for Spoilt<dyn ObjectDriver> {
    fn capabilities(&self) -> ObjectCapabilities {
        let mut can = self.1.capabilities();
        can.parallel_parts = true;
        can
    }

    async fn head(&self, at: &Location) -> Result<ObjectInfo> {
        self.0.enter("head")?;
        self.1.head(at).await
    }

    async fn read(&self, at: &Location, range: Range<u64>) -> Result<Option<Chunk>> {
        self.0.enter(&format!("read-{}", range.start >> 20))?;
        self.1.read(at, range).await
    }

    async fn put(&self, at: &Location, body: Bytes, options: &WriteOptions) -> Result<Commit> {
        self.0.enter("put")?;
        let mut options = options.clone();
        match self.0.fault {
            Fault::IgnoresConditions => options.precondition = Precondition::Always,
            Fault::DropsMetadata => options.metadata.user.clear(),
            _ => {}
        }
        let commit = self.1.put(at, body, &options).await?;
        if self.0.fault == Fault::AnswerLost { Err(unavailable()) } else { Ok(commit) }
    }

    async fn begin(&self, at: &Location, options: &WriteOptions) -> Result<Arc<dyn Upload>> {
        self.0.enter("begin")?;
        Ok(Arc::new(Spoilt(self.0.clone(), self.1.begin(at, options).await?)))
    }

    async fn list(
        &self,
        at: &Location,
        is_deep: bool,
        from: Option<Cursor>,
    ) -> Result<Page<Listed>> {
        let mut page = self.1.list(at, is_deep, from).await?;
        page.next.take_if(|_| self.0.fault == Fault::StopsAtOnePage);
        Ok(page)
    }

    async fn delete(&self, at: &Location) -> Result<()> {
        self.0.enter("delete")?;
        self.1.delete(at).await
    }
}

#[async_trait]
impl Upload for Spoilt<dyn Upload> {
    async fn part(&self, part: Part) -> Result<String> {
        self.0.enter(&format!("part-{}", part.number))?;
        if self.0.fault == Fault::SlowParts {
            tokio::time::sleep(secs(10)).await;
        }
        self.1.part(part).await
    }

    async fn finish(&self, receipts: Vec<String>) -> Result<Commit> {
        self.0.enter("finish")?;
        self.1.finish(receipts).await
    }

    async fn abort(&self) -> Result<()> {
        self.0.enter("abort")?;
        if self.0.fault == Fault::CommitsOnAbort {
            self.1.finish(Vec::new()).await?;
        }
        self.1.abort().await
    }
}

#[tokio::test(start_paused = true)]
async fn each_part_and_range_is_tried_again_alone() {
    let spoiler = Spoiler::new(Fault::Flaky);
    let object = spoiler.object().await;
    object.put(noise(LARGE)).await.unwrap();
    assert!(object.bytes().await.unwrap() == noise(LARGE));
    let mut calls = spoiler.calls.entries();
    calls.sort();
    let once = ["begin", "finish", "part-1", "part-2", "part-3", "read-0", "read-1", "read-9"];
    assert_eq!(calls, once.map(|call| [call; 3]).concat());
}

#[tokio::test(start_paused = true)]
async fn finish_reports_a_failed_part_that_the_caller_ignored() {
    let spoiler = Spoiler::new(Fault::SecondPartFails);
    let object = spoiler.object().await;
    for size in [LARGE, 8 * LARGE] {
        let mut writer = object.writer(WriteOptions::new()).await.unwrap();
        let written = writer.write_all(&vec![0; size]).await;
        assert_eq!(written.is_err(), size > LARGE);
        assert_says(writer.finish().await.unwrap_err(), &["memory://b/k", "is down"]);
        assert_eq!(spoiler.calls.entries().last().unwrap(), "abort");
        assert!(!object.exists().await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_conditional_write_whose_answer_is_lost_does_not_claim_a_conflict() {
    let spoiler = Spoiler::new(Fault::AnswerLost);
    let created = spoiler.object().await.put_with("x", WriteOptions::new().if_absent()).await;
    assert_eq!((created.unwrap_err().kind(), spoiler.calls.len()), (ErrorKind::Unavailable, 1));
}

#[tokio::test(start_paused = true)]
async fn only_not_found_makes_exists_false() {
    let error = Spoiler::new(Fault::Denied).object().await.exists().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized);
}

#[tokio::test(start_paused = true)]
async fn a_writer_waits_for_a_slow_store_and_a_reader_stays_little_ahead() {
    let spoiler = Spoiler::new(Fault::SlowParts);
    let object = spoiler.object().await;
    let (mut writer, mut megabytes) = (object.writer(WriteOptions::new()).await.unwrap(), 0);
    let megabyte = vec![0; 1 << 20];
    while tokio::time::timeout(secs(1), writer.write_all(&megabyte)).await.is_ok() {
        megabytes += 1;
    }
    assert_eq!(megabytes, 40);
    writer.write_all(&vec![0; 60 << 20]).await.unwrap();
    writer.finish().await.unwrap();

    let (before, mut reader) = (spoiler.calls.len(), object.reader().await.unwrap());
    for _ in 0..2 {
        reader.chunk().await.unwrap();
    }
    tokio::time::sleep(secs(60)).await;
    assert_eq!(
        spoiler.calls.entries()[before..],
        ["read-0", "read-1", "read-9", "read-17", "read-25"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_suite_catches_each_broken_store() {
    for (fault, case) in [
        (Fault::IgnoresConditions, "object/conditions_hold"),
        (Fault::IgnoresConditions, "object/one_of_racing"),
        (Fault::DropsMetadata, "object/metadata"),
        (Fault::CommitsOnAbort, "object/only_finish"),
        (Fault::StopsAtOnePage, "object/a_listing_passes"),
    ] {
        let suite =
            Suite::new(faulty_builder(Arc::new(Spoiler::new(fault)))).objects("memory://b/");
        let report = suite.only(case).run().await.unwrap();
        assert_eq!(report.failed().count(), 1, "{fault:?} got past:\n{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_part_of_a_conditional_write_is_tried_again() {
    let object = Spoiler::new(Fault::ThirdPartFailsOnce).object().await;
    object.put_with(noise(LARGE), WriteOptions::new().if_absent()).await.unwrap();
    assert!(object.bytes().await.unwrap() == noise(LARGE));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_its_caller_has_given_up_is_not_committed_later() {
    let spoiler = Spoiler::new(Fault::SlowParts);
    let object = spoiler.object().await;
    tokio::time::timeout(secs(1), object.put(noise(LARGE))).await.unwrap_err();
    assert_eq!(spoiler.calls.reaches(5).await[3..], ["part-3", "abort"]);
    assert!(!object.exists().await.unwrap());
}
