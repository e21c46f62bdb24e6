//! PostgreSQL, Redis and RabbitMQ: the engine beside a hand-batched loop on the same client library.

mod latency;
mod postgres;
mod rabbitmq;
mod redis;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use cloudbridge::listener::OnExhausted;
use cloudbridge::prelude::*;

use crate::engine;
use crate::runner::{Bound, Runner, Subject, step};
use crate::sample::{Sample, measure};
use crate::workload;

/// What a loop takes at once.
const BATCH: u16 = 256;
const GROUPS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Broker {
    Postgres,
    Redis,
    Rabbitmq,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    Loop,
    Plain,
    Tuned,
    BesideDelayed,
    Ordered,
    BesideBlocked,
}

#[derive(Clone, Copy, ValueEnum)]
enum Phase {
    Fill,
    Drain,
    Clear,
    Latency,
}

#[derive(Args)]
pub struct Step {
    phase: Phase,
    broker: Broker,
    case: Case,
    count: u64,
}

pub fn compare(runner: &Runner, broker: Broker) -> Result<()> {
    let provider = broker.name();
    let run = |phase: &str, case: &str, count: u64| {
        step(&["broker-step", phase, provider, case, &count.to_string()])
    };
    let case = |case: &'static str| {
        move |count| -> Result<Sample> {
            run("fill", case, count)?;
            let sample = serde_json::from_slice(&run("drain", case, count)?)?;
            run("clear", case, count).map(|_| sample)
        }
    };
    let count = 100_000;
    let [by_hand, plain, _, deep, delayed, ordered] = runner.medians([
        Subject { name: "Hand-batched loop", count, run: &case("loop") },
        Subject { name: "CloudBridge", count, run: &case("plain") },
        Subject { name: "With `queueCapacity: 1000`", count, run: &case("tuned") },
        Subject { name: "A backlog of a million", count: 10 * count, run: &case("plain") },
        Subject { name: "Beside a million delayed", count, run: &case("beside-delayed") },
        Subject { name: "In 1,000 groups", count, run: &case("ordered") },
    ])?;
    let millis = serde_json::from_slice(&run("latency", "plain", runner.shrunk(500))?)?;
    let mut targets = vec![
        ("Of the loop", plain.rate / by_hand.rate, Bound::AtLeast(0.5)),
        ("A million, of the rate at 100,000", deep.rate / plain.rate, Bound::AtLeast(0.8)),
        ("Beside a million delayed", delayed.rate / plain.rate, Bound::AtLeast(0.8)),
        ("Median ms from a send to an idle listener", millis, Bound::AtMost(10.0)),
    ];
    // RabbitMQ cannot deliver past the messages of a blocked group.
    if broker != Broker::Rabbitmq {
        let run = &case("beside-blocked");
        let [blocked] = runner.medians([Subject { name: "Beside a blocked group", count, run }])?;
        targets.push(("Beside a blocked group", blocked.rate / ordered.rate, Bound::AtLeast(0.8)));
    }
    runner.judge(&targets)
}

impl Broker {
    fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Redis => "redis",
            Self::Rabbitmq => "rabbitmq",
        }
    }

    async fn cloud(self) -> Result<Cloud> {
        let url = match self {
            Self::Postgres => postgres::URL,
            Self::Redis => redis::URL,
            Self::Rabbitmq => rabbitmq::URL,
        };
        let builder = Cloud::builder().set("cloud.messaging.missingQueue", "create");
        Ok(builder.set(format!("cloud.{}.url", self.name()), url).build().await?)
    }
}

impl Step {
    pub async fn run(self) -> Result<()> {
        let Self { phase, broker, case, count } = self;
        let cloud = broker.cloud().await?;
        let is_ordered = matches!(case, Case::Ordered | Case::BesideBlocked);
        let queue = cloud.queue(if is_ordered { "q.fifo" } else { "q" });
        match (phase, case, broker) {
            (Phase::Fill, Case::Loop, Broker::Postgres) => postgres::fill(count).await,
            (Phase::Fill, Case::Loop, Broker::Redis) => redis::fill(count).await,
            (Phase::Fill, Case::Loop, Broker::Rabbitmq) => rabbitmq::fill(count).await,
            (Phase::Fill, ..) => fill(&queue, case, count).await,

            (Phase::Drain, Case::Loop, Broker::Postgres) => {
                measure(count, postgres::drain(count)).await
            }
            (Phase::Drain, Case::Loop, Broker::Redis) => measure(count, redis::drain(count)).await,
            (Phase::Drain, Case::Loop, Broker::Rabbitmq) => {
                measure(count, rabbitmq::drain(count)).await
            }
            (Phase::Drain, ..) => {
                let options = match case {
                    Case::Tuned => ListenerOptions::new().queue_capacity(1000),
                    _ if is_ordered => ListenerOptions::new().on_exhausted(OnExhausted::Hold),
                    _ => ListenerOptions::new(),
                };
                measure(count, engine::drain(&cloud, queue.name(), count, options)).await
            }

            (Phase::Clear, _, Broker::Postgres) => postgres::clear().await,
            (Phase::Clear, _, Broker::Redis) => redis::clear().await,
            (Phase::Clear, Case::Loop, Broker::Rabbitmq) => rabbitmq::clear().await,
            (Phase::Clear, _, Broker::Rabbitmq) => Ok(queue.delete().await?),

            (Phase::Latency, ..) => latency::measure(&broker.cloud().await?, &queue, count).await,
        }
    }
}

async fn fill(queue: &QueueClient, case: Case, count: u64) -> Result<()> {
    let in_group =
        |body: String, group: String| (Message::from(body).with_group(group), SendOptions::new());
    match case {
        Case::BesideDelayed => {
            let later = SendOptions::new().delay(Duration::from_secs(3600));
            let delayed = |id| (workload::body(id).into(), later.clone());
            engine::fill_with(queue, 10 * count, delayed).await?;
        }
        // The handler cannot decode these, and the group is held.
        Case::BesideBlocked => {
            engine::fill_with(queue, count, |_| in_group("x".repeat(256), "blocked".into()))
                .await?;
        }
        _ => {}
    }
    if matches!(case, Case::Ordered | Case::BesideBlocked) {
        let grouped = |id| in_group(workload::body(id), (id % GROUPS).to_string());
        return engine::fill_with(queue, count, grouped).await;
    }
    engine::fill(queue, count).await
}
