//! A cloud in memory that keeps a record, for a test to assert on.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cloudbridge_core::queue::{Action, Outgoing, Queue, Settlement, Subscription};
use cloudbridge_memory::MemoryProvider;
use futures_util::TryStreamExt;
use tokio::time::Instant;

use super::{Faults, Faulty};
use crate::handler::{Delivery, Interceptor, Next, Verdict};
use crate::support::lock;
use crate::{BoxError, Cloud, CloudBuilder, Error, ErrorKind, Message, Result, async_trait, wire};

/// A [`Cloud`] in memory that records what is sent and handled, and fails where it is told to.
///
/// It runs on tokio's clock, so on paused time every delay and backoff passes at once.
pub struct TestCloud {
    cloud: Cloud,
    broker: Arc<Broker>,
    attempts: Arc<Attempts>,
}

impl TestCloud {
    /// One with default settings, which reads no file and no variable.
    pub async fn new() -> Result<Self> {
        Self::from_builder(Cloud::builder()).await
    }

    /// One with the builder's settings. It has no provider but memory, so that a setting or a URL
    /// that leads to any other is an error, and never a request.
    pub async fn from_builder(builder: CloudBuilder) -> Result<Self> {
        let (broker, attempts) = (Arc::<Broker>::default(), Arc::<Attempts>::default());
        let provider = Faulty::shared(MemoryProvider::new(), broker.clone());
        let builder = builder.only_provider(provider).set("cloud.provider", "memory");
        let builder = builder.interceptor(Observer(Arc::downgrade(&attempts)));
        let problem = "cannot build a TestCloud, which has only memory whatever features are on \
                       (`set` each key that names another provider to `memory`)";
        let cloud = builder.build().await.map_err(|error| error.context(problem))?;
        Ok(Self { cloud, broker, attempts })
    }

    /// Every message that the queue has accepted, in order.
    pub fn sent(&self, queue: &str) -> Vec<Message> {
        lock(&self.broker.sent).get(&self.destination(queue)).cloned().unwrap_or_default()
    }

    /// The message of each attempt on the queue or stream that has succeeded, in the order in which
    /// they began. A duplicate that idempotency skips counts as a success.
    pub fn handled(&self, queue: &str) -> Vec<Message> {
        let is_wanted = |attempt: &&Delivery| {
            attempt.queue() == queue && matches!(attempt.verdict().get(), Some(Verdict::Success))
        };
        let begun = lock(&self.attempts.begun);
        begun.iter().filter(is_wanted).map(|attempt| attempt.message().clone()).collect()
    }

    /// What the queue's dead-letter queue holds, each with its cause.
    pub async fn dead_lettered(&self, queue: &str) -> Result<Vec<Message>> {
        let found = async {
            let dead_letters = self.cloud.queue(queue).dead_letters().await?;
            dead_letters.peek(usize::MAX).map_ok(|stored| stored.message).try_collect().await
        };
        match found.await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            found => found,
        }
    }

    /// Makes the queue refuse the next `count` messages, with an error that is not retried.
    pub fn fail_sends(&self, queue: &str, count: usize) {
        self.broker.failing_sends.set(self.destination(queue), count);
    }

    /// Makes the next `count` attempts on the queue or stream fail, before their handler.
    pub fn fail_attempts(&self, queue: &str, count: usize) {
        self.attempts.failing.set(queue.to_owned(), count);
    }

    /// Loses the queue's next `count` acknowledgements, so that their messages come again.
    pub fn lose_acks(&self, queue: &str, count: usize) {
        self.broker.lost_acks.set(self.destination(queue), count);
    }

    fn destination(&self, queue: &str) -> String {
        self.cloud.queue(queue).destination().to_owned()
    }
}

impl Deref for TestCloud {
    type Target = Cloud;

    fn deref(&self) -> &Cloud {
        &self.cloud
    }
}

impl fmt::Debug for TestCloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCloud").finish_non_exhaustive()
    }
}

/// How many more times a fault strikes on each queue.
#[derive(Default)]
struct Strikes(Mutex<HashMap<String, usize>>);

impl Strikes {
    fn set(&self, queue: String, count: usize) {
        lock(&self.0).insert(queue, count);
    }

    fn take(&self, queue: &str) -> bool {
        lock(&self.0).get_mut(queue).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}

#[derive(Default)]
struct Broker {
    sent: Mutex<HashMap<String, Vec<Message>>>,
    failing_sends: Strikes,
    lost_acks: Strikes,
}

#[async_trait]
impl Faults for Broker {
    async fn send(
        &self,
        queue: &str,
        real: &dyn Queue,
        mut batch: Vec<Outgoing>,
    ) -> Result<Vec<Result<String>>> {
        let refusal = |_| Err(Error::new(ErrorKind::Other, "the test made this send fail"));
        let refused = batch.iter().take_while(|_| self.failing_sends.take(queue));
        let mut results = Vec::from_iter(refused.map(refusal));
        let rest = batch.split_off(results.len());
        for (outgoing, result) in rest.clone().into_iter().zip(real.send(rest).await?) {
            let accepted = result.is_ok().then(|| wire::unwrap(outgoing.message).message);
            lock(&self.sent).entry(queue.to_owned()).or_default().extend(accepted);
            results.push(result);
        }
        Ok(results)
    }

    async fn settle(
        &self,
        queue: &str,
        real: &dyn Subscription,
        mut batch: Vec<Settlement>,
    ) -> Result<Vec<Result<Option<Instant>>>> {
        for entry in &mut batch {
            if matches!(entry.action, Action::Ack) && self.lost_acks.take(queue) {
                entry.action = Action::Release { after: Duration::ZERO, counts: true };
            }
        }
        real.settle(batch).await
    }
}

#[derive(Default)]
struct Attempts {
    begun: Mutex<Vec<Delivery>>,
    failing: Strikes,
}

/// Weak, because each delivery holds the cloud that holds this.
struct Observer(Weak<Attempts>);

#[async_trait]
impl Interceptor for Observer {
    async fn around(&self, delivery: Delivery, next: Next) -> Result<(), BoxError> {
        if let Some(attempts) = self.0.upgrade() {
            lock(&attempts.begun).push(delivery.clone());
            if attempts.failing.take(delivery.queue()) {
                return Err("the test made this attempt fail".into());
            }
        }
        next.run(delivery).await
    }
}
