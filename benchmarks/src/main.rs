//! Times the whole engine beside hand-written loops. `docs/performance.md` has the method.

mod commands;
mod envelope;
#[cfg(feature = "kinesis")]
mod kinesis;
mod meter;
#[cfg(feature = "objects")]
mod objects;
mod outbox;
mod queues;
mod runner;
mod sample;
mod workload;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::runner::Runner;

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    runner: Runner,
}

#[derive(Subcommand)]
enum Command {
    /// Compares queues with hand-written loops and with other libraries
    Queues(queues::Selection),
    #[command(hide = true)]
    QueuesStep { job: String },
    /// Times the command line and the console
    Commands(commands::Program),
    /// Encodes and decodes envelopes
    Envelope,
    #[command(hide = true)]
    EnvelopeStep(envelope::Step),
    /// Reads a stream as a group
    #[cfg(feature = "kinesis")]
    Kinesis,
    #[command(hide = true)]
    #[cfg(feature = "kinesis")]
    KinesisStep(kinesis::Step),
    /// Moves a large object
    #[cfg(feature = "objects")]
    Objects,
    #[command(hide = true)]
    #[cfg(feature = "objects")]
    ObjectsStep(objects::Step),
    /// Relays an outbox
    Outbox,
    #[command(hide = true)]
    OutboxStep(outbox::Step),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let Cli { command, runner } = Cli::parse();
    match command {
        Command::Queues(selection) => selection.compare(&runner),
        Command::QueuesStep { job } => serde_json::from_str::<queues::Job>(&job)?.run().await,
        Command::Commands(program) => program.compare(&runner),
        Command::Envelope => envelope::compare(&runner),
        Command::EnvelopeStep(step) => step.run().await,
        #[cfg(feature = "kinesis")]
        Command::Kinesis => kinesis::compare(&runner),
        #[cfg(feature = "kinesis")]
        Command::KinesisStep(step) => step.run().await,
        #[cfg(feature = "objects")]
        Command::Objects => objects::compare(&runner),
        #[cfg(feature = "objects")]
        Command::ObjectsStep(step) => step.run().await,
        Command::Outbox => outbox::compare(&runner),
        Command::OutboxStep(step) => step.run().await,
    }
}
