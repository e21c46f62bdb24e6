//! Random calls at made-up times, checked against a model that finds every answer by scanning.

use std::collections::BTreeMap;
use std::time::Duration;

use cloudbridge_core::queue::{
    Action, Attempts, Outgoing, QueueSpec, QueueStats, Receipt, Receive, Received, Settlement,
};
use cloudbridge_core::{ErrorKind, Message};
use fastrand::Rng;

use super::{body, catalog, claim, inspect, send, settle, sweep};
use crate::schema;
use crate::tx::{Millis, Tx};

const QUEUE: &str = "q";
/// Where messages move. It is not ordered.
const OTHER: &str = "other";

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
    /// The most that one call takes on. Some runs need enough to fill several chunks.
    scale: usize,
    last_group: char,
    messages: Vec<Expected>,
    moved: Vec<Message>,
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
        let is_plain = self.rng.bool();
        // As if other queues had been busy.
        if self.rng.u8(..8) == 0 {
            send::reserve_ids(&self.tx, self.rng.usize(..70_000)).unwrap().next();
        }
        for _ in 0..self.rng.usize(1..self.scale) {
            let group = self.rng.char('a'..=self.last_group);
            let message = self.some_message();
            let mut outgoing =
                Outgoing::new(if self.ordered { message.with_group(group) } else { message });
            if !is_plain {
                outgoing.delay = self.some_time();
                outgoing.deduplication_id = self.rng.bool().then(|| self.rng.u8(..9).to_string());
            }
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

    /// A transaction of another SQL library can send without the code that packs members.
    fn send_by_statements(&mut self) {
        let group = self.ordered.then(|| self.rng.char('a'..=self.last_group).to_string());
        let delay = self.some_time();
        let due_at = self.tx.after(delay);
        let (tx, id) = (&self.tx, self.tx.reserve("last_message", 1).unwrap());
        let backlog = catalog::find(tx, QUEUE).unwrap().backlog;
        tx.execute("INSERT INTO cloudbridge_bodies VALUES (?1, ?2, NULL, x'')", [id, tx.now])
            .unwrap();
        let follow = "UPDATE cloudbridge_chunks SET followed = 1 WHERE backlog = ?1 AND id =
            (SELECT max(id) FROM cloudbridge_chunks WHERE backlog = ?1 AND group_name = ?2)";
        let is_first = tx.execute(follow, (backlog, &group)).unwrap() == 0;
        let insert = "INSERT INTO cloudbridge_chunks
            (backlog, id, group_name, offered_at, offered_id, size, last_id, latest, members)
            VALUES (?1, ?2, ?3, iif(?5, ?4, NULL), iif(?5, ?2, NULL), 1, ?2, ?4, x'00')";
        tx.execute(insert, (backlog, id, &group, due_at, is_first)).unwrap();

        let message = group.into_iter().fold(Message::default(), Message::with_group);
        let (id, (lease, deliveries, attempts)) = (id as u64, Default::default());
        self.messages.push(Expected { id, message, due_at, lease, deliveries, attempts });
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
        let mut request = Receive::new(self.rng.usize(1..2 * self.scale), Duration::ZERO);
        for limit in [&mut request.max_groups, &mut request.max_per_group, &mut request.max_bytes] {
            if self.rng.u8(..4) == 0 {
                *limit = 1 << self.rng.u8(..8);
            }
        }
        let (length, now) = (self.some_time(), self.tx.now);
        let received = claim::claim(&self.tx, QUEUE, &request, length).unwrap();

        let mut offers = self.offers();
        offers.retain(|(at, _)| *at <= now);
        if self.ordered {
            // Groups whose leases ran out at the same moment may come in any order.
            for tied in offers.chunk_by_mut(|one, other| one.0 == other.0) {
                if tied.iter().any(|(_, members)| self.messages[members[0]].lease.is_some()) {
                    tied.sort_by_cached_key(|(_, members)| {
                        let id = self.messages[members[0]].id.to_string();
                        received.iter().position(|it| it.stored.id == id).unwrap_or(usize::MAX)
                    });
                }
            }
            offers.truncate(request.max_groups);
        }
        let mut chosen = Vec::new();
        for (turn, (_, members)) in offers.into_iter().enumerate() {
            let due = members.into_iter().take_while(|&index| self.messages[index].due_at <= now);
            let due = due.take(request.max_per_group);
            chosen.extend(due.enumerate().map(|(depth, index)| (depth, turn, index)));
        }
        chosen.sort_unstable();
        let mut bytes = 0;
        let chosen = chosen.into_iter().map(|(.., index)| index).take(request.max);
        let chosen = chosen.take_while(|&index| {
            let size = self.messages[index].message.size();
            bytes += size;
            bytes - size < request.max_bytes
        });
        self.expect(received, chosen.collect(), length);
    }

    fn pick(&mut self) {
        let (length, now) = (self.some_time(), self.tx.now);
        let mut wanted = Vec::from_iter((0..self.messages.len()).filter(|_| self.rng.u8(..4) == 0));
        wanted.truncate(self.scale);
        let ids = Vec::from_iter(wanted.iter().map(|&index| self.messages[index].id as i64));
        wanted.retain(|&index| {
            let Expected { lease, due_at, .. } = self.messages[index];
            lease.map_or(due_at, |(_, until)| until) <= now
        });
        self.expect(claim::pick(&self.tx, QUEUE, &ids, length).unwrap(), wanted, length);
    }

    fn expect(&mut self, received: Vec<Received>, chosen: Vec<usize>, length: Duration) {
        assert_eq!(received.len(), chosen.len());
        for (received, index) in received.into_iter().zip(chosen) {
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
    fn settle_any(&mut self) {
        let all = self.receipts.len();
        let count = self.rng.usize(1..2 * self.scale).min(all);
        let recent = (0..count).map(|_| self.rng.usize(all.saturating_sub(3 * self.scale)..all));
        let deliveries = recent.collect();
        self.settle(deliveries, 8);
    }

    /// Settles the first few of each group, as a listener does.
    fn settle_in_order(&mut self) {
        let depth = self.rng.usize(1..self.scale / 2 + 1);
        let firsts = self.offers().into_iter().flat_map(|(_, all)| all.into_iter().take(depth));
        let deliveries = firsts.filter_map(|index| Some(self.messages[index].lease?.0)).collect();
        self.settle(deliveries, 10 * self.scale);
    }

    /// Five in `odds` of the actions are not acknowledgements.
    fn settle(&mut self, deliveries: Vec<usize>, odds: usize) {
        let (mut batch, mut errors) = (Vec::new(), Vec::new());
        for delivery in deliveries {
            let (after, message) = (self.some_time(), self.some_message());
            let move_to = |name, message| Action::Move {
                to: Box::new(QueueSpec::new(name)),
                message: Box::new(message),
            };
            let (action, refusal) = match self.rng.usize(..odds) {
                0 => (Action::Extend { by: after }, None),
                1..=2 => (Action::Release { after, counts: self.rng.bool() }, None),
                3 => (move_to(OTHER, message), None),
                4 if self.rng.bool() => (move_to("missing", message), Some(ErrorKind::NotFound)),
                4 => (move_to(OTHER, message.with_group("g")), Some(ErrorKind::InvalidInput)),
                _ => (Action::Ack, None),
            };
            let mut entry = Settlement::new(self.receipts[delivery].clone(), action);
            entry.attempts =
                self.rng.bool().then(|| Attempts::new(self.rng.u32(..), self.rng.u32(..3)));
            let lost = || self.apply(delivery, &entry).is_none().then_some(ErrorKind::LeaseLost);
            errors.push(refusal.or_else(lost));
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
            Action::Move { message, .. } => {
                self.messages.remove(index);
                self.moved.push((**message).clone());
            }
            _ => drop(self.messages.remove(index)),
        }
        Some(())
    }

    fn check(&mut self) {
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
        let after = self.rng.choice(&self.messages).map_or(0, |it| it.id - 1);
        let peeked = inspect::peek(&self.tx, QUEUE, after as i64).unwrap().items;
        let peeked = peeked.into_iter().map(|it| (it.id, it.deliveries, it.attempts));
        let expected = self.messages.iter().filter(|it| it.id > after).take(1000);
        assert!(peeked.eq(expected.map(|it| (
            it.id.to_string(),
            Some(it.deliveries),
            Some(it.attempts)
        ))));
    }

    /// Checks what has moved, and that a purge leaves no row behind.
    fn end(&self) {
        let moved = inspect::peek(&self.tx, OTHER, 0).unwrap().items;
        assert!(moved.iter().map(|it| &it.message).eq(self.moved.iter().take(1000)));
        let rows = |table| {
            let sql = format!("SELECT count(*) FROM cloudbridge_{table}");
            self.tx.first(&sql, [], |row| row.get::<_, i64>(0)).unwrap().unwrap() as usize
        };
        body::delete_spent(&self.tx).unwrap();
        assert_eq!(rows("bodies"), self.messages.len() + self.moved.len());
        [QUEUE, OTHER].into_iter().for_each(|name| catalog::purge(&self.tx, name).unwrap());
        // Steps that are cut short, and then whole ones.
        let times = [0, 0, 0].into_iter().chain(std::iter::repeat(60)).map(Duration::from_secs);
        for time in times {
            if !sweep::sweep_discarded(&self.tx, time).unwrap() {
                break;
            }
        }
        assert_eq!(["bodies", "chunks", "tallies", "spent"].map(rows), [0; 4]);
    }
}

#[test]
fn random_calls_match_the_model() {
    for seed in 0..40 {
        println!("seed {seed}");
        let mut connection = rusqlite::Connection::open_in_memory().unwrap();
        connection.set_prepared_statement_cache_capacity(64);
        schema::create(&mut connection).unwrap();
        let (scale, steps) = if seed < 32 { (3 + seed as usize / 3, 400) } else { (300, 80) };
        let mut model = Model {
            tx: Tx::new(&connection),
            rng: Rng::with_seed(seed),
            ordered: seed % 4 != 0,
            scale,
            last_group: ['a', 'd', 'm'][seed as usize % 3],
            messages: Vec::new(),
            moved: Vec::new(),
            receipts: Vec::new(),
            recent_ids: BTreeMap::new(),
            last_id: 0,
        };
        catalog::create(&model.tx, QUEUE, model.ordered).unwrap();
        catalog::create(&model.tx, OTHER, false).unwrap();
        for _ in 0..steps {
            match model.rng.u8(..16) {
                0..=1 if model.rng.u8(..4) == 0 => model.send_by_statements(),
                0..=1 => model.send(),
                2..=5 => model.receive(),
                6 => model.pick(),
                7..=9 => model.settle_any(),
                10..=12 => model.settle_in_order(),
                _ => model.tx.now += model.rng.i64(0..20_000),
            }
            model.check();
        }
        model.end();
    }
}
