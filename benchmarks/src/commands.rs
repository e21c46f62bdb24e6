//! The command line and the console on SQLite, on a small input and on a large one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::runner::{Bound, Runner};
use crate::workload::{self, BYTES};

const SMALL: u64 = 1000;
const LARGE: u64 = 1_000_000;

const SEND: &str = "`send --file`";
const LISTEN: &str = "`listen` to a file";
const PIPE: &str = "`listen` to a pipe";

#[derive(Args)]
pub struct Program {
    /// The command, `cloudbridge`
    file: PathBuf,
}

/// In milliseconds.
#[derive(Clone, Copy)]
struct Cost {
    wall: f64,
    cpu: f64,
}

/// One pass through all the commands, in a new folder.
struct Pass {
    program: PathBuf,
    folder: TempDir,
    costs: Vec<(&'static str, Cost)>,
}

impl Program {
    pub fn compare(&self, runner: &Runner) -> Result<()> {
        let medians = |count| {
            let passes = runner.repeat(|| Pass::run(&self.file, count))?;
            let median = |at: usize, field: fn(Cost) -> f64| {
                let mut values = Vec::from_iter(passes.iter().map(|pass| field(pass[at].1)));
                values.sort_by(f64::total_cmp);
                values[values.len() / 2]
            };
            let cost = |at| Cost { wall: median(at, |it| it.wall), cpu: median(at, |it| it.cpu) };
            anyhow::Ok(Vec::from_iter(
                passes[0].iter().enumerate().map(|(at, it)| (it.0, cost(at))),
            ))
        };
        let large_count = runner.shrunk(LARGE);
        let (small, large) = (medians(SMALL)?, medians(large_count)?);
        println!("| Command | Milliseconds for {SMALL} | For {large_count} | Of CPU |");
        println!("| --- | --- | --- | --- |");
        for ((name, small), (_, large)) in small.iter().zip(&large) {
            println!("| {name} | {:.0} | {:.0} | {:.0} |", small.wall, large.wall, large.cpu);
        }
        let cpu = |name| {
            large.iter().find(|it| it.0 == name).map(|it| it.1.cpu).context("it did not run")
        };
        let of_send = |name| {
            let target = format!("{name}, of the CPU of {SEND}");
            anyhow::Ok((target, cpu(name)? / cpu(SEND)?, Bound::AtMost(2.0)))
        };
        runner.judge(&[of_send(LISTEN)?, of_send(PIPE)?])
    }
}

impl Pass {
    fn run(program: &std::path::Path, count: u64) -> Result<Vec<(&'static str, Cost)>> {
        let (program, folder) = (program.canonicalize()?, tempfile::tempdir_in(".")?);
        let mut pass = Self { program, folder, costs: Vec::new() };
        pass.messages(count)?;
        pass.dead_letters(count)?;
        pass.others(count)?;
        Ok(pass.costs)
    }

    fn messages(&mut self, count: u64) -> Result<()> {
        self.write("lines", (0..count).map(|id| workload::body(id, BYTES)))?;
        self.time("`send`, the first command", "send first x")?;
        self.time("`send`", "send first x")?;
        self.time(SEND, "send a --file lines")?;
        self.time("`queue stats`", "queue stats a")?;
        self.time("`queue move`", "queue move a b")?;
        self.time(LISTEN, "listen b --until-empty")?;
        ensure!(fs::read(self.path("out"))? == fs::read(self.path("lines"))?, "lines are missing");

        self.call("send a --file lines")?;
        self.time("`listen --json` to a file", "--json listen a --until-empty")?;
        self.call("send a --file lines")?;
        let (mut command, mut lines) = (self.command("listen a --until-empty"), 0);
        self.measure(PIPE, || {
            let mut child = command.stdout(Stdio::piped()).spawn()?;
            lines = BufReader::new(child.stdout.take().context("no pipe")?).lines().count();
            Ok(child.wait().map(drop)?)
        })?;
        ensure!(lines as u64 == count, "lines are missing from the pipe");
        self.time("`stream put --file`", "stream put s --key k --file lines")
    }

    fn dead_letters(&mut self, count: u64) -> Result<()> {
        let letter = |id: u64| {
            let headers = json!({ "x-cloudbridge-error-message": format!("cause {}", id % 7) });
            json!({ "body": workload::body(id, BYTES), "headers": headers }).to_string()
        };
        self.write("letters", (0..count).map(letter))?;
        self.time("`dlq import`", "dlq import a --file letters")?;
        self.time("`dlq export`", "dlq export a")?;
        let mut console = self.command("console").stdout(Stdio::piped()).spawn()?;
        let viewed = self.view(console.stdout.take().context("no pipe")?);
        console.kill().and_then(|()| console.wait())?;
        viewed?;
        self.time("`dlq redrive`", "dlq redrive a")?;
        self.time("`queue purge`", "--yes queue purge a")
    }

    /// The console's CPU is not known while it runs, and shows as 0.
    fn view(&mut self, output: impl Read) -> Result<()> {
        let url = BufReader::new(output).lines().next().context("the console has ended")??;
        let (address, token) =
            url.trim_start_matches("http://").split_once("/?token=").context(url.clone())?;
        let ask = |line: &str, body: &str| {
            let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
            write!(
                socket,
                "{line} HTTP/1.0\r\nhost: {address}\r\nauthorization: Bearer {token}\r\n\
                 content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )?;
            socket.read_to_string(&mut answer)?;
            let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
            ensure!(head.contains(" 200 "), "{answer}");
            Ok(serde_json::from_str::<Value>(body)?)
        };
        self.measure("The console's list of queues", || ask("GET /api/queues", "").map(drop))?;
        self.measure("The console's count of causes", || {
            let mut scan = ask("POST /api/scans", r#"{"choice":{"queue":"a"}}"#)?;
            while scan["done"] == false {
                std::thread::sleep(std::time::Duration::from_millis(5));
                scan = ask(&format!("GET /api/scans/{}", scan["id"]), "")?;
            }
            Ok(())
        })
    }

    fn others(&mut self, count: u64) -> Result<()> {
        self.time("`kv put`", "kv put key value")?;
        fs::create_dir(self.path("files"))?;
        (0..count * 3 / 10)
            .try_for_each(|id| File::create(self.path(&format!("files/{id}"))).map(drop))?;
        self.time("`object list`, of 0.3 times as many files", "object list file://./files/")?;
        let entries = (0..count / 200)
            .map(|id| format!("    q{id}: {{ concurrency: 2, deadLetter: failed }}"));
        self.write(
            "cloudbridge.yaml",
            ["cloud:\n  provider: sqlite\n  queues:".to_owned()].into_iter().chain(entries),
        )?;
        self.time("`queue stats`, with 0.005 times as many queues configured", "queue stats first")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, lines: impl Iterator<Item = String>) -> Result<()> {
        Ok(fs::write(self.path(name), String::from_iter(lines.map(|line| line + "\n")))?)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--quiet").args(words.split(' ')).current_dir(self.folder.path());
        command.env("CLOUD_PROVIDER", "sqlite");
        command
    }

    /// Its output goes to the file `out`.
    fn call(&self, words: &str) -> Result<()> {
        finish(self.command(words).stdout(File::create(self.path("out"))?))
    }

    fn time(&mut self, name: &'static str, words: &str) -> Result<()> {
        let mut command = self.command(words);
        command.stdout(File::create(self.path("out"))?);
        self.measure(name, || finish(&mut command))
    }

    fn measure(&mut self, name: &'static str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let cpu = || {
            let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
            anyhow::Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e3)
        };
        let (before, began) = (cpu()?, Instant::now());
        work()?;
        self.costs
            .push((name, Cost { wall: began.elapsed().as_secs_f64() * 1e3, cpu: cpu()? - before }));
        Ok(())
    }
}

fn finish(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}
