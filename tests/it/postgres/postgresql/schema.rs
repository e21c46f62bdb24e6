use cloudbridge::ErrorKind;
use cloudbridge::driver::queue::{Action, QueueSpec, Receive, Settlement};
use cloudbridge::postgres::{MIGRATIONS, PostgresProvider};
use futures_util::future::join_all;

use super::{Postgres, builder, number};
use crate::support::{assert_says, counts, secs, send};

#[tokio::test(flavor = "multi_thread")]
async fn ten_instances_can_start_at_once() {
    for isolation in ["read%5C%20committed", "serializable"] {
        let database = Postgres::empty().await;
        let url =
            format!("{}&options=-c%20default_transaction_isolation={isolation}", database.url());
        let start = async || builder(&url).build().await.unwrap().queue("q").send("hello").await;
        for sent in join_all([(); 10].map(|()| start())).await {
            sent.unwrap();
        }
        let cloud = database.cloud().await;
        assert_eq!(counts(&cloud, "q").await, [10, 0, 0, 0]);
        assert_eq!(number(&cloud, "SELECT sum(version) FROM cloudbridge_schema").await, 1);
    }
}

#[tokio::test]
async fn a_user_that_may_not_create_tables_works_once_they_are_there() {
    let database = Postgres::empty().await;
    let cloud = builder(&database.add_user().await).build().await.unwrap();
    let refused = cloud.queue("q").send("hello").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unauthorized);
    assert_says(refused, &["cannot create or upgrade"]);

    database.execute(&MIGRATIONS.concat()).await;
    database.grant().await;
    cloud.queue("q").send("hello").await.unwrap();
    cloud.kv().put("key", "value").await.unwrap();
}

#[tokio::test]
async fn tables_of_a_newer_release_are_refused() {
    let database = Postgres::empty().await;
    database.execute(&MIGRATIONS.concat()).await;
    database.execute("UPDATE cloudbridge_schema SET version = 99").await;
    let refused = database.cloud().await.kv().get("key").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unsupported);
    assert_says(refused, &["schema version 99", "upgrade CloudBridge"]);
}

#[tokio::test]
async fn reading_creates_no_table_and_finds_none_further_along_the_search_path() {
    let (database, neighbour) = (Postgres::empty().await, Postgres::empty().await);
    send(&neighbour.cloud().await, "q", ["theirs"]).await;
    neighbour.cloud().await.kv().put("k", "theirs").await.unwrap();
    let url = database.url().replace(&database.0, &format!("{},{}", database.0, neighbour.0));
    let cloud = builder(&url).build().await.unwrap();
    assert!(cloud.queue_names().await.unwrap().is_empty());
    assert!(cloud.kv().get("k").await.unwrap().is_none());
    cloud.kv().delete("k").await.unwrap();
    assert_says(cloud.queue("q").stats().await.unwrap_err(), &["no tables"]);
    cloud.diagnose().await;
    let strict = builder(&url).provider(PostgresProvider::new().must_exist());
    assert_says(strict.build().await.unwrap().queue_names().await.unwrap_err(), &["no tables"]);
    let tables = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()";
    assert_eq!(number(&cloud, tables).await, 0);

    send(&database.cloud().await, "ours", ["x"]).await;
    assert_eq!(cloud.queue_names().await.unwrap(), ["ours"]);
}

#[tokio::test]
async fn lost_tables_are_created_again_and_an_old_receipt_removes_nothing_from_them() {
    let database = Postgres::empty().await;
    let (cloud, spec) = (database.cloud().await, QueueSpec::new("q"));
    let lose = format!("DROP SCHEMA {0} CASCADE; CREATE SCHEMA {0}", database.0);
    send(&cloud, "q", ["old"]).await;
    let driver = cloud.drivers().queues().await.unwrap();
    let queue = driver.open(&spec).await.unwrap();
    let reader = queue.subscribe(&Default::default()).await.unwrap();
    let receive = async || reader.receive(Receive::new(1, secs(0))).await;
    let old = receive().await.unwrap().remove(0);
    database.execute(&lose).await;
    assert_eq!(receive().await.unwrap_err().kind(), ErrorKind::NotFound);

    driver.create(&spec).await.unwrap();
    send(&cloud, "q", ["new"]).await;
    let new = receive().await.unwrap().remove(0);
    assert_eq!(old.stored.id, new.stored.id);
    let acks = [old, new].map(|held| Settlement::new(held.receipt, Action::Ack));
    let results = reader.settle(acks.into()).await.unwrap();
    assert!(results.iter().map(Result::is_ok).eq([false, true]));

    cloud.kv().put("k", "v").await.unwrap();
    database.execute(&lose).await;
    assert!(cloud.kv().get("k").await.unwrap().is_none());
    cloud.kv().put("k", "v").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_gets_over_lost_tables() {
    let database = Postgres::empty().await;
    let cloud = builder(&database.url()).set("cloud.postgres.pollIntervalMs", 100);
    // Dropping the tables could deadlock with a poll.
    let lose = format!("ALTER SCHEMA {0} RENAME TO {0}_lost; CREATE SCHEMA {0}", database.0);
    let lose = async || database.execute(&lose).await;
    crate::stored::damage::a_listener_gets_over_its_loss(&cloud.build().await.unwrap(), lose).await;
}
