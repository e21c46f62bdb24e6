//! A durable server that the run has to itself, so that it can kill it.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::provider::TESTBED;

pub(crate) struct Server {
    testbed: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Server {
    pub(crate) async fn start(entry: &str, port: u16) -> Result<Self> {
        let mut command = Command::new(format!("{TESTBED}/run"));
        command.args(["own", entry, &port.to_string()]);
        let mut testbed = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(testbed.stdout.take().context("no output")?).lines();
        let mut server = Self { testbed, answers };
        server.answer().await.map(|()| server)
    }

    /// Kills it with SIGKILL, or starts it again.
    pub(crate) async fn switch(&mut self) -> Result<()> {
        self.testbed.stdin.as_mut().context("no input")?.write_all(b"\n").await?;
        self.answer().await
    }

    pub(crate) async fn stop(mut self) -> Result<()> {
        // Waiting closes its input, which ends it.
        Ok(self.testbed.wait().await.map(drop)?)
    }

    async fn answer(&mut self) -> Result<()> {
        ensure!(self.answers.next_line().await?.is_some(), "the server has ended");
        Ok(())
    }
}
