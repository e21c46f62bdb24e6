//! Version 1 of the tables, which release 0.1.0 uses, and the way from there.

use std::sync::Arc;

use cloudbridge::driver::queue::{Action, Attempts, QueueSpec, Receive, Settlement, Subscription};
use cloudbridge::postgres::sqlx::postgres::PgRow;
use cloudbridge::postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection, Row};
use cloudbridge::postgres::{MIGRATIONS, OUTBOX_TABLES};
use cloudbridge::{Cloud, ErrorKind, Message};
use futures_util::future::join_all;

use super::{Postgres, builder, number, pool};
use crate::support::{Log, Warnings, assert_says, counts, drain, options, peek, secs, send};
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
    let queue = cloud.drivers().queues().await?.open(&QueueSpec::new("q")).await?;
    queue.subscribe(&Default::default()).await
}

/// A process of release 0.1.0 on the queue `q`. The statements are that release's own, with their
/// arguments written in, and they stay prepared from one call to the next.
struct OldProcess(PgConnection);

const OLD_COLUMNS: &str =
    "id, deliveries, (extract(epoch FROM sent_at) * 1000)::bigint, group_name, headers, body";

impl OldProcess {
    /// It checks the version when it starts or creates a queue, and refuses any above 1.
    async fn start(database: &Postgres) -> Self {
        let mut connection = PgConnection::connect(&database.url()).await.unwrap();
        let version = sqlx::query_scalar::<_, i32>("SELECT version FROM cloudbridge_schema");
        assert_eq!(version.fetch_all(&mut connection).await.unwrap(), [1]);
        Self(connection)
    }

    async fn run(&mut self, sql: &str, numbers: &[i64]) -> Vec<PgRow> {
        let query = sqlx::query(AssertSqlSafe(sql.to_owned()));
        let query = numbers.iter().fold(query, |query, number| query.bind(*number));
        query.fetch_all(&mut self.0).await.unwrap()
    }

    async fn send(&mut self) {
        let send = "SELECT cloudbridge_send('q', false, true, 0, '{NULL}', '{NULL}', '{0}', '{3}',
                    '{NULL}', '{old}')";
        self.run(send, &[]).await;
    }

    /// Returns the id and the lease's number.
    async fn receive(&mut self) -> [i64; 2] {
        let receive = format!(
            "SELECT {OLD_COLUMNS}, lease, wait_ms, bookmark
             FROM cloudbridge_receive('q', 1, 1000, 1, 600000, NULL)"
        );
        let row = self.run(&receive, &[]).await.remove(0);
        [row.get(0), row.get(6)]
    }

    /// 0 acknowledges, 1 extends, 2 gives back and 3 gives back without counting.
    async fn settle(&mut self, [id, lease]: [i64; 2], action: i64) {
        let settle = "SELECT cloudbridge_settle('q', true, ARRAY[$1], ARRAY[$2],
                      ARRAY[$3::smallint], '{0}', '{}', '{}', '{}', '{}', '{}')";
        let held: Vec<i64> = self.run(settle, &[id, lease, action]).await[0].get(0);
        assert_eq!(held, [id]);
    }

    /// Peeks at the oldest message, picks it and gives it back, as a move does that leaves it.
    async fn look(&mut self) {
        let peek = format!(
            "SELECT {OLD_COLUMNS} FROM (SELECT *, sum(size) OVER (ORDER BY id) - size AS before
             FROM cloudbridge_messages
             WHERE queue = 1 AND (offered_at IS NOT NULL OR group_name IS NOT NULL)
             AND id > 0 ORDER BY id LIMIT 1000) AS sized WHERE before < 1000 ORDER BY id"
        );
        let id = self.run(&peek, &[]).await[0].get(0);
        let pick =
            format!("SELECT {OLD_COLUMNS}, lease FROM cloudbridge_pick('q', ARRAY[$1], 600000)");
        let lease = self.run(&pick, &[id]).await[0].get(6);
        self.settle([id, lease], 3).await;
    }
}

#[tokio::test]
async fn release_0_1_goes_on_and_restarts_beside_this_one() {
    let database = version_1().await;
    let mut old = OldProcess::start(&database).await;
    old.send().await;
    old.send().await;
    old.look().await;
    let (held, shared) = (old.receive().await, old.receive().await);
    old.settle(shared, 2).await;

    let new = subscribe(&database.cloud().await).await.unwrap();
    let receive = async || new.receive(Receive::new(9, secs(10))).await.unwrap();
    let first = receive().await.remove(0);
    assert_eq!(first.stored.deliveries, Some(2));
    assert_eq!(first.stored.attempts, Some(Attempts::default()));
    let failed = Settlement::new(first.receipt, Action::Release { after: secs(0), counts: true });
    new.settle(vec![failed.with_attempts(Attempts::new(1, 2))]).await.unwrap().remove(0).unwrap();

    old.settle(held, 0).await;
    for mut old in [old, OldProcess::start(&database).await] {
        old.look().await;
        let shared = old.receive().await;
        old.settle(shared, 1).await;
        old.settle(shared, 2).await;
        old.send().await;
    }
    let attempts = Vec::from_iter(receive().await.iter().map(|it| it.stored.attempts.unwrap()));
    assert_eq!(attempts, [Attempts::new(1, 2), Attempts::default(), Attempts::default()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_listeners_upgrade_at_once_and_rewrite_no_row() {
    let database = version_1().await;
    let cloud = database.cloud().await;
    send(&cloud, "q", ["x"]).await;
    let file = "SELECT pg_relation_filenode('cloudbridge_messages')::bigint";
    let writer = "SELECT xmin::text::bigint FROM cloudbridge_messages";
    let before = (number(&cloud, file).await, number(&cloud, writer).await);
    let start = async || subscribe(&database.cloud().await).await.map(drop);
    join_all([(); 10].map(|()| start())).await.into_iter().for_each(Result::unwrap);
    assert!(is_upgraded(&cloud).await);
    assert_eq!((number(&cloud, file).await, number(&cloud, writer).await), before);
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
