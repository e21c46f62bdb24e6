//! Reserving and settling.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cloudbridge_core::queue::{
    Action, Purpose, Receipt, Receive, Received, Settlement, Subscription,
};
use cloudbridge_core::store::{self, MAX_BYTES};
use cloudbridge_core::{Bytes, Error, ErrorKind, Result, async_trait};
use tokio::time::Instant;

use super::reservation::Reservation;
use super::{BabelQueue, Dialect, MAX_BATCH, seconds, value, with_counts};
use crate::counts::Counts;
use crate::error::bad_reply;
use crate::script::token;
use crate::waiting::{BLOCK, Claim, Waiter};

/// The answer of `steps.receive` in `steps.lua`.
type Reserved = (Vec<Bytes>, Vec<Bytes>, Vec<Option<Bytes>>, Vec<u32>, Vec<Option<String>>, i64);

/// An action as `steps.lua` takes it.
struct Step<'a> {
    action: &'static str,
    reservation: &'a Reservation,
    number: u64,
    value: Bytes,
    counts: String,
    counts_so_far: String,
}

pub(super) struct BabelSubscription {
    queue: BabelQueue,
    /// `None` for ever.
    lease: Option<Duration>,
    purpose: Purpose,
    waiter: Waiter,
}

impl BabelSubscription {
    pub(super) fn new(queue: BabelQueue, lease: Option<Duration>, purpose: Purpose) -> Self {
        Self { waiter: Waiter::new(queue.line().server.clone()), queue, lease, purpose }
    }

    async fn claim(&self, request: &Receive) -> Result<Claim> {
        let (began, queue) = (Instant::now(), &self.queue);
        let mut call = queue.call("receive");
        call.arg(request.max.min(MAX_BATCH)).arg(request.max_bytes.min(MAX_BYTES));
        call.arg(self.lease.map_or(0, seconds));
        call.arg(queue.line().server.config.migration_batch_size.get()).arg(&token()[8..]);
        let (values, handles, ids, attempts, counts, time): Reserved =
            call.run(queue.line()).await?;
        let time = time.try_into().ok().map(Duration::from_millis);

        if values.is_empty() {
            // Moving the head to where it is takes nothing from other workers.
            let mut signal = redis::cmd("BLMOVE");
            signal
                .arg(queue.ready())
                .arg(queue.ready())
                .arg("LEFT")
                .arg("LEFT")
                .arg(BLOCK.as_secs());
            return Ok(Claim::Nothing { next_in: time, signal });
        }
        let identities = ids.into_iter().zip(attempts);
        let reserved = values.into_iter().zip(handles).zip(identities).zip(counts);
        let received = reserved.map(|(((value, handle), (id, attempts)), counts)| {
            let (stored, in_body) = queue.dialect.decode(&value);
            // Where the script raises `attempts`, its reading of the body decides.
            let in_body = if queue.dialect == Dialect::Laravel { attempts } else { in_body };
            let counts = Counts::parse(counts.as_deref());
            let mut stored = with_counts(stored, in_body, counts);
            stored.deliveries = stored.deliveries.map(|earlier| earlier.saturating_add(1));
            // The counts do not go along to another queue, where crashes would read as failures.
            let failures = stored.attempts.unwrap_or_default().failures;
            if self.purpose == Purpose::Transfer
                && failures < in_body
                && let Some(body) = value::with_attempts(stored.message.body(), |_| failures)
            {
                stored.message = stored.message.with_body(body);
            }
            let (beside, attempts) =
                (counts.deliveries, stored.attempts.unwrap_or_default().into());
            let receipt = Receipt::new(Reservation {
                value,
                handle,
                id,
                in_body,
                beside,
                attempts,
                is_over: false.into(),
            });
            Received::new(stored, receipt, time.map(|time| began + time))
        });
        Ok(Claim::Leased(received.collect()))
    }

    /// Adds the keys of a queue to which the message moves to `other_keys`.
    fn step<'a>(&self, entry: &'a Settlement, other_keys: &mut Vec<String>) -> Result<Step<'a>> {
        let reservation = store::lease_in::<Reservation>(&entry.receipt)?;
        if reservation.is_over.load(Relaxed) {
            return Err(store::lease_lost());
        }
        let (mut counts, counts_so_far) = (String::new(), reservation.counts());
        let (action, number, value) = match &entry.action {
            Action::Ack => ("ack", 0, Bytes::new()),
            Action::Extend { by } => {
                counts = entry.attempts.map(|it| reservation.extended(it)).unwrap_or_default();
                ("extend", seconds(*by), Bytes::new())
            }
            Action::Release { after, counts: is_counted } => {
                let value;
                (value, counts) =
                    reservation.released(self.queue.dialect, *is_counted, entry.attempts)?;
                let uncounted = if after.is_zero() { "return" } else { "delay" };
                (if *is_counted { "retry" } else { uncounted }, seconds(*after), value)
            }
            Action::Move { to, message } => {
                let other = self.queue.neighbour(to).ok_or_else(unclaimed)?;
                let (value, keys) = (other.dialect.encode(message)?, other.keys.len());
                let known = other_keys.chunks(keys).position(|known| known == other.keys);
                let place = known.unwrap_or_else(|| {
                    other_keys.extend(other.keys);
                    other_keys.len() / keys - 1
                });
                ("move", ((place + 1) * keys) as u64, value)
            }
            _ => return Err(unclaimed()),
        };
        Ok(Step { action, reservation, number, value, counts, counts_so_far })
    }
}

fn unclaimed() -> Error {
    Error::new(ErrorKind::Unsupported, "a BabelQueue layout cannot do that with a message")
}

#[async_trait]
impl Subscription for BabelSubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        self.waiter.receive(&request, || self.claim(&request)).await
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        let (began, mut other_keys) = (Instant::now(), Vec::new());
        let steps: Vec<_> = batch.iter().map(|entry| self.step(entry, &mut other_keys)).collect();
        let mut call = self.queue.call_with("settle", &other_keys);
        for step in steps.iter().flatten() {
            let Reservation { handle, id, in_body, .. } = step.reservation;
            call.arg(step.action).arg(&handle[..]).arg(step.number).arg(&step.value[..]);
            call.arg(id.as_deref().unwrap_or_default()).arg(in_body).arg(&step.counts);
            call.arg(&step.counts_so_far);
        }
        let mut outcomes = call.run::<Vec<i64>>(self.queue.line()).await?.into_iter();
        let results = steps.into_iter().map(|step| {
            let reservation = step?.reservation;
            match outcomes.next() {
                None => Err(bad_reply(&self.queue.line().server.address)),
                Some(..0) => Err(store::lease_lost()),
                Some(0) => {
                    reservation.is_over.store(true, Relaxed);
                    Ok(None)
                }
                Some(granted) => Ok(Some(began + Duration::from_millis(granted.unsigned_abs()))),
            }
        });
        Ok(results.collect())
    }
}
