//! The other libraries, and how many times their rate we aim for.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Provider;
use super::job::{Site, Task};
use super::limit::SEND_BATCH;
use crate::runner::output_of;
use crate::sample::Sample;

#[derive(Clone, Copy, PartialEq)]
pub struct Peer {
    pub name: &'static str,
    program: Program,
    /// `None` for one that has no workers, and so counts as a loop.
    pub aim: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Program {
    /// Built from `benchmarks/peers`.
    Rust(&'static str),
    /// A script in that folder.
    Node(&'static str),
}

pub const GROUPMQ: Peer = node("GroupMQ", "groupmq.mjs", 5.0);

const fn rust(name: &'static str, aim: Option<f64>) -> Peer {
    Peer { name, program: Program::Rust("cloudbridge-peers"), aim }
}

const fn node(name: &'static str, script: &'static str, aim: f64) -> Peer {
    Peer { name, program: Program::Node(script), aim: Some(aim) }
}

impl Peer {
    /// Those that drain a queue which is not ordered.
    pub fn all(provider: Provider) -> Vec<Self> {
        let twice = Some(2.0);
        match provider {
            Provider::Memory => Vec::new(),
            Provider::Sqlite => vec![rust("honker", None), rust("apalis", Some(4.0))],
            Provider::Postgres => vec![
                rust("pgmq", None),
                rust("graphile_worker", twice),
                node("graphile-worker", "graphile-worker.mjs", 3.0),
                Self { program: Program::Rust("cloudbridge-peer-awa"), ..rust("awa", twice) },
                rust("apalis", twice),
            ],
            Provider::Redis | Provider::DurableRedis => vec![
                rust("apalis", Some(4.0)),
                rust("omniqueue", Some(5.0)),
                rust("bullmq-official", twice),
                node("BullMQ", "bullmq.mjs", 10.0),
            ],
            Provider::Rabbitmq => vec![rust("omniqueue", Some(1.0))],
            Provider::Sqs => vec![rust("omniqueue", Some(3.0))],
        }
    }

    /// Fills an empty broker and drains it. `programs` is the folder of those that cargo has built.
    pub fn run(self, programs: &Path, provider: Provider, count: u64) -> Result<Sample> {
        Site::with(provider, |site| {
            let run = |action| {
                let arguments = [action, provider.name(), &site.address, &count.to_string()];
                output_of(self.command(programs).args(arguments))
            };
            match self.name {
                // It has no layout of its own, and reads what the loops do.
                "omniqueue" => site.run(Task::FillByHand { count, batch: SEND_BATCH })?,
                _ => run("fill")?,
            };
            Ok(serde_json::from_slice(&run("drain")?)?)
        })
    }

    fn command(self, programs: &Path) -> Command {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        let (program, argument) = match self.program {
            Program::Rust(file) => (programs.join(file), self.name.into()),
            Program::Node(script) => {
                (folder.join("../.testbed/node_peers/bin/node"), folder.join("peers").join(script))
            }
        };
        let mut command = Command::new(program);
        command.arg(argument);
        command
    }
}
