//! An operator who works beside the listeners with the real command, and is interrupted at random.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use chaos_checker::workload::{self, JUNK};
use cloudbridge::CancellationToken;
use rustix::process::Signal;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::crew::{Stage, signal};
use crate::journal::Journal;
use crate::worker::number_in;

const NAME: &str = "operator";
/// Far longer than any of these commands needs to give back what it holds.
const STOPPING: Duration = Duration::from_secs(60);

/// `QUEUE` stands for a queue that is listened to, and `FILE` for a new file.
const LOOKS: [&str; 8] = [
    "queue peek QUEUE --max 20",
    "queue stats QUEUE",
    "dlq list QUEUE",
    "dlq export QUEUE --file FILE --partial",
    "dlq list shelf",
    "dlq list shelf --max 7",
    "dlq export shelf --file FILE --partial",
    "dlq redrive shelf --dry-run",
];
const TAKINGS: [&str; 4] = [
    "dlq export QUEUE --file FILE --remove --error always --max 30",
    "dlq redrive QUEUE --error always --max 10",
    "dlq purge QUEUE --error JUNK",
    "queue move plain side --max 50",
];

/// How many commands have ended in which way.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) succeeded: u32,
    /// With exit code 1: the broker was away, or a part was reported as a part.
    pub(crate) fell_short: u32,
    pub(crate) interrupted: u32,
    /// By command: how often it ran to its own end, and whether it has ever worked.
    outcomes: BTreeMap<&'static str, (u32, bool)>,
}

impl Tally {
    /// A command that has never worked, in more tries than faults could explain.
    pub(crate) fn broken(&self) -> Option<&str> {
        let is_broken = |(_, (tries, worked)): &(_, &(u32, bool))| *tries >= 6 && !worked;
        self.outcomes.iter().find(is_broken).map(|(line, _)| *line)
    }
}

pub(crate) struct Operator {
    stage: Arc<Stage>,
    program: PathBuf,
    journal: Journal,
    random: fastrand::Rng,
    tally: Tally,
}

impl Operator {
    pub(crate) fn new(stage: Arc<Stage>, seed: u64) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("cloudbridge");
        ensure!(program.exists(), "build the command first: cargo build -p cloudbridge-cli");
        let (journal, random) = (Journal::open(&stage.folder)?, fastrand::Rng::with_seed(seed));
        Ok(Self { stage, program, journal, random, tally: Tally::default() })
    }

    /// Goes through all commands in shuffled rounds, until `stop`.
    pub(crate) async fn work(mut self, stop: CancellationToken) -> Result<Tally> {
        let mut round = Vec::new();
        for number in 0.. {
            let pause = Duration::from_millis(self.random.u64(..500));
            if stop.run_until_cancelled(sleep(pause)).await.is_none() {
                break;
            }
            if round.is_empty() {
                round = [&LOOKS[..], &TAKINGS].concat();
                self.random.shuffle(&mut round);
            }
            let (line, file) = (round.pop().unwrap_or_default(), format!("export-{number}.jsonl"));
            let file = self.stage.folder.join(file);
            self.run(line, &file).await.with_context(|| format!("`cloudbridge {line}`"))?;
        }
        Ok(self.tally)
    }

    async fn run(&mut self, line: &'static str, file: &Path) -> Result<()> {
        let (takes, queue) =
            (TAKINGS.contains(&line), if self.random.bool() { "plain" } else { "grouped" });
        let mut command = self.stage.command(&self.program);
        command
            .arg("--config")
            .arg(self.stage.folder.join("direct.yaml"))
            .args(["--json", "--yes"]);
        for word in line.split(' ') {
            match word {
                "QUEUE" => command.arg(queue),
                "FILE" => command.arg(file),
                "JUNK" => command.arg(JUNK),
                word => command.arg(word),
            };
        }
        let printed = self.stage.folder.join("printed");
        command.stdin(Stdio::null()).stdout(std::fs::File::create(&printed)?);

        self.journal.note(NAME, format_args!("command {}", line.replace("QUEUE", queue)))?;
        let mut child = command.stderr(self.stage.log(NAME)?).spawn()?;
        // Quick commands take tens of milliseconds, and slow ones seconds.
        let patience = Duration::from_secs_f64(0.01 * 300_f64.powf(self.random.f64()));
        let is_interrupted = self.random.bool() && timeout(patience, child.wait()).await.is_err();
        if is_interrupted {
            signal(&child, [Signal::INT, Signal::TERM, Signal::HUP][self.random.usize(..3)])?;
        }
        let status = timeout(STOPPING, child.wait()).await.context("it does not end")??;
        match status.code() {
            Some(0) => self.tally.succeeded += 1,
            // One that is still starting has no handler for the signal yet.
            Some(1) | None if is_interrupted => self.tally.interrupted += 1,
            Some(1) => self.tally.fell_short += 1,
            _ => bail!("it has ended with {status}"),
        }
        self.journal.note(NAME, format_args!("command {status}"))?;

        if file.exists() {
            self.account_for(file, if takes { "dead" } else { "seen" })?;
        }
        let said: Option<Value> = serde_json::from_slice(&std::fs::read(printed)?).ok();
        // SQS leaves no safe way to peek at a FIFO queue, so that one is rightly refused.
        let may_be_refused = line.starts_with("queue peek") && queue == "grouped";
        if !is_interrupted && !may_be_refused {
            let (tries, worked) = self.tally.outcomes.entry(line).or_default();
            // Beside listeners, a move seldom finds every message free.
            let is_partial = said.as_ref().is_some_and(|said| said["incomplete"].is_string());
            (*tries, *worked) = (*tries + 1, *worked || status.success() || is_partial);
        }
        if line.starts_with("dlq purge") && status.code().is_some() {
            match said.and_then(|said| said["removed"].as_u64()) {
                Some(count) => self.journal.note(NAME, format_args!("purged {count}"))?,
                None => self.journal.note(NAME, "purged")?,
            }
        }
        Ok(())
    }

    fn account_for(&self, export: &Path, event: &str) -> Result<()> {
        for line in std::fs::read_to_string(export)?.lines() {
            let letter: Value = serde_json::from_str(line)?;
            let text = letter["body"].as_str().context("a line has no body")?;
            let body = match letter["body_encoding"].as_str() {
                Some("base64") => BASE64_STANDARD.decode(text)?,
                _ => text.into(),
            };
            let (number, digest) = (number_in(&body)?, workload::digest(&body));
            self.journal.note(NAME, format_args!("{event} {number} {digest}"))?;
        }
        Ok(std::fs::remove_file(export)?)
    }
}
