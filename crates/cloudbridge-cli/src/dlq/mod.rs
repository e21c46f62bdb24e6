//! `cloudbridge dlq`.

mod archive;
mod filter;
mod letter;

use std::future::ready;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, bail};
use clap::Subcommand;
use cloudbridge::queue::Stored;
use cloudbridge::{Cloud, ErrorKind, QueueClient};
use futures_util::stream::{BoxStream, empty};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

pub(crate) use self::filter::Filter;
pub(crate) use self::letter::Letter;
use crate::messages::{self, Extent, Pace};
use crate::terminal::Terminal;

/// Each takes the queue on which the messages failed, not its dead-letter queue.
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show a queue's dead letters, and why each failed
    List {
        queue: String,
        /// The most to show
        #[arg(long, value_name = "N")]
        max: Option<usize>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Send a queue's dead letters back to it, with fresh attempts
    Redrive {
        queue: String,
        /// Send them to this queue instead
        #[arg(long, value_name = "QUEUE")]
        to: Option<String>,
        /// Send them through a subscription's topic, marked so that other CloudBridge listeners
        /// skip them
        #[arg(long, conflicts_with = "to")]
        via_topic: bool,
        /// Set bq-replay-bypass, which asks handlers to skip effects outside their service
        #[arg(long)]
        replay_bypass: bool,
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        filter: Filter,
    },
    /// Remove a queue's dead letters
    Purge {
        queue: String,
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        filter: Filter,
    },
    /// Write a queue's dead letters as JSON Lines, and leave them where they are
    Export {
        queue: String,
        /// A file that does not exist yet [default: standard output]
        #[arg(long, short)]
        file: Option<PathBuf>,
        /// Write what can be read, where the provider cannot show all or a large body is missing
        #[arg(long)]
        partial: bool,
        /// The most to write
        #[arg(long, value_name = "N")]
        max: Option<usize>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Add the lines of an export to a queue's dead letters
    Import {
        queue: String,
        /// The export, or - for standard input
        #[arg(long, short)]
        file: PathBuf,
    },
}

impl Command {
    pub(crate) async fn run(self, cloud: &Cloud, terminal: Terminal) -> Result<()> {
        let (Self::List { queue, .. }
        | Self::Redrive { queue, .. }
        | Self::Purge { queue, .. }
        | Self::Export { queue, .. }
        | Self::Import { queue, .. }) = &self;
        let queue = cloud.queue(queue);
        let letters = match queue.dead_letters().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{error:#}; check the name, or run `queue create` if it has been deleted")
            }
            found => found?,
        };
        // A queue that has had no listener may have no dead-letter queue yet.
        let exists = letters.exists().await?;
        if !exists && !matches!(self, Self::Import { .. }) {
            tracing::warn!(
                "{:?} has no dead-letter queue yet; if you expected one, name the queue on which the \
                 messages failed, as `queue stats` does",
                queue.name()
            );
        }
        let none = format!("{:?} has no dead letters", queue.name());
        match self {
            Self::List { max, filter, .. } => {
                let found = find(exists.then_some(&letters), filter, max, true).await?;
                let show = |stored: Stored| {
                    let letter = Letter::of(&stored);
                    ready(terminal.data(&letter, letter.record()))
                };
                found.try_for_each(show).await
            }
            Self::Export { file, partial, max, filter, .. } => {
                let found = find(exists.then_some(&letters), filter, max, partial).await?;
                archive::export(found, file.filter(|path| path != "-"), terminal).await
            }
            Self::Import { file, .. } => archive::import(&file, &letters, terminal).await,

            Self::Redrive { pace: Pace { dry_run: true, .. }, .. } if !exists => {
                terminal.data(none, json!({ "would_move": 0 }))
            }
            Self::Redrive { .. } if !exists => {
                terminal.done(none, json!({ "moved": 0, "left": 0 }))
            }
            Self::Redrive { to, via_topic, replay_bypass, pace, filter, .. } => {
                let transfer = match to {
                    Some(other) => queue.redrive_to(&cloud.queue(other)).await?,
                    None if via_topic => queue.redrive_via_topic().await?,
                    None => queue.redrive().await?,
                };
                let transfer = if replay_bypass { transfer.replay_bypass() } else { transfer };
                let (transfer, extent) = match filter.is_empty() {
                    true => (transfer, Extent::All),
                    false => (transfer.only(filter.matcher(SystemTime::now())), Extent::Some),
                };
                pace.run(transfer, &letters, extent, terminal).await
            }

            Self::Purge { pace: Pace { dry_run: true, .. }, .. } if !exists => {
                terminal.data(none, json!({ "would_remove": 0 }))
            }
            Self::Purge { .. } if !exists => {
                terminal.done(none, json!({ "removed": 0, "left": 0 }))
            }
            Self::Purge { pace, filter, .. } => {
                let own = queue.dead_letter_filter().await?;
                let is_all = filter.is_empty() && own.is_none();
                if is_all && !pace.is_limited() && !pace.dry_run {
                    return messages::purge(&letters, terminal).await;
                }
                if !pace.dry_run {
                    let name = queue.name();
                    terminal
                        .confirm(format_args!("remove the chosen dead letters of {name:?}"))
                        .await?;
                }
                let matches = filter.matcher(SystemTime::now());
                let chosen = move |it: &Stored| own.iter().all(|is_own| is_own(it)) && matches(it);
                let transfer =
                    if is_all { letters.discard() } else { letters.discard().only(chosen) };
                pace.run(transfer, &letters, Extent::Removal, terminal).await
            }
        }
    }
}

type Found<'a> = BoxStream<'a, Result<Stored>>;

async fn find(
    letters: Option<&QueueClient>,
    filter: Filter,
    max: Option<usize>,
    may_be_partial: bool,
) -> Result<Found<'_>> {
    let Some(letters) = letters else { return Ok(empty().boxed()) };
    messages::warn_if_costly(letters).await?;
    let max = max.unwrap_or(usize::MAX);
    let most = if filter.is_empty() { max } else { usize::MAX };
    let all: Found<'_> = match may_be_partial {
        true => letters.peek(most).err_into().boxed(),
        false => letters.peek_strictly(most).map_err(with_advice).boxed(),
    };
    let matches = filter.matcher(SystemTime::now());
    Ok(all.try_filter(move |stored| ready(matches(stored))).take(max).boxed())
}

fn with_advice(error: cloudbridge::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Unsupported | ErrorKind::InvalidData => {
            anyhow::anyhow!("{error:#}; --partial exports what can be read")
        }
        _ => error.into(),
    }
}
