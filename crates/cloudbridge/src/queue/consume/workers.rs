//! The tasks that run handlers. Each is a slot: there are at most `concurrency`, and they last.
//!
//! A job says which queue it is of, which leaves room for several pumps to feed one set of workers.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, Semaphore};
use tokio::task::{coop, yield_now};
use tokio::time::Instant;

use super::Shared;
use super::core::Key;
use super::job::{Finished, Job};
use crate::support::{lock, step_aside};

/// A worker whose handlers never wait lets other tasks have its thread after this long.
const TIME_SLICE: Duration = Duration::from_micros(500);

pub(super) struct Workers {
    state: Mutex<State>,
    has_jobs: Notify,
    concurrency: usize,
    /// The threads that all blocking handlers share.
    threads: Option<Arc<Semaphore>>,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Job>,
    spawned: usize,
    /// Those that sleep, and have not been woken.
    idle: usize,
    is_closed: bool,
}

impl Workers {
    pub(super) fn new(concurrency: usize, threads: Option<Arc<Semaphore>>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), has_jobs: Notify::new(), concurrency, threads })
    }

    pub(super) fn submit(self: &Arc<Self>, jobs: &mut Vec<Job>) {
        if jobs.is_empty() {
            return;
        }
        let mut state = lock(&self.state);
        let woken = jobs.len().min(state.idle);
        let spawned = (jobs.len() - woken).min(self.concurrency - state.spawned);
        (state.idle, state.spawned) = (state.idle - woken, state.spawned + spawned);
        state.ready.extend(jobs.drain(..));
        drop(state);
        (0..woken).for_each(|_| self.has_jobs.notify_one());
        (0..spawned).for_each(|_| drop(tokio::spawn(self.clone().work())));
    }

    /// Takes out each queued job that has one of these members. `keys` are sorted.
    pub(super) fn recall(&self, queue: &Arc<Shared>, keys: &[Key]) -> VecDeque<Job> {
        let is_wanted = |job: &Job| {
            Arc::ptr_eq(&job.queue, queue)
                && job.members.iter().any(|it| keys.binary_search(&it.key).is_ok())
        };
        let ready = &mut lock(&self.state).ready;
        let (recalled, rest) = std::mem::take(ready).into_iter().partition(is_wanted);
        *ready = rest;
        recalled
    }

    /// Each worker ends once its handler has.
    pub(super) fn close(&self) {
        let unstarted = std::mem::replace(
            &mut *lock(&self.state),
            State { is_closed: true, ..State::default() },
        );
        drop(unstarted);
        self.has_jobs.notify_waiters();
    }

    async fn work(self: Arc<Self>) {
        while self.wait_for_jobs().await {
            let (mut now, mut spare) = (Instant::now(), None);
            let mut slice_began = now;
            loop {
                // A job must not leave the queue, where it can be recalled, before it can start.
                let mut thread = None;
                if let Some(threads) = &self.threads {
                    (spare, thread) = (None, threads.acquire().await.ok());
                    now = Instant::now();
                }
                let Some(job) = &mut self.next_job() else { break };
                let Finished { at, has_waited, woke_pump } = job.run(now, &mut spare).await;
                let is_slice_over = at >= slice_began + TIME_SLICE || !coop::has_budget_remaining();
                if thread.take().is_some() {
                    break;
                } else if is_slice_over && !has_waited {
                    yield_now().await;
                } else if woke_pump {
                    // The pump now waits for this thread, which the next handler may block.
                    step_aside().await;
                } else {
                    if !has_waited {
                        coop::consume_budget().now_or_never();
                    }
                    now = at;
                    continue;
                }
                now = Instant::now();
                slice_began = if is_slice_over { now } else { slice_began };
            }
        }
    }

    fn next_job(&self) -> Option<Job> {
        lock(&self.state).ready.pop_front()
    }

    /// Waits until there may be a job. False if there will be none.
    async fn wait_for_jobs(&self) -> bool {
        let mut woken = std::pin::pin!(self.has_jobs.notified());
        {
            let mut state = lock(&self.state);
            if state.is_closed || !state.ready.is_empty() {
                return !state.is_closed;
            }
            woken.as_mut().enable();
            state.idle += 1;
        }
        woken.await;
        true
    }
}
