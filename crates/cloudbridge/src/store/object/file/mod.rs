//! `file://`: an object is a plain file, with its metadata in an extended attribute.

mod list;
mod write;

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use cloudbridge_core::object::{
    Chunk, Commit, Listed, Location, Metadata, ObjectCapabilities, ObjectDriver, ObjectInfo, Part,
    Upload, WriteOptions,
};
use cloudbridge_core::{Cursor, Page, async_trait};

use self::write::PartialFile;
use crate::{Bytes, Error, ErrorKind, Result, support};

/// Its value is [`Metadata`] as JSON.
const ATTRIBUTE: &str = "user.cloudbridge.v1";

#[derive(Default)]
pub(crate) struct Files {
    walks: Arc<list::Walks>,
}

#[async_trait]
impl ObjectDriver for Files {
    fn capabilities(&self) -> ObjectCapabilities {
        ObjectCapabilities::default()
    }

    async fn head(&self, at: &Location) -> Result<ObjectInfo> {
        let path = path_of(at)?;
        support::on_disk(move || {
            let (file, mut info) = open(&path)?;
            info.metadata = metadata_of(&file)?;
            Ok(info)
        })
        .await
    }

    async fn read(&self, at: &Location, range: Range<u64>) -> Result<Option<Chunk>> {
        let path = path_of(at)?;
        support::on_disk(move || {
            let (mut file, info) = open(&path)?;
            if range.start >= info.size {
                return Ok(None);
            }
            let length = range.end.min(info.size) - range.start;
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(range.start))?;
            file.take(length).read_to_end(&mut bytes)?;
            Ok(Some(Chunk::new(bytes.into(), info.size, info.etag)))
        })
        .await
    }

    async fn put(&self, at: &Location, body: Bytes, options: &WriteOptions) -> Result<Commit> {
        let draft = self.begin(at, options).await?;
        draft.finish(vec![draft.part(Part::new(1, 0, body, true)).await?]).await
    }

    async fn begin(&self, at: &Location, options: &WriteOptions) -> Result<Arc<dyn Upload>> {
        let (path, options) = (changeable_path_of(at)?, options.clone());
        Ok(Arc::new(support::on_disk(move || PartialFile::create(path, options)).await?))
    }

    async fn list(
        &self,
        prefix: &Location,
        is_recursive: bool,
        from: Option<Cursor>,
    ) -> Result<Page<Listed>> {
        if let Some((folder, _)) = prefix.key.rsplit_once('/') {
            changeable_path_of(&Location::new(&prefix.bucket, folder))?;
        }
        let (walks, root, prefix) = (self.walks.clone(), root_of(prefix), prefix.key.clone());
        support::on_disk(move || list::page(&walks, root, &prefix, is_recursive, from)).await
    }

    async fn delete(&self, at: &Location) -> Result<()> {
        let path = changeable_path_of(at)?;
        let remove = move || write::lock_folder_of(&path).and_then(|_lock| fs::remove_file(&path));
        match support::on_disk(remove).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

fn root_of(at: &Location) -> &'static str {
    if at.bucket.is_empty() { "/" } else { "./" }
}

/// Two keys must not be one file, so a key that the system would shorten is refused.
fn path_of(at: &Location) -> Result<PathBuf> {
    if at.key.split('/').any(|segment| matches!(segment, "" | ".")) {
        let problem = "a file's path cannot end with `/`, or have `//` or `/./` in it";
        return Err(Error::new(ErrorKind::InvalidInput, problem));
    }
    Ok([root_of(at), &at.key].concat().into())
}

/// `..` leads out of the folder that a URL seems to name, so nothing is written, listed or deleted
/// through it. It can be read through, since a stored message may have its body at such a URL.
fn changeable_path_of(at: &Location) -> Result<PathBuf> {
    if at.key.split('/').any(|segment| segment == "..") {
        let problem = "a file's path cannot have `..` in it; give the path from the root";
        return Err(Error::new(ErrorKind::InvalidInput, problem));
    }
    path_of(at)
}

fn open(path: &Path) -> io::Result<(File, ObjectInfo)> {
    // Opening a pipe would wait for its other end.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is not a plain file"));
    }
    let file = File::open(path)?;
    let info = info_of(&file.metadata()?)?;
    Ok((file, info))
}

fn info_of(file: &fs::Metadata) -> io::Result<ObjectInfo> {
    let (size, modified) = (file.len(), file.modified()?);
    let nanos = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    Ok(ObjectInfo::new(size, format!("{nanos:x}-{size:x}"), Some(modified)))
}

#[cfg(unix)]
fn metadata_of(file: &File) -> io::Result<Metadata> {
    match xattr::FileExt::get_xattr(file, ATTRIBUTE) {
        Ok(Some(json)) => Ok(serde_json::from_slice(&json)?),
        Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
        _ => Ok(Metadata::default()),
    }
}

#[cfg(not(unix))]
fn metadata_of(_: &File) -> io::Result<Metadata> {
    Ok(Metadata::default())
}
