//! Sends a message of 50 MB, whose body travels through object storage.
//!
//! ```sh
//! cargo run --example large_messages
//! ```
//!
//! The queue and the body are kept in `.cloudbridge/` under the working directory.

use cloudbridge::prelude::*;

#[queue_listener("scans")]
async fn on_scan(scan: Bytes) {
    println!("received {} bytes", scan.len());
}

#[tokio::main]
async fn main() -> cloudbridge::Result<()> {
    // In production this is in cloudbridge.yaml, as `s3://BUCKET/payloads/` or the like.
    let payloads = "file://./.cloudbridge/payloads/";
    let builder = Cloud::builder().environment().set("cloud.messaging.largePayloads", payloads);
    let cloud = builder.build().await?;

    cloud.queue("scans").send(vec![7; 50_000_000]).await?;
    cloud.listeners().discover().run_until_empty().await
}
