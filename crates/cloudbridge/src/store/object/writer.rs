//! Cuts a stream into parts, and hands them to the task that owns the upload.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use cloudbridge_core::object::{Commit, MAX_PARTS, PART_BYTES, Part, WriteOptions};
use futures_util::FutureExt;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{DropGuard, PollSender};

use super::{Object, Store, io_error, upload};
use crate::{Bytes, CancellationToken, Error, ErrorKind, Result, support};

/// Parts double after each this many, so the largest object has 5 TB.
const PARTS_OF_A_SIZE: u32 = 1000;

/// A new object, as an [`AsyncWrite`]. Only [`finish`](Self::finish) commits it: `flush` and
/// `shutdown` do not, and dropping it discards what was written.
///
/// Past 5 MiB it uploads in parts. It holds up to 50 MiB for an object of up to 15 GB, and beyond
/// that under 1% of what it has written.
#[must_use = "nothing is stored until `finish`"]
pub struct ObjectWriter {
    object: Object,
    store: Store,
    options: WriteOptions,
    buffer: Vec<u8>,
    sent_parts: u32,
    sent_bytes: u64,
    upload: Option<UploadTask>,
    failure: Option<Error>,
}

/// What a write has stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Written {
    /// In bytes.
    pub size: u64,
    /// For [`WriteOptions::if_match`].
    pub etag: String,
    /// Where the store keeps versions, the one that `URL^VERSION` goes on reading.
    pub version: Option<String>,
}

/// The task aborts the upload if the channel closes before the last part, or if `wanted` is dropped
/// before the commit begins.
struct UploadTask {
    parts: PollSender<Part>,
    wanted: DropGuard,
    task: JoinHandle<Result<Option<Commit>>>,
}

impl ObjectWriter {
    pub(super) fn new(object: Object, store: Store, options: WriteOptions) -> Self {
        let buffer = Vec::new();
        Self {
            object,
            store,
            options,
            buffer,
            sent_parts: 0,
            sent_bytes: 0,
            upload: None,
            failure: None,
        }
    }

    /// Commits the object. It fails if any write has failed.
    pub async fn finish(mut self) -> Result<Written> {
        let rest = std::mem::take(&mut self.buffer).into();
        self.finish_with(rest).await
    }

    /// Discards what was written. Unlike dropping, it waits until the store has done so.
    pub async fn abort(mut self) -> Result<()> {
        self.end().await.map(drop).map_err(self.object.failed_to("write"))
    }

    /// Writes `rest` without a copy, in place of the buffer, and commits.
    pub(super) async fn finish_with(mut self, mut rest: Bytes) -> Result<Written> {
        let size = self.sent_bytes + rest.len() as u64;
        let finished = async {
            let Self { object, store, options, .. } = &self;
            if self.sent_parts == 0 && self.failure.is_none() && rest.len() <= PART_BYTES {
                return store.put(object.at(), rest, options).await;
            }
            while !rest.is_empty() || self.failure.is_some() {
                std::future::poll_fn(|context| self.poll_room(context)).await?;
                let bytes = rest.split_to(rest.len().min(self.part_bytes()));
                self.send(bytes, rest.is_empty());
            }
            self.end().await?.ok_or_else(ended_early)
        };
        let Commit { etag, version, .. } =
            finished.await.map_err(self.object.failed_to("write"))?;
        Ok(Written { size, etag, version })
    }

    async fn end(&mut self) -> Result<Option<Commit>> {
        let Some(UploadTask { parts, task, wanted: _wanted }) = self.upload.take() else {
            return Ok(None);
        };
        drop(parts);
        support::joined(task.await)
    }

    fn part_bytes(&self) -> usize {
        PART_BYTES << (self.sent_parts.min(MAX_PARTS - 1) / PARTS_OF_A_SIZE)
    }

    /// Waits until the task can take a part. A failure is kept, so that `finish` cannot miss it.
    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.sent_parts == MAX_PARTS {
            let problem = format!("an object can have {} bytes at most", self.sent_bytes);
            self.failure = Some(Error::new(ErrorKind::TooLarge, problem));
        }
        if self.failure.is_none() {
            let UploadTask { parts, task, .. } = self.upload.get_or_insert_with(|| {
                let (parts, receiver) = mpsc::channel(1);
                let (object, store) = (self.object.clone(), self.store.clone());
                let abandoned = CancellationToken::new();
                let wanted = abandoned.clone().drop_guard();
                let run = upload::run(object, store, self.options.clone(), receiver, abandoned);
                UploadTask { parts: PollSender::new(parts), task: tokio::spawn(run), wanted }
            });
            if ready!(parts.poll_reserve(context)).is_err() {
                let ended = support::joined(ready!(task.poll_unpin(context)));
                (self.upload, self.failure) = (None, Some(ended.err().unwrap_or_else(ended_early)));
            }
        }
        Poll::Ready(self.failure.clone().map_or(Ok(()), Err))
    }

    fn send(&mut self, bytes: Bytes, is_last: bool) {
        let part = Part::new(self.sent_parts + 1, self.sent_bytes, bytes, is_last);
        (self.sent_parts, self.sent_bytes) = (part.number, part.offset + part.bytes.len() as u64);
        if self.upload.as_mut().is_none_or(|upload| upload.parts.send_item(part).is_err()) {
            self.failure = Some(ended_early());
        }
    }

    fn check(&self) -> io::Result<()> {
        let failure = self.failure.clone().map(self.object.failed_to("write"));
        failure.map_or(Ok(()), |error| Err(io_error(error)))
    }
}

fn ended_early() -> Error {
    Error::new(ErrorKind::Other, "the upload ended before its last part")
}

impl AsyncWrite for ObjectWriter {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        // A full buffer leaves only once more follows, so that the last part is never empty.
        let is_full = this.buffer.len() == this.part_bytes() && !bytes.is_empty();
        if is_full && ready!(this.poll_room(context)).is_ok() {
            let full = std::mem::take(&mut this.buffer);
            this.send(full.into(), false);
            this.buffer.reserve_exact(this.part_bytes());
        }
        this.check()?;
        let amount = bytes.len().min(this.part_bytes() - this.buffer.len());
        this.buffer.extend_from_slice(&bytes[..amount]);
        Poll::Ready(Ok(amount))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.check())
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.check())
    }
}

impl fmt::Debug for ObjectWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ObjectWriter").field(self.object.url()).finish()
    }
}
