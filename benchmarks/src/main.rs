//! Times the whole engine beside hand-written loops. `docs/performance.md` has the method.

mod brokers;
mod engine;
mod envelope;
mod kinesis;
mod meter;
mod objects;
mod outbox;
mod runner;
mod sample;
mod sqlite;
mod sqs;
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
    /// Drains a backlog from SQLite
    Sqlite,
    /// Sends to fauxqs and drains it; run it under `testbed/run with fauxqs --`
    Sqs,
    /// Drains backlogs from a server; run it under `testbed/run with BROKER --`
    Broker { broker: brokers::Broker },
    #[command(hide = true)]
    BrokerStep(brokers::Step),
    /// Encodes and decodes envelopes; it needs `testbed/run install babelqueue_sdk`
    Envelope,
    #[command(hide = true)]
    EnvelopeStep(envelope::Step),
    /// Reads a stream as a group; run it under `testbed/run with kinesalite ministack --`
    Kinesis,
    #[command(hide = true)]
    KinesisStep(kinesis::Step),
    /// Moves a large object; run it under `testbed/run with seaweedfs boto3 --`
    Objects,
    #[command(hide = true)]
    ObjectsStep(objects::Step),
    /// Relays an outbox; run it under `testbed/run with fauxqs postgresql --`
    Outbox,
    #[command(hide = true)]
    OutboxStep(outbox::Step),
    #[command(hide = true)]
    SqsStep(sqs::Step),
    #[command(subcommand, hide = true)]
    SqliteStep(sqlite::Step),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let Cli { command, runner } = Cli::parse();
    match command {
        Command::Sqlite => sqlite::compare(&runner),
        Command::Sqs => sqs::compare(&runner),
        Command::Broker { broker } => brokers::compare(&runner, broker),
        Command::BrokerStep(step) => step.run().await,
        Command::Envelope => envelope::compare(&runner),
        Command::EnvelopeStep(step) => step.run().await,
        Command::Kinesis => kinesis::compare(&runner),
        Command::KinesisStep(step) => step.run().await,
        Command::Objects => objects::compare(&runner),
        Command::ObjectsStep(step) => step.run().await,
        Command::Outbox => outbox::compare(&runner),
        Command::OutboxStep(step) => step.run().await,
        Command::SqsStep(step) => step.run().await,
        Command::SqliteStep(step) => step.run().await,
    }
}
