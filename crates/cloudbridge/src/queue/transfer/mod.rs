//! Moving messages between queues: send first, acknowledge second.

mod picking;
mod receiving;
mod run;

use std::fmt;
use std::num::NonZeroU32;

use cloudbridge_core::queue::Stored;
use futures_util::TryStreamExt;

use self::run::Tally;
use super::QueueClient;
use super::peek::Gaps;
use super::redrive::Redrive;
use crate::wire::{self, Parcel};
use crate::{CancellationToken, Error, ErrorKind, Result, headers};

type Filter = dyn Fn(&Stored) -> bool + Send + Sync;

/// A move, a redrive or a discard, ready to [`run`](Self::run).
///
/// A message leaves its queue only once the other has its copy, so an interruption can repeat one
/// batch but loses nothing. It takes the messages that were ready when it began, so it ends even
/// if a listener keeps failing them back. Leased messages stay where they are, and so do those
/// that the broker delays. One whose delay is emulated can move, and keeps its time.
#[must_use = "nothing moves until `run` is awaited"]
pub struct Transfer {
    from: QueueClient,
    /// `None` for a discard.
    to: Option<QueueClient>,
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
}

impl QueueClient {
    /// Moves this queue's messages to another, on any provider.
    pub fn move_to(&self, destination: &QueueClient) -> Transfer {
        Transfer { to: Some(destination.clone()), ..self.discard() }
    }

    /// Moves this queue's messages to nowhere. Unlike a [purge](Self::purge), it can take
    /// [only some](Transfer::only).
    pub fn discard(&self) -> Transfer {
        Transfer {
            from: self.clone(),
            to: None,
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
    /// and logs a warning if that leaves any unseen.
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
    pub async fn run(self) -> Result<Transferred> {
        let mut tally = Tally::default();
        let result = run::run(&self, &mut tally).await;
        let (from, moved) = (&self.from.endpoint, tally.moved);
        let done = self.report(moved, tally.reason);
        let stopped = format!("moving from {from} stopped after {moved} messages");
        result.map(|()| done).map_err(|error| error.context(stopped))
    }

    /// Counts the messages that it would take, by [peeking](QueueClient::peek), and moves none. Those
    /// that are leased or delayed now are counted too. Where peeking is emulated, it may take more.
    pub async fn dry_run(self) -> Result<Transferred> {
        self.check_apart().await?;
        if let Some(QueueClient { endpoint, .. }) = &self.to
            && !endpoint.creates().await?
        {
            endpoint.open_to_keep().await.map_err(endpoint.failed_to("send to"))?;
        }
        let (mut all, mut count, mut reason) =
            (self.from.peek_at_wire(usize::MAX, Gaps::Warn), 0, None);
        while count < self.max
            && let Some(stored) = all.try_next().await?
        {
            count += u64::from(self.choose(stored, &mut reason).is_some());
        }
        Ok(self.report(count, reason))
    }

    async fn check_apart(&self) -> Result<()> {
        match &self.to {
            Some(to) if self.from.is_fed_by(to).await? => {
                let problem = "the two queues are the same, or share their topic";
                Err(Error::new(ErrorKind::InvalidInput, problem))
            }
            _ => Ok(()),
        }
    }

    /// What to send for a message, unless it stays. If a redrive refuses it, `reason` says why.
    fn choose(&self, mut stored: Stored, reason: &mut Option<String>) -> Option<Parcel> {
        let mut parcel = Parcel { only_for: None, ..wire::unwrap(stored.message) };
        stored.message = parcel.message;
        if self.filter.as_ref().is_some_and(|accepts| !accepts(&stored)) {
            return None;
        }
        parcel.message = stored.message;
        if let Some(redrive) = &self.redrive {
            let restored = redrive.restore(&mut parcel, stored.source.as_deref());
            restored.map_err(|why| *reason = Some(why)).ok()?;
        }
        if self.bypasses {
            parcel.message = parcel.message.with_header(headers::BQ_REPLAY_BYPASS, "1");
        }
        Some(parcel)
    }

    fn report(&self, count: u64, reason: Option<String>) -> Transferred {
        let from = &self.from.endpoint;
        let refusal =
            reason.map(|why| format!("{from} keeps the dead letters {why}, or move them"));
        Transferred { count, refusal: refusal.inspect(|refusal| tracing::warn!("{refusal}")) }
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer")
            .field("from", &self.from)
            .field("to", &self.to)
            .finish_non_exhaustive()
    }
}
