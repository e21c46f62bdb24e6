//! `LIBRARY fill|drain PROVIDER ADDRESS COUNT`. A drain prints its sample.

mod apalis;
mod bullmq;
mod graphile;
mod loops;
#[path = "../../src/meter.rs"]
mod meter;
mod omniqueue;
#[path = "../../src/sample.rs"]
mod sample;
mod tally;
#[path = "../../src/workload.rs"]
mod workload;

use anyhow::{Result, bail};

use self::tally::BATCH;

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [library, action, provider, address, count] = &arguments[..] else {
        bail!("`benchmarks/run` starts this program");
    };
    let (fills, count) = (action == "fill", count.parse()?);
    tally::expect(count);
    match library.as_str() {
        "apalis" => apalis::run(fills, provider, address, count).await,
        "bullmq-official" => bullmq::run(fills, address, count).await,
        "graphile_worker" => graphile::run(fills, address, count).await,
        "honker" => loops::honker(fills, address, count).await,
        "omniqueue" => sample::measure(count, omniqueue::drain(provider, address, count)).await,
        "pgmq" => loops::pgmq(fills, address, count).await,
        _ => bail!("there is no peer {library}"),
    }
}
