//! One instance's way to the key-value store, which can fail or stand still.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cloudbridge::kv::Version;
use cloudbridge::lock::LockRegistry;
use cloudbridge::prelude::*;
use cloudbridge::stream::{Checkpoint, CheckpointStore};
use cloudbridge::{Result, async_trait};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::support::{millis, unavailable};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Condition {
    Well,
    /// Each call takes up to this many milliseconds on its way there, and again on its way back.
    Slow(u64),
    /// Slow, and a fifth of the requests and of the answers are lost.
    Flaky,
    LosingAnswers,
    Down,
    /// Calls wait, on their way there or back.
    Frozen,
    /// Frozen for good.
    Dead,
}

type OnSave = dyn Fn(&str, &Checkpoint) + Send + Sync;

#[derive(Clone)]
pub(super) struct Store {
    real: KvClient,
    condition: watch::Sender<Condition>,
    on_save: Arc<OnSave>,
    /// Reads and writes of the registry, and loads and saves of checkpoints.
    calls: Arc<[AtomicU64; 4]>,
}

impl Store {
    pub(super) fn new(cloud: &Cloud) -> Self {
        let (condition, calls) = (watch::Sender::new(Condition::Well), Arc::default());
        Self { real: cloud.kv(), condition, on_save: Arc::new(|_, _| {}), calls }
    }

    pub(super) fn on_save(self, saved: impl Fn(&str, &Checkpoint) + Send + Sync + 'static) -> Self {
        Self { on_save: Arc::new(saved), ..self }
    }

    pub(super) fn under(&self, options: StreamOptions) -> StreamOptions {
        options.checkpoint_store(self.clone()).lock_registry(self.clone())
    }

    pub(super) fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }

    pub(super) fn recover_from(&self, condition: Condition) {
        if *self.condition.borrow() == condition {
            self.set(Condition::Well);
        }
    }

    pub(super) fn take_counts(&self) -> [u64; 4] {
        self.calls.each_ref().map(|count| count.swap(0, Relaxed))
    }

    pub(super) async fn thawed(&self) -> Condition {
        let is_running = |now: &Condition| !matches!(now, Condition::Frozen | Condition::Dead);
        *self.condition.subscribe().wait_for(is_running).await.unwrap()
    }

    async fn travel(&self, is_answer_to_write: bool) -> Result<()> {
        let (delay, is_lost) = match self.thawed().await {
            Condition::Slow(most) => (fastrand::u64(..=most), false),
            Condition::Flaky => (fastrand::u64(..200), fastrand::u8(..5) == 0),
            Condition::LosingAnswers => (0, is_answer_to_write),
            condition => (0, condition == Condition::Down),
        };
        if delay > 0 {
            sleep(millis(delay)).await;
            self.thawed().await;
        }
        if is_lost { Err(unavailable()) } else { Ok(()) }
    }

    async fn call<T>(&self, kind: usize, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.calls[kind].fetch_add(1, Relaxed);
        self.travel(false).await?;
        let answer = call.await;
        self.travel(kind % 2 == 1 && answer.is_ok()).await?;
        answer
    }
}

#[async_trait]
impl LockRegistry for Store {
    async fn read(&self, key: &str) -> Result<Option<(Bytes, Version)>> {
        self.call(0, self.real.read(key)).await
    }

    async fn write(&self, key: &str, record: Bytes, expected: Option<Version>) -> Result<Version> {
        self.call(1, self.real.write(key, record, expected)).await
    }
}

#[async_trait]
impl CheckpointStore for Store {
    async fn load(&self, key: &str) -> Result<Option<(Checkpoint, Version)>> {
        self.call(2, self.real.load(key)).await
    }

    async fn save(
        &self,
        key: &str,
        new: &Checkpoint,
        expected: Option<Version>,
    ) -> Result<Version> {
        let save = async {
            self.real.save(key, new, expected).await.inspect(|_| (self.on_save)(key, new))
        };
        self.call(3, save).await
    }
}
