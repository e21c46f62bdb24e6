//! The file to which every process appends. The checker describes its lines.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

pub(crate) struct Journal(File);

impl Journal {
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        File::options().append(true).create(true).open(folder.join("journal")).map(Self)
    }

    /// In one write, so that lines never mix.
    pub(crate) fn note(&self, process: &str, event: impl Display) -> io::Result<()> {
        (&self.0).write_all(format!("{} {process} {event}\n", now_ms()).as_bytes())
    }
}

pub(crate) fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
