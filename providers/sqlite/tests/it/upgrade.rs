//! Schema 2, which release 0.1.0 uses, and the way from there.

use std::path::Path;

use cloudbridge_core::queue::{Action, Attempts, Queue, QueueSpec, QueueStats, Receive};
use cloudbridge_core::stream::StreamSpec;
use cloudbridge_core::{Connection as _, ErrorKind};
use cloudbridge_sqlite::SqliteConfig;
use cloudbridge_sqlite::rusqlite::Connection;

use crate::file::assert_explains;
use crate::support::{Client, NOW, connect, connect_with, count_rows, execute, new_file};

/// Makes a file with the queue `q`, whose backlog is 1. Each row of `messages` is a message's
/// backlog, id, group, due time, end of its lease, deliveries and body.
fn old_file(path: &Path, ordered: bool, messages: &str) {
    let tables = [include_str!("../../src/schema_1.sql"), include_str!("../../src/schema_2.sql")];
    let tables = tables.concat();
    let sql = format!(
        "PRAGMA journal_mode = WAL; {tables}
         UPDATE cloudbridge_meta SET value = 2 WHERE name = 'schema_version';
         UPDATE cloudbridge_meta SET value = 1e6 WHERE name IN ('last_backlog', 'last_message');
         INSERT INTO cloudbridge_queues VALUES ('q', 1, {ordered}, 1);
         CREATE TEMP TABLE t (backlog, id, name, due, until, deliveries, body);
         INSERT INTO t {messages};
         INSERT INTO cloudbridge_messages
         SELECT backlog, id, name, due, until, deliveries, deliveries, NULL FROM t;
         INSERT INTO cloudbridge_bodies SELECT id, 0, NULL, CAST(body AS BLOB) FROM t"
    );
    execute(path, &sql);
}

const ONE_WAITING: &str = "VALUES (1, 1, NULL, 0, NULL, 0, 'waiting')";

/// The counts, and all that a peek shows.
async fn look(queue: &dyn Queue) -> (QueueStats, Vec<String>) {
    let (mut seen, mut from) = (Vec::new(), None);
    loop {
        let page = queue.peek(from).await.unwrap();
        seen.extend(page.items.iter().map(|it| format!("{it:?} {:?}", it.message.text())));
        from = page.next;
        if from.is_none() {
            return (queue.stats().await.unwrap(), seen);
        }
    }
}

#[tokio::test]
async fn a_migration_keeps_leases_delays_counts_and_groups() {
    let (_folder, path) = new_file();
    let messages = "VALUES (1, 1, 'a', 9, NULL, 0, 'a1'), (1, 2, 'b', 0, 9e12, 1, 'b1'),
        (1, 3, 'c', 9e12, NULL, 2, 'c1'), (1, 4, 'd', 0, 5, 3, 'd1'), (1, 5, 'e', 0, NULL, 0, 'e1'),
        (2, 6, 'a', 0, NULL, 0, 'purged'), (1, 7, 'b', 0, NULL, 0, 'b2'),
        (1, 70000, 'e', 0, 9e12, 1, 'e2'), (1, 70001, 'a', 9, NULL, 0, 'a2'),
        (1, 70002, 'c', 0, NULL, 0, 'c2'), (1, 70003, CAST(x'ff' AS TEXT), 7, NULL, 0, 'f1')";
    old_file(&path, true, messages);
    execute(&path, "INSERT INTO cloudbridge_discarded VALUES (2)");
    let connection = connect(&path);
    let queue = connection.queues().await.unwrap().open(&QueueSpec::new("q")).await.unwrap();
    let before = look(&*queue).await;
    assert_eq!((before.0, before.1.len()), (QueueStats::new(7, 2, 1), 10));
    assert_eq!(count_rows(&connection, "messages"), 11);

    let client = Client::new(&connect(&path), true).await;
    assert_eq!(look(&*queue).await, before);
    let held = client.expect(9, NOW, "d1 f1 a1 a2").await;
    assert_eq!(held[0].stored.deliveries, Some(4));
    client.settle(&held[1], Action::Ack).await.unwrap();
    client.queue.purge().await.unwrap();
    assert_eq!(count_rows(&connection, "bodies"), 0);
}

#[tokio::test]
async fn two_connections_migrate_a_long_backlog_once_and_a_failed_try_changes_nothing() {
    let (_folder, path) = new_file();
    let messages = "WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 25000)
                    SELECT 1, id, NULL, id / 7, NULL, id % 3, id FROM n";
    old_file(&path, false, messages);
    let (one, other, spec) = (connect(&path), connect(&path), QueueSpec::new("q"));
    let queues = one.queues().await.unwrap();
    let queue = queues.open(&spec).await.unwrap();
    let before = look(&*queue).await;

    execute(
        &path,
        "CREATE TRIGGER last_step BEFORE DELETE ON cloudbridge_messages
         BEGIN SELECT RAISE(ABORT, 'stopped'); END",
    );
    queues.create(&spec).await.unwrap_err();
    assert_eq!(count_rows(&one, "messages"), 25_000);
    execute(&path, "DROP TRIGGER last_step");

    let (client, _) = tokio::join!(Client::new(&one, false), Client::new(&other, false));
    assert!(look(&*queue).await == before);
    assert_eq!(count_rows(&one, "chunks"), 25_000 / 128 + 1);
    client.expect(3, NOW, "1 2 3").await;
}

/// That release refuses to write to a schema above 2, and counts and peeks in the table that is gone.
#[tokio::test]
async fn a_migrated_file_stops_release_0_1() {
    let (_folder, path) = new_file();
    old_file(&path, false, ONE_WAITING);
    Client::new(&connect(&path), false).await;
    let old = Connection::open(&path).unwrap();
    let version = "SELECT value FROM cloudbridge_meta WHERE name = 'schema_version'";
    assert_eq!(old.query_row(version, [], |row| row.get(0)), Ok(3));
    old.prepare("SELECT count(*) FROM cloudbridge_messages").unwrap_err();
}

/// A reader that starts at the end of a stream takes the write lock to find that.
#[tokio::test]
async fn following_a_stream_migrates_nothing() {
    let (_folder, path) = new_file();
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stored/0.1.0/sqlite.db");
    std::fs::copy(released, &path).unwrap();
    let streams = connect(&path).streams().await.unwrap();
    let stream = streams.open(&StreamSpec::new("clicks")).await.unwrap();
    stream.present().await.unwrap();
    // This is answered after any housekeeping that the call before it has set off.
    stream.shards().await.unwrap();
    assert!(std::fs::read(&path).unwrap() == std::fs::read(released).unwrap());
}

#[tokio::test]
async fn a_migration_behind_a_held_lock_times_out_and_holds_up_no_read() {
    let (_folder, path) = new_file();
    old_file(&path, false, ONE_WAITING);
    let old = Connection::open(&path).unwrap();
    let mut config = SqliteConfig::new(&path);
    config.busy_timeout_ms = 2000;
    let (connection, spec) = (connect_with(config), QueueSpec::new("q"));
    let queues = connection.queues().await.unwrap();
    let queue = queues.open(&spec).await.unwrap();

    old.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut create = queues.create(&spec);
    let page = tokio::select! {
        biased;
        ended = &mut create => panic!("the read waited for the write: {ended:?}"),
        page = queue.peek(None) => page.unwrap(),
    };
    assert_eq!(page.items[0].attempts, Some(Attempts::default()));
    assert_explains(create.await.err(), ErrorKind::Timeout, &path, "busyTimeoutMs");
    old.execute_batch("COMMIT").unwrap();
    Client::new(&connection, false).await.expect(1, NOW, "waiting").await;
}

#[tokio::test]
async fn an_empty_queue_of_the_older_schema_can_be_listened_to() {
    let (_folder, path) = new_file();
    old_file(&path, false, &format!("{ONE_WAITING} EXCEPT {ONE_WAITING}"));
    let queues = connect(&path).queues().await.unwrap();
    let queue = queues.open(&QueueSpec::new("q")).await.unwrap();
    let subscription = queue.subscribe(&Default::default()).await.unwrap();
    let request = Receive::new(1, NOW);
    assert!(subscription.receive(request).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_later_schema_that_only_adds_is_used_as_it_is() {
    let (_folder, path) = new_file();
    let native = connect(&path).open_native().unwrap();
    let later = "ALTER TABLE cloudbridge_chunks ADD COLUMN later;
                 UPDATE cloudbridge_meta SET value = 99 WHERE name = 'migrated_to'";
    native.execute_batch(later).unwrap();
    let client = Client::new(&connect(&path), false).await;
    client.send("1", NOW).await.unwrap();
    client.expect(1, NOW, "1").await;
    let version = "SELECT value FROM cloudbridge_meta WHERE name = 'migrated_to'";
    assert_eq!(native.query_row(version, [], |row| row.get(0)), Ok(99));
}
