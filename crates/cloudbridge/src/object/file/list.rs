//! Walks folders in the order of their keys. It follows links to files, but not to folders.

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
    let mut waiting = keys_in(root, top)?;
    waiting.retain(|key| key.starts_with(prefix));

    let mut items = Vec::new();
    while let Some(key) = waiting.pop() {
        let is_entered = is_recursive && key.ends_with('/');
        if key.as_str() <= after && !(is_entered && after.starts_with(&key)) {
            continue;
        } else if is_entered {
            waiting.extend(keys_in(root, &key)?);
        } else if key.ends_with('/') {
            items.push(Listed::new(key, None));
        } else if let Some(file) = unless_gone(fs::metadata([root, &key].concat()))?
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

/// The last first. A folder's key ends with `/`.
fn keys_in(root: &str, folder: &str) -> io::Result<Vec<String>> {
    let mut keys = Vec::new();
    for entry in unless_gone(fs::read_dir([root, folder].concat()))?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name().into_string().map_err(|name| {
            io::Error::new(io::ErrorKind::InvalidData, format!("the name {name:?} is not UTF-8"))
        })?;
        if !name.starts_with(UNFINISHED) {
            let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
            keys.push([folder, &name, slash].concat());
        }
    }
    keys.sort_unstable_by(|a, b| b.cmp(a));
    Ok(keys)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(e) if matches!(e.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        found => found.map(Some),
    }
}
