//! `file:`, a secret or a folder of them as Docker and Kubernetes mount it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use cloudbridge_core::secret::{Fetched, SecretDriver, SecretValue};
use cloudbridge_core::{Connection, async_trait};

use super::without_mark;
use crate::{Result, support};

pub(in crate::config) const FILE: &str = "file";

const MAX_BYTES: u64 = 1 << 20;
/// Of files and folders. It also ends a walk through a link that leads back up.
const MAX_ENTRIES: usize = 1000;

pub(in crate::config) struct SecretFiles;

#[async_trait]
impl Connection for SecretFiles {
    fn describe(&self) -> String {
        "this machine's files".to_owned()
    }

    async fn secrets(&self, _scheme: &str) -> Result<Arc<dyn SecretDriver>> {
        Ok(Arc::new(Self))
    }
}

#[async_trait]
impl SecretDriver for SecretFiles {
    async fn get(&self, name: &str) -> Result<Fetched> {
        let name = name.to_owned();
        support::on_disk(move || {
            let path = Path::new(&name);
            if fs::metadata(path)?.is_dir() {
                // What is missing inside a folder is not for `optional:` to pass over.
                return read_folder(path).map(Fetched::Folder).map_err(io::Error::other);
            }
            let own_name = path.file_name().unwrap_or_default().to_string_lossy();
            Ok(Fetched::One(own_name.into_owned(), read(path)?))
        })
        .await
    }
}

fn read_folder(top: &Path) -> io::Result<Vec<(String, SecretValue)>> {
    let (mut secrets, mut folders, mut seen) = (Vec::new(), vec![String::new()], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(top.join(&folder))? {
            let (path, own_name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            // Kubernetes keeps the real files in `..data`, and links to each.
            if own_name.as_encoded_bytes().starts_with(b"..") {
                continue;
            }
            seen += 1;
            if seen > MAX_ENTRIES {
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
            }
            let name = format!("{folder}{}", own_name.to_string_lossy());
            let named = |error: io::Error| io::Error::other(format!("{name}: {error}"));
            match fs::metadata(&path).map_err(named)? {
                kind if kind.is_dir() => folders.push(format!("{name}/")),
                kind if kind.is_file() => secrets.push((name.clone(), read(&path).map_err(named)?)),
                _ => {}
            }
        }
    }
    secrets.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(secrets)
}

/// A single line loses what an editor or `echo` has put around it. Anything else stays exact.
fn read(path: &Path) -> io::Result<SecretValue> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is over the limit of 1 MiB"));
    }
    let mut value = SecretValue::from_bytes(bytes);
    if let SecretValue::Text(text) = &mut value {
        let whole = without_mark(text);
        let line = whole.trim_end_matches(['\r', '\n']);
        *text = if line.contains('\n') { whole } else { line }.to_owned();
    }
    Ok(value)
}
