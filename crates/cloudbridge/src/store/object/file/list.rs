//! Walks folders in the order of their keys. It follows links to files, but not to folders.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use cloudbridge_core::object::Listed;
use cloudbridge_core::{Cursor, Page};

use super::info_of;
use super::write::UNFINISHED;
use crate::support::lock;

const PAGE_ITEMS: usize = 10_000;
/// A listing that its reader has dropped is forgotten once this many others have paused.
const MAX_PAUSED: usize = 8;

/// What each listing has read of its folders and not yet given, so that a large folder is read and
/// sorted once and not for each page. A listing that is not here reads its folders again.
#[derive(Default)]
pub(super) struct Walks(Mutex<VecDeque<(Cursor, Vec<String>)>>);

impl Walks {
    fn resume(&self, from: &Cursor) -> Option<Vec<String>> {
        let mut paused = lock(&self.0);
        let at = paused.iter().position(|(cursor, _)| cursor == from)?;
        paused.remove(at).map(|(_, waiting)| waiting)
    }

    /// The cursor is a random number, a space, and the last key that was given.
    fn pause(&self, after: &str, waiting: Vec<String>) -> Cursor {
        let (cursor, mut paused) =
            (Cursor::new(format!("{} {after}", fastrand::u64(..))), lock(&self.0));
        paused.truncate(MAX_PAUSED - 1);
        paused.push_front((cursor.clone(), waiting));
        cursor
    }
}

pub(super) fn page(
    walks: &Walks,
    root: &str,
    prefix: &str,
    is_recursive: bool,
    from: Option<Cursor>,
) -> io::Result<Page<Listed>> {
    let after = from.as_ref().and_then(|from| from.as_str().split_once(' ')).unwrap_or_default().1;
    let mut waiting = match from.as_ref().and_then(|from| walks.resume(from)) {
        Some(waiting) => waiting,
        None => keys_in(root, &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)], prefix)?,
    };

    let mut items = Vec::new();
    while let Some(key) = waiting.pop() {
        let is_entered = is_recursive && key.ends_with('/');
        if key.as_str() <= after && !(is_entered && after.starts_with(&key)) {
            continue;
        } else if is_entered {
            waiting.extend(keys_in(root, &key, prefix)?);
        } else if key.ends_with('/') {
            items.push(Listed::new(key, None));
        } else if let Some(file) = target_of(&[root, &key].concat())?
            && file.is_file()
        {
            items.push(Listed::new(key, Some(info_of(&file)?)));
        }
        if items.len() == PAGE_ITEMS {
            let next = items.last().map(|last| walks.pause(&last.key, waiting));
            return Ok(Page::new(items, next));
        }
    }
    Ok(Page::new(items, None))
}

/// The keys in `folder` that start with `prefix`, the last first. A folder's key ends with `/`.
fn keys_in(root: &str, folder: &str, prefix: &str) -> io::Result<Vec<String>> {
    let mut keys = Vec::new();
    for entry in unless_gone(fs::read_dir([root, folder].concat()))?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name();
        let key = [folder, &name.to_string_lossy()].concat();
        if !key.starts_with(prefix) || key[folder.len()..].starts_with(UNFINISHED) {
            continue;
        } else if name.to_str().is_none() {
            tracing::warn!("{:?} is no object, as its name is not UTF-8", entry.path());
        } else if let Some(kind) = unless_gone(entry.file_type())? {
            keys.push(if kind.is_dir() { key + "/" } else { key });
        }
    }
    keys.sort_unstable_by(|a, b| b.cmp(a));
    Ok(keys)
}

/// `None` if it is gone, or is a link that cannot be followed, such as one that leads to itself.
fn target_of(path: &str) -> io::Result<Option<fs::Metadata>> {
    match unless_gone(fs::metadata(path)) {
        Err(error) if Path::new(path).is_symlink() => {
            tracing::warn!("{path:?} is no object, as the link cannot be followed: {error}");
            Ok(None)
        }
        found => found,
    }
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(e) if matches!(e.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        found => found.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_read_once_unless_its_listing_was_forgotten() {
        let (folder, walks) = (tempfile::tempdir().unwrap(), Walks::default());
        let root = format!("{}/", folder.path().display());
        let create = |name: String| drop(fs::File::create(folder.path().join(name)).unwrap());
        (0..=PAGE_ITEMS).for_each(|number| create(format!("{number:05}")));
        let next = page(&walks, &root, "", true, None).unwrap().next;
        create("late".into());
        let rest = || {
            let items = page(&walks, &root, "", true, next.clone()).unwrap().items;
            Vec::from_iter(items.into_iter().map(|item| item.key))
        };
        assert_eq!(rest(), ["10000"]);
        assert_eq!(rest(), ["10000", "late"]);
    }
}
