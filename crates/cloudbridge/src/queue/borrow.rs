//! Receiving without a listener, for a move or a peek.

use std::time::Duration;

use cloudbridge_core::Limits;
use cloudbridge_core::queue::{Action, Receipt, Receive, Received, Settlement, Subscription};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

use crate::cloud::Link;
use crate::{ErrorKind, Result, guard};

/// Long enough that an empty answer means an empty queue, on a broker that samples its servers.
const WAIT: Duration = Duration::from_secs(1);
/// Between the starts of two polls, on a broker that answers at once.
const PACE: Duration = Duration::from_millis(200);
const PARALLEL_CALLS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Borrower<'a> {
    pub(super) link: &'a Link,
    pub(super) subscription: &'a dyn Subscription,
    pub(super) limits: &'a Limits,
}

impl Borrower<'_> {
    /// Empty only once the queue has been quiet for as long as its broker needs.
    pub(super) async fn receive(
        &self,
        max: usize,
        max_bytes: usize,
        poll_id: u64,
    ) -> Result<Vec<Received>> {
        let Self { link, subscription, limits } = self;
        let mut request =
            Receive::new(max.min(limits.max_receive_batch), WAIT.min(limits.max_receive_wait));
        (request.max_bytes, request.poll_id) = (max_bytes, poll_id);
        let began = Instant::now();
        loop {
            let (asked_at, limit) = (Instant::now(), link.call_timeout + WAIT);
            let batch = guard::call(limit, subscription.receive(request.clone())).await?;
            if !batch.is_empty() || began.elapsed() >= limits.quiet_time {
                return Ok(batch);
            }
            sleep_until(asked_at + PACE).await;
        }
    }

    pub(super) async fn give_back(&self, held: &[Receipt]) -> Result<()> {
        let released = self.settle(held, Action::Release { after: Duration::ZERO, counts: false });
        released.await.map_err(|e| e.context("some messages stay hidden until their leases end"))
    }

    pub(super) async fn extend(&self, held: &[Receipt], by: Duration) -> Result<()> {
        self.settle(held, Action::Extend { by }).await
    }

    /// A message whose lease is lost is back in the queue, which is no failure.
    async fn settle(&self, held: &[Receipt], action: Action) -> Result<()> {
        let entry = |receipt: &Receipt| Settlement::new(receipt.clone(), action.clone());
        let calls: Vec<_> = (held.chunks(self.limits.max_settle_batch))
            .map(|batch| {
                self.link.call(self.subscription.settle(batch.iter().map(entry).collect()))
            })
            .collect();
        let answers: Vec<_> = stream::iter(calls).buffer_unordered(PARALLEL_CALLS).collect().await;
        let is_fine = |result: Result<_>| match result {
            Err(error) if error.kind() != ErrorKind::LeaseLost => Err(error),
            _ => Ok(()),
        };
        answers.into_iter().try_for_each(|results| results?.into_iter().try_for_each(is_fine))
    }
}
