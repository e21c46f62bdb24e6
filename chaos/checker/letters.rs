//! Accounts for what an operator touches: dead letters, and the shelf that is only looked at.

use std::collections::BTreeMap;

use crate::faults::{Faults, Moment};
use crate::workload;

#[derive(Debug, Default)]
pub(crate) struct Letters {
    /// Each time that a handler has failed.
    failures: BTreeMap<u64, Vec<Moment>>,
    /// When each was found, in its dead-letter queue or in an export that removed it.
    found: BTreeMap<u64, Vec<Moment>>,
    /// What purges have said that they removed.
    purged: u64,
    shelf: BTreeMap<u64, u32>,
}

impl Letters {
    pub(crate) fn note_failure(&mut self, number: u64, at: Moment) {
        self.failures.entry(number).or_default().push(at);
    }

    pub(crate) fn failures_of(&self, number: u64) -> u64 {
        self.failures.get(&number).map_or(0, |all| all.len() as u64)
    }

    /// The violation, if the message has not failed often enough to be a dead letter.
    pub(crate) fn buried_early(&self, number: u64) -> Option<String> {
        let (failures, most) = (self.failures_of(number), workload::MAX_ATTEMPTS);
        (failures < most.into())
            .then(|| format!("{number} was dead-lettered after {failures} of {most} failures"))
    }

    pub(crate) fn note_found(&mut self, number: u64, at: Moment) {
        self.found.entry(number).or_default().push(at);
    }

    pub(crate) fn note_shelved(&mut self, number: u64) {
        *self.shelf.entry(number).or_default() += 1;
    }

    /// A purge that has failed without a count may have taken any of the junk there was by then.
    pub(crate) fn note_purge(&mut self, count: Option<u64>) {
        self.purged = match count {
            Some(count) => self.purged + count,
            None => self.purged.max(self.unfound_junk().count() as u64),
        };
    }

    /// Those that are gone because they were purged. Empty if the purges do not add up to them.
    pub(crate) fn purged(&self) -> Vec<u64> {
        let gone = Vec::from_iter(self.unfound_junk());
        if gone.len() as u64 <= self.purged { gone } else { Vec::new() }
    }

    fn unfound_junk(&self) -> impl Iterator<Item = u64> {
        let is_gone = |number: &u64| workload::is_junk(*number) && !self.found.contains_key(number);
        self.failures.keys().copied().filter(is_gone)
    }

    pub(crate) fn has_whole_shelf(&self) -> bool {
        self.shelf.len() as u64 == workload::SHELVED
    }

    /// `was_resent` says whether a fault explains a second send of a message.
    pub(crate) fn violations(
        &self,
        faults: &Faults,
        was_resent: impl Fn(u64) -> bool,
    ) -> Vec<String> {
        let purged = self.purged().into_iter();
        let mut violations = Vec::from_iter(purged.filter_map(|it| self.buried_early(it)));
        for (number, finds) in self.found.iter().filter(|(_, finds)| finds.len() > 1) {
            // A fault can strike as it is dead-lettered, redriven or exported, but not as it is shown.
            let exports = finds.iter().filter(|at| at.process == "operator");
            let mut moments = self.failures.get(number).into_iter().flatten().chain(exports);
            if !was_resent(*number) && !moments.any(|at| faults.excuses(at)) {
                let times = finds.len();
                violations.push(format!("no fault explains {times} dead letters of {number}"));
            }
        }
        for number in 0..workload::SHELVED {
            match self.shelf.get(&number).copied().unwrap_or(0) {
                1 => {}
                times => {
                    violations.push(format!("looking has left {times} of {number} on the shelf"))
                }
            }
        }
        violations
    }
}
