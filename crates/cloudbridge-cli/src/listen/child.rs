//! Runs the user's command for one message.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use cloudbridge::listener::{Delivery, permanent};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::misuse;
use crate::terminal::Closed;

/// Linux takes 128 KiB for one variable.
const MAX_VARIABLE_BYTES: usize = 100 << 10;

pub(super) enum Outcome {
    Succeeded,
    Failed(anyhow::Error),
    /// No other message would fare better.
    CannotRun(anyhow::Error),
}

pub(super) async fn run(words: &[OsString], delivery: &Delivery) -> Outcome {
    let [program, arguments @ ..] = words else {
        return Outcome::CannotRun(misuse("there is no command after `--`"));
    };
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).kill_on_drop(true);
    describe(delivery, &mut command);
    // In a group of its own, Ctrl-C reaches only us, and we let it finish.
    #[cfg(unix)]
    command.process_group(0);

    let problem = |error: &io::Error| format!("cannot run {program:?}: {error}");
    match command.spawn() {
        Ok(child) => match Running::new(child).finish(delivery).await {
            Ok(()) => Outcome::Succeeded,
            // The command shares our output, so every later one would fail too.
            Err(_) if output_is_closed() => Outcome::CannotRun(Closed.into()),
            Err(error) => Outcome::Failed(error.context(format!("{program:?} failed"))),
        },
        Err(error) => match error.kind() {
            // A group with a NUL in it, which no variable can hold.
            io::ErrorKind::InvalidInput => Outcome::Failed(permanent(problem(&error)).into()),
            _ if has_bad_interpreter(program, &error).await => {
                let advice = "the file exists, so check its `#!` line, and save it with LF line \
                              ends and no byte-order mark";
                Outcome::CannotRun(misuse(format!("{}; {advice}", problem(&error))))
            }
            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => {
                Outcome::CannotRun(misuse(problem(&error)))
            }
            _ => Outcome::CannotRun(anyhow!(problem(&error))),
        },
    }
}

async fn has_bad_interpreter(program: &OsString, error: &io::Error) -> bool {
    const ENOEXEC: i32 = 8;
    // A bare name is looked for in `PATH`, and not here.
    let is_path = program.as_encoded_bytes().contains(&b'/');
    error.raw_os_error() == Some(ENOEXEC)
        || error.kind() == io::ErrorKind::NotFound
            && is_path
            && tokio::fs::metadata(program).await.is_ok()
}

fn describe(delivery: &Delivery, command: &mut Command) {
    let mut headers = Some(json!(delivery.message().headers()).to_string());
    if headers.take_if(|json| json.len() > MAX_VARIABLE_BYTES).is_some() {
        tracing::warn!(id = delivery.id(), "the headers are too large for CLOUDBRIDGE_HEADERS");
    }
    let record = delivery.record_id();
    for (name, value) in [
        ("CLOUDBRIDGE_QUEUE", record.is_none().then_some(delivery.queue())),
        ("CLOUDBRIDGE_STREAM", record.and(Some(delivery.queue()))),
        ("CLOUDBRIDGE_KEY", record.and(delivery.message().group())),
        ("CLOUDBRIDGE_SHARD", record.map(|id| &*id.shard)),
        ("CLOUDBRIDGE_SEQUENCE", record.map(|id| id.position.to_string()).as_deref()),
        ("CLOUDBRIDGE_MESSAGE_ID", Some(delivery.id())),
        ("CLOUDBRIDGE_ATTEMPT", Some(&delivery.attempt().to_string())),
        ("CLOUDBRIDGE_GROUP", delivery.message().group()),
        ("CLOUDBRIDGE_HEADERS", headers.as_deref()),
    ] {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

#[cfg(unix)]
fn output_is_closed() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
fn output_is_closed() -> bool {
    false
}

/// Dropping it kills a command that has not ended by itself, with all that it has started.
struct Running {
    child: Child,
    group: Option<u32>,
}

impl Running {
    fn new(child: Child) -> Self {
        Self { group: child.id(), child }
    }

    async fn finish(&mut self, delivery: &Delivery) -> Result<()> {
        let mut stdin = self.child.stdin.take().context("it has no standard input")?;
        let feed = async move {
            match stdin.write_all(delivery.message().body()).await {
                // A command need not read its input.
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return error,
                _ => drop(stdin),
            }
            std::future::pending().await
        };
        let cancelled = delivery.cancellation_token();
        let status = tokio::select! {
            status = self.child.wait() => status?,
            error = feed => return Err(anyhow!(error).context("cannot write the body to it")),
            () = cancelled.cancelled() => {
                self.signal(false);
                // Whatever it exits with now, its work may be undone.
                bail!("it was stopped, with {}", self.child.wait().await?);
            }
        };
        self.group = None;
        if status.success() { Ok(()) } else { Err(anyhow!("{status}")) }
    }

    #[cfg(unix)]
    fn signal(&self, kill: bool) {
        use rustix::process::{Pid, Signal, kill_process_group};
        let group = self.group.and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let signal = if kill { Signal::KILL } else { Signal::TERM };
        if let Some(Err(error)) = group.map(|group| kill_process_group(group, signal))
            && error != rustix::io::Errno::SRCH
        {
            tracing::warn!("cannot stop the command: {error}");
        }
    }

    #[cfg(not(unix))]
    fn signal(&self, _kill: bool) {}
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal(true);
    }
}
