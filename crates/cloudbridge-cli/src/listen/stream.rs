//! `cloudbridge stream listen`.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use cloudbridge::listener::{Interceptor, Next};
use cloudbridge::prelude::*;
use cloudbridge::{CloudBuilder, async_trait};

use super::{MonitorOptions, Printer, Program, Stop, execute, literal, print};
use crate::terminal::Terminal;

#[derive(Args)]
pub(crate) struct ListenToStream {
    stream: String,
    /// Share the shards with this group, and resume where it has stopped [default: none, which
    /// gets every record and never resumes]
    #[arg(long, short)]
    group: Option<String>,
    /// Where to begin in a shard with no checkpoint: earliest, latest, a time such as
    /// 2026-01-31T09:00:00Z, AT_SEQUENCE_NUMBER:N or AFTER_SEQUENCE_NUMBER:N [default: earliest,
    /// or latest without a group]
    #[arg(long, value_name = "POSITION", value_parser = start)]
    from: Option<StartPosition>,
    /// Divide the shards among this many indexes, by their numbers
    #[arg(long, value_name = "N")]
    instance_count: Option<NonZeroU32>,
    /// Which of those this is, from 0
    #[arg(long, value_name = "I")]
    instance_index: Option<u32>,
    /// Read only this shard
    #[arg(long, value_name = "ID", conflicts_with = "instance_count")]
    shard: Option<String>,
    /// Shards to handle at once [default: from the configuration, or 1]
    #[arg(long, short, value_name = "N")]
    concurrency: Option<NonZeroU32>,
    /// How long a shard's lease outlasts a crash [default: from the configuration, or 60s]
    #[arg(long, value_name = "TIME", value_parser = crate::duration, alias = "visibility")]
    lease: Option<Duration>,
    /// Send a record that keeps failing to this queue. Otherwise it stops its shard
    #[arg(long, value_name = "QUEUE")]
    dead_letter: Option<String>,
    /// Fail an attempt that takes longer than this
    #[arg(long, value_name = "TIME", value_parser = crate::duration, requires = "command")]
    timeout: Option<Duration>,
    /// Stop once this many records are handled
    #[arg(long, value_name = "N")]
    max: Option<NonZeroU64>,
    /// Stop once the group has handled every record, or fail if a shard is stopped
    #[arg(long)]
    until_empty: bool,
    #[command(flatten)]
    monitor: MonitorOptions,
    /// Run this for each record, with the body on standard input. Anything but exit 0 retries
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn start(text: &str) -> Result<StartPosition, String> {
    let time = humantime::parse_rfc3339_weak(text).map(StartPosition::Since);
    let wrong = |error| format!("{error}, or a time in UTC such as 2026-01-31T09:00:00Z");
    time.or_else(|_| text.parse().map_err(wrong))
}

impl ListenToStream {
    pub(crate) async fn run(self, builder: CloudBuilder, terminal: Terminal) -> Result<()> {
        let (cloud, monitor) = self.monitor.build(builder).await?;
        let (stop, program) = (Stop::on_signal()?, Program::new(&self.command));
        let (stream, options) = (literal(&self.stream), self.options(&stop));
        let listeners = cloud.listeners().state(stop.clone()).state(terminal);
        let listeners = match program.clone() {
            None => {
                let listeners = listeners.state(Printer::new(terminal, stop.clone()));
                listeners.listen_to_stream(stream, options, blocking(print))
            }
            Some(program) => listeners.state(program).listen_to_stream(stream, options, execute),
        };
        let listening = async {
            let running = listeners.start().await?;
            monitor.into_iter().for_each(|monitor| monitor.serve(&running));
            stop.supervise(&running, self.until_empty, "record").await
        };
        Program::close_after(program, listening).await
    }

    fn options(&self, stop: &Stop) -> StreamOptions {
        type O = StreamOptions;
        let quota = self.max.map(|max| Quota {
            tickets: max.get().into(),
            left: max.get().into(),
            reached: stop.token.clone(),
        });
        let mut options = O::new().auto_startup(true);
        options = self.group.as_deref().map(literal).into_iter().fold(options, O::group);
        options = self.from.iter().cloned().fold(options, O::shard_iterator_type);
        options = self.instance_count.iter().map(|n| n.get()).fold(options, O::instance_count);
        options = self.instance_index.into_iter().fold(options, O::instance_index);
        options = self.shard.iter().fold(options, O::shard_id);
        options = self.concurrency.iter().map(|n| n.get() as usize).fold(options, O::concurrency);
        options = self.lease.into_iter().fold(options, O::lease_duration);
        options = self.dead_letter.iter().fold(options, O::dead_letter);
        options = self.timeout.into_iter().fold(options, O::handler_timeout);
        quota.into_iter().fold(options, O::interceptor)
    }
}

/// Starts no record that would be one too many.
struct Quota {
    /// What is left, less the attempts that are running.
    tickets: AtomicU64,
    left: AtomicU64,
    reached: CancellationToken,
}

#[async_trait]
impl Interceptor for Quota {
    async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError> {
        if self.tickets.fetch_update(SeqCst, SeqCst, |tickets| tickets.checked_sub(1)).is_err() {
            delivery.ack_handle().give_back();
            return Ok(());
        }
        let result = next.run(delivery).await;
        if result.is_err() {
            self.tickets.fetch_add(1, SeqCst);
        } else if self.left.fetch_sub(1, SeqCst) == 1 {
            self.reached.cancel();
        }
        result
    }
}
