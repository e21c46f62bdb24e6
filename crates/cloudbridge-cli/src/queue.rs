//! `cloudbridge queue`.

use std::collections::HashSet;

use anyhow::Result;
use clap::Subcommand;
use cloudbridge::queue::Stored;
use cloudbridge::setup::{Resource, ResourceKind};
use cloudbridge::{Cloud, CloudBuilder, QueueClient};
use serde_json::json;

use crate::messages::{self, Extent, Look, Taking};
use crate::misuse;
use crate::terminal::{Terminal, counted, printable};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the names of all queues
    List,
    /// Create a queue and its dead-letter queue, or all that the configuration names
    Create {
        #[arg(required_unless_present = "all")]
        queue: Option<String>,
        /// Every entry of cloud.queues and cloud.streams, with their dead-letter queues
        #[arg(long, conflicts_with_all = ["queue", "ordered"])]
        all: bool,
        /// Show what is missing, and create nothing
        #[arg(long)]
        dry_run: bool,
        /// Keep each group in order, as a name that ends in .fifo does
        #[arg(long)]
        ordered: bool,
    },
    /// Delete a queue and its messages; its dead letters stay
    Delete { queue: String },
    /// Count messages
    Stats {
        /// [default: those of `queue list`]
        #[arg(value_name = "QUEUE")]
        queues: Vec<String>,
    },
    /// Show the oldest messages, and leave them in the queue
    Peek {
        queue: String,
        /// The most to show
        #[arg(long, value_name = "N", default_value_t = 10)]
        max: usize,
    },
    /// Remove all messages
    Purge { queue: String },
    /// Move the messages that are ready to another queue, on any provider
    Move {
        from: String,
        to: String,
        #[command(flatten)]
        pace: messages::Pace,
    },
}

impl Command {
    fn configure(&self, builder: CloudBuilder) -> CloudBuilder {
        match self {
            Self::Create { queue: Some(queue), ordered: true, .. } => {
                builder.set(format!("cloud.queues.[{queue}].ordered"), true)
            }
            _ => builder,
        }
    }

    pub(crate) async fn run(self, builder: CloudBuilder, terminal: Terminal) -> Result<()> {
        let cloud = &self.configure(builder).build().await?;
        match self {
            Self::List => {
                let names = cloud.queue_names().await?;
                names
                    .iter()
                    .try_for_each(|name| terminal.data(printable(name), json!({ "name": name })))
            }
            Self::Create { queue: None, dry_run, .. } => {
                provision(&cloud.resources().await?, dry_run, terminal).await
            }
            Self::Create { queue: Some(queue), dry_run: true, .. } => {
                provision(&cloud.queue(queue).resources().await?, true, terminal).await
            }
            Self::Create { queue: Some(queue), .. } => {
                cloud.queue(&queue).create().await?;
                terminal.done(format_args!("{queue:?} is ready"), json!({ "created": queue }))
            }
            Self::Delete { queue: name } => {
                let queue = cloud.queue(&name);
                let count = queue.stats().await?.known_total();
                let messages = count.map_or("messages".to_owned(), |n| counted(n, "message"));
                terminal.confirm(format_args!("delete {name:?} and its {messages}")).await?;
                queue.delete().await?;
                terminal.done(format_args!("deleted {name:?}"), json!({ "deleted": name }))
            }
            Self::Stats { queues } if queues.is_empty() => {
                let mut names = Vec::new();
                for queue in configured_and(cloud, &cloud.queue_names().await?).await {
                    if !is_configured(&queue, cloud) || queue.exists().await? {
                        names.push(queue.name().to_owned());
                    }
                }
                names.sort();
                stats(cloud, &names, terminal).await
            }
            Self::Stats { queues } => stats(cloud, &queues, terminal).await,
            Self::Peek { queue, max } => {
                let show = move |stored: &Stored| {
                    let mut record = messages::record(&stored.id, &stored.message, stored.sent_at);
                    record["deliveries"] = stored.deliveries.into();
                    let body = messages::preview(&stored.message);
                    terminal.data_line(format_args!("{}\t{body}", printable(&stored.id)), || record)
                };
                let look = Look { queue: &cloud.queue(queue), filter: None, max, is_strict: false };
                look.for_each(show, move |lines| terminal.write(lines)).await.map(drop)
            }
            Self::Purge { queue } => messages::purge(&cloud.queue(queue), terminal).await,
            Self::Move { from, to, pace } => {
                let from = cloud.queue(from);
                let transfer = from.move_to(&cloud.queue(to));
                Taking::new(&from, Extent::All, terminal)?.run(transfer, &pace).await
            }
        }
    }
}

/// The queues of `cloud.queues`, then the rest of `listed`. Only under its logical name does a
/// queue have its settings, and so its dead letters.
pub(crate) async fn configured_and(cloud: &Cloud, listed: &[String]) -> Vec<QueueClient> {
    let mut all = Vec::from_iter(cloud.config().queue_names().map(|name| cloud.queue(name)));
    let known = all.iter().flat_map(|queue| [queue.name(), queue.destination()]);
    let mut known: HashSet<_> = known.map(str::to_owned).collect();
    for queue in &all {
        // A failure shows when the queue is counted.
        known.extend(queue.listed_name().await.ok());
    }
    all.extend(listed.iter().filter(|name| !known.contains(*name)).map(|name| cloud.queue(name)));
    all
}

pub(crate) fn is_configured(queue: &QueueClient, cloud: &Cloud) -> bool {
    cloud.config().queue_names().any(|name| name == queue.name())
}

async fn stats(cloud: &Cloud, names: &[String], terminal: Terminal) -> Result<()> {
    let width = names.iter().map(|name| name.chars().count()).fold(5, usize::max).min(80);
    let row = |name: &str, counts: [&str; 4]| {
        format!("{name:width$}{}", counts.map(|count| format!("{count:>11}")).concat())
    };
    for (position, name) in names.iter().enumerate() {
        let stats = cloud.queue(name).stats().await?;
        if position == 0 && !terminal.json {
            terminal.line(row("queue", ["ready", "in flight", "delayed", "dead"]))?;
        }
        let counts = [stats.ready, stats.in_flight, stats.delayed, stats.dead];
        let shown = counts.map(|count| count.map_or("?".to_owned(), |count| count.to_string()));
        let [ready, in_flight, delayed, dead] = counts;
        terminal.data(
            row(&printable(name), shown.each_ref().map(String::as_str)),
            json!({
                "queue": name,
                "ready": ready,
                "in_flight": in_flight,
                "delayed": delayed,
                "dead": dead,
            }),
        )?;
    }
    Ok(())
}

async fn provision(resources: &[Resource], dry_run: bool, terminal: Terminal) -> Result<()> {
    if resources.is_empty() {
        return Err(misuse("the configuration has nothing under cloud.queues or cloud.streams"));
    }
    for resource in resources {
        let state = match (resource.exists(), dry_run) {
            (true, _) => "exists",
            (false, true) => "would create",
            (false, false) => resource.create().await.map(|()| "created")?,
        };
        let kind = match resource.kind() {
            ResourceKind::DeadLetterQueue => "dead-letter queue",
            ResourceKind::Stream => "stream",
            _ => "queue",
        };
        let record = json!({ "name": resource.name(), "kind": kind, "state": state });
        terminal.data(format_args!("{state:14}{resource}"), record)?;
    }
    Ok(())
}
