//! Beside an old snapshot no dead row is removed, so no call may pass over those of earlier calls.

use std::process::{Child, Command, Stdio};

use cloudbridge::driver::queue::{Action, Outgoing, QueueSpec, Receive, Settlement};
use cloudbridge::prelude::*;

use super::{Postgres, builder, number};
use crate::support::{millis, secs};
use crate::testbed::{self, soon};

const ROUND: usize = 1000;

/// A real `pg_dump`, which keeps its snapshot because nobody reads its output.
struct Dump(Child);

impl Dump {
    async fn start(database: &Postgres, cloud: &Cloud) -> Self {
        cloud.kv().put("more than a pipe holds", vec![b'x'; 1 << 20]).await.unwrap();
        let (schema, port) = (&database.0, testbed::port("postgresql"));
        let dump = Command::new(testbed::folder("postgresql").join("bin/pg_dump"))
            .args(["--schema", schema, &format!("postgres://postgres@127.0.0.1:{port}/postgres")])
            .stdout(Stdio::piped())
            .spawn();
        let dump = Self(dump.unwrap());
        let locks = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
                     WHERE application_name = 'pg_dump' AND relation = 'cloudbridge_runs'::regclass";
        soon(async { while number(cloud, locks).await == 0 {} }).await;
        dump
    }
}

impl Drop for Dump {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Of our tables and their indexes, by both connections of `cloud`.
async fn blocks_read(cloud: &Cloud, observer: &Cloud) -> i64 {
    // A session reports its counts at most once a second, when it has ended a statement.
    tokio::time::sleep(millis(1100)).await;
    let kv = cloud.kv();
    tokio::try_join!(kv.get("one"), kv.get("other")).unwrap();
    tokio::time::sleep(millis(100)).await;
    let blocks = "SELECT sum(heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit)::bigint
                  FROM pg_statio_user_tables WHERE schemaname = current_schema()";
    number(observer, blocks).await
}

async fn costs_the_same_at_the_end(name: &str, groups: usize) {
    let database = Postgres::empty().await;
    let cloud = builder(&database.url()).set("cloud.postgres.notify", false);
    let cloud = cloud.set("cloud.postgres.maxConnections", 2).build().await.unwrap();
    let observer = database.cloud().await;
    observer.queue(name).create().await.unwrap();
    let mut dump = Dump::start(&database, &observer).await;
    let queue = cloud.drivers().queues().await.unwrap().open(&QueueSpec::new(name)).await.unwrap();
    let reader = queue.subscribe(&Default::default()).await.unwrap();

    let rounds = async |count: usize| {
        let before = blocks_read(&cloud, &observer).await;
        for _ in 0..count {
            let outgoing = |n: usize| {
                let group = n.checked_rem(groups).map(|group| group.to_string());
                let mut it = Outgoing::new(group.into_iter().fold("x".into(), Message::with_group));
                it.deduplication_id = n.is_multiple_of(10).then(testbed::unique);
                it
            };
            queue.send((0..ROUND).map(outgoing).collect()).await.unwrap();
            let mut request = Receive::new(50, secs(0));
            (request.max_groups, request.max_per_group) = (10, 5);
            while let held @ [_, ..] = &reader.receive(request.clone()).await.unwrap()[..] {
                let acks = held.iter().map(|it| Settlement::new(it.receipt.clone(), Action::Ack));
                assert!(reader.settle(acks.collect()).await.unwrap().iter().all(Result::is_ok));
            }
            // The horizon is raised by the clock, so a faster machine would leave it further behind.
            tokio::time::sleep(millis(50)).await;
        }
        blocks_read(&cloud, &observer).await - before
    };
    let first = rounds(5).await;
    rounds(30).await;
    let last = rounds(5).await;
    assert!(first > 5 * ROUND as i64 && last < 2 * first, "{first} blocks, then {last}");
    assert_eq!(queue.stats().await.unwrap().total(), 0);
    assert!(dump.0.try_wait().unwrap().is_none(), "the dump has ended");
}

#[tokio::test]
async fn a_plain_queue_reads_no_more_blocks_after_a_while_beside_a_dump() {
    costs_the_same_at_the_end("q", 0).await;
}

#[tokio::test]
async fn an_ordered_queue_reads_no_more_blocks_after_a_while_beside_a_dump() {
    costs_the_same_at_the_end("q.fifo", 50).await;
}
