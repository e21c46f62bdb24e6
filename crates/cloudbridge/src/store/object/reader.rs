//! Reads an object as a series of ranges, a few of them ahead.

use std::collections::VecDeque;
use std::ops::{Bound, Range, RangeBounds};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use cloudbridge_core::object::Chunk;
use futures_util::FutureExt;
use tokio::io::{AsyncBufRead, AsyncRead, ReadBuf};
use tokio_util::task::AbortOnDropHandle;

use super::{Object, Store, io_error};
use crate::{Bytes, Error, ErrorKind, Result, support};

/// Small, so that a reader who wants only the start does not wait for more.
const FIRST_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: u64 = 8 << 20;
const AHEAD: usize = 4;

/// An object's bytes, as an [`AsyncRead`]. All are of one write: if the object is replaced
/// meanwhile, reading fails with `Conflict`. It holds up to 40 MiB.
pub struct ObjectReader {
    source: Source,
    current: Bytes,
    ahead: VecDeque<AbortOnDropHandle<Result<Bytes>>>,
    unrequested: Range<u64>,
    failure: Option<Error>,
}

#[derive(Clone)]
struct Source {
    object: Object,
    store: Store,
    size: u64,
    etag: String,
}

impl ObjectReader {
    pub(super) async fn open(object: Object, store: Store, range: Range<u64>) -> Result<Self> {
        let first = range.start..range.end.min(range.start.saturating_add(FIRST_BYTES));
        let found = if first.is_empty() { None } else { fetch(&object, &store, &first).await? };
        let Chunk { bytes, size, etag, .. } = match found {
            Some(chunk) => chunk,
            None => {
                let info = store.head(object.at()).await?;
                Chunk::new(Bytes::new(), info.size, info.etag)
            }
        };
        Ok(Self {
            unrequested: range.start + bytes.len() as u64..range.end.min(size),
            source: Source { object, store, size, etag },
            current: bytes,
            ahead: VecDeque::new(),
            failure: None,
        })
    }

    /// The size of the whole object, whatever range is read.
    pub fn size(&self) -> u64 {
        self.source.size
    }

    /// The ETag of what is read, for [`WriteOptions::if_match`](crate::store::object::WriteOptions::if_match).
    pub fn etag(&self) -> &str {
        &self.source.etag
    }

    /// The next bytes without a copy, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        std::future::poll_fn(|context| self.poll_current(context)).await?;
        Ok(Some(std::mem::take(&mut self.current)).filter(|bytes| !bytes.is_empty()))
    }

    /// All that is left, in memory.
    pub async fn into_bytes(mut self) -> Result<Bytes> {
        if self.ahead.is_empty() && self.unrequested.is_empty() && self.failure.is_none() {
            return Ok(self.current);
        }
        let mut all = Vec::new();
        let rest = self.unrequested.end.saturating_sub(self.unrequested.start);
        let room = usize::try_from(rest).unwrap_or(usize::MAX).saturating_add(self.current.len());
        all.try_reserve_exact(room).map_err(|error| {
            let problem = Error::new(ErrorKind::TooLarge, "it does not fit in memory; stream it");
            self.source.object.failed_to("read")(problem.with_source(error))
        })?;
        while let Some(chunk) = self.chunk().await? {
            all.extend_from_slice(&chunk);
        }
        Ok(all.into())
    }

    /// Leaves `current` empty only at the end.
    fn poll_current(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.current.is_empty() && self.failure.is_none() {
            while self.ahead.len() < AHEAD && !self.unrequested.is_empty() {
                let Range { start, end } = self.unrequested;
                self.unrequested.start = end.min(start.saturating_add(CHUNK_BYTES));
                let read = self.source.clone().read(start..self.unrequested.start);
                self.ahead.push_back(AbortOnDropHandle::new(tokio::spawn(read)));
            }
            if let Some(next) = self.ahead.front_mut() {
                let read = support::joined(ready!(next.poll_unpin(context)));
                self.ahead.pop_front();
                match read {
                    Ok(bytes) => self.current = bytes,
                    Err(error) => self.failure = Some(self.source.object.failed_to("read")(error)),
                }
            }
        }
        Poll::Ready(self.failure.clone().map_or(Ok(()), Err))
    }
}

impl Source {
    async fn read(self, range: Range<u64>) -> Result<Bytes> {
        match fetch(&self.object, &self.store, &range).await? {
            Some(chunk) if chunk.etag == self.etag && chunk.size == self.size => Ok(chunk.bytes),
            _ => Err(Error::new(ErrorKind::Conflict, "it was replaced meanwhile; open it again")),
        }
    }
}

async fn fetch(object: &Object, store: &Store, range: &Range<u64>) -> Result<Option<Chunk>> {
    let Some(chunk) = store.read(object.at(), range).await? else {
        return Ok(None);
    };
    let (found, expected) =
        (chunk.bytes.len(), range.end.min(chunk.size).saturating_sub(range.start));
    if found as u64 != expected {
        let problem = format!("the store sent {found} bytes for a range of {expected}");
        return Err(Error::new(ErrorKind::InvalidData, problem));
    }
    Ok(Some(chunk))
}

pub(super) fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(last) => start..last.saturating_add(1),
        Bound::Excluded(end) => start..*end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl AsyncBufRead for ObjectReader {
    fn poll_fill_buf(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        ready!(this.poll_current(context)).map_err(io_error)?;
        Poll::Ready(Ok(&this.current))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        self.current = self.current.slice(amount.min(self.current.len())..);
    }
}

impl AsyncRead for ObjectReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_current(context)).map_err(io_error)?;
        let amount = self.current.len().min(buffer.remaining());
        buffer.put_slice(&self.current.split_to(amount));
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for ObjectReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ObjectReader").field(self.source.object.url()).finish()
    }
}
