//! Random calls on a native queue, beside a plain model of what they must do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cloudbridge::driver::queue::{
    Action, Attempts, Outgoing, QueueSpec, Receive, Received, Settlement, Stored, SubscribeOptions,
    Subscription,
};
use cloudbridge::{ErrorKind, Message};

use super::with_layout;
use crate::redis::{Peer, Raw, counts_of};
use crate::support::{millis, secs};
use crate::testbed::unique;

const HOUR: Duration = secs(3600);
/// They are each other's beginnings, and hold the characters that end a range.
const GROUPS: [&str; 6] = ["a", "a1", "a~", "1:a", "\0", "ключ"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Ready,
    Delayed,
    Leased,
    /// Its receipt is good until the server takes it back, which it may do at any receive.
    Expired,
}

struct Entry {
    message: Message,
    state: State,
    /// Deliveries, failures and solo runs.
    counts: [u32; 3],
    /// Which of the receipts is the latest.
    receipt: usize,
}

struct Model {
    raw: Raw,
    /// Its leases end at once.
    brief: Arc<dyn Subscription>,
    other: (QueueSpec, Raw),
    is_ordered: bool,
    random: fastrand::Rng,
    entries: BTreeMap<String, Entry>,
    receipts: Vec<Received>,
    claims: BTreeMap<String, String>,
    moved: Vec<Message>,
}

impl Model {
    fn message(&mut self) -> Message {
        let size = [9000, 20_000, 3000].get(self.random.usize(..60)).copied();
        let body = format!("{:1$}", self.random.u32(..), size.unwrap_or(0));
        match GROUPS.get(self.random.usize(..=GROUPS.len())) {
            _ if !self.is_ordered => Message::from(body),
            Some(group) => Message::from(body).with_group(*group),
            None => Message::from(body).with_group("long".repeat(40)),
        }
    }

    fn size(&mut self) -> usize {
        let most = [2, 8, 70][self.random.usize(..3)];
        self.random.usize(1..=most)
    }

    async fn send(&mut self) {
        let batch = Vec::from_iter((0..self.size()).map(|_| {
            let mut one = Outgoing::new(self.message());
            one.delay = HOUR * u32::from(self.random.u16(..400) == 0);
            let claim = self.random.u16(..600);
            one.deduplication_id = (claim < 30).then(|| format!("{{{claim}}}"));
            one
        }));
        let ids = self.raw.queue.send(batch.clone()).await.unwrap();
        for (one, id) in batch.into_iter().zip(ids.into_iter().map(Result::unwrap)) {
            if let Some(claim) = one.deduplication_id
                && let Some(first) = self.claims.insert(claim, id.clone())
            {
                assert_eq!(id, first);
                continue;
            }
            assert!(self.entries.last_key_value().is_none_or(|(last, _)| *last < id));
            let state = if one.delay.is_zero() { State::Ready } else { State::Delayed };
            let entry = Entry { message: one.message, state, counts: [0; 3], receipt: usize::MAX };
            self.entries.insert(id, entry);
        }
    }

    /// What each group could give, in order. Without groups there is one row.
    fn available(&self) -> BTreeMap<Option<&str>, Vec<&String>> {
        let (mut rows, mut stopped) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        let leased = self.entries.values().filter(|entry| entry.state == State::Leased);
        stopped.extend(leased.filter_map(|entry| entry.message.group()));
        for (id, Entry { message, state, .. }) in &self.entries {
            match (state, message.group()) {
                (_, Some(group)) if stopped.contains(group) => {}
                (State::Ready | State::Expired, group) => rows.entry(group).or_default().push(id),
                (_, group) => stopped.extend(group),
            }
        }
        rows
    }

    async fn receive(&mut self, is_brief: bool) {
        let mut request = Receive::new(self.size(), Duration::ZERO);
        (request.max_per_group, request.max_groups) = (self.size(), self.size());
        if self.random.u8(..5) == 0 {
            request.max_bytes = self.random.usize(1..1000);
        }
        let from = if is_brief { &self.brief } else { &self.raw.subscription };
        let received = from.receive(request.clone()).await.unwrap();

        let (available, mut rows) = (self.available(), BTreeMap::<_, Vec<_>>::new());
        for Stored { id, message, .. } in received.iter().map(|one| &one.stored) {
            rows.entry(message.group()).or_default().push(id);
        }
        assert_eq!(rows.is_empty(), available.is_empty());
        let per_group = if self.is_ordered { request.max_per_group } else { usize::MAX };
        let possible = rows.keys().map(|group| available[group].len().min(per_group)).sum();
        for (group, row) in &rows {
            assert!(row.len() <= per_group && row.iter().all(|id| available[group].contains(id)));
            assert!(group.is_none() || available[group].starts_with(row));
        }
        if request.max_bytes == usize::MAX {
            assert_eq!(received.len(), request.max.min(possible));
            // Of the groups whose leases have run out, a receive looks only at as many as it needs.
            let groups = available.len().min(request.max).min(request.max_groups);
            let has_expired = self.entries.values().any(|entry| entry.state == State::Expired);
            assert!(rows.len() == groups || has_expired && rows.len() < groups);
        }
        let sizes = received.iter().rev().skip(1).map(|one| one.stored.message.size());
        assert!(sizes.sum::<usize>() < request.max_bytes);
        self.note(received, is_brief).await;
    }

    async fn note(&mut self, received: Vec<Received>, is_brief: bool) {
        for one in received {
            let entry = self.entries.get_mut(&one.stored.id).unwrap();
            assert!(matches!(entry.state, State::Ready | State::Expired));
            entry.counts[0] += 1;
            assert_eq!(
                (&one.stored.message, counts_of(&one.stored)),
                (&entry.message, entry.counts)
            );
            entry.state = if is_brief { State::Expired } else { State::Leased };
            entry.receipt = self.receipts.len();
            self.receipts.push(one);
        }
        if is_brief {
            tokio::time::sleep(millis(3)).await;
        }
    }

    async fn pick(&mut self) {
        let mut wanted = all(&self.raw).await;
        wanted.retain(|_| self.random.u8(..10) == 0);
        let picked = self.raw.subscription.pick(&wanted).await.unwrap();
        let is_picked = |id: &String| picked.iter().any(|one| one.stored.id == *id);
        for Stored { id, .. } in &wanted {
            // An ordered queue takes a lease back only once all of its group's have run out.
            let state = self.entries[id].state;
            let is_open = self.is_ordered && state == State::Expired;
            assert!(is_open || is_picked(id) == matches!(state, State::Ready | State::Expired));
        }
        assert!(picked.is_sorted_by_key(|one| &one.stored.id));
        self.note(picked, false).await;
    }

    fn settlement(&mut self, receipt: usize, is_usual: bool) -> Settlement {
        let action = match if is_usual { self.random.u8(..100) } else { self.random.u8(..6) } {
            0 => Action::Extend { by: HOUR + secs(self.random.u64(..3)) },
            1 | 2 => {
                let after = HOUR * u32::from(self.random.u8(..100) == 0);
                Action::Release { after, counts: self.random.bool() }
            }
            3 => Action::Move { to: self.other.0.clone().into(), message: self.message().into() },
            _ => Action::Ack,
        };
        let mut entry = Settlement::new(self.receipts[receipt].receipt.clone(), action);
        let attempts = Attempts::new(self.random.u32(..9), self.random.u32(..9));
        entry.attempts = self.random.bool().then_some(attempts);
        entry
    }

    async fn settle(&mut self) {
        let held =
            self.entries.values().filter(|it| matches!(it.state, State::Leased | State::Expired));
        let mut chosen = Vec::from_iter(held.map(|entry| entry.receipt));
        let is_usual = self.random.u8(..3) > 0;
        if !is_usual && !self.receipts.is_empty() {
            let newest = self.receipts.len().saturating_sub(40)..self.receipts.len();
            chosen.extend((0..8).map(|_| self.random.usize(newest.clone())));
            self.random.shuffle(&mut chosen);
        }
        chosen.truncate(self.size());
        let batch = Vec::from_iter(chosen.iter().map(|it| self.settlement(*it, is_usual)));
        let results = self.raw.subscription.settle(batch.clone()).await.unwrap();

        for ((receipt, settlement), result) in chosen.into_iter().zip(batch).zip(results) {
            let id = &self.receipts[receipt].stored.id;
            let entry = self.entries.get_mut(id).filter(|entry| entry.receipt == receipt);
            let state = entry.as_ref().map(|entry| entry.state);
            if let Err(error) = result {
                assert!(error.kind() == ErrorKind::LeaseLost && state != Some(State::Leased));
                continue;
            }
            assert!(matches!(state, Some(State::Leased | State::Expired)), "{state:?}");
            let entry = entry.unwrap();
            if let Some(attempts) = settlement.attempts {
                entry.counts[1..].copy_from_slice(&[attempts.failures, attempts.solo_runs]);
            }
            match settlement.action {
                Action::Extend { .. } => entry.state = State::Leased,
                Action::Release { after, counts } => {
                    entry.state = if after.is_zero() { State::Ready } else { State::Delayed };
                    entry.counts[0] -= u32::from(!counts);
                }
                Action::Move { message, .. } => {
                    self.moved.push(*message);
                    self.entries.remove(id);
                }
                _ => drop(self.entries.remove(id)),
            }
        }
    }

    async fn purge(&mut self) {
        self.raw.queue.purge().await.unwrap();
        self.entries.clear();
    }

    async fn compare(&self) {
        let count = |state| self.entries.values().filter(|it| it.state == state).count() as u64;
        let stats = self.raw.queue.stats().await.unwrap();
        assert_eq!(
            (stats.total(), stats.in_flight, stats.delayed),
            (self.entries.len() as u64, Some(count(State::Leased)), Some(count(State::Delayed)))
        );
        let shown = all(&self.raw).await;
        let shown = Vec::from_iter(shown.iter().map(|it| (&it.id, &it.message, counts_of(it))));
        let expected = self.entries.iter().map(|(id, it)| (id, &it.message, it.counts));
        assert_eq!(shown, Vec::from_iter(expected));
    }
}

pub(super) async fn all(raw: &Raw) -> Vec<Stored> {
    let (mut all, mut from) = (Vec::new(), None);
    loop {
        let page = raw.queue.peek(from).await.unwrap();
        all.extend(page.items);
        from = page.next;
        if from.is_none() {
            return all;
        }
    }
}

async fn run(ending: &str, seed: u64) {
    let (cloud, name, other) = (with_layout("native").await, unique() + ending, unique() + ending);
    let raw = Raw::create(&cloud, &name, Some(HOUR)).await;
    let mut model = Model {
        brief: raw.queue.subscribe(&SubscribeOptions::new(Some(millis(1)))).await.unwrap(),
        raw,
        other: (QueueSpec::new(&other), Raw::create(&cloud, &other, None).await),
        is_ordered: !ending.is_empty(),
        random: fastrand::Rng::with_seed(seed),
        entries: BTreeMap::new(),
        receipts: Vec::new(),
        claims: BTreeMap::new(),
        moved: Vec::new(),
    };
    for step in 0.. {
        let is_sending = step < 300;
        if !is_sending
            && model.entries.values().all(|it| it.state != State::Leased)
            && model.available().is_empty()
        {
            break;
        }
        match model.random.u8(..20) {
            _ if step == 150 && seed.is_multiple_of(2) => model.purge().await,
            0..3 if is_sending => model.send().await,
            3 if is_sending => model.receive(true).await,
            4 if is_sending => model.pick().await,
            5..7 => model.compare().await,
            7..12 => model.receive(false).await,
            _ => model.settle().await,
        }
    }
    model.compare().await;
    let moved = all(&model.other.1).await.into_iter().map(|stored| stored.message);
    assert_eq!(Vec::from_iter(moved), model.moved);

    let mut keys = Peer::of(&cloud).await.keys_with(&name).await;
    keys.retain(|key| !["bell", "meta"].contains(&key.as_str()) && !key.starts_with("%7B"));
    assert_eq!(keys.is_empty(), model.entries.is_empty(), "{keys:?}");
    let of_leases = ["shares", "deadlines", "leases", "holds"];
    let has_expired = model.entries.values().any(|entry| entry.state == State::Expired);
    assert!(has_expired || keys.iter().all(|key| !of_leases.contains(&key.as_str())), "{keys:?}");
}

#[tokio::test]
async fn random_calls_on_a_plain_queue_do_as_the_model_says() {
    for seed in 0..6 {
        run("", seed).await;
    }
}

#[tokio::test]
async fn random_calls_on_an_ordered_queue_do_as_the_model_says() {
    for seed in 0..6 {
        run(".fifo", seed).await;
    }
}
