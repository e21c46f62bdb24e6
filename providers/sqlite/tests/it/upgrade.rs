//! Schema 2, which release 0.1.0 uses, and the way from there.

use std::path::Path;

use cloudbridge_core::queue::{Action, Attempts, QueueSpec, Receive, Settlement};
use cloudbridge_core::{Connection as _, ErrorKind};
use cloudbridge_sqlite::SqliteConfig;
use cloudbridge_sqlite::rusqlite::{Connection, Params};

use crate::file::assert_explains;
use crate::support::{Client, NOW, connect, connect_with, execute, new_file};

/// A process of release 0.1.0 on the queue `q`. The statements are that release's own.
struct OldProcess(Connection);

impl OldProcess {
    fn create(path: &Path) -> Self {
        let schema = concat!(
            "PRAGMA journal_mode = WAL;",
            include_str!("../../src/schema_1.sql"),
            include_str!("../../src/schema_2.sql"),
            "UPDATE cloudbridge_meta SET value = 2 WHERE name = 'schema_version';
             UPDATE cloudbridge_meta SET value = 100 WHERE name IN ('last_backlog', 'last_message');
             INSERT INTO cloudbridge_queues (name, id, ordered, backlog) VALUES ('q', 1, 0, 1)"
        );
        execute(path, schema);
        Self(Connection::open(path).unwrap())
    }

    /// It checks the version when it starts and before each write, and refuses any above 2.
    fn write(&self, sql: &str, values: impl Params) {
        let check = "SELECT value FROM cloudbridge_meta WHERE name = 'schema_version'";
        assert_eq!(self.0.query_row(check, [], |row| row.get(0)), Ok(2));
        assert_eq!(self.0.prepare_cached(sql).unwrap().execute(values), Ok(1), "{sql}");
    }

    fn send(&self, id: i64, body: &str) {
        self.write(
            "INSERT INTO cloudbridge_messages (backlog, id, group_name, due_at, offered_at)
             VALUES (?1, ?2, ?3, ?4, ?5)",
            (1, id, None::<&str>, 0, 0),
        );
        self.write(
            "INSERT INTO cloudbridge_bodies (id, sent_at, headers, body) VALUES (?1, ?2, ?3, ?4)",
            (id, 0, None::<&str>, body.as_bytes()),
        );
    }

    /// Returns the id and the lease's number.
    fn receive(&self) -> (i64, i64) {
        let select = self.0.prepare_cached(
            "SELECT m.id, m.group_name, m.deliveries, b.sent_at, b.headers, b.body, m.lease
             FROM cloudbridge_messages m INDEXED BY cloudbridge_offers
             CROSS JOIN cloudbridge_bodies b ON b.id = m.id
             WHERE m.backlog = ?1 AND m.offered_at <= ?2 ORDER BY m.offered_at, m.id",
        );
        let found = select.unwrap().query_row([1, 0], |row| Ok((row.get(0)?, row.get(6)?)));
        let (id, lease): (i64, i64) = found.unwrap();
        self.write(
            "UPDATE OR FAIL cloudbridge_messages
             SET leased_until = ?4, offered_at = ?5, lease = lease + 1, deliveries = deliveries + 1
             WHERE backlog = ?1 AND id BETWEEN ?2 AND ?3",
            [1, id, id, i64::MAX, i64::MAX],
        );
        (id, lease + 1)
    }

    fn release(&self, (id, lease): (i64, i64)) {
        self.write(
            "UPDATE cloudbridge_messages
             SET leased_until = NULL, due_at = coalesce(?4, due_at), deliveries = deliveries - ?5,
                 offered_at = CASE WHEN group_name IS NULL THEN coalesce(?4, due_at) END
             WHERE backlog = ?1 AND id = ?2 AND lease = ?3 AND leased_until IS NOT NULL",
            (1, id, lease, None::<i64>, 0),
        );
    }

    fn acknowledge(&self, (id, lease): (i64, i64)) {
        self.write(
            "DELETE FROM cloudbridge_messages
             WHERE backlog = ?1 AND id = ?2 AND lease = ?3 AND leased_until IS NOT NULL",
            [1, id, lease],
        );
        self.write("DELETE FROM cloudbridge_bodies WHERE id BETWEEN ?1 AND ?2", [id, id]);
    }
}

#[tokio::test]
async fn release_0_1_goes_on_beside_this_one() {
    let (_folder, path) = new_file();
    let old = OldProcess::create(&path);
    old.send(1, "held");
    old.send(2, "shared");
    let held = old.receive();
    old.release(old.receive());

    let new = Client::new(&connect(&path), false).await;
    let first = new.expect(9, NOW, "shared").await.remove(0);
    assert_eq!(first.stored.deliveries, Some(2));
    assert_eq!(first.stored.attempts, Some(Attempts::default()));
    let failed = Settlement::new(first.receipt, Action::Release { after: NOW, counts: true });
    let failed = vec![failed.with_attempts(Attempts::new(1, 2))];
    new.subscription.settle(failed).await.unwrap().remove(0).unwrap();

    old.acknowledge(held);
    old.release(old.receive());
    old.send(3, "later");
    let both = new.expect(9, NOW, "shared later").await;
    let attempts = Vec::from_iter(both.iter().map(|it| it.stored.attempts.unwrap()));
    assert_eq!(attempts, [Attempts::new(1, 2), Attempts::default()]);
}

#[tokio::test]
async fn a_migration_behind_a_held_lock_times_out_and_holds_up_no_read() {
    let (_folder, path) = new_file();
    let old = OldProcess::create(&path);
    old.send(1, "waiting");
    let mut config = SqliteConfig::new(&path);
    config.busy_timeout_ms = 2000;
    let (connection, spec) = (connect_with(config), QueueSpec::new("q"));
    let queues = connection.queues().await.unwrap();
    let queue = queues.open(&spec).await.unwrap();

    old.0.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut create = queues.create(&spec);
    let page = tokio::select! {
        biased;
        ended = &mut create => panic!("the read waited for the write: {ended:?}"),
        page = queue.peek(None) => page.unwrap(),
    };
    assert_eq!(page.items[0].attempts, Some(Attempts::default()));
    assert_explains(create.await.err(), ErrorKind::Timeout, &path, "busyTimeoutMs");
    old.0.execute_batch("COMMIT").unwrap();
    Client::new(&connection, false).await.expect(1, NOW, "waiting").await;
}

#[tokio::test]
async fn an_empty_queue_of_the_older_schema_can_be_listened_to() {
    let (_folder, path) = new_file();
    OldProcess::create(&path);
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
    let later = "ALTER TABLE cloudbridge_messages ADD COLUMN later;
                 UPDATE cloudbridge_meta SET value = 99 WHERE name = 'migrated_to'";
    native.execute_batch(later).unwrap();
    let client = Client::new(&connect(&path), false).await;
    client.send("1", NOW).await.unwrap();
    client.expect(1, NOW, "1").await;
    let version = "SELECT value FROM cloudbridge_meta WHERE name = 'migrated_to'";
    assert_eq!(native.query_row(version, [], |row| row.get(0)), Ok(99));
}
