//! Queues: the engine beside hand-written loops and other libraries, and under several loads.

mod calls;
mod chart;
mod cost;
mod drain;
mod engine;
mod job;
mod limit;
mod loads;
mod peers;
mod provider;
mod steady;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

pub use self::job::Job;
pub use self::provider::FAUXQS;
use self::provider::Provider;
use crate::runner::{Bound, Runner};

const BACKLOG: u64 = 100_000;

type Target = (String, f64, Bound);

#[derive(Args)]
pub struct Selection {
    /// All of them, unless some are named
    providers: Vec<Provider>,
    /// Runs only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// The folder of the programs that `benchmarks/peers` builds. Without it no other library runs
    #[arg(long, value_name = "FOLDER")]
    peers: Option<PathBuf>,
    /// Draws the drains in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Drain,
    Sends,
    Groups,
    Growth,
    Steady,
    Snapshot,
    Calls,
    Idle,
    Cost,
}

impl Selection {
    pub fn compare(&self, runner: &Runner) -> Result<()> {
        let (mut targets, mut panels) = (Vec::new(), Vec::new());
        for &provider in or_all(&self.providers) {
            println!("\n## {provider}");
            for part in or_all(&self.only) {
                println!();
                let more = match part {
                    Part::Drain => {
                        let (panel, more) =
                            drain::compare(runner, provider, self.peers.as_deref())?;
                        panels.push(panel);
                        more
                    }
                    Part::Sends => loads::sends(runner, provider)?,
                    Part::Groups => loads::groups(runner, provider, self.peers.as_deref())?,
                    Part::Snapshot => loads::snapshot(runner, provider)?,
                    Part::Growth => loads::growth(runner, provider)?,
                    Part::Steady => loads::steady(runner, provider)?,
                    Part::Calls => calls::compare(runner, provider)?,
                    Part::Idle => loads::idle(runner, provider)?,
                    Part::Cost => cost::compare(runner, provider)?,
                };
                let named = |(name, figure, bound)| (format!("{provider}: {name}"), figure, bound);
                targets.extend(more.into_iter().map(named));
            }
        }
        if let Some(file) = &self.chart {
            std::fs::write(file, chart::draw(&panels))?;
        }
        runner.judge(&targets)
    }
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}
