//! Which calls of a queue are repeated.
// A method left to its default would never reach the driver.
#![deny(clippy::missing_trait_methods)]

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{
    Outgoing, Purpose, Queue, QueueDriver, QueueSpec, QueueStats, Receipt, Receive, Received,
    Settlement, Stored, SubscribeOptions, Subscriber, Subscription,
};
use cloudbridge_core::{Capabilities, Cursor, Page};
use tokio::time::Instant;

use super::{Repeat, Supervised};
use crate::telemetry::Operation;
use crate::{Result, async_trait};

/// For the end of a look or a transfer, where a driver may have to put a whole queue back in order.
const RETURN_TIME: Duration = Duration::from_secs(15 * 60);

impl Supervised<dyn QueueDriver> {
    pub(crate) async fn list(&self) -> Result<Vec<String>> {
        self.caller.call(Repeat::Safe, || self.driver.list()).await
    }

    pub(crate) async fn create(&self, spec: &QueueSpec) -> Result<()> {
        let caller = self.caller.allowing(self.driver.creation_time());
        caller.call(Repeat::Safe, || self.driver.create(spec)).await
    }

    pub(crate) async fn open(&self, spec: &QueueSpec) -> Result<Supervised<dyn Queue>> {
        Ok(self.caller.supervise(self.caller.call(Repeat::Safe, || self.driver.open(spec)).await?))
    }

    pub(crate) fn creates_on_first_use(&self) -> bool {
        self.driver.creates_on_first_use()
    }

    pub(crate) fn foresee(&self, spec: &QueueSpec) -> Option<Capabilities> {
        self.driver.foresee(spec)
    }

    pub(crate) fn listed_name(&self, spec: &QueueSpec) -> String {
        self.driver.listed_name(spec)
    }

    pub(crate) fn dead_letter_name(&self, spec: &QueueSpec, suffix: &str) -> Result<String> {
        self.driver.dead_letter_name(spec, suffix).map_err(|error| self.caller.hide(error))
    }
}

impl Supervised<dyn Queue> {
    /// One try. The sender repeats what has failed, as it knows which entries must keep their order.
    pub(crate) async fn send_batch(&self, batch: Vec<Outgoing>) -> Vec<Result<String>> {
        self.caller.timed_batch(Operation::Send, batch.len(), self.driver.send(batch)).await
    }
}

#[async_trait]
impl Queue for Supervised<dyn Queue> {
    fn capabilities(&self) -> &Capabilities {
        self.driver.capabilities()
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        Ok(self.send_batch(batch).await)
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        let opened = self.caller.call(Repeat::Safe, || self.driver.subscribe(options)).await?;
        let repeats = options.purpose != Purpose::Listen;
        Ok(Arc::new(OpenSubscription { subscription: self.caller.supervise(opened), repeats }))
    }

    async fn stats(&self) -> Result<QueueStats> {
        self.caller.call(Repeat::Safe, || self.driver.stats()).await
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        self.caller.call(Repeat::Safe, || self.driver.peek(from.clone())).await
    }

    async fn audience(&self) -> Result<Option<usize>> {
        self.caller.call(Repeat::Safe, || self.driver.audience()).await
    }

    async fn returns_copies(&self) -> Result<bool> {
        self.caller.call(Repeat::Safe, || self.driver.returns_copies()).await
    }

    fn subscriber(&self) -> Option<Subscriber> {
        self.driver.subscriber()
    }

    fn native_dead_letters(&self) -> Option<QueueSpec> {
        self.driver.native_dead_letters()
    }

    fn can_move_to(&self, other: &QueueSpec) -> bool {
        self.driver.can_move_to(other)
    }

    fn source_name(&self) -> Option<String> {
        self.driver.source_name()
    }

    /// A second purge would also take what was sent after the first.
    async fn purge(&self) -> Result<()> {
        let caller = self.caller.allowing(self.purge_time());
        caller.call(Repeat::Throttled, || self.driver.purge()).await
    }

    fn purge_time(&self) -> Duration {
        self.driver.purge_time()
    }

    async fn delete(&self) -> Result<()> {
        let caller = self.caller.allowing(self.purge_time());
        caller.call(Repeat::Throttled, || self.driver.delete()).await
    }
}

struct OpenSubscription {
    subscription: Supervised<dyn Subscription>,
    /// False for a listener. That tries for as long as it runs, and shows each failure in its health.
    repeats: bool,
}

#[async_trait]
impl Subscription for OpenSubscription {
    /// A receive whose answer is lost leaves its messages leased, which a second would not show.
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        let Supervised { driver, caller } = &self.subscription;
        let caller = caller.allowing(request.wait);
        let once = || caller.timed(Operation::Receive, driver.receive(request.clone()));
        if self.repeats { caller.repeat(Repeat::Throttled, once).await } else { once().await }
    }

    async fn pick(&self, wanted: &[Stored]) -> Result<Vec<Received>> {
        let Supervised { driver, caller } = &self.subscription;
        caller.call(Repeat::Throttled, || driver.pick(wanted)).await
    }

    /// A receipt settles only its own delivery, so an entry is safe to repeat.
    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        let Supervised { driver, caller } = &self.subscription;
        let once = |batch: Vec<_>| {
            caller.timed_batch(Operation::Settle, batch.len(), driver.settle(batch))
        };
        if !self.repeats {
            return Ok(once(batch).await);
        }
        let (mut tries, mut results) = (caller.tries(Repeat::Safe), once(batch.clone()).await);
        loop {
            let failed = results.iter_mut().zip(&batch);
            let (slots, again): (Vec<_>, Vec<_>) = failed
                .filter(|(result, _)| result.as_ref().is_err_and(|error| tries.allow(error)))
                .map(|(result, entry)| (result, entry.clone()))
                .unzip();
            if again.is_empty() {
                return Ok(results);
            }
            let pause = tries.back_off(slots.iter().filter_map(|result| result.as_ref().err()));
            pause.await;
            let answers = once(again).await;
            slots.into_iter().zip(answers).for_each(|(slot, answer)| *slot = answer);
        }
    }

    async fn pass_over(&self, receipts: &[Receipt]) -> Result<()> {
        let Supervised { driver, caller } = &self.subscription;
        caller.call(Repeat::Throttled, || driver.pass_over(receipts)).await
    }

    fn expect_demand(&self, messages: usize) {
        self.subscription.driver.expect_demand(messages);
    }

    fn problems(&self) -> Vec<String> {
        let Supervised { driver, caller } = &self.subscription;
        driver.problems().into_iter().map(|problem| caller.hide_in(problem)).collect()
    }

    async fn close(&self) -> Result<()> {
        let Supervised { driver, caller } = &self.subscription;
        let caller = caller.allowing(if self.repeats { RETURN_TIME } else { Duration::ZERO });
        caller.call(Repeat::Throttled, || driver.close()).await
    }
}
