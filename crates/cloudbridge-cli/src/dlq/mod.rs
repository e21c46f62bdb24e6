//! `cloudbridge dlq`.

mod export;
mod filter;
mod import;
mod letter;

use std::path::PathBuf;
use std::sync::Once;
use std::time::SystemTime;

use anyhow::{Result, bail};
use clap::Subcommand;
use cloudbridge::queue::Stored;
use cloudbridge::{Cloud, ErrorKind, QueueClient};
use serde_json::json;

use self::export::Export;
pub(crate) use self::filter::Filter;
pub(crate) use self::letter::Letter;
use crate::messages::{Extent, Look, Pace, Taking, amount};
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
    /// Write a queue's dead letters as JSON Lines, and with --remove take them out of the queue
    Export(Export),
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
        | Self::Export(Export { queue, .. })
        | Self::Import { queue, .. }) = &self;
        let letters = Letters::of(cloud.queue(queue)).await?;
        let name = letters.source.name();
        if !letters.exist && !matches!(self, Self::Import { .. }) {
            tracing::warn!(
                "{name:?} has no dead-letter queue yet; if you expected one, name the queue on which \
                 the messages failed, as `queue stats` does"
            );
        }
        let none = format!("{name:?} has no dead letters");
        match self {
            Self::List { max, filter, .. } => {
                let show = move |stored: &Stored| {
                    let letter = Letter::of(stored);
                    terminal.data_line(&letter, || letter.record())
                };
                letters
                    .look(filter, max, false, show, move |lines| terminal.write(lines))
                    .await
                    .map(drop)
            }
            Self::Export(export) => export.run(&letters, terminal).await,
            Self::Import { file, .. } => import::run(&file, &letters, terminal).await,

            Self::Redrive { pace: Pace { dry_run: true, .. }, .. } if !letters.exist => {
                terminal.data(none, json!({ "would_move": 0 }))
            }
            Self::Redrive { .. } if !letters.exist => {
                terminal.done(none, json!({ "moved": 0, "left": 0 }))
            }
            Self::Redrive { to, via_topic, replay_bypass, pace, filter, .. } => {
                let transfer = match to {
                    Some(other) => letters.source.redrive_to(&cloud.queue(other)).await?,
                    None if via_topic => letters.source.redrive_via_topic().await?,
                    None => letters.source.redrive().await?,
                };
                let transfer = if replay_bypass { transfer.replay_bypass() } else { transfer };
                let (transfer, extent) = match filter.is_empty() {
                    true => (transfer, Extent::All),
                    false => (transfer.only(filter.matcher(SystemTime::now())), Extent::Some),
                };
                Taking::new(&letters.queue, extent, terminal)?.run(transfer, &pace).await
            }

            Self::Purge { pace: Pace { dry_run: true, .. }, .. } if !letters.exist => {
                terminal.data(none, json!({ "would_remove": 0 }))
            }
            Self::Purge { .. } if !letters.exist => {
                terminal.done(none, json!({ "removed": 0, "left": 0 }))
            }
            Self::Purge { pace, filter, .. } => letters.purge(filter, pace, terminal).await,
        }
    }
}

/// A queue's dead letters.
struct Letters {
    /// The queue on which they failed.
    source: QueueClient,
    queue: QueueClient,
    /// A queue that has had no listener may have no dead-letter queue yet.
    exist: bool,
}

impl Letters {
    async fn of(source: QueueClient) -> Result<Self> {
        let queue = match source.dead_letters().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{error:#}; check the name, or run `queue create` if it has been deleted")
            }
            found => found?,
        };
        Ok(Self { exist: queue.exists().await?, source, queue })
    }

    /// Also shows the dead letters of other queues that are kept here.
    async fn look(
        &self,
        filter: Filter,
        max: Option<usize>,
        is_strict: bool,
        line: impl Fn(&Stored) -> String + Send + 'static,
        write: impl FnMut(&[u8]) -> Result<()> + Send + 'static,
    ) -> Result<u64> {
        if !self.exist {
            return Ok(0);
        }
        let filter = (!filter.is_empty()).then(|| Box::new(filter.matcher(SystemTime::now())) as _);
        let max = max.unwrap_or(usize::MAX);
        Look { queue: &self.queue, filter, max, is_strict }.for_each(line, write).await
    }

    /// What a command may remove: never the dead letters of another queue.
    async fn own_matching(
        &self,
        filter: Filter,
        now: SystemTime,
    ) -> Result<impl Fn(&Stored) -> bool + Send + Sync + use<>> {
        let (own, matches) = (self.source.dead_letter_filter().await?, filter.matcher(now));
        let (name, warning) = (self.source.name().to_owned(), Once::new());
        Ok(move |stored: &Stored| {
            let is_own = || own.as_ref().is_none_or(|is_own| is_own(stored));
            let warn = || {
                tracing::warn!(
                    "the dead letters of other queues are kept with those of {name:?}; see `dlq list`"
                );
            };
            match matches(stored) {
                true if is_own() => return true,
                true => warning.call_once(warn),
                false => {}
            }
            false
        })
    }

    async fn purge(&self, filter: Filter, mut pace: Pace, terminal: Terminal) -> Result<()> {
        let (taking, now) =
            (Taking::new(&self.queue, Extent::Removal, terminal)?, SystemTime::now());
        let chosen = async || {
            anyhow::Ok(self.queue.discard().only(self.own_matching(filter.clone(), now).await?))
        };
        if !pace.dry_run && !terminal.yes {
            let found = taking.count(chosen().await?, &pace).await?;
            let (amount, name) = (amount(&found, "dead letter"), self.source.name());
            taking.confirm(format!("remove {amount} of {name:?}{}", filter.times(now))).await?;
            // More may have come while the question was open.
            pace.max = if found.may_be_more { pace.max } else { Some(found.count) };
        }
        taking.run(chosen().await?, &pace).await
    }
}
