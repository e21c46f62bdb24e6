//! Random calls at made-up times, checked against a model that finds every answer by scanning.

use std::collections::BTreeMap;
use std::time::Duration;

use cloudbridge_core::queue::{
    Action, Attempts, Outgoing, QueueStats, Receipt, Receive, Settlement,
};
use cloudbridge_core::{ErrorKind, Message};
use fastrand::Rng;

use super::{catalog, claim, inspect, send, settle};
use crate::schema;
use crate::tx::{Millis, Tx};

const QUEUE: &str = "q";

struct Expected {
    id: u64,
    message: Message,
    due_at: Millis,
    /// The delivery that holds it, as an index into `Model::receipts`, and until when.
    lease: Option<(usize, Millis)>,
    deliveries: u32,
    attempts: Attempts,
}

struct Model<'a> {
    tx: Tx<'a>,
    rng: Rng,
    ordered: bool,
    messages: Vec<Expected>,
    receipts: Vec<Receipt>,
    recent_ids: BTreeMap<String, (u64, Millis)>,
    last_id: u64,
}

impl Model<'_> {
    fn some_time(&mut self) -> Duration {
        Duration::from_secs([0, 0, 5, 20, 60][self.rng.usize(..5)])
    }

    fn some_message(&mut self) -> Message {
        let text = self.rng.u32(..).to_string();
        let message = Message::from(text.as_str());
        if self.rng.bool() { message.with_header("h", text) } else { message }
    }

    fn send(&mut self) {
        let mut batch = Vec::new();
        for _ in 0..self.rng.usize(1..4) {
            let group = self.rng.char('a'..='d');
            let message = self.some_message();
            let mut outgoing =
                Outgoing::new(if self.ordered { message.with_group(group) } else { message });
            outgoing.delay = self.some_time();
            outgoing.deduplication_id = self.rng.bool().then(|| self.rng.u8(..9).to_string());
            batch.push(outgoing);
        }
        let ids = send::send(&self.tx, QUEUE, &batch).unwrap();
        for (Outgoing { message, delay, deduplication_id, .. }, id) in batch.into_iter().zip(ids) {
            let id = id.unwrap().parse().unwrap();
            self.recent_ids.retain(|_, (_, expiry)| *expiry > self.tx.now);
            if let Some(key) = deduplication_id {
                if let Some((first, _)) = self.recent_ids.get(&key) {
                    assert_eq!(id, *first);
                    continue;
                }
                self.recent_ids.insert(key, (id, self.tx.after(Duration::from_secs(300))));
            }
            assert!(std::mem::replace(&mut self.last_id, id) < id);
            let due_at = self.tx.after(delay);
            let (lease, deliveries, attempts) = Default::default();
            self.messages.push(Expected { id, message, due_at, lease, deliveries, attempts });
        }
    }

    /// Each group, or ungrouped message, with the time from which it may be received.
    fn offers(&self) -> Vec<(Millis, Vec<usize>)> {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (index, expected) in self.messages.iter().enumerate() {
            groups.entry(expected.message.group().ok_or(index)).or_default().push(index);
        }
        let offer = |members: Vec<usize>| {
            let leases = members.iter().filter_map(|&index| Some(self.messages[index].lease?.1));
            (leases.fold(self.messages[members[0]].due_at, Millis::max), members)
        };
        let mut offers: Vec<_> = groups.into_values().map(offer).collect();
        offers.sort();
        offers
    }

    fn receive(&mut self) {
        let (max, length, now) = (self.rng.usize(1..10), self.some_time(), self.tx.now);
        let mut chosen = Vec::new();
        for (at, members) in self.offers().into_iter().filter(|(at, _)| *at <= now) {
            let head = members[0];
            let due = members.into_iter().take_while(|&index| self.messages[index].due_at <= now);
            chosen.extend(due.enumerate().map(|(depth, index)| (depth, at, head, index)));
        }
        chosen.sort_unstable();
        chosen.truncate(max);

        let request = Receive::new(max, Duration::ZERO);
        let received = claim::claim(&self.tx, QUEUE, &request, length).unwrap();
        assert_eq!(received.len(), chosen.len());
        for (received, (.., index)) in received.into_iter().zip(chosen) {
            let expected = &mut self.messages[index];
            expected.deliveries += 1;
            expected.lease = Some((self.receipts.len(), self.tx.after(length)));
            assert_eq!(received.stored.id, expected.id.to_string());
            assert_eq!(received.stored.message, expected.message);
            assert_eq!(received.stored.deliveries, Some(expected.deliveries));
            assert_eq!(received.stored.attempts, Some(expected.attempts));
            self.receipts.push(received.receipt);
        }
    }

    /// Settles some recent deliveries, of which many are already over.
    fn settle(&mut self) {
        let (mut batch, mut errors) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.usize(1..8).min(self.receipts.len()) {
            let delivery =
                self.rng.usize(self.receipts.len().saturating_sub(12)..self.receipts.len());
            let after = self.some_time();
            let action = match self.rng.u8(..6) {
                0 => Action::Extend { by: after },
                1..=2 => Action::Release { after, counts: self.rng.bool() },
                _ => Action::Ack,
            };
            let mut entry = Settlement::new(self.receipts[delivery].clone(), action);
            entry.attempts =
                self.rng.bool().then(|| Attempts::new(self.rng.u32(..), self.rng.u32(..3)));
            errors.push(self.apply(delivery, &entry).is_none().then_some(ErrorKind::LeaseLost));
            batch.push(entry);
        }
        let results = settle::settle(&self.tx, QUEUE, &batch).unwrap();
        let found: Vec<_> = results.into_iter().map(|r| r.err().map(|e| e.kind())).collect();
        assert_eq!(found, errors);
    }

    fn apply(&mut self, delivery: usize, entry: &Settlement) -> Option<()> {
        let holds = |expected: &Expected| expected.lease.is_some_and(|(by, _)| by == delivery);
        let index = self.messages.iter().position(holds)?;
        let expected = &mut self.messages[index];
        expected.attempts = entry.attempts.unwrap_or(expected.attempts);
        match &entry.action {
            Action::Extend { by } => expected.lease = Some((delivery, self.tx.after(*by))),
            Action::Release { after, counts } => {
                expected.lease = None;
                if !after.is_zero() {
                    expected.due_at = self.tx.after(*after);
                }
                expected.deliveries -= u32::from(!counts);
            }
            _ => drop(self.messages.remove(index)),
        }
        Some(())
    }

    fn check(&self) {
        let next_offer = self.offers().first().map(|(at, _)| *at);
        assert_eq!(claim::next_offer(&self.tx, QUEUE).unwrap(), next_offer);
        let (mut ready, mut in_flight, mut delayed) = (0, 0, 0);
        for expected in &self.messages {
            match expected.lease {
                Some((_, until)) if until > self.tx.now => in_flight += 1,
                _ if expected.due_at > self.tx.now => delayed += 1,
                _ => ready += 1,
            }
        }
        let stats = inspect::stats(&self.tx, QUEUE).unwrap();
        assert_eq!(stats, QueueStats::new(ready, in_flight, delayed));
        let peeked = inspect::peek(&self.tx, QUEUE, 0).unwrap().items;
        let expected = self.messages.iter().map(|expected| Some(expected.attempts));
        assert!(peeked.iter().map(|stored| stored.attempts).eq(expected));
    }
}

#[test]
fn random_calls_match_the_model() {
    for seed in 0..40 {
        println!("seed {seed}");
        let mut connection = rusqlite::Connection::open_in_memory().unwrap();
        schema::create(&mut connection).unwrap();
        let mut model = Model {
            tx: Tx::new(&connection),
            rng: Rng::with_seed(seed),
            ordered: seed % 4 != 0,
            messages: Vec::new(),
            receipts: Vec::new(),
            recent_ids: BTreeMap::new(),
            last_id: 0,
        };
        catalog::create(&model.tx, QUEUE, model.ordered).unwrap();
        for _ in 0..500 {
            match model.rng.u8(..8) {
                0 => model.send(),
                1..=2 => model.receive(),
                3..=5 => model.settle(),
                _ => model.tx.now += model.rng.i64(0..20_000),
            }
            model.check();
        }
    }
}
