//! Batching in which a lone item waits for nothing, and whatever arrives during a request shares the
//! next one.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::yield_now;

use super::line::{Item, Line};
use super::sender::BatchLimits;
use crate::support::lock;

/// How long a part of a batch waits for the rest, while another request shows that more is coming.
const LINGER: Duration = Duration::from_millis(2);
/// A wait for callers to come back ends after this many yields in which none has.
const PATIENCE: usize = 100;
/// After such a wait has failed, this many requests leave without one.
const REST: usize = 8;

pub(super) trait Carrier: Send + Sync + 'static {
    type Item: Item + Send + 'static;

    /// Calls `answering` just before it answers the items.
    fn carry(
        &self,
        batch: Vec<Self::Item>,
        answering: impl FnMut() + Send,
    ) -> impl Future<Output = ()> + Send;
}

/// Has no task while it is idle. Its callers bound how much they push.
pub(super) struct Batcher<C: Carrier> {
    pub(super) carrier: C,
    limits: BatchLimits,
    state: Mutex<State<C::Item>>,
}

struct State<T> {
    line: Line<T>,
    /// The pushes since the last batch was taken.
    callers: usize,
    workers: usize,
    requests: usize,
    /// The workers that are about to look at the line. Another would only split their batch.
    preparing: usize,
    /// How many more requests leave without waiting for callers.
    rest: usize,
}

impl<C: Carrier> Batcher<C> {
    pub(super) fn new(carrier: C, limits: BatchLimits) -> Arc<Self> {
        let line = Line::new(limits);
        let state = State { line, callers: 0, workers: 0, requests: 0, preparing: 0, rest: 0 };
        Arc::new(Self { carrier, limits, state: Mutex::new(state) })
    }

    pub(super) fn push(self: &Arc<Self>, items: impl IntoIterator<Item = C::Item>) {
        let mut state = lock(&self.state);
        state.line.extend(items);
        state.callers += 1;
        self.add_worker(state);
    }

    fn add_worker(self: &Arc<Self>, mut state: MutexGuard<'_, State<C::Item>>) {
        if state.line.len() == 0
            || state.preparing > 0
            || state.workers >= self.limits.parallel.max(1)
        {
            return;
        }
        // Without a runtime, which is so only while one shuts down, nothing could be carried.
        let Ok(runtime) = Handle::try_current() else { return };
        (state.workers, state.preparing) = (state.workers + 1, 1);
        drop(state);
        let batcher = self.clone();
        runtime.spawn(Worker { batcher, groups: Vec::new(), stage: Stage::Preparing }.run());
    }
}

struct Worker<C: Carrier> {
    batcher: Arc<Batcher<C>>,
    /// Those of its request.
    groups: Vec<Arc<str>>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Preparing,
    Carrying,
    Retired,
}

impl<C: Carrier> Worker<C> {
    async fn run(mut self) {
        loop {
            if self.lingers() {
                tokio::time::sleep(LINGER).await;
            }
            let Some((batch, callers)) = self.next_batch() else { return };
            self.batcher.add_worker(lock(&self.batcher.state));
            let mut expected = 0;
            let count = || expected = callers + lock(&self.batcher.state).callers;
            self.batcher.carrier.carry(batch, count).await;
            if self.end_request(expected) {
                self.wait_for_callers(expected).await;
            }
        }
    }

    fn lingers(&self) -> bool {
        let state = lock(&self.batcher.state);
        state.requests > 0 && (1..self.batcher.limits.max_batch).contains(&state.line.len())
    }

    /// With how many callers it is of, roughly.
    fn next_batch(&mut self) -> Option<(Vec<C::Item>, usize)> {
        let mut state = lock(&self.batcher.state);
        state.preparing -= 1;
        let batch = state.line.take();
        if batch.items.is_empty() {
            (state.workers, self.stage) = (state.workers - 1, Stage::Retired);
            return None;
        }
        (self.groups, self.stage) = (batch.groups, Stage::Carrying);
        state.requests += 1;
        Some((batch.items, std::mem::take(&mut state.callers)))
    }

    /// Returns whether to wait for callers.
    fn end_request(&mut self, expected: usize) -> bool {
        let mut state = lock(&self.batcher.state);
        state.line.release(std::mem::take(&mut self.groups));
        (state.requests, state.preparing) = (state.requests - 1, state.preparing + 1);
        self.stage = Stage::Preparing;
        if expected < 2 || state.requests > 0 {
            return false;
        }
        let was_resting = state.rest > 0;
        state.rest = state.rest.saturating_sub(1);
        !was_resting
    }

    /// Callers that send one message after another come back within microseconds of their answer.
    /// If the next request left without them, they would split into cohorts that each pay for a
    /// commit. This yields and does not sleep, because a timer takes at least a millisecond.
    async fn wait_for_callers(&self, expected: usize) {
        let (mut seen, mut patience, mut has_any_come) = (None, PATIENCE, false);
        loop {
            {
                let mut state = lock(&self.batcher.state);
                if state.callers >= expected || state.line.len() >= self.batcher.limits.max_batch {
                    return;
                } else if seen.replace(state.callers).is_some_and(|seen| seen < state.callers) {
                    (patience, has_any_come) = (PATIENCE, true);
                } else if patience == 0 {
                    state.rest = if has_any_come { 0 } else { REST };
                    return;
                }
            }
            patience -= 1;
            yield_now().await;
        }
    }
}

/// A client may outlive the runtime that a worker ran on, and must work on the next one.
impl<C: Carrier> Drop for Worker<C> {
    fn drop(&mut self) {
        if self.stage != Stage::Retired {
            let mut state = lock(&self.batcher.state);
            state.line.release(std::mem::take(&mut self.groups));
            state.workers -= 1;
            state.preparing -= usize::from(self.stage == Stage::Preparing);
            state.requests -= usize::from(self.stage == Stage::Carrying);
        }
    }
}
