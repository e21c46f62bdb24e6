//! Runs a move, a redrive, a removal or an export that removes, and reports it.

use std::num::NonZeroU32;

use anyhow::{Result, bail, ensure};
use clap::Args;
use cloudbridge::queue::{Transfer, Transferred};
use cloudbridge::{CancellationToken, QueueClient};
use serde_json::json;

use crate::signal;
use crate::terminal::{Terminal, counted, progress};

#[derive(Args, Default)]
pub(crate) struct Pace {
    /// The most messages to take
    #[arg(long, value_name = "N")]
    pub(crate) max: Option<u64>,
    /// The most to take in a second
    #[arg(long, value_name = "N")]
    pub(crate) rate: Option<NonZeroU32>,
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
    Export { may_be_partial: bool },
}

/// A command that takes messages out of a queue.
pub(crate) struct Taking<'a> {
    from: &'a QueueClient,
    extent: Extent,
    terminal: Terminal,
    /// Cancelled by a signal, which ends a transfer after the batch in hand.
    stop: CancellationToken,
}

impl<'a> Taking<'a> {
    pub(crate) fn new(from: &'a QueueClient, extent: Extent, terminal: Terminal) -> Result<Self> {
        let (stop, interrupted) = (CancellationToken::new(), signal::interrupted()?);
        let token = stop.clone();
        tokio::spawn(async move {
            interrupted.await;
            token.cancel();
        });
        Ok(Self { from, extent, terminal, stop })
    }

    pub(crate) async fn count(&self, transfer: Transfer, pace: &Pace) -> Result<Transferred> {
        let counted = self.paced(transfer, pace).dry_run().await?;
        ensure!(!self.stop.is_cancelled(), "interrupted");
        Ok(counted)
    }

    pub(crate) async fn confirm(&self, action: String) -> Result<()> {
        match self.stop.run_until_cancelled(self.terminal.confirm(action)).await {
            Some(answer) => answer,
            None => bail!("interrupted; nothing was changed"),
        }
    }

    pub(crate) async fn run(&self, transfer: Transfer, pace: &Pace) -> Result<()> {
        let Self { from, extent, terminal, stop } = self;
        let [verb, doing, done] = match extent {
            Extent::All | Extent::Some => ["move", "moving", "moved"],
            Extent::Removal => ["remove", "removing", "removed"],
            Extent::Export { .. } => ["export", "exporting", "exported"],
        };
        if pace.dry_run {
            let counted = self.count(transfer, pace).await?;
            let mut record = json!({ format!("would_{verb}"): counted.count });
            if counted.may_be_more {
                record["may_be_more"] = true.into();
            }
            let amount = amount(&counted, "message");
            return terminal.data(format_args!("would {verb} {amount}"), record);
        }

        let total = from.stats().await?.ready.filter(|_| *extent == Extent::All);
        let bar = progress(doing, total.map(|ready| ready.min(pace.max.unwrap_or(u64::MAX))))?;
        let shown = bar.clone();
        let transfer = self.paced(transfer, pace).on_progress(move |n| shown.set_position(n));
        let Transferred { count, incomplete, may_be_more, .. } = transfer.run().await?;
        bar.finish_and_clear();

        // A dead-letter queue is not named, since its name can be made from an imported secret.
        let left = from.stats().await?.known_total();
        let rest = left.map(|left| format!("; {left} left")).unwrap_or_default();
        let mut record = json!({ done: count, "left": left });
        if let Some(why) = &incomplete {
            record["incomplete"] = why.as_str().into();
        }
        if may_be_more {
            record["may_be_more"] = true.into();
        }
        let reported = terminal.done(format!("{done} {}{rest}", counted(count, "message")), record);
        ensure!(!stop.is_cancelled(), "interrupted");
        let may_be_partial = *extent == Extent::Export { may_be_partial: true };
        ensure!(incomplete.is_none() || may_be_partial, "not all messages were {done}");
        reported
    }

    fn paced(&self, transfer: Transfer, pace: &Pace) -> Transfer {
        let transfer = pace.max.into_iter().fold(transfer, Transfer::max);
        pace.rate.into_iter().fold(transfer, Transfer::rate).stop_on(self.stop.clone())
    }
}

/// What a dry run has found: `3 messages`, or `at least 3 messages`.
pub(crate) fn amount(found: &Transferred, noun: &str) -> String {
    let least = if found.may_be_more { "at least " } else { "" };
    format!("{least}{}", counted(found.count, noun))
}
