use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;

use cloudbridge_core::kv::{Condition, KvDriver};
use cloudbridge_core::{ErrorKind, Result};
use tempfile::TempDir;

use super::Database;
use crate::SqliteConfig;
use crate::error::{Failure, Outcome};
use crate::file::DatabaseFile;
use crate::kv::SqliteKv;
use crate::tx::Tx;

struct Fixture {
    database: Arc<Database>,
    native: rusqlite::Connection,
    folder: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let file = DatabaseFile::new(&SqliteConfig::new(folder.path().join("test.db"))).unwrap();
        let native = file.open().unwrap();
        native
            .execute_batch(
                "CREATE TABLE t (n INTEGER PRIMARY KEY, data,
                                 parent REFERENCES t DEFERRABLE INITIALLY DEFERRED)",
            )
            .unwrap();
        Self { database: Database::start(file, false).await.unwrap(), native, folder }
    }

    async fn pragma(&self, sql: &'static str) {
        self.database.read(move |tx| Ok(tx.first(sql, [], |_| Ok(()))?)).await.unwrap();
    }

    fn rows(&self) -> Vec<i64> {
        let mut select = self.native.prepare("SELECT n FROM t ORDER BY n").unwrap();
        select.query_map([], |row| row.get(0)).unwrap().map(|n| n.unwrap()).collect()
    }

    /// Hands the thread all `calls` while it is held up, so that it finds them waiting together.
    /// Each call is a list of statements.
    async fn together(&self, calls: &[&str]) -> Vec<Result<()>> {
        let context = &mut Context::from_waker(Waker::noop());
        let (release, held) = mpsc::channel::<()>();
        let mut hold = pin!(self.database.read(move |_| Ok(held.recv().is_ok())));
        assert!(hold.as_mut().poll(context).is_pending());
        let mut writes = Vec::new();
        for call in calls.iter().map(|&call| call.to_owned()) {
            let mut write = Box::pin(self.database.write(move |tx| run(tx, &call)));
            assert!(write.as_mut().poll(context).is_pending());
            writes.push(write);
        }
        drop(release);
        let mut results = Vec::new();
        for write in writes {
            results.push(write.await);
        }
        results
    }
}

#[tokio::test]
async fn only_a_commit_of_nothing_but_leases_skips_the_sync() {
    use cloudbridge_core::queue::{Outgoing, QueueDriver, QueueSpec};
    const NORMAL: Option<i64> = Some(1);
    const FULL: Option<i64> = Some(2);
    let Fixture { database, folder: _folder, .. } = Fixture::new().await;
    let (queues, spec) = (crate::queue::SqliteQueues::new(database.clone()), QueueSpec::new("q"));
    queues.create(&spec).await.unwrap();
    queues.open(&spec).await.unwrap().send(vec![Outgoing::new("x".into())]).await.unwrap();

    let level = |tx: &Tx<'_>| Ok(tx.first("PRAGMA synchronous", [], |row| row.get(0))?);
    let claimed = database.claim(&database.watch("q"), Default::default(), level).await;
    assert_eq!((claimed.unwrap(), database.write(level).await.unwrap()), (NORMAL, FULL));
}

fn run(tx: &Tx<'_>, statements: &str) -> Outcome<()> {
    if statements == "refuse" {
        return Err(Failure::Refused(cloudbridge_core::Error::new(ErrorKind::Conflict, "no")));
    }
    for sql in statements.split(';') {
        tx.execute(sql, [])?;
    }
    Ok(())
}

fn kinds(results: &[Result<()>]) -> Vec<Option<ErrorKind>> {
    results.iter().map(|result| result.as_ref().err().map(|error| error.kind())).collect()
}

const ONE: &str = "INSERT INTO t (n) VALUES (1)";
const THREE: &str = "INSERT INTO t (n) VALUES (3)";

#[tokio::test]
async fn waiting_calls_share_a_commit_even_with_a_refused_one() {
    let f = Fixture::new().await;
    f.native.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let results = f.together(&["INSERT INTO t DEFAULT VALUES", "refuse"].repeat(25)).await;
    assert_eq!(kinds(&results), [None, Some(ErrorKind::Conflict)].repeat(25));
    assert_eq!(f.rows().len(), 25);
    // The table is one page, which each commit logs once. A stalled machine may split the batch.
    let commits: i64 = f.native.query_row("PRAGMA wal_checkpoint", [], |row| row.get(1)).unwrap();
    assert!((1..5).contains(&commits), "{commits}");
}

#[tokio::test]
async fn a_full_disk_fails_only_the_call_that_does_not_fit() {
    let f = Fixture::new().await;
    let large = "INSERT INTO t (n) VALUES (2); INSERT INTO t (n, data) VALUES (4, zeroblob(99999))";
    f.pragma("PRAGMA max_page_count = 1").await;
    let results = f.together(&[ONE, large, THREE]).await;
    assert_eq!(kinds(&results), [None, Some(ErrorKind::Unavailable), None]);
    let text = results[1].as_ref().unwrap_err().to_string();
    assert!(text.contains("test.db") && text.contains("free some space"), "{text}");
    assert_eq!(f.rows(), [1, 3]);

    f.pragma("PRAGMA max_page_count = 1000").await;
    assert_eq!(kinds(&f.together(&[large]).await), [None]);
    assert_eq!(f.rows(), [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_call_whose_commit_fails_is_no_success() {
    let f = Fixture::new().await;
    // The bundled SQLite enforces foreign keys, and checks this one only at the commit.
    let results = f.together(&[ONE, "INSERT INTO t (n, parent) VALUES (2, 99)", THREE]).await;
    assert_eq!(kinds(&results), [None, Some(ErrorKind::Other), None]);
    assert_eq!(f.rows(), [1, 3]);
}

#[tokio::test]
async fn writes_fail_while_the_file_is_read_only() {
    let f = Fixture::new().await;
    f.pragma("PRAGMA query_only = true").await;
    assert_eq!(kinds(&f.together(&[ONE, THREE]).await), [Some(ErrorKind::Unauthorized); 2]);
    f.pragma("PRAGMA query_only = false").await;
    assert_eq!(kinds(&f.together(&[ONE, THREE]).await), [None; 2]);
}

#[tokio::test]
async fn a_write_sets_off_the_removal_of_expired_and_discarded_rows() {
    let f = Fixture::new().await;
    f.native
        .execute_batch(
            "INSERT INTO cloudbridge_kv VALUES ('t', x'01', 1, 1, x''), ('t', x'02', 2, NULL, x'');
             INSERT INTO cloudbridge_deduplication VALUES (1, 'old', 1, 1), (1, 'new', 2, 9e15);
             INSERT INTO cloudbridge_chunks (backlog, id, size, last_id, latest, members)
             VALUES (1, 1, 1, 1, 0, x'00'), (2, 2, 1, 2, 0, x'00');
             INSERT INTO cloudbridge_spent VALUES (128, x'06');
             INSERT INTO cloudbridge_bodies VALUES (1, 0, NULL, x''), (2, 0, NULL, x''),
                                                   (3, 0, NULL, x'');
             INSERT INTO cloudbridge_discarded VALUES (1)",
        )
        .unwrap();
    let kv = SqliteKv::new(f.database.clone(), "t");
    kv.put("live", "".into(), Some(Duration::MAX), Condition::Always).await.unwrap();
    // This is answered after the first step, which always gets as far as these few rows.
    kv.get("live").await.unwrap().unwrap();
    let counts = ["kv", "deduplication", "chunks", "bodies"].map(|table| {
        let sql = format!("SELECT count(*) FROM cloudbridge_{table}");
        f.native.query_row(&sql, [], |row| row.get::<_, i64>(0)).unwrap()
    });
    assert_eq!(counts, [2, 1, 1, 1]);
}

#[tokio::test]
async fn the_thread_ends_with_the_last_handle() {
    thread_local!(static UNTIL_EXIT: std::cell::Cell<Option<mpsc::Sender<()>>> = None.into());
    let Fixture { database, folder: _folder, .. } = Fixture::new().await;
    let (alive, ended) = mpsc::channel();
    let plant = move |_: &Tx<'_>| {
        UNTIL_EXIT.set(Some(alive.clone()));
        Ok(())
    };
    database.write(plant).await.unwrap();
    drop(database);
    let outcome = ended.recv_timeout(Duration::from_secs(60));
    assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected));
}
