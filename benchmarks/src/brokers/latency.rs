//! The time from the start of a send to the start of an idle listener's handler.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cloudbridge::prelude::*;
use tokio::sync::mpsc;

/// Prints the median in milliseconds. The listener shares no connection with the sender.
pub async fn measure(listener: &Cloud, queue: &QueueClient, count: u64) -> Result<()> {
    let (arrive, mut arrivals) = mpsc::channel::<Instant>(1);
    let handler =
        async |State(arrive): State<mpsc::Sender<Instant>>| arrive.send(Instant::now()).await;
    let listeners = listener.listeners().state(arrive);
    let running = listeners.listen(queue.name(), ListenerOptions::new(), handler).start().await?;
    let mut times = Vec::new();
    for _ in 0..count.max(1) {
        // Long enough for the acknowledgement to have left.
        tokio::time::sleep(Duration::from_millis(60)).await;
        let sent = Instant::now();
        queue.send("hello").await?;
        times.push(arrivals.recv().await.context("the listener ended")? - sent);
    }
    running.shutdown().await?;
    times.sort_unstable();
    println!("{}", times[times.len() / 2].as_secs_f64() * 1e3);
    Ok(())
}
