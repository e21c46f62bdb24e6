//! The processes under test. They use only the public API.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use chaos_checker::workload::{self, BATCH, JUNK, MAX_ATTEMPTS, PRODUCERS, SHELVED};
use clap::{Args, Subcommand};
use cloudbridge::listener::{Listeners, shutdown_signal};
use cloudbridge::prelude::*;
use tokio::time::sleep;

use crate::disk;
use crate::journal::{Journal, now_ms};

/// The exit code of a listener that could not start, as it may while the broker is away.
pub(crate) const NOT_STARTED: i32 = 3;
/// The operator moves messages from the first to the last.
const QUEUES: [&str; 3] = ["plain", "grouped", "side"];
const SHELF: &str = "shelf";

#[derive(Args)]
pub(crate) struct Worker {
    /// It has the journal, and NAME.yaml
    folder: PathBuf,
    name: String,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    Create,
    /// Sends every other batch from `first`, each `each_us` after the one before it in the run
    Produce {
        first: u64,
        messages: u64,
        began_ms: u64,
        each_us: u64,
    },
    Consume,
    /// Empties the dead-letter queues and the shelf
    Mourn,
    Fill {
        disk: PathBuf,
    },
    Free {
        disk: PathBuf,
    },
}

#[derive(Clone)]
struct Pen(Arc<(Journal, String)>);

impl Pen {
    fn note(&self, event: &str, numbers: &[u64]) -> Result<()> {
        let numbers = String::from_iter(numbers.iter().map(|number| format!(" {number}")));
        Ok(self.0.0.note(&self.0.1, format_args!("{event}{numbers}"))?)
    }
}

impl Worker {
    pub(crate) async fn run(self) -> Result<()> {
        tracing_subscriber::fmt().with_env_filter("warn").with_ansi(false).init();
        let cloud = Cloud::builder().config_file(self.folder.join(format!("{}.yaml", self.name)));
        let (cloud, pen) =
            (cloud.build().await?, Pen(Arc::new((Journal::open(&self.folder)?, self.name))));
        let work = async {
            match self.role {
                Role::Create => create(&cloud).await,
                Role::Produce { first, messages, began_ms, each_us } => {
                    let due = |first: u64| began_ms + first / BATCH * each_us / 1000;
                    for at in (first..messages).step_by((BATCH * PRODUCERS) as usize) {
                        sleep(Duration::from_millis(due(at).saturating_sub(now_ms()))).await;
                        let numbers = Vec::from_iter(at..messages.min(at + BATCH));
                        send(&cloud, &pen, numbers, at == first).await?;
                    }
                    Ok(())
                }
                Role::Consume => {
                    let options = ListenerOptions::new().concurrency(32).max_attempts(MAX_ATTEMPTS);
                    let listen = |all: Listeners, queue| all.listen(queue, options.clone(), handle);
                    serve(QUEUES.into_iter().fold(cloud.listeners().state(pen.clone()), listen))
                        .await
                }
                Role::Mourn => mourn(&cloud, &pen).await,
                Role::Fill { disk } => disk::fill(&disk),
                Role::Free { disk } => disk::free(&disk),
            }
        };
        tokio::select! {
            ended = work => ended,
            failed = report_vitals(&pen) => failed,
        }
    }
}

async fn create(cloud: &Cloud) -> Result<()> {
    for queue in QUEUES.into_iter().chain([SHELF]) {
        cloud.queue(queue).create().await?;
    }
    let shelf = cloud.queue(SHELF).dead_letters().await?;
    let sent = shelf.send_batch((0..SHELVED).map(workload::body)).await;
    Ok(sent.into_iter().try_for_each(|sent| sent.map(drop))?)
}

/// Goes on until all are confirmed. A process's first batch may have been its predecessor's last.
async fn send(cloud: &Cloud, pen: &Pen, mut numbers: Vec<u64>, mut is_repeat: bool) -> Result<()> {
    let has_groups: bool = cloud.config().get("cloud.queues.grouped.ordered")?;
    let send_to = async |queue: &str, numbers: Vec<u64>| {
        let message = |number: &u64| {
            let group = workload::group(*number).filter(|_| has_groups).map(|it| it.to_string());
            group.into_iter().fold(Message::new(workload::body(*number)), Message::with_group)
        };
        let sent = cloud.queue(queue).send_batch(Vec::from_iter(numbers.iter().map(message))).await;
        if let Some(error) = sent.iter().find_map(|sent| sent.as_ref().err()) {
            println!("{error:#}");
        }
        Vec::from_iter(numbers.into_iter().zip(sent).filter(|(_, it)| it.is_ok()).map(|(it, _)| it))
    };
    while !numbers.is_empty() {
        if is_repeat {
            pen.note("resending", &numbers)?;
        }
        let (grouped, plain) = numbers.iter().partition(|it| workload::group(**it).is_some());
        let confirmed = tokio::join!(send_to("plain", plain), send_to("grouped", grouped));
        let confirmed = [confirmed.0, confirmed.1].concat();
        pen.note("confirmed", &confirmed)?;
        numbers.retain(|number| !confirmed.contains(number));
        if !numbers.is_empty() {
            is_repeat = true;
            sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(())
}

pub(crate) fn number_in(body: &[u8]) -> Result<u64> {
    let digits = body.split(|byte| *byte == b' ').next().unwrap_or_default();
    Ok(str::from_utf8(digits)?.parse()?)
}

async fn handle(body: Bytes, delivery: Delivery, State(pen): State<Pen>) -> Result<()> {
    let (number, attempt) = (number_in(&body)?, delivery.attempt());
    if attempt > 1 {
        pen.note("retried", &[number, attempt.into()])?;
    }
    sleep(Duration::from_millis(number % 23)).await;
    let error = match number {
        _ if workload::is_junk(number) => JUNK,
        _ if workload::is_doomed(number) => "it always fails",
        _ if workload::fails_once(number) && attempt == 1 => "it fails once",
        _ => return pen.note("handled", &[number, workload::digest(&body)]),
    };
    pen.note("failed", &[number])?;
    bail!(error)
}

async fn mourn(cloud: &Cloud, pen: &Pen) -> Result<()> {
    let mut listeners = cloud.listeners();
    for queue in QUEUES.into_iter().chain([SHELF]) {
        let (pen, event) = (pen.clone(), if queue == SHELF { "shelved" } else { "dead" });
        let record = move |body: Bytes| {
            let numbers = [number_in(&body).unwrap_or(u64::MAX), workload::digest(&body)];
            std::future::ready(pen.note(event, &numbers))
        };
        let letters = cloud.queue(queue).dead_letters().await.unwrap_or_else(|e| give_up(&e));
        let options = ListenerOptions::new().concurrency(8).acknowledgement_mode(AckMode::Always);
        // On some brokers each look has counted as a delivery.
        listeners = listeners.listen(letters.name(), options.max_deliveries(10_000), record);
    }
    serve(listeners).await
}

async fn serve(listeners: Listeners) -> Result<()> {
    let stop = shutdown_signal()?;
    let running = listeners.start().await.unwrap_or_else(|error| give_up(&error));
    stop.await;
    Ok(running.shutdown().await?)
}

fn give_up(error: &cloudbridge::Error) -> ! {
    println!("{error:#}");
    std::process::exit(NOT_STARTED)
}

async fn report_vitals(pen: &Pen) -> Result<()> {
    loop {
        sleep(Duration::from_secs(1)).await;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let memory = memory.context("no RssAnon")?.trim_end_matches("kB").trim().parse()?;
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64;
        pen.note("vitals", &[memory, tasks, std::fs::read_dir("/proc/self/fd")?.count() as u64])?;
    }
}
