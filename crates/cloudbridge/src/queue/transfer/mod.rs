//! Moving messages between queues: send first, acknowledge second.

mod destination;
mod leftovers;
mod picking;
mod receiving;
mod run;

use std::fmt;
use std::mem::take;
use std::num::NonZeroU32;

use cloudbridge_core::queue::Stored;
use futures_util::{FutureExt, TryStreamExt};
use tracing::Instrument;

use self::destination::Destination;
use super::QueueClient;
use super::peek::Gaps;
use super::redrive::{Redrive, SkipReason};
use crate::wire::{self, Unwrapped};
use crate::{BoxError, CancellationToken, Result, headers, support};

type Filter = dyn Fn(&Stored) -> bool + Send + Sync;

/// A move, a redrive, an archiving or a discard, ready to [`run`](Self::run).
///
/// A message leaves its queue only once the other has its copy, so an interruption can repeat one
/// batch but loses nothing. It takes the messages that were ready when it began, so it ends even
/// if a listener keeps failing them back. Leased messages stay where they are, and so do those
/// that the broker delays, and [the result](Transferred::incomplete) says so. One whose delay is
/// emulated can move, and keeps its time.
#[must_use = "nothing moves until `run` is awaited"]
pub struct Transfer {
    from: QueueClient,
    to: Destination,
    redrive: Option<Redrive>,
    filter: Option<Box<Filter>>,
    bypasses: bool,
    max: u64,
    rate: Option<NonZeroU32>,
    stop: CancellationToken,
    progress: Box<dyn Fn(u64) + Send + Sync>,
}

/// What a [`Transfer`] has done, or would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transferred {
    /// How many messages it takes.
    pub count: u64,
    /// If a redrive has to leave some dead letters, why, and what to do. It is also logged.
    pub refusal: Option<String>,
    /// If it has left messages that it should have taken, or was stopped: why, and what to do. It
    /// is also logged. Reaching its [`max`](Transfer::max) leaves none in this sense.
    pub incomplete: Option<String>,
    /// Whether the queue may have more to take, which its broker does not show.
    pub may_be_more: bool,
}

/// How far a transfer has come.
#[derive(Default)]
struct Tally {
    moved: u64,
    /// Why a redrive leaves one of the dead letters.
    refusal: Option<SkipReason>,
    incomplete: Option<String>,
    may_be_more: bool,
}

impl Tally {
    fn leave(&mut self, why: String) {
        self.incomplete.get_or_insert(why);
    }
}

/// A message that is to leave its queue.
struct Chosen {
    /// What the broker knows of it, without the message.
    stored: Stored,
    unwrapped: Unwrapped,
}

impl QueueClient {
    /// Moves this queue's messages to another, on any provider. It refuses to move them from a
    /// [durable](Self::is_durable) queue to one that is not.
    pub fn move_to(&self, destination: &QueueClient) -> Transfer {
        Transfer { to: Destination::Queue(destination.clone()), ..self.discard() }
    }

    /// Moves this queue's messages to a place of your own, such as a file.
    ///
    /// `write` gets one batch at a time, with any bodies from object storage. It must return `Ok`
    /// only once the batch is safe, because those messages are then removed.
    pub fn archive<F>(&self, write: impl Fn(Vec<Stored>) -> F + Send + Sync + 'static) -> Transfer
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let to = Destination::Archive(Box::new(move |batch| write(batch).boxed()));
        Transfer { to, ..self.discard() }
    }

    /// Moves this queue's messages to nowhere. Unlike a [purge](Self::purge), it can take
    /// [only some](Transfer::only).
    pub fn discard(&self) -> Transfer {
        Transfer {
            from: self.clone(),
            to: Destination::Nowhere,
            redrive: None,
            filter: None,
            bypasses: false,
            max: u64::MAX,
            rate: None,
            stop: CancellationToken::new(),
            progress: Box::new(|_| {}),
        }
    }
}

impl Transfer {
    pub(super) fn of(self, redrive: Redrive) -> Self {
        Self { redrive: Some(redrive), ..self }
    }

    /// Takes only the messages that `filter` accepts. For a body in object storage it is shown the
    /// URL.
    ///
    /// Where the broker cannot hand out chosen messages, the others are received too and given back
    /// at the end. It then looks at no more than 100,000, nor behind one that stays in its group,
    /// and is [incomplete](Transferred::incomplete) if that leaves any unseen. It is refused where
    /// those deliveries could get a message dead-lettered.
    pub fn only(mut self, filter: impl Fn(&Stored) -> bool + Send + Sync + 'static) -> Self {
        self.filter = Some(Box::new(filter));
        self
    }

    /// Moves at most this many.
    pub fn max(mut self, messages: u64) -> Self {
        self.max = messages;
        self
    }

    /// Moves at most this many in a second, evenly.
    pub fn rate(mut self, per_second: NonZeroU32) -> Self {
        self.rate = Some(per_second);
        self
    }

    /// Sets [`BQ_REPLAY_BYPASS`](headers::BQ_REPLAY_BYPASS) on each, which asks handlers to skip
    /// effects outside their service, such as sending mail again.
    pub fn replay_bypass(mut self) -> Self {
        self.bypasses = true;
        self
    }

    /// Ends cleanly, after the batch in hand, once `token` is cancelled.
    pub fn stop_on(mut self, token: CancellationToken) -> Self {
        self.stop = token;
        self
    }

    /// Is told the number moved so far, after each batch.
    pub fn on_progress(mut self, progress: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.progress = Box::new(progress);
        self
    }

    /// Moves them. It stops at the first message that cannot be sent, which stays.
    ///
    /// If this future is dropped, the transfer ends in the background as if it had been
    /// [stopped](Self::stop_on), and gives back what it holds.
    pub async fn run(mut self) -> Result<Transferred> {
        self.stop = self.stop.child_token();
        let _stops_when_dropped = self.stop.clone().drop_guard();
        let running = async move {
            let mut tally = Tally::default();
            let result = run::run(&self, &mut tally).await;
            let (from, moved) = (&self.from.endpoint, tally.moved);
            let stopped = format!("moving from {from} stopped after {moved} messages");
            result.map(|()| self.report(tally)).map_err(|error| error.context(stopped))
        };
        support::joined(tokio::spawn(running.in_current_span()).await)
    }

    /// Counts the messages that it would take, by [peeking](QueueClient::peek), and moves none. Those
    /// that are leased or delayed now are counted too, or else there
    /// [may be more](Transferred::may_be_more).
    pub async fn dry_run(self) -> Result<Transferred> {
        self.to.check(&self.from).await?;
        let takes_all = self.filter.is_none() && self.redrive.is_none();
        let most = usize::try_from(self.max).ok().filter(|_| takes_all).unwrap_or(usize::MAX);
        let (mut all, mut tally) = (self.from.peek_at_wire(most, Gaps::Warn), Tally::default());
        let counting = async {
            while tally.moved < self.max
                && let Some(stored) = all.try_next().await?
            {
                tally.moved += u64::from(self.choose(stored, &mut tally).is_some());
            }
            Result::Ok(())
        };
        let counted = self.stop.run_until_cancelled(counting).await;
        tally.may_be_more = tally.moved < self.max && all.gap().is_some();
        all.close().await;
        counted.transpose().map(|_| self.report(tally))
    }

    /// What to send for a message, unless it stays. If a redrive refuses it, `tally` learns why.
    fn choose(&self, mut stored: Stored, tally: &mut Tally) -> Option<Chosen> {
        // A filter and an archive see a retry's copy as a peek shows it.
        stored.attempts =
            wire::read_attempts(&mut stored, self.from.destination()).or(stored.attempts);
        let mut unwrapped = Unwrapped { only_for: None, ..wire::unwrap(stored.message) };
        stored.message = unwrapped.message;
        if self.filter.as_ref().is_some_and(|accepts| !accepts(&stored)) {
            return None;
        }
        unwrapped.message = take(&mut stored.message);
        if let Some(redrive) = &self.redrive
            && let Err(why) = redrive.restore(&mut unwrapped, stored.source.as_deref())
        {
            if !matches!(tally.refusal, Some(SkipReason::WithoutEnvelope)) {
                tally.refusal = Some(why);
            }
            return None;
        }
        if self.bypasses {
            unwrapped.message = unwrapped.message.with_header(headers::BQ_REPLAY_BYPASS, "1");
        }
        Some(Chosen { stored, unwrapped })
    }

    fn report(&self, tally: Tally) -> Transferred {
        let (from, Tally { moved: count, refusal, incomplete, may_be_more }) =
            (&self.from.endpoint, tally);
        let warn = |text: &String| tracing::warn!("{text}");
        // The dead letters of other queues were never this redrive's to take.
        let refuses_its_own = matches!(refusal, Some(SkipReason::WithoutEnvelope));
        let refusal =
            refusal.map(|why| format!("{from} keeps the dead letters {why}, or move them"));
        let refusal = refusal.inspect(warn);
        let incomplete = incomplete
            .or_else(|| self.stop.is_cancelled().then(|| "it was interrupted".to_owned()))
            .map(|why| format!("{from} may still have messages that were to be taken: {why}"))
            .inspect(warn)
            .or_else(|| refusal.clone().filter(|_| refuses_its_own))
            .filter(|_| count < self.max);
        Transferred { count, refusal, incomplete, may_be_more }
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let to = if let Destination::Queue(to) = &self.to { Some(to) } else { None };
        f.debug_struct("Transfer")
            .field("from", &self.from)
            .field("to", &to)
            .finish_non_exhaustive()
    }
}
