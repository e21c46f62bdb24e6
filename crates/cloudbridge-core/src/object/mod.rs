//! The object contract.
//!
//! A driver makes each request once, with a body that is whole in memory. The engine cuts streams
//! into those requests, runs them in parallel, repeats them, and adds the object's URL to errors.
//!
//! Keys are literal. A driver that cannot send one unchanged fails with `InvalidInput`.

mod options;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;

pub use self::options::{Encryption, Metadata, Precondition, WriteOptions};
use crate::{Cursor, Error, ErrorKind, Page, Result};

/// The most parts of one upload.
pub const MAX_PARTS: u32 = 10_000;
/// Every part but the last is a multiple of this, and a larger object is never `put` whole.
pub const PART_BYTES: usize = 5 << 20;

/// A provider's object storage. A missing bucket is `NotFound`, as a missing object is.
#[async_trait]
pub trait ObjectDriver: Send + Sync {
    /// What the engine may ask for.
    fn capabilities(&self) -> ObjectCapabilities;

    /// All that is known of an object.
    async fn head(&self, at: &Location) -> Result<ObjectInfo>;

    /// The bytes of `range`, which is not empty, as they are stored and as far as the object reaches.
    /// `None` if the range starts at or past its end.
    async fn read(&self, at: &Location, range: Range<u64>) -> Result<Option<Chunk>>;

    /// Stores an object in one step. Fails with `Conflict`, and changes nothing, if the precondition
    /// does not hold.
    async fn put(&self, at: &Location, body: Bytes, options: &WriteOptions) -> Result<Commit>;

    /// Starts an upload in parts, of which nothing is visible until it is finished.
    async fn begin(&self, at: &Location, options: &WriteOptions) -> Result<Arc<dyn Upload>>;

    /// The objects whose keys start with that of `prefix`, each once. Unless `is_recursive`, those
    /// with a further `/` are given as one folder, whose key ends with it.
    async fn list(
        &self,
        prefix: &Location,
        is_recursive: bool,
        from: Option<Cursor>,
    ) -> Result<Page<Listed>>;

    /// Removes an object. A missing one is no error.
    async fn delete(&self, at: &Location) -> Result<()>;

    /// A URL with which anyone may make this one kind of request, for this long.
    async fn presign(&self, _at: &Location, _access: Access, _lasts: Duration) -> Result<String> {
        Err(Error::new(ErrorKind::Unsupported, "this store has no presigned URLs"))
    }

    /// The object's unsigned address on the web.
    async fn web_url(&self, _at: &Location) -> Result<String> {
        Err(Error::new(ErrorKind::Unsupported, "this store is not on the web"))
    }
}

/// An upload in parts. After a failure the engine may repeat any call.
#[async_trait]
pub trait Upload: Send + Sync {
    /// Stores a part without committing, and returns what `finish` needs to know of it.
    async fn part(&self, part: Part) -> Result<String>;

    /// Commits, as [`ObjectDriver::put`] does. `receipts` are those of all parts, in order.
    async fn finish(&self, receipts: Vec<String>) -> Result<Commit>;

    /// Discards the parts, and leaves the object as it was.
    async fn abort(&self) -> Result<()>;
}

/// What one store can do. The default claims nothing.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ObjectCapabilities {
    /// Parts can be sent at the same time, and in any order.
    pub parallel_parts: bool,
    /// A [`Location`] that is read, presigned for reading or deleted can have a version.
    pub versions: bool,
    /// [`Encryption::Managed`] works, or is what the store does anyway.
    pub managed_encryption: bool,
    /// [`Encryption::Key`] works.
    pub key_encryption: bool,
    /// A write can have a storage class.
    pub storage_class: bool,
    /// A write can have a canned ACL.
    pub acl: bool,
    /// A write can have tags.
    pub tags: bool,
}

/// An object, or a prefix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Location {
    /// The bucket or container. It has only letters, digits, `-`, `_`, `.` and `$`.
    pub bucket: String,
    /// The key. Only that of a prefix can be empty.
    pub key: String,
    /// One version, in place of the latest.
    pub version: Option<String>,
}

impl Location {
    /// The latest version.
    pub fn new(bucket: impl Into<String>, key: impl Into<String>) -> Self {
        Self { bucket: bucket.into(), key: key.into(), version: None }
    }
}

/// What is known of an object. A listing gives only the size, the ETag and the time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// In bytes.
    pub size: u64,
    /// Changes with the content, and is spelt the same by every call. On GCS it is the generation.
    pub etag: String,
    /// When it was written.
    pub modified: Option<SystemTime>,
    /// Its version, where the store keeps versions.
    pub version: Option<String>,
    /// What it was written with.
    pub metadata: Metadata,
}

impl ObjectInfo {
    /// An object with no version and no metadata.
    pub fn new(size: u64, etag: String, modified: Option<SystemTime>) -> Self {
        Self { size, etag, modified, version: None, metadata: Metadata::default() }
    }
}

/// What the store answers to a write.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// As in [`ObjectInfo`].
    pub etag: String,
    /// The new version, where the store keeps versions.
    pub version: Option<String>,
}

impl Commit {
    /// A write that has made this ETag, and perhaps a version.
    pub fn new(etag: String, version: Option<String>) -> Self {
        Self { etag, version }
    }
}

/// A range of an object.
#[derive(Clone)]
#[non_exhaustive]
pub struct Chunk {
    /// The range.
    pub bytes: Bytes,
    /// The size of the whole object.
    pub size: u64,
    /// The ETag of the object that these bytes are of.
    pub etag: String,
}

impl Chunk {
    /// A range of the object with this size and ETag.
    pub fn new(bytes: Bytes, size: u64, etag: String) -> Self {
        Self { bytes, size, etag }
    }
}

/// A part of an upload. It is never empty.
#[derive(Clone)]
#[non_exhaustive]
pub struct Part {
    /// From 1 to [`MAX_PARTS`].
    pub number: u32,
    /// Where it starts in the object.
    pub offset: u64,
    /// Its content.
    pub bytes: Bytes,
    /// No part follows it.
    pub is_last: bool,
}

impl Part {
    /// A part.
    pub fn new(number: u32, offset: u64, bytes: Bytes, is_last: bool) -> Self {
        Self { number, offset, bytes, is_last }
    }
}

/// An entry of a listing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// The whole key.
    pub key: String,
    /// `None` for a folder.
    pub info: Option<ObjectInfo>,
}

impl Listed {
    /// An object, or with `None` a folder.
    pub fn new(key: String, info: Option<ObjectInfo>) -> Self {
        Self { key, info }
    }
}

/// What a presigned URL allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// `GET`.
    Read,
    /// `PUT`.
    Write,
}

impl Access {
    /// The error of a driver that cannot sign for this.
    pub fn unsupported(self) -> Error {
        Error::new(ErrorKind::Unsupported, format!("this store has no presigned URLs for {self:?}"))
    }
}

impl std::fmt::Debug for Chunk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Chunk({} of {} bytes)", self.bytes.len(), self.size)
    }
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Part({}, {} bytes)", self.number, self.bytes.len())
    }
}
