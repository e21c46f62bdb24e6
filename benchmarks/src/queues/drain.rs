//! The drain of a backlog, by the loops, the engine and the peers in turn.

use std::path::Path;

use anyhow::{Context, Result};

use super::chart::{Bar, Kind, Panel};
use super::engine::{Backlog, Setup};
use super::job::{Site, Task, fill_and_drain};
use super::limit::{Loop, SEND_BATCH};
use super::peers::Peer;
use super::{BACKLOG, Provider, Target};
use crate::runner::{Bound, Runner, Subject};
use crate::sample::Sample;

#[derive(Clone, Copy, PartialEq)]
enum Entrant<'a> {
    Limit(Loop),
    Ours,
    /// With the folder of the peers' programs.
    Peer(Peer, &'a Path),
}

/// The share of the fastest loop that we aim for.
fn aim(provider: Provider) -> f64 {
    match provider {
        Provider::Memory => 0.5,
        Provider::Sqlite => 1.0,
        Provider::Postgres | Provider::Rabbitmq => 0.9,
        Provider::Redis | Provider::DurableRedis => 0.8,
        Provider::Sqs => 0.95,
    }
}

pub fn compare(
    runner: &Runner,
    provider: Provider,
    programs: Option<&Path>,
) -> Result<(Panel, Vec<Target>)> {
    let mut entrants = Vec::from_iter(Loop::all(provider).into_iter().map(Entrant::Limit));
    entrants.push(Entrant::Ours);
    entrants.extend(
        Peer::all(provider).into_iter().filter_map(|it| Some(Entrant::Peer(it, programs?))),
    );

    let runs = entrants.iter().map(|&it| (it.name(provider), move |count| it.run(provider, count)));
    let runs = Vec::from_iter(runs);
    let subjects = runs.iter().map(|(name, run)| Subject { name, count: BACKLOG, run });
    let results = entrants.iter().copied().zip(runner.medians_of(&Vec::from_iter(subjects))?);
    let results = Vec::from_iter(results);

    let best = |is_wanted: fn(&Entrant<'_>) -> bool| {
        let wanted = results.iter().filter(|(it, _)| is_wanted(it)).map(|(_, sample)| *sample);
        wanted.max_by(|a, b| a.rate.total_cmp(&b.rate)).context("a subject did not run")
    };
    let limit =
        best(|it| matches!(it, Entrant::Limit(_) | Entrant::Peer(Peer { aim: None, .. }, _)))?;
    let ours = best(|it| *it == Entrant::Ours)?;
    let bar = |name: &str, kind, sample: Sample| Bar { name: name.into(), kind, rate: sample.rate };
    let bare = if provider == Provider::Memory { "channel and spawn" } else { "fastest loop" };
    let mut bars =
        vec![bar(&format!("The {bare}"), Kind::Limit, limit), bar("CloudBridge", Kind::Ours, ours)];
    let mut targets =
        vec![(format!("of the {bare}"), ours.rate / limit.rate, Bound::AtLeast(aim(provider)))];
    for (entrant, theirs) in results {
        let Entrant::Peer(Peer { name, aim, .. }, _) = entrant else { continue };
        let times = ours.rate / theirs.rate;
        bars.push(bar(name, Kind::Peer, theirs));
        targets.extend(aim.map(|aim| (format!("times {name}"), times, Bound::AtLeast(aim))));
        if provider == Provider::Sqs {
            let share = ours.requests / theirs.requests;
            targets.push((format!("of the requests of {name}"), share, Bound::AtMost(0.2)));
        }
    }
    Ok((Panel { title: provider.to_string(), bars }, targets))
}

impl Entrant<'_> {
    fn name(self, provider: Provider) -> String {
        match self {
            Self::Limit(how) => how.name(provider),
            Self::Ours => "CloudBridge".into(),
            Self::Peer(peer, _) => peer.name.into(),
        }
    }

    fn run(self, provider: Provider, count: u64) -> Result<Sample> {
        match self {
            Self::Ours => fill_and_drain(provider, Backlog::of(count), Setup::default()),
            Self::Limit(how) => Site::with(provider, |site| {
                site.run(Task::FillByHand { count, batch: SEND_BATCH })?;
                site.ask(Task::DrainByHand { count, how })
            }),
            Self::Peer(peer, programs) => peer.run(programs, provider, count),
        }
    }
}
