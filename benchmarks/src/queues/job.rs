//! What one process does, and how the runner has it done on an empty broker.

use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Provider;
use super::calls::Call;
use super::cost::{self, Consumer};
use super::engine::{self, Backlog, Setup};
use super::limit::{self, Loop};
use super::steady::{self, Load};
use crate::runner::step;
use crate::sample::{Sample, measure};

/// An empty broker.
#[derive(Clone, Deserialize, Serialize)]
pub struct Site {
    pub provider: Provider,
    /// A URL, or SQLite's file.
    pub address: String,
}

#[derive(Deserialize, Serialize)]
pub struct Job {
    site: Site,
    task: Task,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Task {
    Clear,
    FillByHand { count: u64, batch: u64 },
    DrainByHand { count: u64, how: Loop },
    Fill(Backlog),
    Drain(Backlog, Setup),
    SendSingly { count: u64, tasks: usize },
    SendBatches { count: u64 },
    Steady(Load),
    Latency { time: Duration, rate: f64 },
    IdleListeners { count: u64, time: Duration },
    IdlePolls,
    Call { call: Call, count: u64, is_baseline: bool },
    Cost { count: u64, consumer: Consumer },
}

impl Site {
    pub fn with<T>(provider: Provider, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        // Not the system's temporary folder, which may be in memory, where a sync costs nothing.
        let folder = tempfile::tempdir_in(std::env::current_dir()?)?;
        let file = || folder.path().join("q.db").display().to_string();
        let site = Self { provider, address: provider.url().map_or_else(file, str::to_owned) };
        site.run(Task::Clear)?;
        work(&site)
    }

    pub fn run(&self, task: Task) -> Result<Vec<u8>> {
        step(&["queues-step", &self.job(task)?])
    }

    /// The argument of `queues-step` that does `task`.
    pub fn job(&self, task: Task) -> Result<String> {
        Ok(serde_json::to_string(&Job { site: self.clone(), task })?)
    }

    pub fn ask<T: DeserializeOwned>(&self, task: Task) -> Result<T> {
        Ok(serde_json::from_slice(&self.run(task)?)?)
    }
}

pub fn once<T: DeserializeOwned>(provider: Provider, task: Task) -> Result<T> {
    Site::with(provider, |site| site.ask(task))
}

pub fn fill_and_drain(provider: Provider, backlog: Backlog, setup: Setup) -> Result<Sample> {
    Site::with(provider, |site| {
        if provider != Provider::Memory {
            site.run(Task::Fill(backlog))?;
        }
        site.ask(Task::Drain(backlog, setup))
    })
}

impl Job {
    pub async fn run(self) -> Result<()> {
        let Self { site, task } = self;
        let cloud = || engine::connect(&site, Setup::default());
        match task {
            Task::Clear => limit::clear(&site).await,
            Task::FillByHand { count, batch } => {
                // On a worker thread, where a reply needs no second thread to wake it.
                let fill = async move { limit::fill(&site, count, batch).await };
                measure(count, async { tokio::spawn(fill).await? }).await
            }
            Task::DrainByHand { count, how } => limit::drain(&site, count, how).await,
            Task::Fill(backlog) => {
                engine::fill(&cloud().await?, backlog).await?;
                limit::rest(&site).await
            }
            Task::Drain(backlog, setup) => {
                let cloud = engine::connect(&site, setup).await?;
                if site.provider == Provider::Memory {
                    engine::fill(&cloud, backlog).await?;
                }
                measure(
                    backlog.count,
                    engine::drain(&cloud, backlog, setup.options(), setup.sleeps),
                )
                .await
            }
            Task::SendSingly { count, tasks } => {
                measure(count, engine::send_singly(&cloud().await?, count, tasks)).await
            }
            Task::SendBatches { count } => {
                let backlog = Backlog { batch: limit::SEND_BATCH, ..Backlog::of(count) };
                let cloud = cloud().await?;
                let fill = async move { engine::fill(&cloud, backlog).await };
                measure(count, async { tokio::spawn(fill).await? }).await
            }
            Task::Steady(load) => {
                let cloud = cloud().await?;
                let _open = match load.has_snapshot {
                    true => Some(limit::postgres::open_snapshot(&site.address).await?),
                    false => None,
                };
                steady::healthy_rate(&cloud, load).await
            }
            Task::Latency { time, rate } => {
                let sender = cloud().await?;
                let is_embedded = site.provider.url().is_none();
                let listener = if is_embedded { sender.clone() } else { cloud().await? };
                steady::latency(&sender, &listener, time, rate).await
            }
            Task::IdleListeners { count, time } => {
                steady::idle_listeners(&cloud().await?, count, time).await
            }
            Task::Cost { count, consumer } => cost::run(&cloud().await?, count, consumer).await,
            Task::Call { call, count, is_baseline } => {
                call.run(site.clone(), count, is_baseline).await
            }
            Task::IdlePolls => steady::idle_polls(&cloud().await?).await,
        }
    }
}
