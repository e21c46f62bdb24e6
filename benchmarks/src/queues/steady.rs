//! CloudBridge in a steady state: sending while it listens, or with nothing to do.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cloudbridge::prelude::*;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use super::engine::{self, Backlog, QUEUE, Setup};
use crate::meter;
use crate::sample::{REQUESTS, measure};
use crate::workload::{self, BYTES, Order};

const TICK: Duration = Duration::from_millis(1);
/// The producer keeps this many messages waiting, so that retries come up among them.
const DEPTH: u64 = 10_000;
const TOP_UP: u64 = 1000;

#[derive(Default)]
struct Tally {
    first_attempts: AtomicU64,
    healthy: AtomicU64,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Load {
    /// How long it runs before the clock starts.
    pub warm_up: Duration,
    pub time: Duration,
    /// Every tenth message fails each of its attempts.
    pub has_failures: bool,
    /// 0 for a queue that is not ordered.
    pub groups: u64,
    /// Another session of PostgreSQL keeps a snapshot open throughout.
    pub has_snapshot: bool,
}

impl Load {
    pub fn plain(time: Duration) -> Self {
        Self { warm_up: time / 5, time, has_failures: false, groups: 0, has_snapshot: false }
    }
}

/// Prints the healthy messages a second.
pub async fn healthy_rate(cloud: &Cloud, load: Load) -> Result<()> {
    let Load { warm_up, time, has_failures, groups, .. } = load;
    let queue = Backlog { groups, ..Backlog::of(0) }.queue();
    let handler = move |Json(order): Json<Order>, it: Delivery, tally: State<Arc<Tally>>| async move {
        tally.first_attempts.fetch_add(u64::from(it.attempt() == 1), Relaxed);
        if workload::handle(order).await.is_multiple_of(10) && has_failures {
            return Err("made to fail");
        }
        tally.healthy.fetch_add(1, Relaxed);
        Ok(())
    };
    // So that the first retries and dead letters come before the clock starts, in a short run too.
    let backoff = time / 15;
    let (tally, options) =
        (Arc::new(Tally::default()), Setup::default().options().backoff(backoff));
    let listeners = cloud.listeners().state(tally.clone()).listen(queue, options, handler);
    let _running = listeners.start().await?;
    let watch = async {
        sleep(warm_up).await;
        let (before, began) = (tally.healthy.load(Relaxed), Instant::now());
        sleep(time).await;
        (tally.healthy.load(Relaxed) - before) as f64 / began.elapsed().as_secs_f64()
    };
    tokio::select! {
        rate = watch => println!("{rate}"),
        Err(error) = top_up(cloud.queue(queue), groups, &tally) => return Err(error),
    }
    Ok(())
}

async fn top_up(queue: QueueClient, groups: u64, tally: &Tally) -> Result<Infallible> {
    let mut sent = 0;
    loop {
        while sent >= tally.first_attempts.load(Relaxed) + DEPTH {
            sleep(TICK).await;
        }
        let bodies = (sent..sent + TOP_UP).map(|id| engine::order(id, BYTES, groups));
        queue.send_batch(bodies).await.into_iter().try_for_each(|sent| sent.map(drop))?;
        sent += TOP_UP;
    }
}

/// Prints the median and the 99th percentile, in milliseconds, from the start of a send to the
/// start of its handler. Sends keep to `rate`, however slow the earlier ones are.
pub async fn latency(sender: &Cloud, listener: &Cloud, time: Duration, rate: f64) -> Result<()> {
    let (began, count) = (Instant::now(), (time.as_secs_f64() * rate).max(1.0) as usize);
    let micros = move || began.elapsed().as_micros() as u64;
    let (arrive, mut arrivals) = mpsc::channel(count);
    let handler =
        move |Json(order): Json<Order>| std::future::ready(arrive.try_send(micros() - order.id));
    let listeners = listener.listeners().listen(QUEUE, Setup::default().options(), handler);
    let (_running, queue) = (listeners.start().await?, sender.queue(QUEUE));
    // Connects.
    queue.create().await?;

    let (mut ticks, mut sends, mut sent, start) =
        (interval(TICK), JoinSet::new(), 0, Instant::now());
    while sent < count {
        ticks.tick().await;
        let due = count.min((start.elapsed().as_secs_f64() * rate) as usize) - sent;
        if due > 0 {
            let (queue, bodies) = (queue.clone(), vec![workload::body(micros(), BYTES); due]);
            sends.spawn(async move {
                queue.send_batch(bodies).await.into_iter().try_for_each(|sent| sent.map(drop))
            });
            sent += due;
        }
    }
    sends.join_all().await.into_iter().collect::<Result<(), _>>()?;
    let mut times = Vec::with_capacity(count);
    while times.len() < count {
        times.push(arrivals.recv().await.context("the listener ended")?);
    }
    times.sort_unstable();
    println!("{:?}", [50, 99].map(|percent| times[count * percent / 100] as f64 / 1e3));
    Ok(())
}

/// Prints the sample of one message that takes `time`, with each listener on a queue of its own.
pub async fn idle_listeners(cloud: &Cloud, count: u64, time: Duration) -> Result<()> {
    let running = (0..count).fold(cloud.listeners(), |all, number| {
        all.listen(format!("idle-{number}"), ListenerOptions::new(), async || {})
    });
    let running = running.start().await?;
    measure(1, async {
        sleep(time).await;
        ensure!(running.health().iter().all(|health| health.is_healthy()), "{running:?}");
        Ok(())
    })
    .await
}

/// Prints the most requests that are open at once after a burst is over.
pub async fn idle_polls(cloud: &Cloud) -> Result<()> {
    let (burst, wait) = (Backlog::of(1000), Duration::from_secs(1));
    engine::fill(cloud, burst).await?;
    engine::drain(cloud, burst, Setup::default().options().poll_timeout(wait), false).await?;
    sleep(wait * 2).await;
    let mut most = 0;
    for _ in 0..100 {
        most = REQUESTS.load(Relaxed).saturating_sub(meter::ENDED.load(Relaxed)).max(most);
        sleep(wait / 50).await;
    }
    println!("{most}");
    Ok(())
}
