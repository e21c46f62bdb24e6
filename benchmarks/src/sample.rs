//! What one process measures of itself.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

/// The HTTP requests that this process has begun.
pub static REQUESTS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Sample {
    /// Messages a second.
    pub rate: f64,
    /// User and system time for each message.
    pub cpu_micros: f64,
    /// The most resident memory that the process has had.
    pub peak_megabytes: f64,
    /// HTTP requests for each message.
    pub requests: f64,
}

/// Times `work`, and prints its sample for the runner.
pub async fn measure(count: u64, work: impl Future<Output = Result<()>>) -> Result<()> {
    let ((cpu_before, _), began) = (usage()?, Instant::now());
    work.await?;
    let (rate, (cpu, peak_megabytes)) = (count as f64 / began.elapsed().as_secs_f64(), usage()?);
    let (cpu_micros, requests) = ((cpu - cpu_before) / count as f64, REQUESTS.load(Relaxed) as f64);
    let sample = Sample { rate, cpu_micros, peak_megabytes, requests: requests / count as f64 };
    println!("{}", serde_json::to_string(&sample)?);
    Ok(())
}

fn usage() -> Result<(f64, f64)> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let unit = if cfg!(target_os = "macos") { 1.0 } else { 1024.0 };
    let cpu = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok((cpu as f64, usage.max_rss() as f64 * unit / 1e6))
}
