//! Groups whose senders take no lock, and so commit in any order.

use std::sync::Arc;

use cloudbridge::driver::Connection;
use cloudbridge::driver::queue::{
    Action, QueueSpec, Receive, Received, Settlement, SubscribeOptions, Subscription,
};
use cloudbridge::postgres::{PostgresConnection, sqlx};
use cloudbridge::prelude::*;

use super::{Postgres, number, pool};
use crate::support::{grouped, millis, numbers, secs, send};
use crate::testbed::soon;

const QUEUE: &str = "q.fifo";

struct Consumer(Arc<dyn Subscription>);

impl Consumer {
    async fn of(cloud: &Cloud) -> Self {
        cloud.queue(QUEUE).create().await.unwrap();
        let queues = cloud.connection::<PostgresConnection>(None).unwrap().queues().await.unwrap();
        let queue = queues.open(&QueueSpec::new(QUEUE)).await.unwrap();
        Self(queue.subscribe(&SubscribeOptions::new(Some(secs(600)))).await.unwrap())
    }

    async fn takes(&self, max: usize, expected: &str) -> Vec<Received> {
        let wait = if expected.is_empty() { millis(0) } else { secs(60) };
        let taken = self.0.receive(Receive::new(max, wait)).await.unwrap();
        let bodies = taken.iter().map(|one| one.stored.message.text().unwrap());
        assert_eq!(Vec::from_iter(bodies).join(" "), expected);
        taken
    }

    async fn acks(&self, all: Vec<Received>) {
        let acks = all.into_iter().map(|one| Settlement::new(one.receipt, Action::Ack));
        assert!(self.0.settle(acks.collect()).await.unwrap().iter().all(Result::is_ok));
    }
}

#[tokio::test]
async fn an_open_transaction_holds_up_nobody_and_its_late_message_waits_for_the_lease() {
    let cloud = Postgres::empty().await.cloud().await;
    let consumer = Consumer::of(&cloud).await;
    let mut open = Vec::new();
    for messages in ["A1 B1", "B2 A2"] {
        let mut tx = pool(&cloud).begin().await.unwrap();
        for message in grouped(messages) {
            cloud.queue(QUEUE).send_in(&mut tx, message).await.unwrap();
        }
        open.push(tx);
    }
    open.pop().unwrap().commit().await.unwrap();
    send(&cloud, QUEUE, grouped("A3")).await;
    consumer.acks(consumer.takes(1, "B2").await).await;
    let held = consumer.takes(1, "A2").await;

    open.pop().unwrap().commit().await.unwrap();
    consumer.takes(10, "B1").await;
    consumer.takes(10, "").await;
    consumer.acks(held).await;
    consumer.takes(10, "A1 A3").await;
}

#[tokio::test]
async fn the_messages_of_a_blocked_group_are_passed_over_only_once() {
    let database = Postgres::empty().await;
    let cloud = database.cloud().await;
    let consumer = Consumer::of(&cloud).await;
    send(&cloud, QUEUE, grouped("A1")).await;
    let held = consumer.takes(1, "A1").await;
    let one_by_one = "SELECT cloudbridge_send('q.fifo', true, false, 0, '{NULL}', '{A}', '{0}',
        '{2}', '{NULL}', '{A2}') FROM generate_series(1, 10000)";
    database.execute(one_by_one).await;
    send(&cloud, QUEUE, grouped("B1")).await;

    consumer.takes(10, "B1").await;
    consumer.takes(10, "").await;
    assert_eq!(
        number(&cloud, "SELECT count(*) FROM cloudbridge_runs WHERE kind <> 'lease'").await,
        0
    );
    consumer.acks(held).await;
    consumer.takes(3, "A2 A2 A2").await;
}

#[tokio::test]
async fn a_late_message_is_found_although_its_group_has_gone_far_past_it() {
    let cloud = Postgres::empty().await.cloud().await;
    let consumer = Consumer::of(&cloud).await;
    let mut open = pool(&cloud).begin().await.unwrap();
    cloud.queue(QUEUE).send_in(&mut open, grouped("A1").remove(0)).await.unwrap();
    for _ in 0..4 {
        send(&cloud, QUEUE, numbers(200).into_iter().map(|n| Message::from(n).with_group("A")))
            .await;
        consumer.acks(consumer.takes(1000, &numbers(200).join(" ")).await).await;
        // Time for another look at the horizon.
        tokio::time::sleep(millis(200)).await;
    }
    open.commit().await.unwrap();
    send(&cloud, QUEUE, grouped("A2")).await;
    consumer.takes(10, "A1 A2").await;
}

#[tokio::test]
async fn sessions_that_print_bytes_differently_give_a_group_to_one_consumer() {
    let cloud = Postgres::empty().await.cloud().await;
    let consumer = Consumer::of(&cloud).await;
    send(&cloud, QUEUE, grouped("A1")).await;
    let mut stalled = pool(&cloud).begin().await.unwrap();
    let receive = "SET LOCAL bytea_output = escape;
        SELECT FROM cloudbridge_receive_2('q.fifo', 1, 99, 1, 1, 60000, NULL, NULL, NULL, NULL, 0)
        WHERE id IS NOT NULL";
    assert_eq!(sqlx::raw_sql(receive).fetch_all(&mut *stalled).await.unwrap().len(), 1);

    send(&cloud, QUEUE, grouped("A2 B1")).await;
    consumer.takes(10, "B1").await;
    stalled.rollback().await.unwrap();
}

#[tokio::test]
async fn a_consumer_whose_calls_have_not_committed_holds_up_no_other_group() {
    let cloud = Postgres::empty().await.cloud().await;
    let consumer = Consumer::of(&cloud).await;
    send(&cloud, QUEUE, grouped("A1 A2")).await;
    let mut stalled = pool(&cloud).begin().await.unwrap();
    let receive_and_ack = "SELECT cloudbridge_settle_2('q.fifo', false, ids, ARRAY[lease],
            ARRAY[leased_until], '{1}', '{1}', '{false}', ids, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
            NULL, NULL, NULL, NULL, NULL)
        FROM cloudbridge_receive_2('q.fifo', 1, 99, 1, 1, 60000, NULL, NULL, NULL, NULL, 0)
        WHERE ids IS NOT NULL";
    assert_eq!(sqlx::raw_sql(receive_and_ack).fetch_all(&mut *stalled).await.unwrap().len(), 1);

    send(&cloud, QUEUE, grouped("A3 B1 B2")).await;
    for next in ["B1", "B2"] {
        soon(async { consumer.acks(consumer.takes(1, next).await).await }).await;
    }
    stalled.commit().await.unwrap();
    consumer.takes(10, "A2 A3").await;
}
