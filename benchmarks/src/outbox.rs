//! The outbox relay, beside publishing the same envelopes directly.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use cloudbridge::postgres::PostgresConnection;
use cloudbridge::prelude::*;
use cloudbridge::sqlite::SqliteConnection;
use tokio::task::JoinSet;

use crate::queues::FAUXQS;
use crate::runner::{Bound, Runner, Subject, step};
use crate::sample::{Sample, measure};

/// As `testbed/servers.toml` declares it.
const POSTGRES: &str = "postgres://postgres@127.0.0.1:24610/postgres";
const BACKLOG: u64 = 50_000;
/// The relay's own defaults.
const BATCHES: [u64; 2] = [100, 1000];
const BATCHES_AT_ONCE: u64 = 8;

#[derive(BabelMessage, serde::Serialize)]
#[babel(urn = "urn:benchmark:ordered")]
struct Ordered {
    id: u64,
    note: String,
}

fn ordered(id: u64) -> Ordered {
    Ordered { id, note: "x".repeat(234) }
}

#[derive(Args)]
pub struct Step {
    action: Action,
    broker: String,
    store: String,
    folder: PathBuf,
    count: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    Fill,
    Direct,
    DirectLarge,
    Relay,
}

pub fn compare(runner: &Runner) -> Result<()> {
    let mut targets = Vec::new();
    for (broker, name) in [("aws", "SQS"), ("sqlite", "a SQLite queue")] {
        let [small, large] = ["direct", "direct-large"]
            .map(|action| move |count| run(&[action], broker, "sqlite", count));
        let [from_postgres, from_sqlite] = ["postgres", "sqlite"]
            .map(|store| move |count| run(&["fill", "relay"], broker, store, count));
        println!("\nTo {name}\n");
        let subject = |name, run| Subject { name, count: BACKLOG, run };
        let [small, large, postgres, sqlite] = runner.medians([
            subject("Published directly, 100 at a time", &small),
            subject("Published directly, 1,000 at a time", &large),
            subject("Relayed from PostgreSQL", &from_postgres),
            subject("Relayed from SQLite", &from_sqlite),
        ])?;
        let direct = small.rate.max(large.rate);
        for (store, relayed) in [("PostgreSQL", postgres), ("SQLite", sqlite)] {
            targets.push((format!("From {store} to {name}"), relayed.rate / direct));
        }
    }
    let targets = targets.iter().map(|(name, ratio)| (name.as_str(), *ratio, Bound::AtLeast(0.6)));
    runner.judge(&Vec::from_iter(targets))
}

/// The last action's sample.
fn run(actions: &[&str], broker: &str, store: &str, count: u64) -> Result<Sample> {
    let (folder, mut printed) = (tempfile::tempdir_in(".")?, Vec::new());
    for action in actions {
        let path = folder.path().to_string_lossy();
        printed = step(&["outbox-step", action, broker, store, &path, &count.to_string()])?;
    }
    Ok(serde_json::from_slice(&printed)?)
}

impl Step {
    pub async fn run(self) -> Result<()> {
        let Self { action, broker, store, folder, count } = self;
        let cloud = connect(&broker, &store, &folder).await?;
        let queue = cloud.queue("relayed");
        queue.create().await?;
        match action {
            Action::Fill => return fill(&cloud, count).await,
            Action::Direct => measure(count, publish(&queue, count, BATCHES[0])).await?,
            Action::DirectLarge => measure(count, publish(&queue, count, BATCHES[1])).await?,
            Action::Relay => measure(count, relay(&cloud, count)).await?,
        }
        ensure!(queue.stats().await?.total() == count, "not every message arrived exactly once");
        Ok(queue.delete().await?)
    }
}

async fn connect(broker: &str, store: &str, folder: &Path) -> Result<Cloud> {
    let builder = (Cloud::builder().set("cloud.provider", broker))
        .set("cloud.sqlite.path", folder.join("queues.db").display())
        .set("cloud.aws.endpoint", FAUXQS)
        .set("cloud.aws.credentials.accessKey", "test")
        .set("cloud.aws.credentials.secretKey", "test")
        .set("cloud.outbox.connection", "shop");
    let builder = match store {
        "postgres" => builder.set("cloud.connections.shop.postgres.url", POSTGRES),
        _ => builder.set("cloud.connections.shop.sqlite.path", folder.join("shop.db").display()),
    };
    Ok(builder.build().await?)
}

async fn fill(cloud: &Cloud, count: u64) -> Result<()> {
    let outbox = cloud.outbox();
    outbox.create_tables().await?;
    if let Ok(postgres) = cloud.connection::<PostgresConnection>(Some("shop")) {
        let mut tx = postgres.pool().begin().await?;
        for id in 0..count {
            outbox.write(&mut tx, "relayed", &ordered(id)).await?;
        }
        return Ok(tx.commit().await?);
    }
    let mut database = cloud.connection::<SqliteConnection>(Some("shop"))?.open_native()?;
    let tx = database.transaction()?;
    for id in 0..count {
        outbox.write(&tx, "relayed", &ordered(id)).await?;
    }
    Ok(tx.commit()?)
}

async fn publish(queue: &QueueClient, count: u64, size: u64) -> Result<()> {
    let sender = |lane| {
        let queue = queue.clone();
        async move {
            for first in (lane * size..count).step_by((size * BATCHES_AT_ONCE) as usize) {
                let batch = Vec::from_iter((first..count.min(first + size)).map(ordered));
                queue.publish_batch(&batch).await.into_iter().try_for_each(|it| it.map(drop))?;
            }
            Ok(())
        }
    };
    let senders: JoinSet<Result<()>> = (0..BATCHES_AT_ONCE).map(sender).collect();
    senders.join_all().await.into_iter().collect()
}

async fn relay(cloud: &Cloud, count: u64) -> Result<()> {
    let running = cloud.outbox().relay().start().await?;
    while running.totals().published < count {
        ensure!(running.totals().failed == 0 && running.problem().is_none(), "the relay failed");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(running.shutdown().await?)
}
