//! Hands ready entries to the workers, and takes them back.

use std::collections::HashMap;
use std::time::Duration;

use super::entries::{Entry, State};
use super::{Action, Core, Key, Member, OneOrMany};

impl Core {
    /// For an entry that waits for nothing but its group's turn.
    pub(super) fn make_ready(&mut self, key: Key) {
        let Some(entry) = self.entries.get(key) else { return };
        if entry.flags.is_in_job || !self.lanes.has_turn(entry) {
            return self.enter(key, State::Behind);
        }
        if !entry.flags.is_offered {
            self.runnable.push(key);
        }
        self.entries.set_state(key, State::Ready);
    }

    pub(super) fn choose(&mut self, keys: &[Key]) {
        let batch = self.polling.next_number();
        for &key in keys {
            let Some(entry) = self.entries.get_mut(key) else {
                self.actions.push(Action::Over { key, is_finished: false });
                continue;
            };
            (entry.flags.is_offered, entry.batch) = (false, batch);
            if matches!(entry.state, State::Ready) {
                self.runnable.push(key);
            }
            self.review(key);
        }
    }

    pub(super) fn dispatch(&mut self) {
        let (mut runnable, mut batched) = (std::mem::take(&mut self.runnable), Vec::new());
        // A poll cannot know how large the bodies in object storage are, so their budget applies here.
        let (mut fetched, mut is_full) = (self.entries.fetched, false);
        runnable.retain(|&key| {
            let is_ready = |entry: &&Entry| matches!(entry.state, State::Ready);
            let Some(entry) = self.entries.get(key).filter(is_ready) else { return false };
            let to_fetch = entry.to_fetch();
            is_full |= to_fetch > 0 && fetched >= self.plan.intake.max_bytes;
            let is_held_back = is_full || !self.may_start(entry) || self.suspects.holds_back(entry);
            if entry.flags.is_suspect && self.may_start(entry) {
                self.examine_suspect(key);
                return false;
            } else if is_held_back {
                return true;
            }
            fetched += to_fetch;
            if self.plan.intake.batch.is_some() {
                batched.push(key);
            } else {
                self.run_single(key);
            }
            false
        });
        self.runnable = runnable;
        self.run_batches(batched);
        self.advance_suspects();
    }

    /// Makes a job of this entry and no other.
    pub(super) fn run_single(&mut self, key: Key) {
        if let Some(member) = self.member(key) {
            self.run(OneOrMany::One(member));
        }
    }

    /// Each of `firsts` takes along those behind it that are of the same batch.
    fn run_batches(&mut self, firsts: Vec<Key>) {
        let (mut batches, mut places) = (Vec::<Vec<Key>>::new(), HashMap::new());
        for first in firsts.into_iter().filter_map(|key| self.entries.get(key)) {
            let comes_along = |key: &Key| {
                self.entries.get(*key).is_some_and(|entry| {
                    let flags = &entry.flags;
                    let is_free = !(flags.is_in_job || flags.is_offered || flags.is_suspect);
                    is_free && matches!(entry.state, State::Behind) && entry.batch == first.batch
                })
            };
            let place = *places.entry(self.batch_of(first)).or_insert(batches.len());
            batches.resize_with(batches.len().max(place + 1), Vec::new);
            batches[place].push(first.key);
            batches[place].extend(self.lanes.behind(first).take_while(comes_along));
        }
        for mut keys in batches {
            keys.sort_unstable();
            let members = keys.into_iter().filter_map(|key| self.member(key)).collect();
            self.run(OneOrMany::Many(members));
        }
    }

    fn member(&mut self, key: Key) -> Option<Member> {
        self.entries.set_state(key, State::Dispatched);
        self.entries.in_jobs += 1;
        let entry = self.entries.get_mut(key)?;
        entry.flags.is_in_job = true;
        let attempt = entry.attempts.failures.saturating_add(1);
        let member = Member { key, held: entry.held.clone(), lane: entry.lane, attempt };
        self.entries.fetched += entry.to_fetch();
        Some(member)
    }

    fn run(&mut self, members: OneOrMany<Member>) {
        let is_last =
            |it: &Member| self.entries.get(it.key).is_some_and(|it| self.is_last_chance(it));
        let is_last_chance = self.plan.counted_limit().is_some() && members.iter().all(is_last);
        self.jobs += 1;
        self.actions.push(Action::Run { members, is_last_chance });
    }

    pub(super) fn end_job(&mut self, keys: &[Key], took: Duration) {
        self.pace = Some(self.pace.map_or(took, |pace| pace - pace / 4 + took / 4));
        self.leave_job(keys, |core, key| {
            core.enter(key, State::AwaitingAck);
            core.take_back_mark(key);
            core.store_attempts(key);
        });
    }

    /// For a job that never started.
    pub(super) fn take_back(&mut self, keys: &[Key]) {
        self.leave_job(keys, |core, key| {
            core.take_back_mark(key);
            core.check_expiry(key);
            core.return_unstarted(key);
        });
    }

    pub(super) fn dropped(&mut self, key: Key) {
        match self.entries.get(key) {
            Some(entry) if entry.is_idle() => self.return_unstarted(key),
            _ => self.actions.push(Action::Recall(vec![key])),
        }
        self.entries.get_mut(key).into_iter().for_each(|entry| entry.flags.is_offered = false);
    }

    fn return_unstarted(&mut self, key: Key) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        // No other consumer could take it, so the sink gets it again with all the rest.
        if std::mem::take(&mut entry.flags.is_offered) && self.plan.capabilities.single_consumer {
            self.empty_out();
        }
        match self.entries.get(key).is_some_and(|entry| self.is_kept(entry)) {
            true => self.make_ready(key),
            false => self.give_back(key, self.now, false),
        }
    }

    fn leave_job(&mut self, keys: &[Key], if_undecided: impl Fn(&mut Self, Key)) {
        self.jobs -= 1;
        self.entries.in_jobs -= keys.len();
        let mut fetched = 0;
        for &key in keys {
            let Some(entry) = self.entries.get_mut(key) else { continue };
            (entry.flags.is_in_job, entry.flags.is_prefetched) = (false, false);
            fetched += entry.to_fetch();
            match entry.state {
                State::Dispatched => if_undecided(self, key),
                State::Behind => self.make_ready(key),
                _ => self.review(key),
            }
        }
        self.entries.fetched -= fetched;
    }
}
