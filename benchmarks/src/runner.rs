//! Runs subjects in turn, each time in a fresh process, and holds their medians to targets.

use std::fmt::Display;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::sample::Sample;

#[derive(Args)]
pub struct Runner {
    /// How often each subject runs
    #[arg(long, global = true, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Divides every backlog and time. Targets are then shown but not enforced
    #[arg(long, global = true, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    shrink: u64,
}

pub struct Subject<'a> {
    pub name: &'a str,
    pub count: u64,
    /// Runs it once, on this many messages.
    pub run: &'a dyn Fn(u64) -> Result<Sample>,
}

pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Runner {
    pub fn shrunk(&self, count: u64) -> u64 {
        count / self.shrink
    }

    pub fn shrunk_time(&self, time: Duration) -> Duration {
        time.div_f64(self.shrink as f64)
    }

    /// The result of each round.
    pub fn repeat<T>(&self, round: impl Fn() -> Result<T>) -> Result<Vec<T>> {
        (0..self.rounds).map(|_| round()).collect()
    }

    /// Prints a table, and returns each subject's medians.
    pub fn medians<const N: usize>(&self, subjects: [Subject<'_>; N]) -> Result<[Sample; N]> {
        let medians = self.medians_of(&subjects)?;
        Ok(std::array::from_fn(|at| medians[at]))
    }

    pub fn medians_of(&self, subjects: &[Subject<'_>]) -> Result<Vec<Sample>> {
        let mut samples = vec![Vec::new(); subjects.len()];
        for _ in 0..self.rounds {
            for (subject, samples) in subjects.iter().zip(&mut samples) {
                let sample = (subject.run)(self.shrunk(subject.count))?;
                eprintln!("{}: {:.0}", subject.name, sample.rate);
                samples.push(sample);
            }
        }
        println!(
            "| Subject | Messages a second (least to most) | CPU µs each | Peak MB | Requests each |"
        );
        println!("| --- | --- | --- | --- | --- |");
        Ok(subjects.iter().zip(samples).map(|(subject, all)| row(subject.name, &all)).collect())
    }

    /// Prints each figure beside its target, and fails if any is missed.
    pub fn judge(&self, targets: &[(impl Display, f64, Bound)]) -> Result<()> {
        let mut all_met = true;
        println!();
        for (name, figure, bound) in targets {
            let (is_met, target) = match bound {
                Bound::AtLeast(least) => (figure >= least, format!("at least {least}")),
                Bound::AtMost(most) => (figure <= most, format!("at most {most}")),
            };
            println!("{name}: {figure:.3} ({target}: {})", if is_met { "met" } else { "MISSED" });
            all_met &= is_met;
        }
        ensure!(all_met || self.shrink > 1, "a target was missed");
        Ok(())
    }
}

/// Prints a subject's row of the table, and returns its medians.
fn row(name: &str, samples: &[Sample]) -> Sample {
    let sorted = |field: fn(&Sample) -> f64| {
        let mut values: Vec<f64> = samples.iter().map(field).collect();
        values.sort_by(f64::total_cmp);
        [values[0], values[values.len() / 2], values[values.len() - 1]]
    };
    let [least, rate, most] = sorted(|sample| sample.rate);
    let [_, cpu_micros, _] = sorted(|sample| sample.cpu_micros);
    let [_, _, peak_megabytes] = sorted(|sample| sample.peak_megabytes);
    let [_, requests, _] = sorted(|sample| sample.requests);
    println!(
        "| {name} | {rate:.0} ({least:.0} to {most:.0}) | {cpu_micros:.1} | {peak_megabytes:.0} | {requests:.3} |"
    );
    Sample { rate, cpu_micros, peak_megabytes, requests }
}

/// Runs this program again, and returns what it printed.
pub fn step(arguments: &[&str]) -> Result<Vec<u8>> {
    output_of(Command::new(std::env::current_exe()?).args(arguments))
}

pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(output.stdout)
}

/// Runs a script of this folder with the Python of one of the testbed's entries.
pub fn python(entry: &str, script: &str, arguments: &[&str]) -> Result<Sample> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(folder.join(format!("../.testbed/{entry}/bin/python")));
    let output = output_of(command.arg("-B").arg(folder.join(script)).args(arguments));
    Ok(serde_json::from_slice(&output.context(format!("it needs `testbed/run install {entry}`"))?)?)
}
