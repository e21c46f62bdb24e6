//! A relay in the background.

use std::collections::HashMap;
use std::time::Duration;

use cloudbridge_core::clock;
use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::batch_size::BatchSize;
use super::brokers::SLOW;
use super::{Flushed, Relay, Row};
use crate::support::{self, Lifecycle, LifecycleOwner, shutdown_signal};
use crate::{Error, ErrorKind, Result};

const BATCHES_AT_ONCE: usize = 8;
/// With those that have turned slow, and whose queues get no more.
const MAX_BATCHES: usize = 64;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// Inside Kubernetes' 30 s. What is not marked by then is published again when its lease ends.
const SHUTDOWN: Duration = Duration::from_secs(20);

/// A relay that is running. It goes on if this is dropped.
#[derive(Clone, Debug)]
pub struct RelayHandle {
    lifecycle: Lifecycle,
    progress: watch::Receiver<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    totals: Flushed,
    problem: Option<Error>,
}

impl RelayHandle {
    /// What it has done since it started.
    pub fn totals(&self) -> Flushed {
        self.progress.borrow().totals
    }

    /// The store's error, while calls to it fail. Failing rows are in
    /// [`Outbox::status`](crate::outbox::Outbox::status).
    pub fn problem(&self) -> Option<Error> {
        self.progress.borrow().problem.clone()
    }

    /// Stops claiming, and waits up to 20 s for the batches in hand.
    pub async fn shutdown(&self) -> Result<()> {
        self.lifecycle.stop();
        self.lifecycle.stopped().await
    }
}

impl Relay {
    /// Publishes in the background, woken by commits. A missing table or a database that cannot be
    /// reached fails now; later errors back off, and show in the handle and the log.
    pub async fn start(self) -> Result<RelayHandle> {
        let first = self.claim_healthy(self.batch_sizes().rows).await?;
        tracing::info!("relaying {}", self.outbox);
        let (lifecycle, owner) = Lifecycle::new();
        lifecycle.resume();
        let (report, progress) = watch::channel(Progress::default());
        let mut task = Task::new(self, lifecycle.clone(), report);
        task.spawn(first);
        tokio::spawn(task.run(owner));
        Ok(RelayHandle { lifecycle, progress })
    }

    /// Publishes until SIGTERM or Ctrl-C, and then [shuts down](RelayHandle::shutdown).
    pub async fn run(self) -> Result<()> {
        self.run_until(shutdown_signal()?).await
    }

    /// Publishes until `stop` completes, and then [shuts down](RelayHandle::shutdown).
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let running = self.start().await?;
        let _if_cancelled = running.lifecycle.stop_on_drop();
        stop.await;
        running.shutdown().await
    }

    /// Never returns. While it cannot watch, the relay still polls.
    async fn watch_commits(&self, wake: &Notify) {
        let mut failures = 0;
        loop {
            let watching = async {
                let opened = async { self.outbox.opened_store().await?.commits().await };
                let Some(mut commits) = self.outbox.call("watch", opened).await? else {
                    return std::future::pending::<Result<()>>().await;
                };
                loop {
                    wake.notify_one();
                    commits.next().await.map_err(|error| self.outbox.link.caller.hide(error))?;
                    failures = 0;
                }
            };
            if let Err(error) = watching.await {
                tracing::warn!("the relay polls, because it cannot watch for commits: {error:#}");
            }
            failures += 1;
            sleep(support::backoff(FIRST_BACKOFF, MAX_BACKOFF, failures)).await;
        }
    }
}

struct Task {
    relay: Relay,
    lifecycle: Lifecycle,
    report: watch::Sender<Progress>,
    batches: JoinSet<Result<Flushed>>,
    began: HashMap<Id, Instant>,
    batch_size: BatchSize,
    /// When to claim again, even if nothing wakes the relay.
    poll_at: Instant,
    /// No commit leads to a claim before this.
    rest_until: Instant,
    store_failures: u32,
}

impl Task {
    fn new(relay: Relay, lifecycle: Lifecycle, report: watch::Sender<Progress>) -> Self {
        let (now, (batches, began)) = (Instant::now(), Default::default());
        Self {
            batch_size: relay.batch_sizes(),
            relay,
            lifecycle,
            report,
            batches,
            began,
            poll_at: now,
            rest_until: now,
            store_failures: 0,
        }
    }

    async fn run(mut self, owner: LifecycleOwner) {
        let (relay, wake) = (self.relay.clone(), Notify::new());
        let (lifecycle, watching) = (self.lifecycle.clone(), relay.watch_commits(&wake));
        let working = async {
            self.work(&wake).await;
            while let Some(ended) = self.batches.join_next_with_id().await {
                self.record(ended);
            }
        };
        tokio::select! {
            () = working => {}
            () = watching => {}
            () = lifecycle.stopping().then(|()| sleep(SHUTDOWN)) => {
                let problem = "the relay stopped with rows in hand, which will be published again";
                self.fail(Error::new(ErrorKind::Timeout, problem));
            }
        }
        let problem = self.report.borrow().problem.clone();
        drop(self);
        owner.finish(problem.map_or(Ok(()), Err));
    }

    async fn work(&mut self, wake: &Notify) {
        loop {
            let has_room = self.batches.len() < MAX_BATCHES;
            let turns = self.began.values().map(|began| *began + SLOW);
            let quick = Vec::from_iter(turns.filter(|slow_at| *slow_at > Instant::now()));
            let room_at = quick.iter().min().filter(|_| quick.len() >= BATCHES_AT_ONCE);
            let room_at = room_at.copied().unwrap_or_else(Instant::now);
            let (poll_at, wake_from) = (self.poll_at.max(room_at), self.rest_until.max(room_at));
            tokio::select! {
                biased;
                () = self.lifecycle.stopping() => return,
                Some(ended) = self.batches.join_next_with_id() => self.record(ended),
                () = sleep_until_due(poll_at), if has_room => self.claim().await,
                () = sleep_until_due(wake_from).then(|()| wake.notified()), if has_room => {
                    self.claim().await;
                }
            }
        }
    }

    async fn claim(&mut self) {
        let began = Instant::now();
        match self.relay.claim_healthy(self.batch_size.rows).await {
            Ok(rows) => {
                self.store_failures = 0;
                self.report.send_if_modified(|progress| progress.problem.take().is_some());
                // Finding nothing can take a scan of every held group, which must not be all that
                // the database does.
                let rest = if rows.is_empty() { began.elapsed() * 2 } else { Duration::ZERO };
                self.rest_until = clock::after(rest);
                self.spawn(rows);
            }
            Err(error) => self.fail(error),
        }
    }

    fn spawn(&mut self, rows: Vec<Row>) {
        self.poll_at = clock::after(self.relay.settings.poll_interval.0).max(self.rest_until);
        if rows.is_empty() {
            return;
        }
        if rows.iter().all(|row| row.record.message.group().is_none()) {
            self.poll_at = Instant::now();
        } else {
            // The rows behind are likely of the same groups, and a claim would scan them in vain.
            self.rest_until = self.poll_at;
        }
        let relay = self.relay.clone();
        let batch = self.batches.spawn(async move { relay.publish(rows).await });
        self.began.insert(batch.id(), Instant::now());
    }

    fn record(&mut self, ended: Result<(Id, Result<Flushed>), JoinError>) {
        let began = self.began.remove(&ended.as_ref().map_or_else(JoinError::id, |(id, _)| *id));
        let broke = |e| Error::new(ErrorKind::Other, "a batch of the outbox broke").with_source(e);
        match ended.map_err(broke).and_then(|(_, flushed)| flushed) {
            Ok(flushed) => {
                self.batch_size.learn(flushed, began.map(|at| at.elapsed()).unwrap_or_default());
                self.report.send_modify(|progress| progress.totals += flushed);
                if self.store_failures == 0 {
                    (self.poll_at, self.rest_until) = (Instant::now(), Instant::now());
                }
            }
            Err(error) => self.fail(error),
        }
    }

    fn fail(&mut self, error: Error) {
        tracing::error!("{error:#}");
        self.report.send_modify(|progress| progress.problem = Some(error));
        self.store_failures = self.store_failures.saturating_add(1);
        self.poll_at =
            clock::after(support::backoff(FIRST_BACKOFF, MAX_BACKOFF, self.store_failures));
        self.rest_until = self.poll_at;
    }
}

/// A timer would round a time that has passed up to the next millisecond.
async fn sleep_until_due(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
