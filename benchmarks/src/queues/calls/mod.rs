//! The other features, each beside the least that its work takes, on a small input and a large one.

mod features;
mod raw;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::job::{Site, Task, once};
use super::{Provider, Target};
use crate::runner::{Runner, Subject};

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum Call {
    Put,
    Get,
    Idempotency,
    Inbox,
    BatchHandler,
    Encryption,
    ClaimCheck,
    Move,
    StreamPut,
    Stats,
    StartUp,
}

impl Call {
    /// Each with its name, what it is compared with, and its usual count.
    fn all(provider: Provider) -> Vec<(Self, &'static str, &'static str, u64)> {
        let all = [
            (Self::Put, "A key's `put`", "the raw write", 2000),
            (Self::Get, "A key's `get`", "the raw read", 2000),
            (
                Self::Idempotency,
                "A drain with idempotency",
                "handlers that write a key twice",
                10_000,
            ),
            (Self::Inbox, "A drain with the inbox", "handlers that insert the key", 2000),
            (Self::BatchHandler, "A drain in batches of 100", "the plain drain", 100_000),
            (Self::Encryption, "Encrypted envelopes, sent and handled", "plain envelopes", 20_000),
            (
                Self::ClaimCheck,
                "Bodies of 17 MB, sent and handled",
                "writing and reading files",
                10,
            ),
            (Self::Move, "A move", "a drain and then `send_batch`", 100_000),
            (Self::StreamPut, "A stream's `put_batch` of 256", "the raw insert", 100_000),
            (Self::Stats, "Messages counted by `stats`", "the raw count", 100_000),
            (Self::StartUp, "Connecting and one read", "the raw client", 10),
        ];
        let runs = |call: Self| match provider {
            Provider::Memory => matches!(call, Self::BatchHandler | Self::Encryption),
            Provider::Sqlite => call != Self::Encryption,
            Provider::Postgres => {
                !matches!(call, Self::Encryption | Self::ClaimCheck | Self::StreamPut)
            }
            Provider::Redis => {
                !matches!(call, Self::Encryption | Self::ClaimCheck | Self::StreamPut | Self::Inbox)
            }
            Provider::DurableRedis | Provider::Rabbitmq | Provider::Sqs => false,
        };
        all.into_iter().filter(|(call, ..)| runs(*call)).collect()
    }

    pub async fn run(self, site: Site, count: u64, is_baseline: bool) -> Result<()> {
        // On a worker thread, where a reply needs no second thread to wake it.
        let work = async move {
            match (self, is_baseline) {
                (
                    Self::Put
                    | Self::Get
                    | Self::ClaimCheck
                    | Self::StreamPut
                    | Self::Stats
                    | Self::StartUp,
                    true,
                ) => raw::run(self, &site, count).await,
                _ => features::run(self, &site, count, !is_baseline).await,
            }
        };
        tokio::spawn(work).await?
    }
}

pub fn compare(runner: &Runner, provider: Provider) -> Result<Vec<Target>> {
    let mut rows = Vec::new();
    for (call, name, baseline, usual) in Call::all(provider) {
        let run = |is_baseline| {
            move |count: u64| once(provider, Task::Call { call, count: count.max(1), is_baseline })
        };
        let (small, large) = (usual / 10, usual * 10);
        let [ours_small, theirs_small, ours, theirs] = runner.medians([
            Subject { name: &format!("{name}, {small}"), count: small, run: &run(false) },
            Subject { name: baseline, count: small, run: &run(true) },
            Subject { name: &format!("{name}, {large}"), count: large, run: &run(false) },
            Subject { name: baseline, count: large, run: &run(true) },
        ])?;
        println!();
        let (of_small, of_large) = (ours_small.rate / theirs_small.rate, ours.rate / theirs.rate);
        rows.push(format!(
            "| {name} | {:.0} | {baseline} | {of_small:.2} | {of_large:.2} |",
            ours.rate
        ));
    }
    if !rows.is_empty() {
        println!(
            "| Call | A second | Beside | Of that, small | Large |\n| --- | --- | --- | --- | --- |"
        );
        rows.iter().for_each(|row| println!("{row}"));
    }
    Ok(Vec::new())
}
