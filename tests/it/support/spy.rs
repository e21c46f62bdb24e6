use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cloudbridge::driver::queue::{
    Action, Outgoing, Queue, Receipt, Receive, Received, Settlement, Subscription,
};
use cloudbridge::testing::Faults;
use cloudbridge::{Error, Result, async_trait};
use tokio::time::{Instant, sleep};

use super::Log;

/// A receipt that also tells which message it is for.
pub(crate) struct Tagged {
    pub(crate) body: String,
    real: Receipt,
}

impl Tagged {
    pub(crate) fn put_on(received: &mut [Received]) {
        for one in received {
            let body = String::from_utf8_lossy(one.stored.message.body()).into_owned();
            one.receipt = Receipt::new(Self { body, real: one.receipt.clone() });
        }
    }

    pub(crate) fn of(entry: &Settlement) -> &Self {
        entry.receipt.get().unwrap()
    }

    /// Settles the entries for which `refusal` has no error.
    pub(crate) async fn settle(
        real: &dyn Subscription,
        batch: &[Settlement],
        mut refusal: impl FnMut(&str, &Action) -> Option<Error>,
    ) -> Result<Vec<Result<Option<Instant>>>> {
        let refusals: Vec<_> =
            batch.iter().map(|e| refusal(&Self::of(e).body, &e.action)).collect();
        let allowed = batch.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let allowed = allowed.map(|(entry, _)| {
            let mut real = entry.clone();
            real.receipt = Self::of(entry).real.clone();
            real
        });
        let mut results = real.settle(allowed.collect()).await?.into_iter();
        Ok(refusals.into_iter().map(|no| no.map_or_else(|| results.next().unwrap(), Err)).collect())
    }
}

type Refusal = Box<dyn FnMut(&str, &Action) -> Option<Error> + Send>;

/// How many calls are under way, and the most that there have been.
#[derive(Default)]
pub(crate) struct Gauge(AtomicUsize, AtomicUsize);

impl Gauge {
    pub(crate) async fn during<T>(&self, call: impl Future<Output = T>) -> T {
        self.1.fetch_max(self.0.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        let result = call.await;
        self.0.fetch_sub(1, Ordering::SeqCst);
        result
    }

    pub(crate) fn now(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub(crate) fn peak(&self) -> usize {
        self.1.load(Ordering::SeqCst)
    }
}

/// Records a driver's calls, and can slow or refuse them.
pub(crate) struct Spy {
    /// The number of messages in each send.
    pub(crate) sends: Log<usize>,
    /// The number that each receive asked for.
    pub(crate) polls: Log<usize>,
    /// The bodies in each call that acknowledged any.
    pub(crate) acks: Log<Vec<String>>,
    pub(crate) open_polls: Gauge,
    pub(crate) open_settles: Gauge,
    latency: Mutex<Duration>,
    refusal: Mutex<Refusal>,
}

impl Spy {
    pub(crate) fn new() -> Self {
        Self {
            sends: Log::new(),
            polls: Log::new(),
            acks: Log::new(),
            open_polls: Gauge::default(),
            open_settles: Gauge::default(),
            latency: Mutex::default(),
            refusal: Mutex::new(Box::new(|_, _| None)),
        }
    }

    pub(crate) fn add_latency(&self, latency: Duration) {
        *self.latency.lock().unwrap() = latency;
    }

    /// Is asked about each entry of a settle, with the message's body.
    pub(crate) fn refuse(
        &self,
        refusal: impl FnMut(&str, &Action) -> Option<Error> + Send + 'static,
    ) {
        *self.refusal.lock().unwrap() = Box::new(refusal);
    }

    async fn travel(&self) {
        let latency = *self.latency.lock().unwrap();
        if !latency.is_zero() {
            sleep(latency).await;
        }
    }
}

#[async_trait]
impl Faults for Spy {
    async fn send(
        &self,
        _: &str,
        real: &dyn Queue,
        batch: Vec<Outgoing>,
    ) -> Result<Vec<Result<String>>> {
        self.sends.push(batch.len());
        self.travel().await;
        real.send(batch).await
    }

    async fn receive(
        &self,
        _: &str,
        real: &dyn Subscription,
        request: Receive,
    ) -> Result<Vec<Received>> {
        self.polls.push(request.max);
        let call = async {
            self.travel().await;
            real.receive(request).await
        };
        let mut received = self.open_polls.during(call).await?;
        Tagged::put_on(&mut received);
        Ok(received)
    }

    async fn settle(
        &self,
        _: &str,
        real: &dyn Subscription,
        batch: Vec<Settlement>,
    ) -> Result<Vec<Result<Option<Instant>>>> {
        let acks = batch.iter().filter(|entry| matches!(entry.action, Action::Ack));
        let acks: Vec<_> = acks.map(|entry| Tagged::of(entry).body.clone()).collect();
        if !acks.is_empty() {
            self.acks.push(acks);
        }
        self.open_settles.during(self.travel()).await;
        Tagged::settle(real, &batch, |body, action| self.refusal.lock().unwrap()(body, action))
            .await
    }
}
