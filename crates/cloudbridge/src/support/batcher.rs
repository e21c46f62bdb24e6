//! Batching in which a lone item waits for nothing, and whatever arrives during a call shares the
//! next one.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;

use super::lock;

/// How long a part of a batch waits for the rest, while another call shows that more is coming.
const LINGER: Duration = Duration::from_millis(2);

pub(crate) trait BatchProcessor: Send + Sync + 'static {
    type Item: Send + 'static;

    /// Whether this many items justify a call beside one that is under way.
    fn is_worth_a_call(&self, _waiting: usize) -> bool {
        true
    }

    /// Removes the next batch from the front. It may be empty only while another is being carried.
    fn take(&self, waiting: &mut VecDeque<Self::Item>) -> Vec<Self::Item>;

    fn process(&self, batch: Vec<Self::Item>) -> impl Future<Output = ()> + Send;
}

/// Has no task while it is idle. Its callers bound how much they push.
pub(crate) struct Batcher<C: BatchProcessor> {
    processor: C,
    max_calls: usize,
    state: Mutex<State<C::Item>>,
}

struct State<T> {
    waiting: VecDeque<T>,
    workers: usize,
    /// A worker is about to look at `waiting`, so another would only split the batch.
    starting: bool,
}

impl<C: BatchProcessor> Batcher<C> {
    pub(crate) fn new(processor: C, max_calls: usize) -> Arc<Self> {
        let state = Mutex::new(State { waiting: VecDeque::new(), workers: 0, starting: false });
        Arc::new(Self { processor, max_calls: max_calls.max(1), state })
    }

    pub(crate) fn processor(&self) -> &C {
        &self.processor
    }

    pub(crate) fn push(self: &Arc<Self>, items: impl IntoIterator<Item = C::Item>) {
        self.push_on(None, items);
    }

    /// Starts any further worker on `runtime`, or else on the current one.
    pub(crate) fn push_on(
        self: &Arc<Self>,
        runtime: Option<&Handle>,
        items: impl IntoIterator<Item = C::Item>,
    ) {
        let mut state = lock(&self.state);
        state.waiting.extend(items);
        if state.waiting.is_empty() || state.starting || state.workers >= self.max_calls {
            return;
        }
        // Without a runtime, which is so only while one shuts down, nothing could be carried.
        let Some(runtime) = runtime.cloned().or_else(|| Handle::try_current().ok()) else { return };
        state.workers += 1;
        state.starting = true;
        drop(state);
        runtime.spawn(Worker { batcher: self.clone(), started: false, retired: false }.run());
    }
}

struct Worker<C: BatchProcessor> {
    batcher: Arc<Batcher<C>>,
    started: bool,
    retired: bool,
}

impl<C: BatchProcessor> Worker<C> {
    async fn run(mut self) {
        loop {
            if self.lingers() {
                tokio::time::sleep(LINGER).await;
            }
            let Some(batch) = self.next_batch() else { return };
            self.batcher.push([]);
            self.batcher.processor.process(batch).await;
        }
    }

    fn lingers(&self) -> bool {
        let (state, processor) = (lock(&self.batcher.state), &self.batcher.processor);
        state.workers > 1
            && !state.waiting.is_empty()
            && !processor.is_worth_a_call(state.waiting.len())
    }

    fn next_batch(&mut self) -> Option<Vec<C::Item>> {
        let mut state = lock(&self.batcher.state);
        if !std::mem::replace(&mut self.started, true) {
            state.starting = false;
        }
        let batch = self.batcher.processor.take(&mut state.waiting);
        self.retired = batch.is_empty();
        state.workers -= usize::from(self.retired);
        (!self.retired).then_some(batch)
    }
}

/// A client may outlive the runtime that a worker ran on, and must work on the next one.
impl<C: BatchProcessor> Drop for Worker<C> {
    fn drop(&mut self) {
        if !self.retired {
            let mut state = lock(&self.batcher.state);
            state.workers -= 1;
            state.starting &= self.started;
        }
    }
}
