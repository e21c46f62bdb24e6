//! Instructions and allocations for each message, counted by Valgrind.
//!
//! Three processes fill the same queue. One then stops, one drains it through the bare driver, and
//! one through a listener, so the differences are the driver's part and the engine's.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudbridge::Cloud;
use cloudbridge::driver::queue::{Action, QueueSpec, Receive, Settlement, SubscribeOptions};
use serde::{Deserialize, Serialize};

use super::engine::{self, Backlog, QUEUE, Setup};
use super::job::{Site, Task};
use super::{BACKLOG, Provider, Target};
use crate::runner::{Bound, Runner};
use crate::workload::{self, Order};

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Consumer {
    None,
    Driver,
    Listener,
}

pub fn compare(runner: &Runner, provider: Provider) -> Result<Vec<Target>> {
    if provider != Provider::Memory {
        return Ok(Vec::new());
    }
    if Command::new("valgrind").arg("--version").output().is_err() {
        println!("Instructions and allocations are left out; they need Valgrind (valgrind.org).");
        return Ok(Vec::new());
    }
    let count = runner.shrunk(BACKLOG / 2);
    let each = |tool, label| -> Result<[f64; 2]> {
        let total = |consumer| counted(tool, label, Task::Cost { count, consumer });
        let (filled, driven) = (total(Consumer::None)?, total(Consumer::Driver)?);
        Ok([driven - filled, total(Consumer::Listener)? - driven].map(|part| part / count as f64))
    };
    let instructions = each(&["--tool=cachegrind", "--cachegrind-out-file=/dev/null"], "refs:")?;
    let allocations = each(&["--tool=memcheck", "--undef-value-errors=no"], "total heap usage:")?;
    println!("| For each message | Instructions | Allocations |\n| --- | --- | --- |");
    for (at, part) in ["The driver and decoding", "The engine"].into_iter().enumerate() {
        println!("| {part} | {:.0} | {:.1} |", instructions[at], allocations[at]);
    }
    Ok(vec![("the engine's instructions".into(), instructions[1], Bound::AtMost(8000.0))])
}

/// The number that follows `label` in Valgrind's report.
fn counted(tool: &[&str; 2], label: &str, task: Task) -> Result<f64> {
    let job = Site::with(Provider::Memory, |site| site.job(task))?;
    let mut valgrind = Command::new("valgrind");
    let output =
        valgrind.args(tool).arg(std::env::current_exe()?).args(["queues-step", &job]).output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{valgrind:?} failed: {report}");
    let number = report.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(number.with_context(|| format!("no `{label}` in: {report}"))?.replace(',', "").parse()?)
}

pub async fn run(cloud: &Cloud, count: u64, consumer: Consumer) -> Result<()> {
    let backlog = Backlog::of(count);
    engine::fill(cloud, backlog).await?;
    match consumer {
        Consumer::None => {}
        Consumer::Driver => drain_driver(cloud, count).await?,
        Consumer::Listener => {
            engine::drain(cloud, backlog, Setup::default().options(), false).await?;
        }
    }
    // Freeing a backlog that was never drained would count for the fill.
    std::process::exit(0)
}

/// It does not yield, so the handler's wait counts as the engine's.
async fn drain_driver(cloud: &Cloud, count: u64) -> Result<()> {
    let queue = cloud.drivers().queues().await?.open(&QueueSpec::new(QUEUE)).await?;
    let (subscription, mut sum) = (queue.subscribe(&SubscribeOptions::default()).await?, 0);
    loop {
        let mut acks = Vec::new();
        for received in subscription.receive(Receive::new(1000, Duration::ZERO)).await? {
            sum += serde_json::from_slice::<Order>(received.stored.message.body())?.id;
            acks.push(Settlement::new(received.receipt, Action::Ack));
        }
        if acks.is_empty() {
            return workload::check(sum, count);
        }
        subscription.settle(acks).await?;
    }
}
