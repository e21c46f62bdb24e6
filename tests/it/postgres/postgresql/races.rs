//! Senders and consumers whose calls overlap, which those of the model never do.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use cloudbridge::driver::queue::{
    Action, QueueSpec, Receive, Received, Settlement, SubscribeOptions,
};
use cloudbridge::prelude::*;
use fastrand::Rng;
use futures_util::future::join_all;

use super::{Postgres, pool};
use crate::support::{counts, millis, secs};
use crate::testbed::soon;

const SENDERS: u64 = 3;
const EACH: usize = 300;
const TOTAL: usize = SENDERS as usize * EACH;

#[derive(Default)]
struct Ledger {
    /// The groups that a consumer holds, or the messages where there are no groups.
    held: BTreeSet<String>,
    /// The last number that was acknowledged of each sender in each group.
    reached: HashMap<(String, String), usize>,
    acknowledged: BTreeSet<String>,
}

fn unit(it: &Received) -> String {
    it.stored.message.group().unwrap_or(&it.stored.id).to_owned()
}

impl Ledger {
    fn acknowledge(&mut self, it: &Received) {
        let body = it.stored.message.text().unwrap();
        assert!(self.acknowledged.insert(body.to_owned()), "{body} came again");
        let (sender, number) = body.split_once(' ').unwrap();
        let number = number.parse().unwrap();
        let before = self.reached.insert((unit(it), sender.to_owned()), number);
        assert!(before < Some(number), "{body} came after {before:?}");
    }
}

/// Its transactions overlap those of the other senders, so ids are committed out of order.
async fn produce(cloud: &Cloud, name: &str, sender: u64) {
    let (mut rng, mut numbers) = (Rng::with_seed(sender), 0..EACH);
    while !numbers.is_empty() {
        let mut transaction = pool(cloud).begin().await.unwrap();
        for number in numbers.by_ref().take(rng.usize(1..6)) {
            let group = (name == "q.fifo").then(|| rng.char('a'..='h'));
            let message = Message::from(format!("{sender} {number}"));
            let message = group.into_iter().fold(message, Message::with_group);
            cloud.queue(name).send_in(&mut transaction, message).await.unwrap();
        }
        tokio::time::sleep(millis(if rng.u8(..20) == 0 { 120 } else { 0 })).await;
        transaction.commit().await.unwrap();
    }
}

async fn consume(cloud: &Cloud, name: &str, seed: u64, ledger: &Mutex<Ledger>) {
    let queue = cloud.drivers().queues().await.unwrap().open(&QueueSpec::new(name)).await.unwrap();
    let reader = queue.subscribe(&SubscribeOptions::new(Some(secs(600)))).await.unwrap();
    let settle = async |batch: Vec<Settlement>| {
        reader.settle(batch).await.unwrap().into_iter().for_each(|it| _ = it.unwrap());
    };
    let mut rng = Rng::with_seed(seed);
    while ledger.lock().unwrap().acknowledged.len() < TOTAL {
        let received = reader.receive(Receive::new(rng.usize(1..9), millis(20))).await.unwrap();
        let Some(some) = rng.choice(&received) else { continue };
        let units = BTreeSet::from_iter(received.iter().map(unit));
        for unit in &units {
            assert!(ledger.lock().unwrap().held.insert(unit.clone()), "two have {unit}");
        }
        if rng.bool() {
            let extend = Action::Extend { by: secs(600) };
            settle(vec![Settlement::new(some.receipt.clone(), extend)]).await;
        }
        tokio::time::sleep(millis(1)).await;

        let mut given_back = BTreeSet::new();
        let batch = Vec::from_iter(received.iter().map(|it| {
            let action = if given_back.contains(&unit(it)) || rng.u8(..8) == 0 {
                given_back.insert(unit(it));
                Action::Release { after: millis(rng.u64(..3)), counts: rng.bool() }
            } else {
                ledger.lock().unwrap().acknowledge(it);
                Action::Ack
            };
            Settlement::new(it.receipt.clone(), action)
        }));
        ledger.lock().unwrap().held.retain(|unit| !units.contains(unit));
        settle(batch).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_message_comes_once_and_in_order_and_each_group_has_one_holder() {
    for name in ["q", "q.fifo"] {
        let (cloud, ledger) = (Postgres::empty().await.cloud().await, Mutex::default());
        cloud.queue(name).create().await.unwrap();
        let senders = join_all((0..SENDERS).map(|sender| produce(&cloud, name, sender)));
        let consumers = join_all((10..14).map(|seed| consume(&cloud, name, seed, &ledger)));
        soon(async { tokio::join!(senders, consumers) }).await;
        assert_eq!(counts(&cloud, name).await, [0; 4]);
    }
}
