use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::queue::{Action, Receive, Received, Settlement, Subscription};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait, clock};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::acks::Change;
use super::pull::{AckId, Pull, Puller, lock};

/// A pull can take this long to bring what is there.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const MAX_PULLS: usize = 64;

pub(super) struct PubSubSubscription {
    puller: Arc<Puller>,
    /// Any receive takes the answer of any of these.
    pulls: Mutex<Vec<Pull>>,
    /// Each receive holds a clone while it waits.
    waiters: Arc<()>,
}

impl PubSubSubscription {
    pub(super) fn new(puller: Puller) -> Self {
        Self { puller: Arc::new(puller), pulls: Mutex::default(), waiters: Arc::default() }
    }

    /// An answer that is there, or else it sees to it that each waiting receive has a pull.
    fn answer(&self, max: usize, since: Instant) -> Option<Result<Vec<Received>>> {
        let mut pulls = lock(&self.pulls);
        // The rest of a group must not go to another receive.
        let share = if self.puller.has_groups { usize::MAX } else { max };
        let answer = pulls.iter().find_map(|pull| {
            // An earlier receive's empty answer says nothing about now.
            let is_news = |answer: &Result<Vec<_>>| {
                pull.started_at >= since || !answer.as_ref().is_ok_and(Vec::is_empty)
            };
            pull.take(share).filter(is_news)
        });
        pulls.retain(|pull| !pull.is_spent());
        if answer.is_none() && pulls.len() < (Arc::strong_count(&self.waiters) - 1).min(MAX_PULLS) {
            pulls.push(Pull::start(self.puller.clone(), max));
        }
        answer
    }
}

#[async_trait]
impl Subscription for PubSubSubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        let (since, give_up_at) = (Instant::now(), clock::after(request.wait.max(SHORTEST_WAIT)));
        let waiter = self.waiters.clone();
        while !request.stop.is_cancelled() {
            let answered = self.puller.answered.notified();
            if let Some(answer) = self.answer(request.max, since) {
                drop(waiter);
                let mut received = answer?;
                let surplus = received.split_off(request.max.min(received.len()));
                self.puller.give_back(&surplus).await;
                return Ok(received);
            }
            tokio::select! {
                () = answered => {}
                () = sleep_until(give_up_at) => break,
                () = request.stop.cancelled() => {}
            }
        }
        Ok(Vec::new())
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        let asked_at = Instant::now();
        let wanted: Vec<_> = batch.iter().map(change_for).collect();
        let possible: Vec<_> = wanted.iter().flatten().copied().collect();
        let mut applied = self.puller.acks.apply(&possible).await.into_iter();
        let results = batch.iter().zip(wanted).map(|(settlement, wanted)| {
            let (_, change) = wanted?;
            applied.next().transpose()?;
            Ok(match (&settlement.action, change) {
                (Action::Extend { .. }, Change::Deadline(seconds)) => {
                    Some(asked_at + Duration::from_secs(seconds.into()))
                }
                _ => None,
            })
        });
        Ok(results.collect())
    }

    async fn close(&self) -> Result<()> {
        let pulls = std::mem::take(&mut *lock(&self.pulls));
        // Messages may be on their way. An idle pull does not answer in time, and is cut off.
        let give_up_at = clock::after(SHORTEST_WAIT);
        loop {
            let answered = self.puller.answered.notified();
            if !pulls.iter().any(Pull::is_asking) || timeout_at(give_up_at, answered).await.is_err()
            {
                break;
            }
        }
        let answers = pulls.into_iter().filter_map(|pull| pull.take(usize::MAX)?.ok());
        self.puller.give_back(&answers.flatten().collect::<Vec<_>>()).await;
        Ok(())
    }
}

fn change_for(settlement: &Settlement) -> Result<(&str, Change)> {
    let Some(AckId(id)) = settlement.receipt.get() else {
        return Err(Error::new(ErrorKind::InvalidInput, "the receipt is not Pub/Sub's"));
    };
    match settlement.action {
        Action::Ack => Ok((id, Change::Ack)),
        Action::Release { after: time, .. } | Action::Extend { by: time } => {
            Ok((id, Change::deadline(time)))
        }
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            "Pub/Sub cannot dead-letter a message on request",
        )),
    }
}
