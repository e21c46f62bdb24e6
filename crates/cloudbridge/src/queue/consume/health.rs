//! What the pump publishes after each turn, and the problems that an operator reads from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::core::Key;
use crate::Error;
use crate::handler::Totals;
use crate::support::Status;

/// A failed settlement may be the last for a long time, so it cannot wait for a success to clear it.
const SETTLE_ERROR_SHOWS: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// Messages that the workers have queued or are running.
    pub(super) in_jobs: usize,
    /// Those that have not reached the workers yet.
    pub(super) buffered: usize,
    pub(super) waiting: usize,
    pub(super) settling: usize,
    pub(super) bytes: usize,
    pub(super) totals: Totals,
    /// Whether a handler is running or yet to run.
    pub(super) has_work: bool,
    /// Whether polls have found nothing for as long as the broker's counts can lag.
    pub(super) is_quiet: bool,
    /// The setting that keeps it from receiving, if one does.
    pub(super) full_budget: Option<&'static str>,
    pub(super) stuck: Arc<BTreeMap<Key, Stuck>>,
    pub(super) receive_error: Option<Error>,
    pub(super) settle_error: Option<(Instant, Error)>,
}

/// Why a message makes no progress.
#[derive(Clone)]
pub(crate) enum Stuck {
    /// It has used up its attempts, and holds this group.
    HoldsGroup(Arc<str>),
    /// A sentence for an operator.
    Problem(Arc<str>),
}

impl Snapshot {
    pub(super) fn held_groups(&self) -> Vec<String> {
        let group = |stuck: &Stuck| match stuck {
            Stuck::HoldsGroup(group) => Some(group.to_string()),
            Stuck::Problem(_) => None,
        };
        self.stuck.values().filter_map(group).collect()
    }

    pub(super) fn problems(&self, status: Status) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(error) = self.receive_error.as_ref().filter(|_| status == Status::Running) {
            problems.push(format!("cannot receive: {error:#}"));
        }
        let is_recent = |(at, _): &&(Instant, Error)| at.elapsed() < SETTLE_ERROR_SHOWS;
        if let Some((_, error)) = self.settle_error.as_ref().filter(is_recent) {
            problems.push(format!("cannot acknowledge, give back or renew: {error:#}"));
        }
        problems.extend(self.stuck.values().find_map(|stuck| match stuck {
            Stuck::Problem(problem) => Some(problem.to_string()),
            Stuck::HoldsGroup(_) => None,
        }));
        if let held @ [first, ..] = &self.held_groups()[..] {
            let groups = held.len();
            problems.push(format!(
                "a message that has used up its attempts holds its group, \
                 in {groups} groups such as {first:?}"
            ));
        }
        // A budget that is full of messages which make progress is no problem.
        let (waiting, others) = (self.waiting, self.in_jobs + self.buffered + self.settling);
        if let Some(setting) = self.full_budget.filter(|_| waiting > others) {
            problems.push(format!(
                "receiving is paused at {setting}: {waiting} messages wait for a retry or \
                 a manual acknowledgement"
            ));
        }
        problems
    }
}
