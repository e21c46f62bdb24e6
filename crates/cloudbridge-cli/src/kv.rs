//! `cloudbridge kv`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use cloudbridge::kv::{Entry, PutOptions, Version};
use cloudbridge::{Cloud, ErrorKind, KvClient};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use crate::input::Input;
use crate::terminal::{Terminal, counted, printable, progress, set_bytes};
use crate::{lines, messages, misuse};

const PARALLEL_COPIES: usize = 32;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a key's value to standard output, as stored
    Get { key: String },
    /// Store a value
    Put(Put),
    /// Remove a key; a missing one is no error
    Delete { key: String },
    /// Print the keys, or with --json the entries
    List {
        /// Only keys that start with this
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Copy entries, with their expiry, from one connection to another
    Copy(Copy),
}

#[derive(Args)]
pub(crate) struct Put {
    key: String,
    #[arg(
        required_unless_present = "file",
        conflicts_with = "file",
        allow_negative_numbers = true
    )]
    value: Option<OsString>,
    /// Take the value from a file; - is standard input
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// Let empty standard input replace a value
    #[arg(long, requires = "file")]
    allow_empty: bool,
    /// Remove the entry after this long, such as 1h
    #[arg(long, value_name = "TIME", value_parser = crate::duration)]
    ttl: Option<Duration>,
    /// Fail if the key exists
    #[arg(long)]
    if_absent: bool,
    /// Fail unless the key is at this version, which --json shows
    #[arg(long, value_name = "VERSION", conflicts_with = "if_absent")]
    if_version: Option<String>,
}

#[derive(Args)]
pub(crate) struct Copy {
    /// Only keys that start with this
    #[arg(default_value = "", hide_default_value = true)]
    prefix: String,
    /// An entry of cloud.connections [default: the configured store]
    #[arg(long, value_name = "CONNECTION")]
    from: Option<String>,
    /// An entry of cloud.connections [default: the configured store]
    #[arg(long, value_name = "CONNECTION")]
    to: Option<String>,
    /// Replace keys that the destination already has, instead of keeping them
    #[arg(long)]
    overwrite: bool,
}

impl Command {
    pub(crate) async fn run(self, cloud: &Cloud, terminal: Terminal) -> Result<()> {
        let kv = cloud.kv();
        match self {
            Self::Get { key } => {
                let entry =
                    kv.entry(&key).await?.with_context(|| format!("there is no key {key:?}"))?;
                if terminal.json {
                    return terminal.line(record(&entry));
                }
                let needs_newline =
                    std::io::stdout().is_terminal() && !entry.value.ends_with(b"\n");
                terminal.write(&entry.value)?;
                terminal.write(if needs_newline { b"\n" } else { b"" })
            }
            Self::Put(put) => put.run(&kv, terminal).await,
            Self::Delete { key } => {
                kv.delete(&key).await?;
                terminal.done(format_args!("deleted {key:?}"), json!({ "deleted": key }))
            }
            Self::List { prefix } => {
                let line =
                    |entry: Entry| terminal.data_line(printable(&entry.key), || record(&entry));
                terminal.list(kv.list(&prefix).map_ok(line)).await
            }
            Self::Copy(copy) => copy.run(cloud, terminal).await,
        }
    }
}

fn record(entry: &Entry) -> Value {
    let expires_at = entry.expires_at.map(messages::timestamp);
    let mut record =
        json!({ "key": entry.key, "version": entry.version.as_str(), "expires_at": expires_at });
    set_bytes(&mut record, "value", &entry.value);
    record
}

impl Put {
    async fn run(self, kv: &KvClient, terminal: Terminal) -> Result<()> {
        let value = match &self.file {
            Some(file) => Input::open(file).await?.whole().await?,
            None => self.value.unwrap_or_default().into_encoded_bytes(),
        };
        // That is what a pipe gives when the command before it has failed.
        let is_suspect = match &self.file {
            Some(file) if value.is_empty() && !self.allow_empty => {
                !lines::can_be_checked(file).await
            }
            _ => false,
        };
        let key = &self.key;
        let refusal =
            || misuse(format!("the input is empty, so {key:?} is kept; see --allow-empty"));
        let mut options = match self.if_version {
            Some(_) if is_suspect => return Err(refusal()),
            Some(version) => PutOptions::new().if_version(Version::new(version)),
            None if self.if_absent || is_suspect => PutOptions::new().if_absent(),
            None => PutOptions::new(),
        };
        if let Some(ttl) = self.ttl {
            options = options.ttl(ttl);
        }
        let version = match kv.put_with(key, value, options).await {
            Err(error) if error.kind() == ErrorKind::Conflict && is_suspect && !self.if_absent => {
                return Err(refusal());
            }
            stored => stored?,
        };
        terminal.done(
            format_args!("stored {key:?}"),
            json!({ "key": key, "version": version.as_str() }),
        )
    }
}

impl Copy {
    async fn run(self, cloud: &Cloud, terminal: Terminal) -> Result<()> {
        if self.from == self.to {
            return Err(misuse("give --from or --to, and different connections if both"));
        }
        let store =
            |name: &Option<String>| name.as_ref().map_or(Ok(cloud.kv()), |n| cloud.kv_on(n));
        let (from, to, bar) = (store(&self.from)?, store(&self.to)?, progress("copying", None)?);
        if !to.is_durable() {
            return Err(misuse(
                "the copies would be lost when this process ends; choose another --to",
            ));
        }

        let (mut copied, mut skipped) = (0, 0);
        let copies = from.list(&self.prefix).map_ok(|entry| self.copy(entry, &to));
        let mut copies = std::pin::pin!(copies.try_buffer_unordered(PARALLEL_COPIES));
        let part = |copied| format!("the copy stopped after {}", counted(copied, "key"));
        while let Some(was_copied) = copies.try_next().await.with_context(|| part(copied))? {
            *(if was_copied { &mut copied } else { &mut skipped }) += 1;
            bar.inc(1);
        }
        bar.finish_and_clear();
        terminal.done(
            format_args!(
                "copied {}; skipped {skipped} that existed or expired",
                counted(copied, "key")
            ),
            json!({ "copied": copied, "skipped": skipped }),
        )
    }

    async fn copy(&self, entry: Entry, to: &KvClient) -> cloudbridge::Result<bool> {
        let mut options =
            if self.overwrite { PutOptions::new() } else { PutOptions::new().if_absent() };
        match entry.expires_at.map(|at| at.duration_since(SystemTime::now()).unwrap_or_default()) {
            Some(Duration::ZERO) => return Ok(false),
            Some(left) => options = options.ttl(left),
            None => {}
        }
        match to.put_with(&entry.key, &entry.value, options).await {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(false),
            result => result.map(|_| true),
        }
    }
}
