//! What `queue` and `dlq` both do with messages: show, move and purge them.

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use clap::Args;
use cloudbridge::listener::shutdown_signal;
use cloudbridge::queue::{Transfer, Transferred};
use cloudbridge::{CancellationToken, Message, QueueClient, Support};
use serde_json::{Value, json};

use crate::terminal::{Terminal, counted, printable, progress, set_bytes};

const PREVIEW_BYTES: usize = 200;

pub(crate) fn record(id: &str, message: &Message, sent_at: Option<SystemTime>) -> Value {
    let mut record = json!({
        "id": id,
        "headers": message.headers(),
        "group": message.group(),
        "sent_at": sent_at.map(timestamp),
    });
    set_bytes(&mut record, "body", message.body());
    record
}

pub(crate) fn timestamp(time: SystemTime) -> String {
    // A sender can claim any time, and the format ends with the year 9999.
    let last = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, last)).to_string()
}

/// The start of the body, on one line.
pub(crate) fn preview(message: &Message) -> String {
    let size = message.body().len();
    match message.text() {
        Ok(text) if size <= PREVIEW_BYTES => printable(text),
        Ok(text) => {
            let start = &text[..text.floor_char_boundary(PREVIEW_BYTES)];
            format!("{}... ({size} bytes)", printable(start))
        }
        Err(_) => format!("({size} bytes, not text)"),
    }
}

/// Whether the messages can be read only by receiving them. `queue` must exist.
pub(crate) async fn looking_delivers(queue: &QueueClient) -> cloudbridge::Result<bool> {
    Ok(queue.capabilities().await?.peek == Support::Emulated)
}

pub(crate) async fn warn_if_costly(queue: &QueueClient) -> Result<()> {
    // Asking a missing queue for its capabilities could create it.
    if queue.exists().await? && looking_delivers(queue).await? {
        let name = queue.name();
        tracing::warn!("each look at a message in {name:?} can count as a delivery, or an attempt");
    }
    Ok(())
}

#[derive(Args)]
pub(crate) struct Pace {
    /// The most messages to take
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// The most to take in a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Count the messages that it would take, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

/// What a transfer does, for its report.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    All,
    Some,
    Removal,
}

impl Pace {
    pub(crate) fn is_limited(&self) -> bool {
        self.max.is_some() || self.rate.is_some()
    }

    /// Runs a transfer out of `from`. Ctrl-C ends it after the batch in hand.
    pub(crate) async fn run(
        &self,
        transfer: Transfer,
        from: &QueueClient,
        extent: Extent,
        terminal: Terminal,
    ) -> Result<()> {
        let [verb, doing, done] = match extent {
            Extent::Removal => ["remove", "removing", "removed"],
            Extent::All | Extent::Some => ["move", "moving", "moved"],
        };
        let max = self.max.unwrap_or(u64::MAX);
        let transfer = self.rate.into_iter().fold(transfer.max(max), Transfer::rate);
        if self.dry_run {
            warn_if_costly(from).await?;
            let count = transfer.dry_run().await?.count;
            let mut record = json!({ format!("would_{verb}"): count });
            let mut amount = counted(count, "message");
            if count < max && looking_delivers(from).await? {
                (record["may_be_more"], amount) = (true.into(), format!("at least {amount}"));
            }
            return terminal.data(format_args!("would {verb} {amount}"), record);
        }

        let total = from.stats().await?.ready.filter(|_| extent == Extent::All);
        let bar = progress(doing, total.map(|ready| ready.min(max)))?;
        let (stop, interrupted, shown) =
            (CancellationToken::new(), shutdown_signal()?, bar.clone());
        let transfer = transfer.stop_on(stop.clone()).on_progress(move |n| shown.set_position(n));
        let mut running = std::pin::pin!(transfer.run());
        let Transferred { count, .. } = tokio::select! {
            done = &mut running => done?,
            () = interrupted => {
                stop.cancel();
                running.await?
            }
        };
        bar.finish_and_clear();

        let (left, name) = (from.stats().await?.known_total(), from.name());
        let rest = left.map(|left| format!("; {left} left in {name:?}")).unwrap_or_default();
        let summary = format!("{done} {}{rest}", counted(count, "message"));
        terminal.done(summary, json!({ done: count, "left": left }))?;
        if stop.is_cancelled() {
            bail!("interrupted");
        }
        Ok(())
    }
}

pub(crate) async fn purge(queue: &QueueClient, terminal: Terminal) -> Result<()> {
    let (count, name) = (queue.stats().await?.known_total(), queue.name());
    let messages = count.map_or("all messages".to_owned(), |count| counted(count, "message"));
    terminal.confirm(format_args!("remove {messages} from {name:?}")).await?;
    queue.purge().await?;
    let left = queue.stats().await?.known_total();
    terminal.done(format_args!("purged {name:?}"), json!({ "removed": null, "left": left }))
}
