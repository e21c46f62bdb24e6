//! `cloudbridge listen`, and what `cloudbridge stream listen` shares with it.

mod child;
mod handover;
mod monitor;
mod pipe;
mod print;
mod stream;
mod watchdog;

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use cloudbridge::CloudBuilder;
use cloudbridge::listener::{BackPressure, ListenerHandle, Room};
use cloudbridge::prelude::*;

use self::child::{Program, execute};
use self::monitor::MonitorOptions;
use self::print::{Printer, print, print_batch};
pub(crate) use self::stream::ListenToStream;
use crate::signal;
use crate::terminal::{Terminal, counted};

#[derive(Args)]
pub(crate) struct Listen {
    queue: String,
    /// Commands to run at once [default: from the configuration, or 1]
    #[arg(long, short, value_name = "N")]
    concurrency: Option<NonZeroU32>,
    /// The length of a lease, which is renewed while a message is handled
    #[arg(long, value_name = "TIME", value_parser = crate::duration)]
    visibility: Option<Duration>,
    /// Fail an attempt that takes longer than this
    #[arg(long, value_name = "TIME", value_parser = crate::duration, requires = "command")]
    timeout: Option<Duration>,
    /// Stop once this many messages are acknowledged or dead-lettered
    #[arg(long, value_name = "N")]
    max: Option<NonZeroU64>,
    /// Stop once the queue is empty, also of delayed messages and retries
    #[arg(long)]
    until_empty: bool,
    #[command(flatten)]
    monitor: MonitorOptions,
    /// Run this for each message, with the body on standard input. Exit 0 acknowledges; anything
    /// else retries, then dead-letters
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// The reasons to end the command.
#[derive(Clone)]
struct Stop {
    /// Cancelled by a signal.
    interrupted: CancellationToken,
    /// Cancelled by a signal, by `--max`, or by a handler that gives up.
    token: CancellationToken,
    error: Arc<Mutex<Option<anyhow::Error>>>,
}

impl Stop {
    fn on_signal() -> Result<Self> {
        let (signal, interrupted) = (signal::interrupted()?, CancellationToken::new());
        let (token, trigger) = (interrupted.child_token(), interrupted.clone());
        tokio::spawn(async move {
            signal.await;
            trigger.cancel();
        });
        Ok(Self { interrupted, token, error: Arc::default() })
    }

    /// For a fault of this process, which must cost the message nothing.
    fn give_up(&self, ack: &Ack, error: anyhow::Error) {
        self.error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        self.token.cancel();
        ack.give_back();
    }

    /// Waits for a reason to stop, and shuts down.
    async fn supervise(
        &self,
        running: &ListenerHandle,
        until_empty: bool,
        noun: &str,
    ) -> Result<()> {
        let drained = tokio::select! {
            () = self.token.cancelled() => Ok(()),
            drained = running.drained(), if until_empty => drained,
        };
        let shut_down = tokio::select! {
            result = running.shutdown() => result,
            () = signal::interrupted_again()? => {
                bail!("interrupted; unfinished {noun}s return when their leases end")
            }
        };
        for totals in running.health().iter().map(|health| health.totals) {
            let handled = counted(totals.acknowledged.saturating_sub(totals.dead_lettered), noun);
            tracing::info!("handled {handled}, and dead-lettered {}", totals.dead_lettered);
        }
        drained.and(shut_down)?;
        self.error.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }
}

/// Receives no message that the command would not get to handle.
struct Quota {
    max: u64,
    stop: CancellationToken,
}

impl BackPressure for Quota {
    fn grant(&self, room: &Room<'_>) -> usize {
        let taken = room.totals().acknowledged + (room.held() + room.requested()) as u64;
        let left = if self.stop.is_cancelled() { 0 } else { self.max.saturating_sub(taken) };
        left.try_into().unwrap_or(usize::MAX)
    }
}

impl Listen {
    pub(crate) async fn run(self, builder: CloudBuilder, terminal: Terminal) -> Result<()> {
        let (cloud, monitor) = self.monitor.build(builder).await?;
        let (stop, program) = (Stop::on_signal()?, Program::new(&self.command));
        let (queue, options) = (literal(&self.queue), self.options(&stop));
        let listeners = cloud.listeners().state(stop.clone()).state(terminal);
        let listeners = match program.clone() {
            None => {
                let printer = Printer::new(terminal, stop.clone());
                // Lines go out one after another, so more handlers would only wait.
                let (listeners, options) =
                    (listeners.state(printer.clone()), options.concurrency(1));
                // If this fails, so does the listener's start, which tells why.
                match cloud.queue(&self.queue).capabilities().await {
                    // A group's next line must wait until the broker has confirmed its last.
                    Ok(can) if !can.ordering.is_supported() => {
                        let options = options.max_messages_per_poll(can.limits.max_receive_batch);
                        listeners.listen(
                            queue,
                            options.back_pressure(printer),
                            blocking(print_batch),
                        )
                    }
                    _ => listeners.listen(queue, options, blocking(print)),
                }
            }
            Some(program) => listeners.state(program).listen(queue, options, execute),
        };
        let listening = async {
            let running = listeners.start().await?;
            monitor.into_iter().for_each(|monitor| monitor.serve(&running));
            stop.supervise(&running, self.until_empty, "message").await
        };
        Program::close_after(program, listening).await
    }

    fn options(&self, stop: &Stop) -> ListenerOptions {
        let max = self.max.map_or(u64::MAX, NonZeroU64::get);
        let (finished, token) = (AtomicU64::new(0), stop.token.clone());
        let mut options = ListenerOptions::new()
            .auto_startup(true)
            .back_pressure(Quota { max, stop: stop.token.clone() })
            .on_ack_result(move |results| {
                let more = results.iter().filter(|result| result.error().is_none()).count() as u64;
                if finished.fetch_add(more, Ordering::Relaxed) + more >= max {
                    token.cancel();
                }
            });
        if self.max.is_some() {
            // A batch that waits for its threshold might never be filled.
            options = options.acknowledgement_interval(Duration::from_millis(20));
        }
        if let Some(concurrency) = self.concurrency {
            options = options.concurrency(concurrency.get() as usize);
        }
        if let Some(visibility) = self.visibility {
            options = options.message_visibility(visibility);
        }
        if let Some(timeout) = self.timeout {
            options = options.handler_timeout(timeout);
        }
        options
    }
}

/// A name is the user's own text, not a template.
fn literal(name: &str) -> String {
    name.replace("${", "\\${")
}
