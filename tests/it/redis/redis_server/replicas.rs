//! Writes wait for a replica.

use cloudbridge::driver::queue::{Action, Outgoing};
use cloudbridge::prelude::*;
use cloudbridge::{CloudBuilder, Error, ErrorKind};

use super::Scratch;
use crate::redis::{Raw, until};
use crate::support::{Warnings, assert_says, counts, drain, secs, send};
use crate::testbed::{Cable, quick, soon};

/// A primary, and a replica at the end of a cable.
struct Pair {
    primary: Scratch,
    cable: Cable,
    replica: Scratch,
}

impl Pair {
    async fn start() -> Self {
        let primary = Scratch::start("--repl-diskless-sync-delay 0").await;
        let cable = Cable::to(primary.port).await;
        let replica = Scratch::start(&format!("--replicaof 127.0.0.1 {}", cable.port)).await;
        until(async || primary.peer.info_has("state=online").await).await;
        // Until its first report, a replica is sent nothing.
        primary.peer.tell(&["SET", "ready", "1"]).await;
        primary.peer.tell(&["WAIT", "1", "0"]).await;
        Self { primary, cable, replica }
    }

    fn patient(&self) -> CloudBuilder {
        self.primary.builder().set("cloud.redis.timeoutMs", 120_000)
    }

    fn impatient(&self) -> CloudBuilder {
        self.primary.builder().set("cloud.redis.timeoutMs", 5000)
    }

    /// The records and tails of `q` and of its dead-letter queue, at one moment.
    async fn entries_on_replica(&self) -> [u32; 2] {
        let count = "local function count(name)
                local prefix = 'cloudbridge:queue:{' .. name .. '}:'
                return redis.call('HLEN', prefix .. 'records') + redis.call('EXISTS', prefix .. 'tail')
            end
            return { count('q'), count('q.dlq') }";
        self.replica.peer.ask(&["EVAL", count, "0"]).await
    }
}

fn plain(body: &str) -> Outgoing {
    Outgoing::new(body.into())
}

#[track_caller]
fn assert_unconfirmed(error: &Error) {
    assert_says(error, &["did not confirm"]);
    assert_eq!(error.kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn a_send_waits_for_the_replica_while_leases_are_renewed() {
    let pair = Pair::start().await;
    let cloud = pair.patient().build().await.unwrap();
    let raw = Raw::create(&cloud, "q", None).await;
    raw.send(plain("held")).await.unwrap();
    let held = raw.take(1).await;

    pair.cable.stall();
    let is_waiting = async || pair.primary.peer.info_has("blocked_clients:1").await;
    let (sent, ()) = tokio::join!(raw.send(plain("waits")), async {
        until(is_waiting).await;
        raw.settle(&held[0], Action::Extend { by: secs(60) }).await.unwrap();
        assert!(is_waiting().await);
        // The replica connects again, and catches up.
        pair.replica.peer.tell(&["CLIENT", "KILL", "TYPE", "master"]).await;
    });
    sent.unwrap();
    assert_eq!(pair.entries_on_replica().await, [2, 0]);
}

#[tokio::test]
async fn no_kind_of_write_is_confirmed_without_the_replica_and_none_is_made_twice() {
    let pair = Pair::start().await;
    let fresh =
        async |layout| pair.impatient().set("cloud.redis.layout", layout).build().await.unwrap();
    let once = || SendOptions::new().deduplication_id("same");
    pair.cable.stall();

    let sends = async |layout| {
        let cloud = fresh(layout).await;
        let error = cloud.queue(layout).send("a").await.unwrap_err();
        assert_unconfirmed(&error);
        assert!(!error.is_retryable());
        // Now that it is known, nothing more is written.
        let raw = Raw::create(&cloud, layout, None).await;
        assert_eq!(raw.send(plain("b")).await.unwrap_err().kind(), ErrorKind::Throttled);
        assert_eq!(counts(&cloud, layout).await[0], 1);
    };
    // The second of each finds its work done, but that work has reached no replica.
    let repeats = async {
        for _ in 0..2 {
            let sent = fresh("native").await.queue("repeats").send_with("a", once()).await;
            assert_unconfirmed(&sent.unwrap_err());
        }
    };
    let deletes = async {
        assert_unconfirmed(&fresh("native").await.kv().put("a", "1").await.unwrap_err());
        for _ in 0..2 {
            assert_unconfirmed(&fresh("native").await.kv().delete("a").await.unwrap_err());
        }
    };
    tokio::join!(sends("native"), sends("laravel"), sends("list"), repeats, deletes);

    send(&pair.impatient().set("cloud.redis.minReplicas", 0).build().await.unwrap(), "q", ["a"])
        .await;
}

#[tokio::test]
async fn a_lock_is_waited_for_through_a_write_that_no_replica_confirms() {
    let (pair, warnings) = (Pair::start().await, Warnings::record());
    let mut lock = pair.impatient().build().await.unwrap().lock("job");
    pair.cable.stall();
    let taking = async { drop(soon(lock.acquire()).await.unwrap()) };
    tokio::join!(taking, async {
        until(async || warnings.text().contains("did not confirm")).await;
        pair.replica.peer.tell(&["CLIENT", "KILL", "TYPE", "master"]).await;
    });
}

/// So a failover leaves either the message or its dead letter.
#[tokio::test]
async fn the_replica_loses_a_message_in_the_step_in_which_it_gets_the_dead_letter() {
    let pair = Pair::start().await;
    let cloud = pair.patient().build().await.unwrap();
    send(&cloud, "q", ["a"]).await;
    pair.cable.stall();
    soon(drain(&cloud, "q", quick(), async || Err(permanent("no")))).await;
    assert_eq!(counts(&cloud, "q").await, [0, 0, 0, 1]);
    let on_replica = async || pair.entries_on_replica().await;
    assert_eq!(on_replica().await, [1, 0]);
    pair.replica.peer.tell(&["CLIENT", "KILL", "TYPE", "master"]).await;
    until(async || on_replica().await != [1, 0]).await;
    assert_eq!(on_replica().await, [0, 1]);
}

#[tokio::test]
async fn writes_pause_when_the_last_replica_leaves_and_stop_if_one_is_required() {
    let pair = Pair::start().await;
    let usual = Raw::create(&pair.patient().build().await.unwrap(), "q", None).await;
    usual.send(plain("a")).await.unwrap();
    pair.replica.peer.tell(&["REPLICAOF", "NO", "ONE"]).await;
    until(async || pair.primary.peer.info_has("connected_slaves:0").await).await;
    let later = async || {
        tokio::time::pause();
        tokio::time::advance(secs(10)).await;
        tokio::time::resume();
    };
    later().await;
    assert_eq!(usual.send(plain("b")).await.unwrap_err().kind(), ErrorKind::Throttled);
    later().await;
    usual.send(plain("c")).await.unwrap();

    let strict = pair.impatient().set("cloud.redis.minReplicas", 1).build().await.unwrap();
    let error = soon(Raw::create(&strict, "q", None).await.send(plain("d"))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Throttled);
    assert_eq!(crate::redis::bodies(&usual.take(9).await), ["a", "c"]);
}

#[tokio::test]
async fn a_server_with_a_replica_that_forbids_waiting_is_not_written_to() {
    let pair = Pair::start().await;
    pair.primary.peer.tell(&["ACL", "SETUSER", "default", "-wait"]).await;
    let cloud = pair.patient().build().await.unwrap();
    assert_says(cloud.queue("q").send("a").await.unwrap_err(), &["WAIT", "minReplicas: 0"]);
    assert_eq!(counts(&cloud, "q").await[0], 0);
}
