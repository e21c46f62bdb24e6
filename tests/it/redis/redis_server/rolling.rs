//! A rolling deploy: the scripts of release 0.1.0, unchanged, on the same keys as ours.

use cloudbridge::Cloud;
use cloudbridge::driver::queue::Action;
use cloudbridge::redis::redis::{FromRedisValue, Value, cmd};

use super::attempts::with_attempts;
use super::builder;
use super::layouts::{ENVELOPE, crashing};
use super::native::fitted;
use crate::redis::{EXTEND, GIVE_BACK, Peer, RETRY, Raw, counts_of};
use crate::support::{secs, send};
use crate::testbed::unique;

macro_rules! released {
    ($folder:literal: $($file:literal),+) => {
        concat!($(include_str!(concat!("../../../peers/redis-0.1.0/", $folder, "/", $file, ".lua"))),+)
    };
}
const RECEIVE: &str = released!("native": "queue", "expiry", "receive");
const SETTLE: &str = released!("native": "queue", "settle");
const ADMIN: &str = released!("native": "queue", "admin");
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
    async fn native(name: &str) -> (Self, Cloud, Raw) {
        let space = unique();
        let cloud = builder().set("cloud.redis.namespace", &space).build().await.unwrap();
        let ends = "meta records blocks sizes due leases counts groups members holds bell";
        let keys = ends.split(' ').map(|end| format!("{space}:queue:{{{name}}}:{end}")).collect();
        let group = if name.ends_with(".fifo") { "1:A" } else { "" };
        let raw = Raw::create(&cloud, name, Some(secs(3600))).await;
        (Self { peer: Peer::of(&cloud).await, keys, group }, cloud, raw)
    }

    async fn laravel(cloud: &Cloud, name: &str) -> Self {
        let ends = [":cloudbridge", "", ":reserved", ":delayed", ":notify"];
        let keys = ends.map(|end| format!("queues:{name}{end}")).into();
        Self { peer: Peer::of(cloud).await, keys, group: "" }
    }

    async fn run<T: FromRedisValue>(&self, script: &str, arguments: &[&str]) -> T {
        let mut command = cmd("EVAL");
        command.arg(script).arg(self.keys.len()).arg(&self.keys).arg(arguments);
        command.query_async(&mut self.peer.0.clone()).await.unwrap()
    }

    /// Takes one message and settles it. Returns its earlier deliveries.
    async fn handle(&self, action: &str) -> u32 {
        let (id, _, counts, _, _): (String, Value, Vec<Option<u32>>, Value, Value) =
            self.run(RECEIVE, &["1", "1000", "1", "60000", TOKEN]).await;
        let lease = [&id, TOKEN, self.group].concat();
        let lost: Vec<u32> = self.run(SETTLE, &[action, &lease, "0"]).await;
        assert!(lost.is_empty());
        counts.first().copied().flatten().unwrap_or(0)
    }

    async fn has_counts(&self) -> bool {
        self.peer.ask(&["EXISTS", &self.keys[6]]).await
    }
}

#[tokio::test]
async fn the_first_release_and_this_one_take_turns_with_a_message() {
    for name in ["q", "q.fifo"] {
        let (old, cloud, raw) = Old::native(name).await;
        send(&cloud, name, fitted(name, "A1 A2")).await;
        raw.store(&raw.take_one().await, GIVE_BACK, (1, 2)).await;
        assert_eq!(old.handle("r").await, 0);
        let second = raw.take_one().await;
        assert_eq!(counts_of(&second.stored), [2, 1, 2]);
        raw.store(&second, RETRY, (2, 0)).await;

        let (_, _, deliveries, _): (Value, Value, Vec<u32>, Value) =
            old.run(ADMIN, &["peek", "0", "1000", "1000"]).await;
        assert_eq!(deliveries, [2, 0]);
        assert_eq!(old.handle("a").await, 2);

        // The attempts that it has left are not the next message's, and go with that one.
        let next = raw.take_one().await;
        assert_eq!((counts_of(&next.stored), old.has_counts().await), ([1, 0, 0], true));
        raw.settle(&next, Action::Ack).await.unwrap();
        assert!(!old.has_counts().await);
    }
}

#[tokio::test]
async fn a_purge_or_a_deletion_by_the_first_release_leaves_no_attempts() {
    for step in ["purge", "delete"] {
        let (old, cloud, raw) = Old::native("q").await;
        send(&cloud, "q", ["a"]).await;
        raw.store(&raw.take_one().await, RETRY, (1, 1)).await;
        old.run::<()>(ADMIN, &[step]).await;
        let pattern = old.keys[0].replace("meta", "*");
        let mut left: Vec<String> = old.peer.ask(&["KEYS", &pattern]).await;
        left.retain(|key| !key.ends_with("meta") && !key.ends_with("bell"));
        assert!(left.is_empty(), "{left:?}");
    }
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
