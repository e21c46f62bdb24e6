//! `cloudbridge stream`.

mod put;
pub(crate) mod status;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use cloudbridge::stream::CreateOptions;
use cloudbridge::{CloudBuilder, StreamClient};
use serde_json::json;

use crate::listen::ListenToStream;
use crate::terminal::{Terminal, counted, printable};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the names of all streams
    List,
    /// Create a stream
    Create {
        stream: String,
        /// [default: from the configuration, or 1]
        #[arg(long, value_name = "N")]
        shards: Option<NonZeroU32>,
        /// How long records are kept [default: from the configuration, or 24h]
        #[arg(long, value_name = "TIME", value_parser = crate::duration)]
        retention: Option<Duration>,
    },
    /// Put a record, or one for each line of a file
    Put(put::Put),
    /// Print a stream's records, or run a command for each
    Listen(ListenToStream),
    /// Show each shard's owner, checkpoint and lag
    Status {
        stream: String,
        /// [default: all groups that have read it]
        #[arg(long, short)]
        group: Option<String>,
    },
    /// Close a shard, and give its keys to two new ones
    Split { stream: String, shard: String },
    /// Close two shards whose keys adjoin, and give those to a new one
    Merge { stream: String, shard: String, neighbour: String },
    /// Delete a stream and its records
    Delete { stream: String },
}

impl Command {
    pub(crate) async fn run(self, builder: CloudBuilder, terminal: Terminal) -> Result<()> {
        let cloud = builder.clone().build();
        match self {
            Self::List => {
                let show = |name: &String| terminal.data(printable(name), json!({ "name": name }));
                cloud.await?.stream_names().await?.iter().try_for_each(show)
            }
            Self::Create { stream: name, shards, retention } => {
                let (stream, mut options) = (cloud.await?.stream(&name), CreateOptions::new());
                options = shards.iter().map(|n| n.get()).fold(options, CreateOptions::shards);
                stream
                    .create_with(retention.into_iter().fold(options, CreateOptions::retention))
                    .await?;
                let open = stream.shards().await?.iter().filter(|it| it.end.is_none()).count();
                if shards.is_some_and(|wanted| wanted.get() as usize != open) {
                    tracing::warn!("{name:?} existed with other shards; use `split` or `merge`");
                }
                terminal.done(
                    format_args!("{name:?} is ready, with {}", counted(open as u64, "shard")),
                    json!({ "created": name, "shards": open }),
                )
            }
            Self::Put(put) => put.run(&cloud.await?, terminal).await,
            Self::Listen(listen) => listen.run(builder, terminal).await,
            Self::Status { stream, group } => {
                status::show(&cloud.await?.stream(stream), group, terminal).await
            }
            Self::Split { stream, shard } => {
                let stream = cloud.await?.stream(stream);
                stream.split(&shard).await?;
                show_children(&stream, &shard, terminal).await
            }
            Self::Merge { stream, shard, neighbour } => {
                let stream = cloud.await?.stream(stream);
                stream.merge(&shard, &neighbour).await?;
                show_children(&stream, &shard, terminal).await
            }
            Self::Delete { stream: name } => {
                let stream = cloud.await?.stream(&name);
                stream.shards().await?;
                terminal.confirm(format_args!("delete {name:?} and its records")).await?;
                stream.delete().await?;
                terminal.done(format_args!("deleted {name:?}"), json!({ "deleted": name }))
            }
        }
    }
}

async fn show_children(stream: &StreamClient, parent: &str, terminal: Terminal) -> Result<()> {
    let shards = stream.shards().await?;
    let mut children = shards.iter().filter(|shard| shard.parents.iter().any(|id| id == parent));
    children.try_for_each(|child| {
        terminal.data(printable(&child.id), json!({ "shard": child.id, "parents": child.parents }))
    })
}
