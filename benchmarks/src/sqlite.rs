//! SQLite: the engine beside a hand-batched loop. Both use WAL and `synchronous = FULL`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use cloudbridge::prelude::*;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use rusqlite::{Connection, TransactionBehavior};

use crate::engine;
use crate::runner::{Bound, Runner, Subject, step};
use crate::sample::{Sample, measure};
use crate::workload::{self, Order};

const CLAIM: i64 = 256;

#[derive(Subcommand)]
pub enum Step {
    FillLoop(Backlog),
    Loop(Backlog),
    FillEngine(Backlog),
    Engine(Backlog),
    TunedEngine(Backlog),
    MeteredEngine(Backlog),
}

#[derive(Args)]
pub struct Backlog {
    file: PathBuf,
    count: u64,
}

pub fn compare(runner: &Runner) -> Result<()> {
    let by_hand = |count| fill_and_drain("fill-loop", "loop", count);
    let usual = |count| fill_and_drain("fill-engine", "engine", count);
    let tuned = |count| fill_and_drain("fill-engine", "tuned-engine", count);
    let metered = |count| fill_and_drain("fill-engine", "metered-engine", count);
    let [by_hand, usual, tuned, _, deep] = runner.medians([
        Subject { name: "Hand-batched loop", count: 100_000, run: &by_hand },
        Subject { name: "CloudBridge", count: 100_000, run: &usual },
        Subject { name: "CloudBridge, `queueCapacity: 1000`", count: 100_000, run: &tuned },
        Subject { name: "CloudBridge, with metrics", count: 100_000, run: &metered },
        Subject { name: "CloudBridge, a backlog of a million", count: 1_000_000, run: &usual },
    ])?;
    runner.judge(&[
        ("Default settings, of the loop", usual.rate / by_hand.rate, Bound::AtLeast(0.5)),
        ("Tuned, of the loop", tuned.rate / by_hand.rate, Bound::AtLeast(0.5)),
        ("A million, of the rate at 100,000", deep.rate / usual.rate, Bound::AtLeast(0.8)),
        ("A million, peak MB", deep.peak_megabytes, Bound::AtMost(64.0)),
    ])
}

fn fill_and_drain(fill: &str, drain: &str, count: u64) -> Result<Sample> {
    // Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    let folder = tempfile::tempdir_in(".")?;
    let (file, count) = (folder.path().join("q.db").display().to_string(), count.to_string());
    step(&["sqlite-step", fill, &file, &count])?;
    Ok(serde_json::from_slice(&step(&["sqlite-step", drain, &file, &count])?)?)
}

impl Step {
    pub async fn run(self) -> Result<()> {
        let exporter = opentelemetry_prometheus::exporter().build()?;
        let meters = SdkMeterProvider::builder().with_reader(exporter).build();
        let builder = match self {
            Self::MeteredEngine(_) => Cloud::builder().meter_provider(&meters),
            _ => Cloud::builder(),
        };
        let cloud = |file: &Path| builder.set("cloud.sqlite.path", file.display()).build();
        let (Backlog { file, count }, options) = match self {
            Self::FillLoop(Backlog { file, count }) => return fill_by_hand(&file, count),
            Self::Loop(Backlog { file, count }) => {
                return measure(count, async { drain_by_hand(&file, count) }).await;
            }
            Self::FillEngine(Backlog { file, count }) => {
                engine::fill(&cloud(&file).await?.queue("q"), count).await?;
                // The loop starts with an empty log too.
                return Ok(open(&file)?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?);
            }
            Self::Engine(backlog) | Self::MeteredEngine(backlog) => {
                (backlog, ListenerOptions::new())
            }
            Self::TunedEngine(backlog) => (backlog, ListenerOptions::new().queue_capacity(1000)),
        };
        measure(count, engine::drain(&cloud(&file).await?, "q", count, options)).await
    }
}

fn open(file: &Path) -> Result<Connection> {
    let connection = Connection::open(file)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    Ok(connection)
}

fn fill_by_hand(file: &Path, count: u64) -> Result<()> {
    let connection = open(file)?;
    connection.execute_batch(
        "CREATE TABLE jobs (id INTEGER PRIMARY KEY, queue TEXT, visible_at INTEGER, body TEXT);
         CREATE INDEX due ON jobs (queue, visible_at);
         BEGIN",
    )?;
    let mut insert = connection.prepare("INSERT INTO jobs VALUES (NULL, 'q', 0, ?1)")?;
    (0..count).try_for_each(|id| insert.execute([workload::body(id)]).map(drop))?;
    Ok(connection.execute_batch("COMMIT")?)
}

/// Each transaction deletes the last batch and leases the next. Bodies are decoded inline.
fn drain_by_hand(file: &Path, count: u64) -> Result<()> {
    let (mut connection, mut leased, mut sum) = (open(file)?, Vec::<i64>::new(), 0);
    loop {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut delete = transaction.prepare_cached("DELETE FROM jobs WHERE id = ?1")?;
        leased.drain(..).try_for_each(|id| delete.execute([id]).map(drop))?;
        let mut claim = transaction.prepare_cached(
            "UPDATE jobs SET visible_at = 30000 WHERE id IN (SELECT id FROM jobs
             WHERE queue = 'q' AND visible_at <= 0 ORDER BY visible_at LIMIT ?1) RETURNING id, body",
        )?;
        let rows = claim.query_map([CLAIM], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let batch: Vec<(i64, String)> = rows.collect::<Result<_, _>>()?;
        drop((delete, claim));
        transaction.commit()?;

        if batch.is_empty() {
            return workload::check(sum, count);
        }
        for (id, body) in batch {
            sum += serde_json::from_str::<Order>(&body)?.id;
            leased.push(id);
        }
    }
}
