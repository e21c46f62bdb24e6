//! A server that one test has to itself, so that it can kill it.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

pub(crate) struct OwnServer {
    pub(crate) port: u16,
    testbed: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl OwnServer {
    pub(crate) async fn start(entry: &str) -> Self {
        Self::start_on(entry, super::port(entry) + 100).await
    }

    /// For an entry that another test has its own server of.
    pub(crate) async fn start_on(entry: &str, port: u16) -> Self {
        let mut testbed = Command::new(super::root().join("testbed/run"));
        testbed.args(["own", entry, &port.to_string()]);
        let mut testbed = testbed.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(testbed.stdout.take().unwrap()).lines();
        let mut server = Self { port, testbed, answers };
        server.becomes("up").await;
        server
    }

    /// With SIGKILL, to each of its processes.
    pub(crate) async fn kill(&mut self) {
        self.switch("down").await;
    }

    pub(crate) async fn restart(&mut self) {
        self.switch("up").await;
    }

    pub(crate) async fn stop(mut self) {
        // Waiting closes its input, which ends it.
        assert!(self.testbed.wait().await.unwrap().success());
    }

    async fn switch(&mut self, state: &str) {
        self.testbed.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
        self.becomes(state).await;
    }

    async fn becomes(&mut self, state: &str) {
        assert_eq!(self.answers.next_line().await.unwrap().as_deref(), Some(state));
    }
}
