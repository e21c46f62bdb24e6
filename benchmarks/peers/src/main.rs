//! `LIBRARY fill|drain PROVIDER ADDRESS COUNT`. A drain prints its sample.

mod apalis;
#[path = "../../src/meter.rs"]
mod meter;
mod omniqueue;
#[path = "../../src/sample.rs"]
mod sample;
#[path = "../../src/workload.rs"]
mod workload;

use anyhow::{Result, bail};

/// What a peer takes at once. On SQLite and Redis, 1,024 is no faster.
const BATCH: usize = 256;

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["apalis", action, provider, address, count] => {
            apalis::run(action == "fill", provider, address, count.parse()?).await
        }
        ["omniqueue", "drain", provider, address, count] => {
            let count = count.parse()?;
            sample::measure(count, omniqueue::drain(provider, address, count)).await
        }
        _ => bail!("`benchmarks/run` starts this program"),
    }
}
