//! Behind a transaction pooler that keeps no prepared statements, and passes on no notifications.

use cloudbridge::CloudBuilder;
use cloudbridge::prelude::*;

use super::{Postgres, builder, pool};
use crate::support::{Log, listen, millis};
use crate::testbed::{self, finish, quick, soon, unique};

async fn pooled() -> CloudBuilder {
    let create = "SELECT pg_advisory_xact_lock(1); CREATE SCHEMA IF NOT EXISTS pooled";
    Postgres("pooled".into()).execute(create).await;
    builder(&format!("postgres://postgres@127.0.0.1:{}/postgres", testbed::port("pgbouncer")))
        .set("cloud.postgres.preparedStatements", "false")
        .set("cloud.postgres.notify", "false")
        .set("cloud.postgres.pollIntervalMs", "100")
}

#[tokio::test(flavor = "multi_thread")]
async fn queues_and_keys_pass_the_conformance_suite() {
    super::queues::conforms(pooled().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn polling_finds_what_transactions_and_the_outbox_send() {
    let connect =
        async || pooled().await.set("cloud.outbox.pollInterval", "50ms").build().await.unwrap();
    let (sender, cloud, queue, log) = (connect().await, connect().await, unique(), Log::new());
    let running = listen(&cloud, &queue, quick(), log.taking(millis(0))).await;
    sender.outbox().create_tables().await.unwrap();
    let relay = sender.outbox().relay().start().await.unwrap();
    for round in 1..=5 {
        let mut tx = pool(&sender).begin().await.unwrap();
        sender.queue(&queue).send_in(&mut tx, Message::from("direct")).await.unwrap();
        sender.outbox().write(&mut tx, &queue, Message::from("relayed")).await.unwrap();
        tx.commit().await.unwrap();
        soon(log.reaches(2 * round)).await;
    }
    relay.shutdown().await.unwrap();
    finish(&running).await;
    assert_eq!(log.entries().iter().filter(|body| *body == "direct").count(), 5);
    assert_eq!(log.entries().len(), 10);
}
