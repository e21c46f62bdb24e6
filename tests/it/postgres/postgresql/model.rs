//! Random calls, checked against a model that finds every answer by scanning.
//!
//! Each time is zero, an hour or years, and the test lets hours pass by moving the stored times back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cloudbridge::ErrorKind;
use cloudbridge::driver::queue::{
    Action, Attempts, Outgoing, Queue, QueueSpec, QueueStats, Receipt, Receive, Received,
    Settlement, SubscribeOptions, Subscription,
};
use cloudbridge::postgres::sqlx::{self, Transaction};
use cloudbridge::prelude::*;
use fastrand::Rng;

use super::{Postgres, number, pool};
use crate::support::{peek, secs};

const HOUR: Duration = secs(3600);
const YEARS: Duration = secs(100_000_000);
const TWO_HOURS_PASS: &str = "
    UPDATE cloudbridge_stored SET sent_at = sent_at - interval '2 h', due_at = due_at - interval '2 h',
        leased_until = leased_until - interval '2 h';
    UPDATE cloudbridge_groups SET wakes_at = wakes_at - interval '2 h';
    UPDATE cloudbridge_runs SET at = at - interval '2 h', writer = DEFAULT WHERE kind <> 'lease'";

#[derive(Default)]
struct Expected {
    message: Message,
    is_delayed: bool,
    /// The delivery that holds it, as an index into `Model::receipts`, and for how much longer.
    lease: Option<(usize, Duration)>,
    deliveries: u32,
    attempts: Attempts,
}

impl Expected {
    fn is_leased(&self) -> bool {
        self.lease.is_some_and(|(_, left)| !left.is_zero())
    }
}

struct Model {
    cloud: Cloud,
    name: &'static str,
    queue: Arc<dyn Queue>,
    readers: Vec<(Arc<dyn Subscription>, Duration)>,
    rng: Rng,
    messages: BTreeMap<i64, Expected>,
    receipts: Vec<Receipt>,
    uncommitted: Option<(Transaction<'static, sqlx::Postgres>, BTreeMap<i64, Expected>)>,
    moved: Vec<Message>,
}

impl Model {
    async fn new(seed: u64) -> Self {
        let cloud = Postgres::empty().await.cloud().await;
        let name = if seed.is_multiple_of(3) { "q" } else { "q.fifo" };
        for queue in [name, "moved"] {
            cloud.queue(queue).create().await.unwrap();
        }
        let queue = cloud.drivers().queues().await.unwrap().open(&QueueSpec::new(name)).await;
        let (queue, mut readers) = (queue.unwrap(), Vec::new());
        for lease in [Duration::ZERO, YEARS, YEARS] {
            readers
                .push((queue.subscribe(&SubscribeOptions::new(Some(lease))).await.unwrap(), lease));
        }
        let (messages, receipts, uncommitted, moved) = Default::default();
        let rng = Rng::with_seed(seed);
        Self { cloud, name, queue, readers, rng, messages, receipts, uncommitted, moved }
    }

    fn some_time(&mut self) -> Duration {
        if self.rng.u8(..5) == 0 { HOUR } else { Duration::ZERO }
    }

    fn some_message(&mut self) -> Message {
        let message = Message::from(self.rng.u32(..).to_string());
        if self.name == "q" { message } else { message.with_group(self.rng.char('a'..='f')) }
    }

    fn some_reader(&mut self) -> (Arc<dyn Subscription>, Duration) {
        self.readers[self.rng.usize(..self.readers.len())].clone()
    }

    async fn send(&mut self) {
        let count = if self.rng.u8(..40) == 0 { 130 } else { self.rng.usize(1..8) };
        let batch = Vec::from_iter((0..count).map(|_| {
            let mut outgoing = Outgoing::new(self.some_message());
            outgoing.delay = if self.rng.bool() { self.some_time() } else { Duration::ZERO };
            outgoing
        }));
        let ids = self.queue.send(batch.clone()).await.unwrap();
        for (Outgoing { message, delay, .. }, id) in batch.into_iter().zip(ids) {
            let expected =
                Expected { message, is_delayed: !delay.is_zero(), ..Expected::default() };
            self.messages.insert(id.unwrap().parse().unwrap(), expected);
        }
    }

    async fn send_in(&mut self) {
        let (mut transaction, mut sent) = match self.uncommitted.take() {
            Some(open) => open,
            None => (pool(&self.cloud).begin().await.unwrap(), BTreeMap::new()),
        };
        let message = self.some_message();
        let id = self.cloud.queue(self.name).send_in(&mut transaction, message.clone()).await;
        sent.insert(id.unwrap().parse().unwrap(), Expected { message, ..Expected::default() });
        self.uncommitted = Some((transaction, sent));
        if self.rng.u8(..4) == 0 {
            self.commit().await;
        }
    }

    async fn commit(&mut self) {
        if let Some((transaction, sent)) = self.uncommitted.take() {
            transaction.commit().await.unwrap();
            self.messages.extend(sent);
        }
    }

    /// What each group, or each message that has none, could yield now.
    fn free(&self) -> Vec<Vec<i64>> {
        let mut groups = BTreeMap::<_, Vec<(&i64, &Expected)>>::new();
        for member @ (id, expected) in &self.messages {
            groups.entry(expected.message.group().ok_or(id)).or_default().push(member);
        }
        groups.retain(|_, members| !members.iter().any(|(_, it)| it.is_leased()));
        let due = |members: Vec<(&i64, &Expected)>| {
            Vec::from_iter(members.iter().take_while(|(_, it)| !it.is_delayed).map(|(id, _)| **id))
        };
        groups.into_values().map(due).filter(|ids| !ids.is_empty()).collect()
    }

    /// Returns whether it got anything.
    async fn receive(&mut self, (reader, lease): (Arc<dyn Subscription>, Duration)) -> bool {
        let mut request = Receive::new(self.rng.usize(1..30), Duration::ZERO);
        (request.max_groups, request.max_per_group) = (self.rng.usize(1..8), self.rng.usize(1..12));
        request.max_bytes = if self.rng.u8(..4) == 0 { self.rng.usize(1..60) } else { usize::MAX };
        let (free, received) = (self.free(), reader.receive(request.clone()).await.unwrap());
        let ids =
            BTreeSet::from_iter(received.iter().map(|it| it.stored.id.parse::<i64>().unwrap()));
        let runs = free.iter().map(|run| run.iter().take_while(|id| ids.contains(id)).count());
        let runs = Vec::from_iter(runs.filter(|length| *length > 0));
        assert_eq!(runs.iter().sum::<usize>(), received.len(), "{ids:?} of {free:?}");
        assert_eq!(received.is_empty(), free.is_empty(), "{free:?}");
        assert!(received.len() <= request.max && runs.iter().all(|n| *n <= request.max_per_group));
        assert!(self.name == "q" || runs.len() <= request.max_groups);
        let sizes = received.iter().map(|it| it.stored.message.size());
        assert!(sizes.clone().sum::<usize>() - sizes.max().unwrap_or(0) < request.max_bytes);
        self.hold(received, lease);
        !free.is_empty()
    }

    async fn pick(&mut self) {
        let mut wanted = self.queue.peek(None).await.unwrap().items;
        wanted.retain(|_| self.rng.u8(..10) == 0);
        let (reader, lease) = self.some_reader();
        let picked = reader.pick(&wanted).await.unwrap();
        let is_free = |it: &Expected| !it.is_leased() && !it.is_delayed;
        wanted.retain(|it| is_free(&self.messages[&it.id.parse().unwrap()]));
        assert!(picked.iter().map(|it| &it.stored.id).eq(wanted.iter().map(|it| &it.id)));
        self.hold(picked, lease);
    }

    fn hold(&mut self, received: Vec<Received>, lease: Duration) {
        for Received { stored, receipt, .. } in received {
            let expected = self.messages.get_mut(&stored.id.parse().unwrap()).unwrap();
            expected.deliveries += 1;
            expected.lease = Some((self.receipts.len(), lease));
            assert_eq!(stored.message, expected.message);
            assert_eq!(stored.deliveries, Some(expected.deliveries));
            assert_eq!(stored.attempts, Some(expected.attempts));
            self.receipts.push(receipt);
        }
    }

    fn held(&self) -> Vec<usize> {
        self.messages.values().filter_map(|it| Some(it.lease?.0)).collect()
    }

    /// Settles most deliveries, and some recent ones that may be over.
    async fn settle(&mut self) {
        let mut deliveries = self.held();
        deliveries.retain(|_| self.rng.u8(..4) > 0);
        let recent = self.receipts.len().saturating_sub(30)..self.receipts.len();
        deliveries.extend(recent.filter(|_| self.rng.u8(..10) == 0));
        self.rng.shuffle(&mut deliveries);
        let entries = Vec::from_iter(deliveries.into_iter().map(|delivery| {
            let (after, to) =
                (self.some_time(), ["moved", "moved", "missing"][self.rng.usize(..3)]);
            let message = Box::new(Message::from(delivery.to_string()));
            let action = match self.rng.u8(..12) {
                0 => Action::Extend { by: if self.rng.bool() { HOUR } else { after } },
                1..=2 => Action::Release { after, counts: self.rng.bool() },
                3 if self.held().contains(&delivery) => {
                    Action::Move { to: Box::new(QueueSpec::new(to)), message }
                }
                _ => Action::Ack,
            };
            (delivery, action)
        }));
        self.apply(entries).await;
    }

    async fn apply(&mut self, entries: Vec<(usize, Action)>) {
        let (mut batch, mut is_done) = (Vec::new(), Vec::new());
        for (delivery, action) in entries {
            let mut entry = Settlement::new(self.receipts[delivery].clone(), action);
            entry.attempts =
                self.rng.bool().then(|| Attempts::new(self.rng.u32(..), self.rng.u32(..3)));
            is_done.push(self.expect(delivery, &entry).is_some());
            batch.push(entry);
        }
        if batch.is_empty() {
            return;
        }
        let results = self.some_reader().0.settle(batch.clone()).await.unwrap();
        for ((result, is_done), entry) in results.into_iter().zip(is_done).zip(batch) {
            match result.map_err(|error| error.kind()) {
                Err(ErrorKind::NotFound) => {
                    assert!(matches!(entry.action, Action::Move { .. }) && !is_done)
                }
                other => assert_eq!(other.err(), (!is_done).then_some(ErrorKind::LeaseLost)),
            }
        }
    }

    fn expect(&mut self, delivery: usize, entry: &Settlement) -> Option<()> {
        let holds = |it: &Expected| it.lease.is_some_and(|(by, _)| by == delivery);
        let (&id, expected) = self.messages.iter_mut().find(|(_, it)| holds(it))?;
        match &entry.action {
            Action::Extend { by } => expected.lease = Some((delivery, *by)),
            Action::Release { after, counts } => {
                (expected.lease, expected.is_delayed) = (None, !after.is_zero());
                expected.deliveries -= u32::from(!counts);
            }
            Action::Move { to, .. } if to.destination == "missing" => return None,
            other => {
                if let Action::Move { message, .. } = other {
                    self.moved.push((**message).clone());
                }
                return self.messages.remove(&id).map(drop);
            }
        }
        expected.attempts = entry.attempts.unwrap_or(expected.attempts);
        Some(())
    }

    async fn let_time_pass(&mut self) {
        sqlx::raw_sql(TWO_HOURS_PASS).execute(&pool(&self.cloud)).await.unwrap();
        for expected in self.messages.values_mut() {
            expected.is_delayed = false;
            expected.lease.iter_mut().for_each(|(_, left)| *left = left.saturating_sub(2 * HOUR));
        }
    }

    async fn check(&self) {
        let count = |is: fn(&&Expected) -> bool| self.messages.values().filter(is).count() as u64;
        let (in_flight, delayed) = (count(|it| it.is_leased()), count(|it| it.is_delayed));
        let expected = QueueStats::new(count(|_| true) - in_flight - delayed, in_flight, delayed);
        assert_eq!(self.queue.stats().await.unwrap(), expected);
        let peeked = self.queue.peek(None).await.unwrap().items;
        let peeked = peeked.iter().map(|it| (it.deliveries.unwrap(), it.attempts.unwrap()));
        assert!(
            peeked.eq(self.messages.values().take(1000).map(|it| (it.deliveries, it.attempts)))
        );
    }

    /// Every message can still be received, and then nothing is left.
    async fn finish(&mut self) {
        self.commit().await;
        self.let_time_pass().await;
        loop {
            self.apply(self.held().into_iter().map(|it| (it, Action::Ack)).collect()).await;
            if !self.receive(self.readers[1].clone()).await {
                break;
            }
        }
        assert_eq!((self.messages.len(), &peek(&self.cloud, "moved").await), (0, &self.moved));
        self.cloud.queue("moved").delete().await.unwrap();
        self.let_time_pass().await;
        self.receive(self.readers[1].clone()).await;
        // An offer or a notice stays until its time, which can be the end of a picked message's lease.
        let left =
            "SELECT count(*) + (SELECT count(*) FROM cloudbridge_groups) FROM cloudbridge_runs
                    WHERE kind = 'lease' OR at < now() + interval '1 day'";
        assert_eq!(number(&self.cloud, left).await, 0);
    }
}

#[tokio::test]
async fn random_calls_match_the_model() {
    for seed in 0..6 {
        println!("seed {seed}");
        let mut model = Model::new(seed).await;
        for _ in 0..500 {
            let reader = model.some_reader();
            match model.rng.u8(..21) {
                0..=3 => model.send().await,
                4 => model.send_in().await,
                5..=11 => _ = model.receive(reader).await,
                12..=17 => model.settle().await,
                18 => model.pick().await,
                19 => model.let_time_pass().await,
                _ => model.check().await,
            }
        }
        model.finish().await;
    }
}
