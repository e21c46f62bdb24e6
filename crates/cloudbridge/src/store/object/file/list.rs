//! Walks folders in the order of their keys. It follows links to files, but not to folders.

use std::path::Path;
use std::{fs, io};

use cloudbridge_core::object::Listed;
use cloudbridge_core::{Cursor, Page};

use super::info_of;
use super::write::UNFINISHED;

/// Each page reads its folders anew, so pages are large.
const PAGE_ITEMS: usize = 10_000;

pub(super) fn page(
    root: &str,
    prefix: &str,
    is_recursive: bool,
    from: Option<Cursor>,
) -> io::Result<Page<Listed>> {
    let after = from.as_ref().map_or("", Cursor::as_str);
    let top = &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)];
    let mut waiting = keys_in(root, top, prefix)?;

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
            let next = items.last().map(|last| Cursor::new(&last.key));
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
