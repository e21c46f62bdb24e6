use std::sync::Arc;

use cloudbridge::driver::Connection;
use cloudbridge::outbox::OutboxStore;
use cloudbridge::postgres::sqlx::{self, AssertSqlSafe, PgPool};
use cloudbridge::postgres::{PostgresConnection, PostgresProvider};
use cloudbridge::prelude::*;
use cloudbridge::{CloudBuilder, ErrorKind};

use super::{Postgres, pool};
use crate::outbox::stores::{Database, fresh, outbox_tests};
use crate::outbox::{Choosy, crashes};
use crate::support::{Log, grouped, listen, millis, options, send};
use crate::testbed::{self, Cable, finish, soon};

impl Database for Postgres {
    async fn new() -> Self {
        Self::empty().await
    }

    fn place(&self) -> String {
        self.url()
    }

    fn configure(place: &str, builder: CloudBuilder) -> CloudBuilder {
        builder.set("cloud.outbox.provider", "postgres").set("cloud.postgres.url", place)
    }

    async fn transact(
        cloud: &Cloud,
        sql: &str,
        queue: &str,
        all: Vec<Publication<'_>>,
        commit: bool,
    ) {
        let mut tx = pool(cloud).begin().await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(&mut *tx).await.unwrap();
        for one in all {
            cloud.outbox().write(&mut tx, queue, one).await.unwrap();
        }
        if commit { tx.commit().await } else { tx.rollback().await }.unwrap();
    }

    async fn once(cloud: Cloud, inbox: Inbox, sql: String) -> Result<(), BoxError> {
        let mut tx = pool(&cloud).begin().await?;
        if inbox.is_new(&mut tx).await? {
            sqlx::query(AssertSqlSafe(sql)).persistent(false).execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    async fn numbers(cloud: &Cloud, query: &str) -> Vec<i64> {
        sqlx::query_scalar(AssertSqlSafe(query.to_owned())).fetch_all(&pool(cloud)).await.unwrap()
    }

    async fn store(cloud: &Cloud) -> Arc<dyn OutboxStore> {
        cloud.connection::<PostgresConnection>(None).unwrap().outbox().await.unwrap()
    }
}

outbox_tests!(Postgres);

#[tokio::test(flavor = "multi_thread")]
async fn each_committed_order_takes_effect_exactly_once() {
    crashes::each_committed_order_takes_effect_exactly_once::<Postgres>().await;
}

#[tokio::test]
async fn a_late_commit_is_not_skipped() {
    let ((_database, cloud), broker) = (fresh::<Postgres>().await, Choosy::refusing(&[]));
    let (outbox, mut messages) = (cloud.outbox(), grouped("A1 A2").into_iter());
    let relay = outbox.relay().transport(broker.clone());
    let mut open = Vec::new();
    for _ in 0..2 {
        let (outbox, pool, message) = (outbox.clone(), pool(&cloud), messages.next().unwrap());
        // In a task, to show that the call is `Send`.
        let write = tokio::spawn(async move {
            let mut tx = pool.begin().await.unwrap();
            outbox.write(&mut tx, "q", message).await.map(|_| tx)
        });
        open.push(write.await.unwrap().unwrap());
    }
    while let Some(tx) = open.pop() {
        tx.commit().await.unwrap();
        assert_eq!(relay.flush().await.unwrap().published, 1);
    }
    assert_eq!(broker.taken.line(), "A2 A1");

    let mut alone = pool(&cloud).acquire().await.unwrap();
    let written = outbox.write(&mut *alone, "q", Message::from("x")).await;
    assert_eq!(written.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_inbox_lets_one_of_concurrent_duplicates_through_and_forgets_in_time() {
    let ((_database, cloud), log) = (fresh::<Postgres>().await, Log::<bool>::new());
    let handler = async |key: String, inbox: Inbox, cloud: Cloud, State(log): State<Log<bool>>| {
        let inbox = if key.starts_with("brief") { inbox.retention(millis(0)) } else { inbox };
        let mut tx = pool(&cloud).begin().await?;
        let is_new = inbox.key(key).is_new(&mut *tx).await?;
        tx.commit().await?;
        log.push(is_new);
        Ok::<_, BoxError>(())
    };
    let listeners = cloud.listeners().state(log.clone());
    let running = listeners.listen("q", options().concurrency(8), handler).start().await.unwrap();
    send(&cloud, "q", vec!["kept\0"; 8]).await;
    assert_eq!(soon(log.reaches(8)).await.iter().filter(|is_new| **is_new).count(), 1);

    send(&cloud, "q", (0..800).map(|number| format!("brief{}", number % 700))).await;
    finish(&running).await;
    assert_eq!(log.entries()[8..], [true; 800]);
    let kept = Postgres::numbers(&cloud, "SELECT count(*) FROM cloudbridge_inbox").await[0];
    assert!(kept < 600, "{kept} keys are kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_on_the_applications_pool_survives_cut_connections() {
    let ((database, direct), log) = (fresh::<Postgres>().await, Log::new());
    let cable = Cable::to(testbed::port("postgresql")).await;
    let own =
        PostgresProvider::new().pool(PgPool::connect(&database.url_at(cable.port)).await.unwrap());
    let builder = Cloud::builder().set("cloud.provider", "memory").provider(own);
    let builder = builder.set("cloud.outbox.provider", "postgres").set("cloud.outbox.lease", "1s");
    let cloud = builder.build().await.unwrap();
    let relay = cloud.outbox().relay().start().await.unwrap();
    let running = listen(&cloud, "q.fifo", options(), log.taking(millis(0))).await;
    for (count, message) in (1..).zip(grouped("A1 A2 A3 A4")) {
        cable.cut();
        Postgres::transact(&direct, "SELECT 1", "q.fifo", vec![message.into()], true).await;
        soon(log.reaches(count)).await;
    }
    relay.shutdown().await.unwrap();
    finish(&running).await;
    assert_eq!(log.line(), "A1 A2 A3 A4");
}
