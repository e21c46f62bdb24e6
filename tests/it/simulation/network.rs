//! What can go wrong between the engine and its broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cloudbridge::driver::queue::{
    Action, Outgoing, Queue, QueueSpec, Receive, Received, Settlement, Subscription,
};
use cloudbridge::testing::Faults;
use cloudbridge::{Error, ErrorKind, Result, async_trait};
use tokio::time::{Instant, sleep};

use super::audit::Audit;
use super::scenario::Scenario;
use crate::support::{Tagged, millis, secs, unavailable};

pub(super) struct Network {
    audit: Arc<Audit>,
    is_harsh: bool,
    /// Dead letters are made in the step that removes their message.
    moves: bool,
    is_healed: AtomicBool,
    outage: std::ops::Range<Instant>,
    /// A gentle network refuses only what the engine has time to try again.
    settles_calm_until: std::sync::Mutex<Instant>,
}

impl Network {
    pub(super) fn new(scenario: &Scenario, audit: Arc<Audit>) -> Self {
        let begins = Instant::now() + secs(fastrand::u64(..40));
        let length = if scenario.is_harsh { fastrand::u64(..30) } else { 0 };
        Self {
            audit,
            is_harsh: scenario.is_harsh,
            moves: fastrand::bool(),
            is_healed: AtomicBool::new(false),
            outage: begins..begins + secs(length),
            settles_calm_until: Instant::now().into(),
        }
    }

    pub(super) fn heal(&self) {
        self.is_healed.store(true, Ordering::Relaxed);
    }

    fn strikes(&self, percent: u8) -> bool {
        !self.is_healed.load(Ordering::Relaxed) && fastrand::u8(..100) < percent
    }

    fn strikes_a_settle(&self) -> bool {
        let mut calm_until = self.settles_calm_until.lock().unwrap();
        let strikes = self.strikes(10) && (self.is_harsh || Instant::now() >= *calm_until);
        if strikes {
            *calm_until = Instant::now() + secs(6);
        }
        strikes
    }

    async fn carry<T>(&self, is_refused: bool, call: impl Future<Output = Result<T>>) -> Result<T> {
        sleep(millis(fastrand::u64(..40))).await;
        if is_refused || self.outage.contains(&Instant::now()) {
            return Err(unavailable());
        }
        let result = call.await;
        sleep(millis(fastrand::u64(..40))).await;
        if self.is_harsh && self.strikes(3) {
            std::future::pending::<()>().await;
        }
        if self.is_harsh && self.strikes(3) { Err(unavailable()) } else { result }
    }
}

#[async_trait]
impl Faults for Network {
    async fn send(
        &self,
        queue: &str,
        real: &dyn Queue,
        batch: Vec<Outgoing>,
    ) -> Result<Vec<Result<String>>> {
        if !queue.ends_with(".dlq") {
            self.audit.sent(&batch);
            return real.send(batch).await;
        }
        let store = async {
            let results = real.send(batch.clone()).await?;
            batch.iter().for_each(|letter| self.audit.dead_lettered(&letter.message));
            Ok(results)
        };
        let results = self.carry(self.strikes(20), store).await;
        results.inspect_err(|_| batch.iter().for_each(|it| self.audit.letter_refused(&it.message)))
    }

    fn can_move_to(&self, _: &dyn Queue, _: &QueueSpec) -> bool {
        self.moves
    }

    async fn receive(
        &self,
        _: &str,
        real: &dyn Subscription,
        request: Receive,
    ) -> Result<Vec<Received>> {
        let mut received = self.carry(self.strikes(5), real.receive(request)).await?;
        Tagged::put_on(&mut received);
        Ok(received)
    }

    async fn settle(
        &self,
        _: &str,
        real: &dyn Subscription,
        batch: Vec<Settlement>,
    ) -> Result<Vec<Result<Option<Instant>>>> {
        for entry in batch.iter().filter(|entry| matches!(entry.action, Action::Ack)) {
            self.audit.acknowledged(&Tagged::of(entry).body);
        }
        let partly = async {
            let refusal = |_: &str, action: &Action| match action {
                Action::Move { .. } if self.strikes(20) => {
                    Some(Error::new(ErrorKind::NotFound, "lost"))
                }
                _ => self.strikes_a_settle().then(unavailable),
            };
            let results = Tagged::settle(real, &batch, refusal).await?;
            for (entry, result) in batch.iter().zip(&results) {
                if let (Action::Move { message, .. }, Ok(_)) = (&entry.action, result) {
                    self.audit.dead_lettered(message);
                }
            }
            Ok(results)
        };
        self.carry(self.strikes_a_settle(), partly).await
    }
}
