//! Sending within the application's transaction.

use cloudbridge::ErrorKind;
use cloudbridge::postgres::sqlx;
use cloudbridge::prelude::*;

use super::{Postgres, builder, pool};
use crate::support::{Log, assert_says, counts, listen, millis, send};
use crate::testbed::{finish, quick, soon};

#[tokio::test(flavor = "multi_thread")]
async fn a_message_is_sent_if_its_transaction_commits_and_only_then() {
    let (cloud, log) = (Postgres::empty().await.cloud().await, Log::new());
    let running = listen(&cloud, "q", quick(), log.taking(millis(0))).await;
    let write = |body: &'static str| {
        let (queue, pool) = (cloud.queue("q"), pool(&cloud));
        // In a task, to show that the call is `Send`.
        tokio::spawn(async move {
            let mut tx = pool.begin().await.unwrap();
            queue.send_in(&mut tx, Message::from(body)).await.map(|_| tx).unwrap()
        })
    };
    let (undone, late) = (write("undone").await.unwrap(), write("late").await.unwrap());
    send(&cloud, "q", ["early"]).await;
    soon(log.reaches(1)).await;
    undone.rollback().await.unwrap();
    late.commit().await.unwrap();
    finish(&running).await;
    assert_eq!(log.line(), "early late");
}

#[tokio::test]
async fn a_send_that_cannot_join_says_why_and_leaves_the_transaction_alive() {
    let (database, other) = (Postgres::empty().await, Postgres::empty().await.cloud().await);
    let cloud = builder(&database.url()).set("cloud.queues.far.provider", "memory");
    let cloud = cloud.build().await.unwrap();
    let send_in = async |connection: &mut sqlx::PgConnection, cloud: &Cloud, queue: &str| {
        cloud.queue(queue).send_in(connection, Message::from("hello")).await
    };
    let mut alone = pool(&cloud).acquire().await.unwrap();
    assert_says(send_in(&mut alone, &cloud, "q").await.unwrap_err(), &["no transaction"]);

    let mut tx = pool(&cloud).begin().await.unwrap();
    assert_says(send_in(&mut tx, &cloud, "far").await.unwrap_err(), &["far", "use the outbox"]);
    let elsewhere = send_in(&mut tx, &other, "unseen").await.unwrap_err();
    assert_eq!(elsewhere.kind(), ErrorKind::NotFound);
    assert_says(elsewhere, &["same database"]);
    send_in(&mut tx, &cloud, "q").await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(counts(&cloud, "q").await, [1, 0, 0, 0]);
}
