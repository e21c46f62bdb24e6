//! A file is written beside its place, and renamed into it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use cloudbridge_core::async_trait;
use cloudbridge_core::object::{Commit, Metadata, Part, Precondition, Upload, WriteOptions};
use tempfile::NamedTempFile;

use super::{ATTRIBUTE, info_of};
use crate::support::{self, lock};
use crate::{Error, ErrorKind, Result};

/// The start of an unfinished file's name.
pub(super) const UNFINISHED: &str = ".cloudbridge-upload-";
/// As many as Linux follows.
const MAX_LINKS: usize = 40;
const LOCK_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct PartialFile {
    path: PathBuf,
    precondition: Precondition,
    file: Arc<Mutex<Option<NamedTempFile>>>,
}

impl PartialFile {
    pub(super) fn create(path: PathBuf, options: WriteOptions) -> io::Result<Self> {
        let path = follow_links(path)?;
        fs::create_dir_all(folder_of(&path))?;
        // With the permissions of any new file, where a temporary one would be private.
        let file = tempfile::Builder::new()
            .prefix(UNFINISHED)
            .make_in(folder_of(&path), |name| File::create_new(name))?;
        if options.metadata != Metadata::default() {
            let json = serde_json::to_vec(&options.metadata)?;
            xattr::set(file.path(), ATTRIBUTE, &json).map_err(|error| {
                let problem = format!("metadata needs an extended attribute: {error}");
                io::Error::new(error.kind(), problem)
            })?;
        }
        // Before it has content, so that what replaces a private file is never readable.
        if let Ok(old) = fs::metadata(&path) {
            copy_access(&old, file.as_file())?;
        }
        let file = Arc::new(Mutex::new(Some(file)));
        Ok(Self { path, precondition: options.precondition, file })
    }

    /// Returns the ETag, or `None` if the precondition fails.
    fn commit(&self) -> io::Result<Option<String>> {
        let file = lock(&self.file).take().ok_or_else(is_over)?;
        // The system's own time is too coarse to tell two quick writes apart.
        file.as_file().set_modified(SystemTime::now())?;
        file.as_file().sync_all()?;

        let folder = lock_folder_of(&self.path)?;
        let old = match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let old_etag = old.as_ref().map(info_of).transpose()?.map(|info| info.etag);
        if !self.precondition.holds_for(old_etag.as_deref()) {
            return Ok(None);
        }
        if let Some(old) = old {
            if !old.is_file() {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a plain file"));
            }
            copy_access(&old, file.as_file())?;
        }
        let etag = info_of(&file.persist(&self.path)?.metadata()?)?.etag;
        folder.map_or(Ok(()), |folder| folder.sync_all())?;
        Ok(Some(etag))
    }
}

#[async_trait]
impl Upload for PartialFile {
    async fn part(&self, part: Part) -> Result<String> {
        let file = self.file.clone();
        let append = move || write(lock(&file).as_mut().ok_or_else(is_over)?, &part);
        support::on_disk(append).await.map(|()| String::new())
    }

    async fn finish(&self, _: Vec<String>) -> Result<Commit> {
        let draft = self.clone();
        let etag = support::on_disk(move || draft.commit()).await?;
        let conflict = || Error::new(ErrorKind::Conflict, "the precondition does not hold");
        Ok(Commit::new(etag.ok_or_else(conflict)?, None))
    }

    async fn abort(&self) -> Result<()> {
        let file = self.file.clone();
        support::on_disk(move || lock(&file).take().map_or(Ok(()), NamedTempFile::close)).await
    }
}

/// Makes a precondition and its write one step, for all processes. Only Unix can lock a folder.
pub(super) fn lock_folder_of(path: &Path) -> io::Result<Option<File>> {
    let Some(folder) = cfg!(unix).then(|| File::open(folder_of(path))).transpose()? else {
        return Ok(None);
    };
    // A thread that waited without end could commit long after its caller had been told of a failure.
    let began = Instant::now();
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(Some(folder)),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => {
                return Err(io::Error::other("another process keeps its folder locked"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// The file that a link leads to, which need not exist. A rename would replace the link itself.
fn follow_links(mut path: PathBuf) -> io::Result<PathBuf> {
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = folder_of(&path).join(fs::read_link(&path)?);
    }
    Err(io::Error::new(io::ErrorKind::InvalidInput, "it is a link that leads round in a loop"))
}

/// Gives `new` the owner, group and mode of `old`, as far as this process may.
#[cfg(unix)]
fn copy_access(old: &fs::Metadata, new: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let has_group = fchown(new, Some(old.uid()), Some(old.gid())).is_ok()
        || fchown(new, None, Some(old.gid())).is_ok()
        || new.metadata()?.gid() == old.gid();
    // Another group gets what everyone had, and not what the old group had.
    let mode = if has_group { old.mode() } else { old.mode() & 0o707 | (old.mode() & 0o007) << 3 };
    new.set_permissions(fs::Permissions::from_mode(mode))
}

#[cfg(not(unix))]
fn copy_access(old: &fs::Metadata, new: &File) -> io::Result<()> {
    new.set_permissions(old.permissions())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn write(file: &mut NamedTempFile, part: &Part) -> io::Result<()> {
    file.seek(SeekFrom::Start(part.offset))?;
    file.write_all(&part.bytes)
}

fn is_over() -> io::Error {
    io::Error::other("the upload is over")
}
