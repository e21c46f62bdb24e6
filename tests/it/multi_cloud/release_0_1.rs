//! A rolling deploy, with the command that release 0.1.0 builds. Each of its processes must go on
//! correctly or stop with a clear error, and nothing may be lost.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::{binary, output};
use crate::support::millis;
use crate::testbed::{self, soon, unique};

const BACKLOG: usize = 3000;

struct Deploy(TempDir);

impl Deploy {
    fn on(provider: &str, section: Value) -> Self {
        let (folder, config) =
            (tempfile::tempdir().unwrap(), json!({ "cloud": { provider: section } }));
        std::fs::write(folder.path().join("cloudbridge.yaml"), config.to_string()).unwrap();
        Self(folder)
    }

    fn command(&self, program: PathBuf, words: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().args(words.split(' ')).current_dir(&self.0).kill_on_drop(true);
        command
    }

    fn old(&self, words: &str) -> Command {
        self.command(testbed::folder("release_0_1").join("bin/cloudbridge"), words)
    }

    fn current(&self, words: &str) -> Command {
        self.command(binary("cloudbridge"), words)
    }

    async fn total(&self, mut stats: Command) -> u64 {
        total_in(&output(&mut stats).await)
    }
}

fn total_in(stats: &str) -> u64 {
    let stats: Value = serde_json::from_str(stats).unwrap();
    ["ready", "in_flight", "delayed"].iter().map(|state| stats[state].as_u64().unwrap()).sum()
}

fn start(mut command: Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Whether it has succeeded. Otherwise its error must say what to do.
fn went_on(ended: &Output) -> bool {
    let log = String::from_utf8_lossy(&ended.stderr);
    assert!(ended.status.success() || log.to_lowercase().contains("upgrade"), "{log}");
    ended.status.success()
}

async fn roll(deploy: &Deploy, queue: &str) {
    let group = if queue.ends_with(".fifo") { " --group g" } else { "" };
    let stats = format!("--json queue stats {queue}");
    let mut sender = start(deploy.old(&format!("--json send {queue} --file -{group}")));
    let mut input = sender.stdin.take().unwrap();
    input
        .write_all(String::from_iter((0..BACKLOG).map(|n| format!("{n}\n"))).as_bytes())
        .await
        .unwrap();
    soon(async {
        loop {
            let counted = deploy.old(&stats).output().await.unwrap();
            if counted.status.success()
                && total_in(str::from_utf8(&counted.stdout).unwrap()) == BACKLOG as u64
            {
                break;
            }
            tokio::time::sleep(millis(50)).await;
        }
    })
    .await;

    // It holds the first message from when it prints it.
    let hold = ["--", "/bin/sh", "-c", "echo held; /bin/sleep 3; /bin/cat >>by-old; echo >>by-old"];
    let mut listener = deploy.old(&format!("listen {queue} --max 1 --visibility 2s"));
    listener.args(hold);
    let mut listener = start(listener);
    let mut printed = BufReader::new(listener.stdout.take().unwrap()).lines();
    assert_eq!(soon(printed.next_line()).await.unwrap().unwrap(), "held");

    // Reading migrates nothing, so the old release still counts afterwards.
    assert_eq!(deploy.total(deploy.current(&stats)).await, BACKLOG as u64);
    assert_eq!(
        output(&mut deploy.current(&format!("queue peek {queue}"))).await.lines().count(),
        10
    );
    assert!(deploy.total(deploy.old(&stats)).await >= BACKLOG as u64 - 1);

    let mut handled = output(&mut deploy.current(&format!("listen {queue} --max 100"))).await;
    std::fs::write(deploy.0.path().join("more"), "new 1\nnew 2\n").unwrap();
    output(&mut deploy.current(&format!("send {queue} --file more{group}"))).await;
    input.write_all(b"late\n").await.unwrap();
    drop(input);
    let has_sent_late = went_on(&soon(sender.wait_with_output()).await.unwrap());
    // It logs its errors and tries again, unless it has been able to finish.
    listener.kill().await.unwrap();

    let counted = deploy.old(&stats).output().await.unwrap();
    if went_on(&counted) {
        assert_eq!(
            total_in(str::from_utf8(&counted.stdout).unwrap()),
            deploy.total(deploy.current(&stats)).await
        );
    }
    let drained = soon(deploy.old(&format!("listen {queue} --max 5")).output()).await.unwrap();
    went_on(&drained);
    handled += str::from_utf8(&drained.stdout).unwrap();
    handled += &output(&mut deploy.current(&format!("listen {queue} --until-empty"))).await;

    if !group.is_empty() {
        assert!(
            handled.lines().filter_map(|line| line.parse::<usize>().ok()).is_sorted(),
            "{handled}"
        );
    }
    handled += &std::fs::read_to_string(deploy.0.path().join("by-old")).unwrap_or_default();
    let mut sent = BTreeSet::from_iter((0..BACKLOG).map(|number| number.to_string()));
    sent.extend(
        ["new 1", "new 2"].into_iter().chain(has_sent_late.then_some("late")).map(String::from),
    );
    let handled = Vec::from_iter(handled.lines().filter(|line| !line.is_empty()).map(String::from));
    // Only the message that the old listener held may have run twice.
    assert!(handled.len() <= sent.len() + 1, "{} for {}", handled.len(), sent.len());
    assert_eq!(BTreeSet::from_iter(handled), sent);
}

#[tokio::test]
async fn on_sqlite() {
    for queue in ["q", "q.fifo"] {
        roll(&Deploy::on("sqlite", json!({ "path": "queues.db" })), queue).await;
    }
}

#[tokio::test]
async fn on_redis() {
    let url = format!("redis://127.0.0.1:{}", testbed::port("redis_server"));
    for queue in ["q", "q.fifo"] {
        roll(&Deploy::on("redis", json!({ "url": url, "namespace": unique() })), queue).await;
    }
}

#[tokio::test]
async fn on_postgres() {
    let server = format!("postgres://postgres@127.0.0.1:{}/postgres", testbed::port("postgresql"));
    for queue in ["q", "q.fifo"] {
        let (schema, mut psql) =
            (unique(), Command::new(testbed::folder("postgresql").join("bin/psql")));
        output(psql.args([&server, "--command", &format!("CREATE SCHEMA {schema}")])).await;
        let url = format!("{server}?options[search_path]={schema}");
        roll(&Deploy::on("postgres", json!({ "url": url })), queue).await;
    }
}
