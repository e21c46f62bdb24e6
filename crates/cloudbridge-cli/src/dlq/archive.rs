//! Dead letters as JSON Lines. `docs/formats.md` is the format.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge::listener::shutdown_signal;
use cloudbridge::queue::Stored;
use cloudbridge::{Headers, Message, QueueClient};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::task::spawn_blocking;

use super::{Found, Letter};
use crate::lines::{self, LineFile};
use crate::misuse;
use crate::terminal::{Terminal, counted, printable, progress};

const VERSION: u32 = 1;

fn line(stored: &Stored) -> String {
    let mut record = Letter::of(stored).record();
    record["version"] = VERSION.into();
    format!("{record}\n")
}

pub(super) async fn export(
    mut found: Found<'_>,
    path: Option<PathBuf>,
    terminal: Terminal,
) -> Result<()> {
    let Some(path) = path else {
        while let Some(stored) = found.try_next().await? {
            terminal.write(line(&stored).as_bytes())?;
        }
        return Ok(());
    };
    // An earlier export may be the only copy of what has been purged since.
    if tokio::fs::try_exists(&path).await? {
        return Err(misuse(format!("{} exists; name another file", path.display())));
    }
    let interrupted = shutdown_signal()?;
    let written = tokio::select! {
        written = write_whole(found, &path) => written,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    let count = written.with_context(|| format!("{} was not written", path.display()))?;
    let summary = format!("exported {} to {}", counted(count, "dead letter"), path.display());
    terminal.done(summary, json!({ "exported": count }))
}

/// The file appears only once it is complete and on the disk, and only its owner may read it.
async fn write_whole(mut found: Found<'_>, path: &Path) -> Result<u64> {
    let (folder, path) = (path.with_file_name("."), path.to_owned());
    let (draft, name) = spawn_blocking(|| NamedTempFile::new_in(folder)).await??.into_parts();
    let (mut file, bar) =
        (BufWriter::new(tokio::fs::File::from(draft)), progress("writing", None)?);
    let mut count = 0;
    while let Some(stored) = found.try_next().await? {
        file.write_all(line(&stored).as_bytes()).await?;
        count += 1;
        bar.set_position(count);
    }
    file.flush().await?;
    file.get_ref().sync_all().await?;
    spawn_blocking(|| name.persist_noclobber(path)).await??;
    Ok(count)
}

pub(super) async fn import(path: &Path, letters: &QueueClient, terminal: Terminal) -> Result<()> {
    let mut total = None;
    if lines::can_be_checked(path).await {
        let check = async |number, line| read(line).map(drop).context(format!("line {number}"));
        total = Some(lines::check(path, check).await.context("nothing was imported")?);
    }
    let file = LineFile { path, total, noun: "dead letter", destination: letters.name() };
    file.send(terminal, read, async |batch| letters.send_copies(batch).await).await
}

#[derive(Deserialize)]
struct Record {
    version: Option<u32>,
    body: String,
    body_encoding: Option<String>,
    headers: Option<Headers>,
    group: Option<String>,
}

fn read(line: String) -> Result<Message> {
    let record: Record = serde_json::from_str(&line)
        .map_err(|error| anyhow::anyhow!(printable(&format!("{:.200}", error.to_string()))))
        .context("it is not a line of `dlq export`")?;
    let version = record.version.unwrap_or(VERSION);
    ensure!(version == VERSION, "it is of version {version}; import it with a later release");
    let mut message = match record.body_encoding {
        None => Message::new(record.body),
        Some(encoding) if encoding.eq_ignore_ascii_case("base64") => {
            Message::new(BASE64_STANDARD.decode(record.body).context("its body is not base64")?)
        }
        Some(other) => bail!("its body_encoding is {other:?}, and only \"base64\" is known"),
    };
    *message.headers_mut() = record.headers.unwrap_or_default();
    Ok(record.group.into_iter().fold(message, Message::with_group))
}
