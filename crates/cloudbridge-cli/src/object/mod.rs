//! `cloudbridge object`.

mod transfer;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use cloudbridge::Cloud;
use cloudbridge::object::{Access, Object, ObjectInfo};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::messages::timestamp;
use crate::misuse;
use crate::terminal::{Terminal, counted, printable, progress};

const PARALLEL_DELETES: usize = 32;

#[derive(Args)]
#[command(after_help = "A URL is s3://, az://, gs:// or oci://BUCKET/KEY, or file:///PATH.")]
pub(crate) struct Objects {
    #[command(subcommand)]
    command: Command,
    /// An entry of cloud.connections [default: the top-level section of the URL's provider]
    #[arg(long, global = true, value_name = "NAME")]
    connection: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Write an object's bytes to standard output or a file, as stored
    Get(transfer::Get),
    /// Store an object; nothing changes unless all of it arrives
    Put(Box<transfer::Put>),
    /// Print the URLs that start with this one, or with --json their sizes and times too
    List {
        url: String,
        /// Show all that is below a further / as one folder
        #[arg(long)]
        folders: bool,
    },
    /// Print an object's size, ETag, time and metadata
    Stat { url: String },
    /// Remove an object; a missing one is no error
    Delete {
        url: String,
        /// Remove every object below a URL that ends with /
        #[arg(long, short)]
        recursive: bool,
    },
    /// Print an HTTP URL with which anyone can read the object for a while
    Presign {
        url: String,
        /// How long it lasts, up to 7days
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = crate::duration)]
        expires: Duration,
        /// For writing it with PUT instead
        #[arg(long)]
        write: bool,
    },
}

impl Objects {
    pub(crate) async fn run(self, cloud: &Cloud, terminal: Terminal) -> Result<()> {
        let open = |url: &str| match &self.connection {
            Some(connection) => cloud.object_on(connection, url),
            None => cloud.object(url),
        };
        match &self.command {
            Command::Get(get) => get.run(cloud, &open(&get.url)?, terminal).await,
            Command::Put(put) => put.run(&open(&put.url)?, terminal).await,
            Command::List { url, folders } => {
                let prefix = open(url)?;
                let entries =
                    if *folders { prefix.children().boxed() } else { prefix.list().boxed() };
                let lines = entries.map_ok(|entry| {
                    let url = printable(&entry.object.url().to_string());
                    terminal.data_line(url, || record(&entry.object, entry.info.as_ref()))
                });
                terminal.list(lines).await
            }
            Command::Stat { url } => stat(&open(url)?, terminal).await,
            Command::Delete { url, recursive: true } => delete_below(&open(url)?, terminal).await,
            Command::Delete { url, recursive: false } => {
                let object = open(url)?;
                if object.url().is_prefix() && !is_an_object(&object).await? {
                    return Err(misuse(format!("{url:?} is a prefix; add --recursive")));
                }
                object.delete().await?;
                terminal.done(format_args!("deleted {url:?}"), json!({ "deleted": url }))
            }
            Command::Presign { url, expires, write } => {
                let access = if *write { Access::Write } else { Access::Read };
                let signed = open(url)?.presign(access, *expires).await?;
                terminal.data(&signed, json!({ "url": signed }))
            }
        }
    }
}

/// A bucket can have an object whose key ends with `/`. A file cannot have such a name.
async fn is_an_object(prefix: &Object) -> Result<bool> {
    match prefix.exists().await {
        Err(error) if error.kind() == cloudbridge::ErrorKind::InvalidInput => Ok(false),
        found => Ok(found?),
    }
}

fn record(object: &Object, info: Option<&ObjectInfo>) -> Value {
    json!({
        "url": object.url().to_string(),
        "key": object.url().key(),
        "size": info.map(|info| info.size),
        "etag": info.map(|info| &info.etag),
        "modified": info.and_then(|info| info.modified).map(timestamp),
    })
}

async fn stat(object: &Object, terminal: Terminal) -> Result<()> {
    let info = object.info().await?;
    let mut record = record(object, Some(&info));
    record["version"] = json!(info.version);
    for (name, value) in info.metadata.headers() {
        record[name.replace('-', "_")] = value.into();
    }
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let set = record.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let mut lines = Vec::from_iter(set.map(|(name, value)| format!("{name:20}{}", plain(value))));
    let user = &info.metadata.user;
    lines.extend(user.iter().map(|(name, value)| format!("{:20}{name}={value}", "metadata")));
    record["metadata"] = json!(user);
    terminal.data(Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n"), record)
}

async fn delete_below(prefix: &Object, terminal: Terminal) -> Result<()> {
    let url = prefix.url();
    // `logs` would also take `logs-to-keep`.
    if !url.is_prefix() {
        return Err(misuse("with --recursive, the URL must end with /"));
    }
    terminal.confirm(format_args!("delete every object below {url:?}")).await?;
    let bar = progress("deleting", None)?;
    let deletions = prefix.list().try_for_each_concurrent(PARALLEL_DELETES, async |entry| {
        entry.object.delete().await.inspect(|()| bar.inc(1))
    });
    let stopped = || format!("stopped after deleting {}", counted(bar.position(), "object"));
    deletions.await.with_context(stopped)?;
    let count = bar.position();
    bar.finish_and_clear();
    let record = json!({ "deleted": url.to_string(), "objects": count });
    terminal.done(format_args!("deleted {}", counted(count, "object")), record)
}
