//! The database file as the file system has it: making one, and telling it from another.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

/// The folder of the default path, in which nothing is the user's.
const OWN_FOLDER: &str = ".cloudbridge";
/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// Tells a file from another that has taken its place, for as long as the first is open.
pub(crate) type Identity = u64;

/// `None` if there is no such file.
pub(crate) fn identity(path: &Path) -> io::Result<Option<Identity>> {
    // Once a file's times have been asked for, Linux gives its next write a new one, and the sync
    // of that write must store it too. Asking only for the number spares each commit that.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
        if let Ok(found) = statx(CWD, path, AtFlags::empty(), StatxFlags::INO) {
            return Ok(Some(found.stx_ino));
        }
    }
    match fs::metadata(path) {
        #[cfg(unix)]
        Ok(metadata) => Ok(Some(std::os::unix::fs::MetadataExt::ino(&metadata))),
        // Elsewhere a file that is open cannot be replaced.
        #[cfg(not(unix))]
        Ok(_) => Ok(Some(0)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The file that SQLite keeps beside the database, or beside the target of a symbolic link.
pub(crate) fn side_file(database: &Path, suffix: &str) -> PathBuf {
    let follow = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    let links = std::iter::successors(Some(database.to_owned()), follow).take(MAX_LINKS);
    let mut path = links.last().unwrap_or_default().into_os_string();
    path.push(suffix);
    path.into()
}

/// Makes an empty file for its owner alone, unless one exists. SQLite gives its side files the
/// same permissions.
pub(crate) fn create(path: &Path) -> io::Result<()> {
    // Closing a file drops every lock that this process has on it, so no other thread may start to
    // write it before that.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock().unwrap_or_else(PoisonError::into_inner);
    if identity(path)?.is_none() {
        create_folders(path)?;
        remove_stale_side_files(path)?;
        let mut options = fs::OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.append(true).create(true).open(path)?;
    }
    Ok(())
}

/// Keeps our own folder out of the repository that it may be in.
pub(crate) fn ignore_in_git(database: &Path) -> io::Result<()> {
    let ignore = database.with_file_name(".gitignore");
    if database.parent().is_some_and(|folder| folder.ends_with(OWN_FOLDER)) && !ignore.exists() {
        fs::write(ignore, "*\n")?;
    }
    Ok(())
}

/// Removes the side files of a database that was deleted. Processes that have not noticed yet
/// still use them, and would corrupt a new database that shared them.
fn remove_stale_side_files(database: &Path) -> io::Result<()> {
    let sides = ["-wal", "-shm"].map(|suffix| side_file(database, suffix));
    let existing = || Vec::from_iter(sides.iter().filter(|side| side.exists()));
    let Some(folder) = existing().pop().and_then(|side| side.parent()).filter(|_| cfg!(unix))
    else {
        return Ok(());
    };
    // Without the lock, a second process could remove what the first has just made anew.
    let folder = fs::File::open(folder)?;
    folder.lock()?;
    let stale = existing();
    if identity(database)?.is_none() {
        stale.into_iter().try_for_each(fs::remove_file)?;
    }
    Ok(())
}

fn create_folders(file: &Path) -> io::Result<()> {
    let missing: Vec<_> = file.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
    if let Some(folder) = missing.first() {
        fs::create_dir_all(folder)?;
    }
    // SQLite syncs the file's own folder, but a power cut could still undo the creation of that.
    if cfg!(unix) {
        for parent in missing.iter().filter_map(|folder| folder.parent()) {
            fs::File::open(parent)?.sync_all()?;
        }
    }
    Ok(())
}
