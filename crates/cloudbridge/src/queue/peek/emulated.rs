//! A look at a broker that cannot peek: the messages are received, and then given back.
//!
//! A task does that, so that it can renew leases while the reader is slow, and give them back once
//! the reader has gone.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use cloudbridge_core::queue::{Purpose, QueueStats, Stored};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tracing::Instrument;

use super::{Gaps, Look, Messages};
use crate::queue::Open;
use crate::queue::borrow::{BATCH_BYTES, Borrowed, Borrower, MAX_HELD};
use crate::{CancellationToken, Error, ErrorKind, Result, support};

const PAGE: usize = 1000;

pub(super) fn start(look: Arc<Look>, open: Arc<Open>) -> Messages {
    let ((sender, mut receiver), stop) = (mpsc::channel(1), CancellationToken::new());
    let (tasks, stops_when_dropped) = (look.tasks.clone(), stop.clone().drop_guard());
    let task = async move {
        let last_page = run(&look, &open, sender, &stop).await;
        if let (Err(error), true) = (&last_page, stop.is_cancelled()) {
            tracing::warn!("a look at {} has not ended cleanly: {error:#}", look.queue.endpoint);
        }
        last_page
    };
    let task = tasks.spawn(task.in_current_span());
    let last_page = stream::once(async move {
        let _stops = stops_when_dropped;
        support::joined(task.await)
    });
    let pages = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
    pages.chain(last_page).map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed()
}

/// Returns the last page once all is given back, so a short queue never waits for the reader.
async fn run(
    look: &Look,
    open: &Open,
    pages: mpsc::Sender<Vec<Stored>>,
    stop: &CancellationToken,
) -> Result<Vec<Stored>> {
    let endpoint = &look.queue.endpoint;
    let before = open.driver.stats().await?;
    if look.gaps == Gaps::Fail && look.max == usize::MAX && before.in_flight.is_none() {
        look.report(HOLDERS_UNKNOWN)?;
    }
    let borrower = Borrower::subscribe(endpoint, open, Purpose::Look, stop).await?;
    let mut seen = Seen::default();
    let work = async {
        let is_ordered = open.capabilities().ordering.is_supported();
        while seen.shown < look.max && seen.held < MAX_HELD {
            if seen.page.len() >= PAGE || seen.page_bytes >= BATCH_BYTES {
                seen.page_bytes = 0;
                if pages.send(take(&mut seen.page)).await.is_err() {
                    break;
                }
            }
            seen.blocks_groups = is_ordered && seen.held > 0;
            let expects_more = !seen.blocks_groups && before.ready > Some(seen.shown as u64);
            let wanted = (look.max - seen.shown).min(MAX_HELD - seen.held);
            let batch = borrower.receive(wanted, expects_more).await?;
            if batch.is_empty() {
                break;
            }
            borrower.pass_over(&Vec::from_iter(batch.iter().map(|one| one.key))).await?;
            batch.into_iter().for_each(|one| seen.add(one));
        }
        if seen.shown >= look.max || stop.is_cancelled() {
            return Ok(None);
        }
        open.driver.stats().await.map(Some)
    };
    if let Some(after) = borrower.during(work).await?
        && let Some(gap) = seen.gap(before, after, borrower.has_lost_leases())
    {
        look.report(&gap)?;
    }
    Ok(seen.page)
}

const HOLDERS_UNKNOWN: &str = "its broker cannot tell whether another consumer holds any";

impl Look {
    fn report(&self, why: &str) -> Result<()> {
        if self.gaps == Gaps::Fail {
            let problem = format!("it may have messages that cannot be shown: {why}");
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        let gap = format!("{} may have messages that are not shown: {why}", self.queue.endpoint);
        tracing::warn!("{gap}");
        self.gap.get_or_init(|| gap);
        Ok(())
    }
}

#[derive(Default)]
struct Seen {
    /// Deliveries, of which a message can have several.
    held: usize,
    shown: usize,
    /// Those of the messages whose leases can run out, and which may then come again.
    ids: HashSet<String>,
    /// A held message keeps the rest of its group from being delivered.
    blocks_groups: bool,
    page: Vec<Stored>,
    page_bytes: usize,
}

impl Seen {
    fn add(&mut self, Borrowed { stored, can_expire, .. }: Borrowed) {
        self.held += 1;
        if !can_expire || self.ids.insert(stored.id.clone()) {
            self.shown += 1;
            self.page_bytes += stored.message.size();
            self.page.push(stored);
        }
    }

    /// Why this may not be the whole queue. `after` was counted while all was still held.
    fn gap(&self, before: QueueStats, after: QueueStats, has_lost_leases: bool) -> Option<String> {
        let shown = self.shown as u64;
        let held_by_others = after.in_flight.map(|leased| leased.saturating_sub(shown));
        Some(match (before.known_total(), held_by_others.or(before.in_flight)) {
            _ if has_lost_leases && self.ids.len() < self.shown => {
                "the connection was lost on the way, so some may also be shown twice".to_owned()
            }
            (Some(total), _) if shown < total => format!("only {shown} of about {total} were read"),
            _ if self.held >= MAX_HELD => format!("only {shown} can be held at once"),
            (None, _) if self.blocks_groups => {
                "only the start of each group can be read".to_owned()
            }
            (_, Some(others @ 1..)) => format!("other consumers hold about {others}"),
            _ if before.in_flight.is_none() => HOLDERS_UNKNOWN.to_owned(),
            _ => return None,
        })
    }
}
