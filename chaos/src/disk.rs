//! A small file system for SQLite, which can be filled.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use cloudbridge::sqlite::rusqlite::Connection;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// It is mounted in the namespace of a process that ends with ours, so it is never left behind.
pub(crate) struct Disk {
    holder: Child,
    mount: PathBuf,
}

impl Disk {
    pub(crate) async fn mount(folder: &Path) -> Result<Self> {
        let mount = folder.join("disk");
        std::fs::create_dir(&mount)?;
        let script = r#"mount -t tmpfs -o size=256m chaos "$0" && echo mounted && exec cat"#;
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "sh", "-c", script]).arg(&mount);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut said = BufReader::new(holder.stdout.take().context("no output")?).lines();
        ensure!(said.next_line().await?.is_some(), "no file system may be mounted here");
        Ok(Self { holder, mount })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.mount
    }

    /// Runs a program where the disk is mounted.
    pub(crate) fn enter(&self, program: &Path) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(format!("--mount=/proc/{}/ns/mnt", self.holder.id().unwrap_or_default()));
        nsenter.arg(program);
        nsenter
    }
}

/// Where the disk is mounted: leaves no room, not even in the log that SQLite would use again.
pub(crate) fn fill(disk: &Path) -> Result<()> {
    let database = Connection::open(disk.join("q.db"))?;
    if let Err(error) = database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)") {
        println!("the log keeps its room, since another fault has it locked: {error}");
    }
    drop(database);
    let (mut filler, block) = (File::create(disk.join("filler"))?, vec![0; 1 << 20]);
    loop {
        match filler.write_all(&block) {
            Err(error) if error.kind() == ErrorKind::StorageFull => return Ok(()),
            written => written?,
        }
    }
}

pub(crate) fn free(disk: &Path) -> Result<()> {
    Ok(std::fs::remove_file(disk.join("filler"))?)
}
