//! The thread's loop: answers reads, gathers writes into shared commits, and keeps watches fresh.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::thread;
use std::time::{Duration, Instant};

use super::Watch;
use super::inbox::Inbox;
use super::job::{Access, Job};
use super::scrub::Scrubber;
use super::session::{Change, LOCK_RETRY, Session};
use crate::error::{Failure, Outcome};
use crate::tx::{Millis, Tx};
use crate::{housekeeping, queue};

/// How often to look for other connections' commits while a receive is waiting.
const POLL: Duration = Duration::from_millis(20);
/// A transaction takes on no further call once it has run this long.
const MAX_TRANSACTION: Duration = Duration::from_millis(50);
/// How often to look for rows to remove, as long as there are writes.
const HOUSEKEEPING: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    session: Session,
    /// Calls that wait for the write lock, oldest first.
    writes: VecDeque<Job>,
    /// How many of those lost a shared transaction, and now each get one of their own.
    isolated: usize,
    watched: HashMap<String, Arc<Watch>>,
    /// Which file was open at the last poll, and its count of others' commits.
    data_version: Option<(u64, i64)>,
    poll_at: Instant,
    housekeeping_at: Instant,
    wants_housekeeping: bool,
    scrubber: Scrubber,
}

impl Worker {
    pub(super) fn new(session: Session) -> Self {
        Self {
            session,
            writes: VecDeque::new(),
            isolated: 0,
            watched: HashMap::new(),
            data_version: None,
            poll_at: Instant::now(),
            housekeeping_at: Instant::now(),
            wants_housekeeping: false,
            scrubber: Scrubber::new(),
        }
    }

    pub(super) fn run(mut self, mut inbox: Inbox) {
        loop {
            match inbox.take(self.idle_time()) {
                Ok(jobs) => jobs.for_each(|job| self.accept(job)),
                Err(RecvTimeoutError::Disconnected) if self.writes.is_empty() => {
                    return self.scrubber.run(&mut self.session);
                }
                Err(_) => {}
            }
            self.withdraw_claims();
            if !self.writes.is_empty() {
                self.commit_writes();
            }
            if !self.watched.is_empty() && Instant::now() >= self.poll_at {
                self.poll();
            }
            if self.wants_housekeeping && Instant::now() >= self.housekeeping_at {
                self.keep_house();
            }
            self.scrub_if_due();
        }
    }

    fn idle_time(&self) -> Duration {
        if !self.writes.is_empty() {
            return Duration::ZERO;
        }
        let poll = (!self.watched.is_empty()).then_some(self.poll_at);
        let housekeeping = self.wants_housekeeping.then_some(self.housekeeping_at);
        let next = poll.into_iter().chain(housekeeping).min();
        let wait = next.map(|at| at.saturating_duration_since(Instant::now()));
        wait.into_iter().chain(self.scrubber.wait()).min().unwrap_or(Duration::MAX)
    }

    fn scrub_if_due(&mut self) {
        if self.scrubber.wait() == Some(Duration::ZERO) {
            self.scrubber.run(&mut self.session);
        }
    }

    /// Answers `job` at once, unless it needs the write lock.
    fn accept(&mut self, mut job: Job) {
        let needs_lock = match &job.access {
            Access::Write(_) | Access::Lease | Access::Fence => Ok(true),
            Access::Create => self.session.create().map(|()| true),
            Access::Scrub => {
                self.scrubber.request();
                self.scrub_if_due();
                self.session.read(|tx| job.run(tx)).map(|()| false)
            }
            Access::Read => self.session.read(|tx| job.run(tx)).map(|()| false),
            Access::Claim(watch, _) => {
                let watch = watch.clone();
                if !self.watched.contains_key(&watch.name) {
                    self.watched.insert(watch.name.clone(), watch.clone());
                }
                self.session.read(|tx| {
                    let next_offer = queue::next_offer(tx, &watch.name)?;
                    watch.publish(next_offer);
                    let has_offer = next_offer.is_some_and(|at| at <= tx.now);
                    if has_offer { Ok(true) } else { job.run(tx).map(|()| false) }
                })
            }
        };
        match needs_lock {
            Ok(true) => self.writes.push_back(job),
            outcome => self.finish(job, outcome.map(drop)),
        }
    }

    /// Ends the claims whose callers no longer want messages.
    fn withdraw_claims(&mut self) {
        self.writes.retain(|job| !job.is_abandoned_claim());
        while let Some(index) = self.writes.iter().position(Job::is_stopped_claim)
            && let Some(mut job) = self.writes.remove(index)
        {
            let outcome = self.session.read(|tx| job.run(tx));
            self.finish(job, outcome);
        }
    }

    fn commit_writes(&mut self) {
        let limit = if self.isolated > 0 { 1 } else { usize::MAX };
        let mut taken = 0;
        let change = self.writes.iter().map(Job::change).fold(Change::None, Change::max);
        let outcome = self.session.write(change, |tx| {
            let started = Instant::now();
            for job in self.writes.iter_mut().take(limit) {
                taken += 1;
                job.run(tx)?;
                if started.elapsed() >= MAX_TRANSACTION {
                    break;
                }
            }
            Ok(())
        });
        match (outcome, taken) {
            (Err(failure), 0) => self.lock_failed(failure),
            // Nothing tells whose fault it was: a full disk may show only at the commit.
            (Err(_), 2..) => self.isolated = taken,
            (outcome, _) => {
                self.isolated = self.isolated.saturating_sub(1);
                self.finish_writes(taken, outcome);
            }
        }
    }

    fn finish_writes(&mut self, count: usize, outcome: Outcome<()>) {
        let mut changed: Vec<_> = self.writes.range(..count).flat_map(Job::queues).collect();
        changed.retain(|watch| watch.is_watched());
        changed.sort_unstable_by_key(|watch| Arc::as_ptr(watch));
        changed.dedup_by_key(|watch| Arc::as_ptr(watch));
        refresh(&mut self.session, &changed);

        let outcome = outcome.map_err(|failure| self.session.explain(failure));
        self.writes.drain(..count).for_each(|job| job.finish(outcome.clone()));
        self.wants_housekeeping = true;
        if let Err(failure) = self.session.bound_wal() {
            tracing::warn!("the log could not be cut back: {failure}");
        }
    }

    /// Fails the writes that have waited long enough, or all of them if waiting cannot help.
    fn lock_failed(&mut self, failure: Failure) {
        let is_busy = failure.is_busy();
        let patience = if is_busy { self.session.busy_timeout() } else { Duration::ZERO };
        let error = self.session.explain(failure);
        while let Some(job) = self.writes.pop_front_if(|job| job.submitted_at.elapsed() >= patience)
        {
            job.finish(Err(error.clone()));
        }
        if is_busy {
            thread::sleep(LOCK_RETRY);
        }
    }

    fn finish(&self, job: Job, outcome: Outcome<()>) {
        job.finish(outcome.map_err(|failure| self.session.explain(failure)));
    }

    /// Refreshes every watch if another connection has committed since the last poll.
    fn poll(&mut self) {
        self.watched.retain(|_, watch| watch.is_watched());
        let read_version = |tx: &Tx<'_>| {
            Ok(tx.first("PRAGMA data_version", [], |row| Ok((tx.context.opening, row.get(0)?)))?)
        };
        // After an error the refresh fails too, and has the receives report it.
        let version = self.session.read(read_version).unwrap_or(None);
        if version.is_none() || version != self.data_version {
            self.data_version = version;
            refresh(&mut self.session, &self.watched.values().collect::<Vec<_>>());
        }
        self.poll_at = Instant::now() + POLL;
    }

    /// Takes one step, and stays due if that has left something. What is new since then waits for
    /// the next round, or every commit of a busy queue would be followed by a second one.
    fn keep_house(&mut self) {
        match self.session.read(housekeeping::is_needed).and_then(|is_needed| {
            // If a power cut undoes this, it is done again.
            Ok(is_needed && self.session.write(Change::Unsynced, housekeeping::step)?)
        }) {
            Ok(true) => return,
            Ok(false) | Err(Failure::NoFile) => {}
            Err(failure) if failure.is_busy() => {
                self.housekeeping_at = Instant::now() + POLL;
                return;
            }
            Err(failure) => tracing::warn!("old rows could not be removed: {failure}"),
        }
        self.wants_housekeeping = false;
        self.housekeeping_at = Instant::now() + HOUSEKEEPING;
    }
}

/// Where the next offer cannot be read, as for a deleted queue, this announces one: the waiting
/// receives then try a claim, which gives them the error.
fn refresh(session: &mut Session, watches: &[&Arc<Watch>]) {
    const AT_ONCE: Option<Millis> = Some(Millis::MIN);
    let publish_all = |tx: &Tx<'_>| {
        for watch in watches {
            watch.publish(queue::next_offer(tx, &watch.name).unwrap_or(AT_ONCE));
        }
        Ok(())
    };
    if !watches.is_empty() && session.read(publish_all).is_err() {
        watches.iter().for_each(|watch| watch.publish(AT_ONCE));
    }
}
