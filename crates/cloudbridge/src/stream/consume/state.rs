//! What a listener is doing in each of its shards, for health and for those who wait on it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use crate::Error;
use crate::handler::{Context, Health, ShardHealth, Totals};
use crate::support::{Status, lock};

/// Nothing ends a loss, so it shows for long enough that an alert can fire.
const LOSS_SHOWS: Duration = Duration::from_secs(10 * 60);
pub(super) const LOSS: &str = "records may be lost, as they aged out before the group had handled \
                               them; keep the group running, or raise the stream's retention";

#[derive(Default)]
pub(super) struct SharedState(Mutex<ConsumerState>);

#[derive(Default)]
pub(super) struct ConsumerState {
    /// Those that the assignment has given to us.
    pub(super) shards: BTreeMap<String, ShardState>,
    pub(super) totals: Totals,
    /// Why the last checkpoint before a handover was not stored.
    pub(super) unsaved: Option<Error>,
    group_problem: Option<Error>,
    /// When a loss was last found, by shard.
    losses: BTreeMap<String, Instant>,
}

#[derive(Default)]
pub(super) struct ShardState {
    pub(super) is_owned: bool,
    pub(super) problem: Option<String>,
    /// Why it is stopped at a record.
    pub(super) blocked: Option<String>,
    pub(super) is_waiting: bool,
    /// Records that are read and not done, and how many of those the handler has.
    pub(super) pending: usize,
    pub(super) running: usize,
    pub(super) bytes: usize,
    /// How far behind the last read was, and when it began.
    pub(super) last_read: Option<(Duration, Instant)>,
    /// All that was put before this is done.
    pub(super) caught_up_at: Option<Instant>,
}

impl SharedState {
    pub(super) fn lock(&self) -> MutexGuard<'_, ConsumerState> {
        lock(&self.0)
    }

    pub(super) fn update(&self, shard: &str, change: impl FnOnce(&mut ShardState, &mut Totals)) {
        let ConsumerState { shards, totals, .. } = &mut *self.lock();
        if let Some(state) = shards.get_mut(shard) {
            change(state, totals);
        }
    }

    pub(super) fn set_problem(&self, shard: &str, problem: Option<String>) {
        self.update(shard, |it, _| it.problem = problem);
    }

    pub(super) fn set_group_problem(&self, error: Option<Error>) {
        self.lock().group_problem = error;
    }

    /// Returns whether it is news.
    pub(super) fn record_loss(&self, shard: &str) -> bool {
        let losses = &mut self.lock().losses;
        losses.retain(|_, at| at.elapsed() < LOSS_SHOWS);
        losses.insert(shard.to_owned(), Instant::now()).is_none()
    }

    pub(super) fn health(&self, context: &Context, status: Status) -> Health {
        let state = self.lock();
        let mut health = Health {
            listener: context.listener.clone(),
            queue: context.queue.clone(),
            status,
            problems: state.group_problem.iter().map(|error| format!("{error:#}")).collect(),
            held_groups: Vec::new(),
            shards: Vec::new(),
            running: 0,
            buffered: 0,
            waiting: 0,
            settling: 0,
            bytes: 0,
            totals: state.totals,
        };
        for (id, shard) in &state.shards {
            let problems = shard.blocked.iter().chain(&shard.problem);
            health.problems.extend(problems.map(|problem| format!("{id}: {problem}")));
            health.held_groups.extend(shard.blocked.as_ref().map(|_| id.clone()));
            health
                .shards
                .extend(shard.is_owned.then(|| ShardHealth { id: id.clone(), lag: shard.lag() }));
            let idle = if shard.is_waiting { &mut health.waiting } else { &mut health.buffered };
            *idle += shard.pending - shard.running;
            health.running += shard.running;
            health.bytes += shard.bytes;
        }
        let losses = state.losses.iter().filter(|(_, at)| at.elapsed() < LOSS_SHOWS);
        health.problems.extend(losses.map(|(id, _)| format!("{id}: {LOSS}")));
        health
    }
}

impl ShardState {
    /// It grows while the records of a read are not done, so that a stuck shard shows.
    fn lag(&self) -> Duration {
        match self.last_read {
            Some((behind, read_at)) if self.pending > 0 => behind + read_at.elapsed(),
            last_read => last_read.map_or(Duration::ZERO, |(behind, _)| behind),
        }
    }
}
