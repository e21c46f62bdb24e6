//! The drain of a backlog, by the loops, the engine and the peers in turn.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::chart::{Bar, Kind, Panel};
use super::engine::{Backlog, Setup};
use super::job::{Site, Task, fill_and_drain};
use super::limit::{Loop, SEND_BATCH};
use super::{BACKLOG, Provider, Target};
use crate::runner::{Bound, Runner, Subject, output_of};
use crate::sample::Sample;

const ROOMY_CAPACITY: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Entrant {
    Limit(Loop),
    Usual,
    Roomy,
    /// With how many times its rate we aim for.
    Peer(Peer, Option<f64>),
}

#[derive(Clone, Copy, PartialEq)]
enum Peer {
    Apalis,
    Omniqueue,
    BullMq,
}

/// The share of the fastest loop that we aim for, and the peers.
fn aims(provider: Provider) -> (f64, &'static [(Peer, Option<f64>)]) {
    use Peer::{Apalis, BullMq, Omniqueue};
    match provider {
        Provider::Memory => (0.5, &[]),
        Provider::Sqlite => (0.8, &[(Apalis, Some(4.0))]),
        Provider::Postgres => (0.8, &[(Apalis, Some(2.0))]),
        Provider::Redis => {
            (0.8, &[(Apalis, Some(3.0)), (Omniqueue, Some(5.0)), (BullMq, Some(10.0))])
        }
        Provider::DurableRedis => (0.8, &[(Apalis, None), (Omniqueue, None), (BullMq, None)]),
        Provider::Rabbitmq => (0.9, &[(Omniqueue, Some(1.0))]),
        Provider::Sqs => (0.95, &[(Omniqueue, Some(3.0))]),
    }
}

pub fn compare(
    runner: &Runner,
    provider: Provider,
    peers: Option<&Path>,
) -> Result<(Panel, Vec<Target>)> {
    let (share, rivals) = aims(provider);
    let mut entrants = Vec::from_iter(Loop::all(provider).into_iter().map(Entrant::Limit));
    entrants.extend([Entrant::Usual, Entrant::Roomy]);
    entrants
        .extend(rivals.iter().filter_map(|&(peer, aim)| peers.and(Some(Entrant::Peer(peer, aim)))));

    let prepare = |&it: &Entrant| (it.name(provider), move |count| it.run(provider, count, peers));
    let runs = Vec::from_iter(entrants.iter().map(prepare));
    let subjects = runs.iter().map(|(name, run)| Subject { name, count: BACKLOG, run });
    let results = entrants.iter().copied().zip(runner.medians_of(&Vec::from_iter(subjects))?);
    let results = Vec::from_iter(results);

    let best = |is_wanted: fn(&Entrant) -> bool| {
        let wanted = results.iter().filter(|(it, _)| is_wanted(it)).map(|(_, sample)| *sample);
        wanted.max_by(|a, b| a.rate.total_cmp(&b.rate)).context("a subject did not run")
    };
    let limit = best(|it| matches!(it, Entrant::Limit(_)))?;
    let usual = best(|it| *it == Entrant::Usual)?;
    // On SQS the default is the better setting: a large buffer only opens more polls.
    let tuned = best(|it| matches!(it, Entrant::Usual | Entrant::Roomy))?;
    let bar = |name: &str, kind, sample: Sample| Bar { name: name.into(), kind, rate: sample.rate };
    let bare = if provider == Provider::Memory { "channel and spawn" } else { "fastest loop" };
    let mut bars = vec![
        bar(&format!("The {bare}"), Kind::Limit, limit),
        bar("CloudBridge, buffer set", Kind::Ours, best(|it| *it == Entrant::Roomy)?),
        bar("CloudBridge", Kind::Ours, usual),
    ];
    let mut targets = vec![
        (format!("tuned, of the {bare}"), tuned.rate / limit.rate, Bound::AtLeast(share)),
        ("default settings, of tuned".into(), usual.rate / tuned.rate, Bound::AtLeast(0.667)),
    ];
    for (entrant, theirs) in results {
        let Entrant::Peer(_, aim) = entrant else { continue };
        let (name, times) = (entrant.name(provider), tuned.rate / theirs.rate);
        bars.push(bar(&name, Kind::Peer, theirs));
        targets.extend(aim.map(|aim| (format!("tuned, times {name}"), times, Bound::AtLeast(aim))));
        if provider == Provider::Sqs {
            let share = tuned.requests / theirs.requests;
            targets.push((format!("tuned, of the requests of {name}"), share, Bound::AtMost(0.2)));
        }
    }
    Ok((Panel { title: provider.to_string(), bars }, targets))
}

impl Entrant {
    fn name(self, provider: Provider) -> String {
        match self {
            Self::Limit(how) => how.name(provider),
            Self::Usual => "CloudBridge".into(),
            Self::Roomy => format!("CloudBridge, `queueCapacity: {ROOMY_CAPACITY}`"),
            Self::Peer(Peer::Apalis, _) => "apalis, tuned".into(),
            Self::Peer(Peer::Omniqueue, _) => "omniqueue".into(),
            Self::Peer(Peer::BullMq, _) => "BullMQ".into(),
        }
    }

    fn run(self, provider: Provider, count: u64, peers: Option<&Path>) -> Result<Sample> {
        let ours = |queue_capacity| {
            let setup = Setup { queue_capacity, ..Setup::default() };
            fill_and_drain(provider, Backlog::of(count), setup)
        };
        match self {
            Self::Usual => ours(None),
            Self::Roomy => ours(Some(ROOMY_CAPACITY)),
            Self::Limit(how) => Site::with(provider, |site| {
                site.run(Task::FillByHand { count, batch: SEND_BATCH })?;
                site.ask(Task::DrainByHand { count, how })
            }),
            Self::Peer(peer, _) => {
                let program = peers.context("there is no program for the peers")?;
                Site::with(provider, |site| peer.run(program, site, count))
            }
        }
    }
}

impl Peer {
    fn run(self, program: &Path, site: &Site, count: u64) -> Result<Sample> {
        let run = |action: &str| {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
            let mut command =
                Command::new(if self == Self::BullMq { "node".as_ref() } else { program });
            match self {
                Self::Apalis => command.arg("apalis"),
                Self::Omniqueue => command.arg("omniqueue"),
                Self::BullMq => command.arg(folder.join("peers/bullmq.mjs")),
            };
            output_of(command.args([
                action,
                site.provider.name(),
                &site.address,
                &count.to_string(),
            ]))
        };
        match self {
            // It has no layout of its own, and reads what the loops do.
            Self::Omniqueue => site.run(Task::FillByHand { count, batch: SEND_BATCH })?,
            _ => run("fill")?,
        };
        Ok(serde_json::from_slice(&run("drain")?)?)
    }
}
