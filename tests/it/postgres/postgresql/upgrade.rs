//! Version 1 of the tables, which release 0.1.0 uses, and the way from there.

use std::sync::Arc;

use cloudbridge::driver::queue::{QueueSpec, Receive, Subscription};
use cloudbridge::postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection, Row};
use cloudbridge::postgres::{MIGRATIONS, OUTBOX_TABLES};
use cloudbridge::{Cloud, ErrorKind, Message};
use futures_util::future::join_all;

use super::{Postgres, builder, number, pool};
use crate::support::{
    Log, Warnings, assert_says, counts, drain, grouped, options, peek, secs, send,
};
use crate::testbed::soon;

async fn version_1() -> Postgres {
    let database = Postgres::empty().await;
    database.execute(MIGRATIONS[0]).await;
    database.execute("INSERT INTO cloudbridge_queues (name, ordered) VALUES ('q', false)").await;
    database
}

async fn is_upgraded(cloud: &Cloud) -> bool {
    let columns = "SELECT count(*) FROM pg_attribute
                   WHERE attrelid = 'cloudbridge_messages'::regclass AND attname = 'failures'";
    number(cloud, columns).await == 1
}

async fn subscribe(cloud: &Cloud) -> cloudbridge::Result<Arc<dyn Subscription>> {
    subscribe_to(cloud, "q").await
}

async fn subscribe_to(cloud: &Cloud, name: &str) -> cloudbridge::Result<Arc<dyn Subscription>> {
    let queue = cloud.drivers().queues().await?.open(&QueueSpec::new(name)).await?;
    queue.subscribe(&Default::default()).await
}

/// Leaves what a listener of release 0.1.0 would: `A1` leased, and `B1` given back for an hour.
const TWO_RECEIVED: &str = "SELECT cloudbridge_receive('q.fifo', 2, 99, 1, 600000, NULL);
    SELECT cloudbridge_settle('q.fifo', false, ARRAY[id], ARRAY[lease], '{2}', '{3600000}', '{B}',
        '{}', '{}', '{}', '{}') FROM cloudbridge_messages WHERE body = 'B1'";

#[tokio::test]
async fn leases_and_delays_outlast_the_upgrade_and_their_holder_can_finish() {
    let database = version_1().await;
    database
        .execute("INSERT INTO cloudbridge_queues (name, ordered) VALUES ('q.fifo', true)")
        .await;
    let cloud = database.cloud().await;
    send(&cloud, "q.fifo", grouped("A1 B1 C1 A2 B2")).await;
    database.execute(TWO_RECEIVED).await;
    assert_eq!(counts(&cloud, "q.fifo").await, [3, 1, 1, 0]);

    let new = subscribe_to(&cloud, "q.fifo").await.unwrap();
    assert_eq!(counts(&cloud, "q.fifo").await, [3, 1, 1, 0]);
    let receive = async || {
        let received = new.receive(Receive::new(9, secs(0))).await.unwrap();
        Vec::from_iter(received.iter().map(|it| it.stored.message.text().unwrap())).join(" ")
    };
    assert_eq!(receive().await, "C1");
    let ack =
        "SELECT cardinality(cloudbridge_settle('q.fifo', true, ARRAY[id], '{1}', '{0}', '{0}',
        '{A}', '{}', '{}', '{}', '{}'))::bigint FROM cloudbridge_messages WHERE body = 'A1'";
    assert_eq!(number(&cloud, ack).await, 1);
    assert_eq!(receive().await, "A2");

    let leased =
        "SELECT sum(deliveries)::bigint FROM cloudbridge_messages WHERE leased_until > now()";
    assert_eq!(number(&cloud, leased).await, 2);
}

#[tokio::test]
async fn release_0_1_shares_upgraded_queues_with_this_one() {
    for name in ["q", "q.fifo"] {
        let cloud = Postgres::empty().await.cloud().await;
        let plain = |it: Message| if name == "q" { Message::new(it.body().clone()) } else { it };
        send(&cloud, name, grouped("A1 A2 A3").into_iter().map(plain)).await;
        let (new, pool) = (subscribe_to(&cloud, name).await.unwrap(), pool(&cloud));
        let leases = async |call: &str| -> Vec<(i64, i64, i64, String)> {
            let columns = "id, lease, deliveries, encode(body, 'escape')";
            let sql = format!("SELECT {columns} FROM {call} WHERE id IS NOT NULL");
            sqlx::query_as(AssertSqlSafe(sql)).bind(name).fetch_all(&pool).await.unwrap()
        };
        let receive = async || leases("cloudbridge_receive($1, 1, 99, 1, 600000, NULL)").await;
        // Each also replaces the message, as a retry of an envelope does.
        let settles = async |(id, lease, ..): &(i64, i64, i64, String), action: i16| -> bool {
            let settle = sqlx::query_scalar(
                "SELECT cloudbridge_settle($1, true, ARRAY[$2], ARRAY[$3], ARRAY[$4], '{0}', '{A}',
                     ARRAY[$2], '{3}', '{NULL}', '{new}') = ARRAY[$2]",
            );
            settle.bind(name).bind(id).bind(lease).bind(action).fetch_one(&pool).await.unwrap()
        };

        let first = receive().await.remove(0);
        assert_eq!((first.2, &*first.3), (1, "A1"));
        assert_eq!(counts(&cloud, name).await, [2, 1, 0, 0]);
        if name == "q.fifo" {
            assert!(new.receive(Receive::new(9, secs(0))).await.unwrap().is_empty());
        }
        assert!(settles(&first, 2).await);
        let second = receive().await.remove(0);
        assert_eq!((second.0, second.2, &*second.3), (first.0, 2, "new"));
        assert!(!settles(&first, 0).await && settles(&second, 0).await);

        let pick = format!("cloudbridge_pick($1, '{{{}}}', 600000)", first.0 + 2);
        let picked = leases(&pick).await.remove(0);
        assert!(picked.3 == "A3" && settles(&picked, 0).await);
        let held = new.receive(Receive::new(9, secs(0))).await.unwrap();
        assert!(held.iter().map(|it| it.stored.message.text().unwrap()).eq(["A2"]));
        assert_eq!(receive().await, []);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_waited_for_the_upgrade_is_received() {
    let (database, log) = (version_1().await, Log::new());
    let cloud = database.cloud().await;
    send(&cloud, "q", ["before"]).await;
    let mut tool = pool(&cloud).begin().await.unwrap();
    sqlx::raw_sql(MIGRATIONS[1]).execute(&mut *tool).await.unwrap();
    let waiting = "SELECT count(*) FROM pg_locks JOIN pg_class ON oid = relation
                   WHERE relnamespace = current_schema()::regnamespace AND NOT granted";
    let commit = async {
        soon(async { while number(&cloud, waiting).await == 0 {} }).await;
        tool.commit().await.unwrap();
    };
    tokio::join!(send(&cloud, "q", ["during"]), commit);
    soon(drain(&cloud, "q", options().concurrency(1), log.taking(secs(0)))).await;
    assert_eq!(log.line(), "before during");
}

#[tokio::test]
async fn an_upgrade_refuses_a_snapshot_that_could_miss_messages() {
    let cloud = version_1().await.cloud().await;
    let mut tool = pool(&cloud).begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE").await.unwrap();
    let refused = sqlx::raw_sql(MIGRATIONS[1]).execute(&mut *tool).await.unwrap_err();
    assert!(refused.to_string().contains("READ COMMITTED"), "{refused}");
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_listeners_upgrade_at_once_and_rewrite_no_row() {
    let database = version_1().await;
    let cloud = database.cloud().await;
    send(&cloud, "q", ["x"]).await;
    let before = number(&cloud, "SELECT xmin::text::bigint FROM cloudbridge_messages").await;
    let start = async || subscribe(&database.cloud().await).await.map(drop);
    join_all([(); 10].map(|()| start())).await.into_iter().for_each(Result::unwrap);
    assert!(is_upgraded(&cloud).await);
    assert_eq!(number(&cloud, "SELECT xmin::text::bigint FROM cloudbridge_stored").await, before);
    assert_eq!(number(&cloud, "SELECT count(*) FROM cloudbridge_runs").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_least_grants_can_do_all_but_receive_until_the_owner_has_upgraded() {
    for has_tool in [false, true] {
        let database = version_1().await;
        database.execute(OUTBOX_TABLES).await;
        let cloud = builder(&database.add_user().await).build().await.unwrap();
        database.grant().await;

        send(&cloud, "q", ["sent"]).await;
        send(&cloud, "new", ["sent"]).await;
        cloud.kv().put("key", "value").await.unwrap();
        let mut tx = pool(&cloud).begin().await.unwrap();
        cloud.queue("q").send_in(&mut tx, Message::from("joined")).await.unwrap();
        cloud.outbox().write(&mut tx, "q", Message::from("relayed")).await.unwrap();
        tx.commit().await.unwrap();
        cloud.outbox().relay().flush().await.unwrap();
        assert_eq!(peek(&cloud, "q").await.len(), 3);

        let log = Log::new();
        let listeners = cloud.listeners().listen("q", options(), log.taking(secs(0)));
        let refused = listeners.start().await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Unauthorized);
        assert_says(refused, &["version 1", "cloudbridge queue create", "MIGRATIONS[1..]"]);

        if has_tool {
            database.execute(MIGRATIONS[1]).await;
        } else {
            database.cloud().await.queue("q").create().await.unwrap();
        }
        soon(drain(&cloud, "q", options().concurrency(1), log.taking(secs(0)))).await;
        assert_eq!(log.line(), "sent joined relayed");
    }
}

#[tokio::test]
async fn a_migration_tool_can_come_after_a_listener_and_keeps_its_own_timeout() {
    let database = version_1().await;
    let cloud = database.cloud().await;
    subscribe(&cloud).await.unwrap();
    let mut tool = pool(&cloud).begin().await.unwrap();
    let script = format!("SET LOCAL lock_timeout = '7s'; {} SHOW lock_timeout", MIGRATIONS[1]);
    let shown = sqlx::raw_sql(AssertSqlSafe(script)).fetch_one(&mut *tool).await.unwrap();
    assert_eq!(shown.get::<&str, _>(0), "7s");
}

#[tokio::test]
async fn an_upgrade_behind_a_dump_names_it_and_holds_up_nobody() {
    let database = version_1().await;
    let cloud = database.cloud().await;
    let url = format!("{}&application_name=nightly_dump", database.url());
    let mut dump = PgConnection::connect(&url).await.unwrap();
    let lock = "BEGIN; LOCK cloudbridge_messages IN ACCESS SHARE MODE";
    sqlx::raw_sql(lock).execute(&mut dump).await.unwrap();

    let waiters = "SELECT count(*) FROM pg_locks
                   WHERE relation = 'cloudbridge_messages'::regclass AND NOT granted";
    let others = async {
        loop {
            assert_eq!(number(&cloud, waiters).await, 0);
            tokio::time::sleep(secs(1) / 10).await;
        }
    };
    let refused = tokio::select! {
        subscribed = soon(subscribe(&cloud)) => subscribed.err().unwrap(),
        () = others => unreachable!(),
    };
    assert_eq!(refused.kind(), ErrorKind::Unavailable);
    assert_says(refused, &["cannot upgrade", "nightly_dump", "try again"]);

    dump.close().await.unwrap();
    subscribe(&cloud).await.unwrap();
}

#[tokio::test]
async fn a_send_in_creates_its_queue_although_its_transaction_is_in_the_upgrades_way() {
    let (database, warnings) = (version_1().await, Warnings::record());
    let cloud = database.cloud().await;
    let mut tx = pool(&cloud).begin().await.unwrap();
    for queue in ["q", "new"] {
        soon(cloud.queue(queue).send_in(&mut tx, Message::from("joined"))).await.unwrap();
    }
    tx.commit().await.unwrap();
    assert_eq!(counts(&cloud, "new").await, [1, 0, 0, 0]);
    assert_says(warnings.text(), &["cannot upgrade"]);
}

#[tokio::test]
async fn a_later_version_that_only_adds_is_used_as_it_is() {
    let database = Postgres::empty().await;
    database.execute(&MIGRATIONS.concat()).await;
    database.execute("UPDATE cloudbridge_schema SET migrated_to = 99").await;
    let cloud = database.cloud().await;
    send(&cloud, "q", ["x"]).await;
    soon(drain(&cloud, "q", options(), async |_: String| {})).await;
}
