//! Streams a report into object storage, and then lists it and reads a part of it.
//!
//! ```sh
//! cargo run --example objects                                    # into .cloudbridge/reports/
//! cargo run --example objects --features aws-s3 -- s3://BUCKET/reports/
//! ```

use anyhow::Result;
use cloudbridge::prelude::*;
use futures_util::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

#[tokio::main]
async fn main() -> Result<()> {
    let cloud = Cloud::from_env().await?;
    let place = std::env::args().nth(1);
    let reports = cloud.object(place.as_deref().unwrap_or("file://./.cloudbridge/reports/"))?;
    let report = reports.join("orders.csv")?;

    let mut writer = report.writer(WriteOptions::new().content_type("text/csv")).await?;
    for order in 0..500_000 {
        // If this fails, the writer is dropped and the old report stays.
        writer.write_all(format!("{order:06},paid\n").as_bytes()).await?;
    }
    writer.finish().await?;

    let mut entries = reports.list();
    while let Some(entry) = entries.try_next().await? {
        println!("{} has {} bytes", entry.object.url(), entry.info.map_or(0, |info| info.size));
    }
    let mut lines = report.range(report.info().await?.size - 12..).await?.lines();
    println!("its last line is {}", lines.next_line().await?.unwrap_or_default());
    Ok(())
}
