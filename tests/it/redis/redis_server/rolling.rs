//! What the scripts of release 0.1.0, unchanged, have left on the server or still do there.

use cloudbridge::Cloud;
use cloudbridge::driver::queue::{Action, Outgoing, Settlement};
use cloudbridge::redis::redis::{FromRedisValue, RedisResult, Value, cmd};
use futures_util::FutureExt;

use super::Scratch;
use super::attempts::with_attempts;
use super::layouts::{ENVELOPE, crashing};
use super::model::all;
use super::native::fitted;
use super::runs::move_to;
use crate::redis::{EXTEND, Peer, Raw, bodies, counts_of, until};
use crate::support::{counts, numbers, secs, send};
use crate::testbed::unique;

macro_rules! released {
    ($folder:literal: $($file:literal),+) => {
        concat!($(include_str!(concat!("../../../peers/redis-0.1.0/", $folder, "/", $file, ".lua"))),+)
    };
}
const RECEIVE: &str = released!("native": "queue", "expiry", "receive");
const SETTLE: &str = released!("native": "queue", "settle");
const SEND: &str = released!("native": "queue", "send");
const CREATE: &str = released!("native": "create");
const LARAVEL: &str = released!("babelqueue": "start", "attempts", "laravel", "steps");

const TOKEN: &str = "0123456789abcdef";

/// A process of that release, on one queue.
struct Old {
    peer: Peer,
    keys: Vec<String>,
    /// What follows the token in a lease.
    group: &'static str,
}

impl Old {
    async fn native(server: &Scratch, name: &str) -> (Self, Cloud, Raw) {
        let cloud = server.builder().build().await.unwrap();
        let ends = "meta records blocks sizes due leases counts groups members holds bell";
        let keys = ends.split(' ').map(|end| format!("cloudbridge:queue:{{{name}}}:{end}"));
        let group = if name.ends_with(".fifo") { "1:A" } else { "" };
        let old = Self { peer: Peer::of(&cloud).await, keys: keys.collect(), group };
        old.run::<()>(CREATE, &[old.is_ordered()]).await;
        let raw = Raw::create(&cloud, name, Some(secs(3600))).await;
        (old, cloud, raw)
    }

    async fn laravel(cloud: &Cloud, name: &str) -> Self {
        let ends = [":cloudbridge", "", ":reserved", ":delayed", ":notify"];
        let keys = ends.map(|end| format!("queues:{name}{end}")).into();
        Self { peer: Peer::of(cloud).await, keys, group: "" }
    }

    async fn try_run<T: FromRedisValue>(&self, script: &str, words: &[&str]) -> RedisResult<T> {
        let mut command = cmd("EVAL");
        command.arg(script).arg(self.keys.len()).arg(&self.keys).arg(words);
        command.query_async(&mut self.peer.0.clone()).await
    }

    async fn run<T: FromRedisValue>(&self, script: &str, arguments: &[&str]) -> T {
        self.try_run(script, arguments).await.unwrap()
    }

    fn is_ordered(&self) -> &'static str {
        if self.group.is_empty() { "0" } else { "1" }
    }

    /// Sends in the group A, if the queue is ordered. Returns the first id.
    async fn send(&self, bodies: &[String], delay: &str) -> u64 {
        // A time of 0, a group of one byte, and no headers.
        let records =
            bodies.iter().map(|body| format!("\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0A{body}"));
        let mut words = vec![self.is_ordered().to_owned(), "0".into(), bodies.len().to_string()];
        words.extend(records);
        for number in 1..=bodies.len() {
            words.extend([&number.to_string(), delay, self.group, "0"].map(str::to_owned));
        }
        self.run::<Vec<u64>>(SEND, &Vec::from_iter(words.iter().map(String::as_str))).await[0]
    }

    /// Returns the leases.
    async fn take(&self, max: &str, lease: &str) -> Vec<String> {
        let (ids, ..): (String, Value, Value, Value, Value) =
            self.run(RECEIVE, &[max, "100000", max, lease, TOKEN]).await;
        (0..ids.len())
            .step_by(16)
            .map(|at| [&ids[at..at + 16], TOKEN, self.group].concat())
            .collect()
    }

    async fn meta(&self, field: &str) -> Option<String> {
        self.peer.ask(&["HGET", &self.keys[0], field]).await
    }
}

#[tokio::test]
async fn a_look_leaves_the_first_layout_and_a_change_migrates_it_whole() {
    let server = Scratch::start("").await;
    for name in ["q", "q.fifo"] {
        let (old, cloud, raw) = Old::native(&server, name).await;
        let mut sent = numbers(100);
        sent[50] = "large".repeat(4000);
        let first = old.send(&sent[..99], "0").await;
        old.send(&sent[99..], "0").await;
        old.send(&["later".into()], "3600000").await;
        let claim = old.keys[0].replace("meta", "sent:{a}%");
        old.peer.tell(&["SET", &claim, &first.to_string(), "EX", "300"]).await;
        let leases = old.take("3", "3600000").await;
        old.run::<Value>(SETTLE, &["r", &leases[1], "0"]).await;
        old.run::<Value>(SETTLE, &["a", &leases[0]]).await;

        let look = async || {
            let shown = all(&raw).await.into_iter();
            let shown = shown.map(|it| (it.id, it.message.body().clone(), it.deliveries.unwrap()));
            (Vec::from_iter(shown), counts(&cloud, name).await)
        };
        let before = look().await;
        assert_eq!(Vec::from_iter(before.0[..3].iter().map(|it| it.2)), [1, 1, 0]);
        assert_eq!((before.0.len(), before.1), (100, [98, 1, 1, 0]));
        assert_eq!(old.meta("version").await.unwrap(), "1");

        let mut repeat = Outgoing::new(fitted(name, "A0").remove(0));
        repeat.deduplication_id = Some("{a}%".into());
        assert_eq!(raw.send(repeat).await.unwrap(), first.to_string());
        assert_eq!(old.meta("version").await.unwrap(), "2");
        assert_eq!(look().await, before);
        let refusal = old.try_run::<Value>(SETTLE, &["a", &leases[2]]).await.unwrap_err();
        assert_eq!(refusal.code(), Some("NEWER"));

        // The lease of the old process still holds its message, and its group.
        sent.remove(2);
        let expected = if old.group.is_empty() { &sent[1..] } else { &[] };
        assert_eq!(bodies(&raw.take(1000).await), expected);
    }
}

#[tokio::test]
async fn a_migration_that_is_cut_off_is_finished_by_two_others_on_a_full_server() {
    let server = Scratch::start("").await;
    let (old, cloud, raw) = Old::native(&server, "q").await;
    let sent = numbers(30_000);
    for batch in sent.chunks(1000) {
        old.send(batch, "0").await;
    }
    server.set("maxmemory", "1").await;
    // Each poll lets it take one step at most.
    let mut taking = Box::pin(raw.take(1));
    while old.meta("migrated").await.is_none() {
        assert!((&mut taking).now_or_never().is_none());
    }
    drop(taking);
    assert_eq!(counts(&cloud, "q").await, [30_000, 0, 0, 0]);
    let shown = all(&raw).await;
    assert!(shown.iter().map(|it| it.message.text().unwrap()).eq(&sent));
    assert!(
        shown.iter().all(|it| it.deliveries == Some(0)) && old.meta("migrated").await.is_some()
    );

    let (one, other) = tokio::join!(raw.take(1000), raw.take(1000));
    let mut received = [one, other].concat();
    received.sort_by(|one, other| one.stored.id.cmp(&other.stored.id));
    while received.len() < sent.len() {
        received.extend(raw.take(1000).await);
    }
    assert_eq!(bodies(&received), sent);
    for batch in received.chunks(1000) {
        let acks = batch.iter().map(|one| Settlement::new(one.receipt.clone(), Action::Ack));
        raw.subscription.settle(acks.collect()).await.unwrap();
    }
    assert_eq!(server.peer.keys_with("{q}").await, ["bell", "meta"]);
}

#[tokio::test]
async fn an_old_lease_runs_out_and_a_move_migrates_the_other_queue() {
    let server = Scratch::start("").await;
    let (old, cloud, raw) = Old::native(&server, "q.fifo").await;
    let (other, ..) = Old::native(&server, "to").await;
    other.send(&numbers(2), "0").await;
    old.send(&numbers(2), "0").await;
    old.take("2", "1").await;
    until(async || counts(&cloud, "q.fifo").await[1] == 0).await;
    let again = raw.take_one().await;
    assert_eq!((again.stored.message.text().unwrap(), again.stored.deliveries), ("0", Some(2)));
    raw.settle(&again, move_to("to", "moved".into())).await.unwrap();
    assert_eq!(bodies(&Raw::create(&cloud, "to", None).await.take(9).await), ["0", "1", "moved"]);
}

/// As Laravel's own workers do, the release raises `attempts` and knows nothing of our counts.
#[tokio::test]
async fn our_crash_is_no_failure_although_the_first_release_recovers_and_retries_the_envelope() {
    let ((cloud, crash), name) = (crashing("laravel").await, unique());
    let (raw, old) = (Raw::create(&cloud, &name, None).await, Old::laravel(&cloud, &name).await);
    send(&cloud, &name, [ENVELOPE]).await;
    raw.take_one().await;
    crash();
    let (values, handles, _, _): (Vec<String>, Vec<String>, Value, Value) =
        old.run(LARAVEL, &["1100000", "receive", "1", "1000", "90", "10", TOKEN]).await;
    assert_eq!(values, [with_attempts(1)]);
    old.run::<Value>(LARAVEL, &["1100000", "settle", "retry", &handles[0], "0", &handles[0]]).await;
    let third = raw.take_one().await;
    assert_eq!(counts_of(&third.stored), [3, 1, 0]);

    raw.store(&third, EXTEND, (1, 1)).await;
    old.run::<()>(LARAVEL, &["", "purge"]).await;
    send(&cloud, &name, [with_attempts(3)]).await;
    assert_eq!(counts_of(&raw.take_one().await.stored), [4, 3, 0]);
}
