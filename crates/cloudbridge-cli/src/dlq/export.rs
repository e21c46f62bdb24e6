//! Writes dead letters as JSON Lines. `docs/formats.md` is the format.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use cloudbridge::QueueClient;
use cloudbridge::queue::Stored;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::{Filter, Letter, Letters};
use crate::messages::{Extent, Pace, Taking};
use crate::misuse;
use crate::terminal::{Closed, Terminal, as_line, counted, progress};

pub(super) const VERSION: u32 = 1;

#[derive(Args)]
pub(crate) struct Export {
    pub(super) queue: String,
    /// A file that does not exist yet [default: standard output]
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// Remove each dead letter once its line is on the disk
    #[arg(long, requires = "file")]
    remove: bool,
    /// Write what can be read, where the provider cannot show all or a large body is missing
    #[arg(long)]
    partial: bool,
    /// The most to write
    #[arg(long, value_name = "N")]
    max: Option<usize>,
    #[command(flatten)]
    filter: Filter,
}

impl Export {
    pub(super) async fn run(self, letters: &Letters, terminal: Terminal) -> Result<()> {
        let Some(path) = self.file.clone().filter(|path| path != "-") else {
            return self.print(letters, terminal).await;
        };
        // An earlier export may be the only copy of what has been removed since.
        if tokio::fs::symlink_metadata(&path).await.is_ok() {
            return Err(misuse(format!("{} exists; name another file", path.display())));
        }
        if self.remove && letters.exist {
            return self.move_to(&path, letters, terminal).await;
        }
        let written = self.copy_to(&path, letters).await;
        let count = written.with_context(|| format!("{} was not written", path.display()))?;
        let summary = format!("exported {} to {}", counted(count, "dead letter"), path.display());
        terminal.done(summary, json!({ "exported": count }))
    }

    async fn print(self, letters: &Letters, terminal: Terminal) -> Result<()> {
        if self.remove {
            return Err(misuse(
                "--remove needs a file, since a pipe cannot say what is on the disk",
            ));
        }
        let write = move |lines: &[u8]| terminal.write(lines);
        match letters.look(self.filter, self.max, !self.partial, line, write).await {
            // The next command may take success to mean that there is a copy of them all.
            Err(error) if error.is::<Closed>() && !self.partial => {
                bail!("standard output was closed before the export was whole")
            }
            written => written.map(drop),
        }
    }

    /// The file appears only once it is complete and on the disk.
    async fn copy_to(self, path: &Path, letters: &Letters) -> Result<u64> {
        let (draft, bar) = (draft_beside(path).await?, progress("writing", None)?);
        let mut file = draft.as_file().try_clone()?;
        let line = move |stored: &Stored| {
            bar.inc(1);
            line(stored)
        };
        let write = move |lines: &[u8]| Ok(file.write_all(lines)?);
        let count = letters.look(self.filter, self.max, !self.partial, line, write).await?;
        publish(draft, path).await?;
        Ok(count)
    }

    /// The file is there from the start, since it soon has the only copy of some.
    async fn move_to(self, path: &Path, letters: &Letters, terminal: Terminal) -> Result<()> {
        let chosen = letters.own_matching(self.filter, std::time::SystemTime::now()).await?;
        let extent = Extent::Export { may_be_partial: self.partial };
        let taking = Taking::new(&letters.queue, extent, terminal)?;
        let file = async { publish(draft_beside(path).await?, path).await }.await;
        let file = Arc::new(file.with_context(|| format!("cannot create {}", path.display()))?);

        let transfer = archive(&letters.queue, file).only(chosen);
        let pace = Pace { max: self.max.map(|max| max as u64), ..Pace::default() };
        let Err(error) = taking.run(transfer, &pace).await else { return Ok(()) };
        if error.is::<Closed>() {
            return Err(error);
        }
        if tokio::fs::metadata(path).await.is_ok_and(|file| file.len() == 0) {
            tokio::fs::remove_file(path).await?;
            return Err(error.context(format!("{} was not written", path.display())));
        }
        Err(error.context(format!("keep {}, which has all that was removed", path.display())))
    }
}

fn line(stored: &Stored) -> String {
    let mut record = Letter::of(stored).record();
    record["version"] = VERSION.into();
    as_line(record)
}

fn archive(letters: &QueueClient, file: Arc<File>) -> cloudbridge::queue::Transfer {
    letters.archive(move |batch| {
        let file = file.clone();
        async move { Ok(spawn_blocking(move || append(&file, &batch)).await??) }
    })
}

/// Adds whole lines and syncs them, or adds nothing: half a line would stop an import.
fn append(mut file: &File, batch: &[Stored]) -> io::Result<()> {
    let length = file.metadata()?.len();
    let written = file.write_all(String::from_iter(batch.iter().map(line)).as_bytes());
    written.and_then(|()| file.sync_data()).or_else(|error| file.set_len(length).and(Err(error)))
}

/// Only its owner may read it.
async fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = path.with_file_name(".");
    Ok(spawn_blocking(|| NamedTempFile::new_in(folder)).await??)
}

/// Gives the draft its name, so that both outlast a loss of power.
async fn publish(draft: NamedTempFile, path: &Path) -> Result<File> {
    let path = path.to_owned();
    let publishing = spawn_blocking(move || {
        draft.as_file().sync_all()?;
        let file = draft.persist_noclobber(&path)?;
        if cfg!(unix) {
            File::open(path.with_file_name("."))?.sync_all()?;
        }
        Ok(file)
    });
    publishing.await?
}
