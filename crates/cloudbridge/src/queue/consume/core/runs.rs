//! Long runs of each group, for a listener whose messages flow quickly.
//!
//! A store's work on an ordered queue is mostly in leasing and freeing groups. A poll that brings ten
//! messages of each of a hundred groups costs it far less than one that brings a thousand groups.

use cloudbridge_core::queue::Receive;

use super::entries::Stage;
use super::{Core, Key};

/// The followers in runs are at most what the listener has lately got through in this many periods
/// of its flow.
const FLOW_PERIODS: usize = 4;
const MAX_FOLLOWERS: usize = 16_000;
const LONGEST_RUN: usize = 100;

/// What one poll may bring beyond the first message of each group.
#[derive(Clone, Copy, Debug)]
pub(super) struct Runs {
    pub(super) length: usize,
    pub(super) followers: usize,
    /// How long the runs in this queue are likely to be.
    expected_length: usize,
}

impl Runs {
    /// Makes `request` ask for no more groups than it takes to fill it, nor than `most`.
    pub(super) fn shape(&self, request: &mut Receive, most: usize) {
        let to_fill = request.max.div_ceil(self.expected_length.clamp(1, self.length));
        request.max_groups = to_fill.max(request.max.saturating_sub(self.followers)).min(most);
        request.max_per_group = self.length;
    }
}

impl Core {
    /// `None` unless the flow allows for longer runs than the `usual` one.
    pub(super) fn runs(&self, usual: usize) -> Option<Runs> {
        let (intake, polling) = (&self.plan.intake, &self.polling);
        let allowed = (polling.flow.last * FLOW_PERIODS)
            .min(MAX_FOLLOWERS)
            .min(intake.max_bytes / 2 / polling.mean_size);
        let length = LONGEST_RUN.min(allowed / self.lanes.len().max(intake.concurrency));
        let held = self.entries.count(Stage::Behind) + polling.followers;
        let (followers, expected_length) = (allowed.saturating_sub(held), polling.run_length);
        let runs = Runs { length, followers, expected_length };
        (self.plan.takes_runs && length > usual && followers > 0).then_some(runs)
    }

    /// After a poll for runs has brought `count` messages of `groups` groups.
    pub(super) fn observe_runs(&mut self, request: &Receive, count: usize, groups: usize) {
        // A full poll tells only that the runs are at least this long.
        let growth = if count == request.max { 2 } else { 1 };
        self.polling.run_length = count / groups.max(1) * growth;
    }

    /// A run was taken in the hope that it would soon be through. Behind a message that waits, it
    /// would use up the budget in which other groups are to wait.
    pub(super) fn cut_run_behind(&mut self, key: Key) {
        let behind = self.entries.get(key).map_or(0, |entry| self.lanes.behind(entry).count());
        if self.plan.takes_runs
            && behind > 0
            && self.entries.count(Stage::Behind) > self.plan.intake.max_waiting / 2
        {
            self.return_followers(key);
        }
    }
}
