//! What each release has stored must open in this one. `tests/stored` has a folder for each release,
//! which that release wrote with [`fill`], and which is never changed afterwards.

#[cfg(any(feature = "engine", feature = "postgres"))]
pub(crate) mod damage;
#[cfg(feature = "engine")]
mod sqlite;
#[cfg(feature = "engine")]
mod wrapping;

use std::path::{Path, PathBuf};
use std::time::Duration;

use cloudbridge::driver::queue::{Attempts, QueueSpec, Receive, SubscribeOptions};
use cloudbridge::headers;
use cloudbridge::prelude::*;
use futures_util::TryStreamExt;

use crate::support::{Log, drain, grouped, options, peek, secs, send};

pub(crate) const DECADES: Duration = secs(25 * 365 * 24 * 60 * 60);

/// Where to write this release's file, if it has none yet and `STORE_RELEASE` asks for it.
pub(crate) fn wanted(file: &str) -> Option<PathBuf> {
    let folder = root().join(env!("CARGO_PKG_VERSION"));
    let is_wanted = std::env::var_os("STORE_RELEASE").is_some() && !folder.join(file).exists();
    is_wanted.then(|| {
        std::fs::create_dir_all(&folder).unwrap();
        folder.join(file)
    })
}

/// The file of each release.
pub(crate) fn released(file: &str) -> Vec<PathBuf> {
    let releases = std::fs::read_dir(root()).unwrap();
    let files = Vec::from_iter(releases.map(|release| release.unwrap().path().join(file)));
    assert!(!files.is_empty(), "no release has stored {file}");
    files
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stored")
}

fn odd() -> Message {
    Message::new(vec![0, 0xff, b'\n']).with_header("tenant", "größe").with_header("empty", "")
}

fn once_for_each_body() -> ListenerOptions {
    let body = |delivery: &Delivery| delivery.message().text().ok().map(str::to_owned);
    options().idempotency(Idempotency::new().scope("mail").key(body).retention(DECADES))
}

/// Leaves a message in each state, and a key of each kind.
pub(crate) async fn fill(cloud: &Cloud) {
    send(cloud, "orders", ["bad"]).await;
    drain(cloud, "orders", options().max_attempts(1), Log::new().failing(|_, _| true)).await;
    send(cloud, "orders", [odd(), "".into()]).await;
    send(cloud, "payments.fifo", grouped("A1 B1 A2 B2 A3")).await;
    cloud.queue("later").send_with("waits", SendOptions::new().delay(DECADES)).await.unwrap();

    send(cloud, "leased", ["abandoned"]).await;
    let driver = cloud.drivers().queues().await.unwrap();
    let queue = driver.open(&QueueSpec::new("leased")).await.unwrap();
    let crashed = queue.subscribe(&SubscribeOptions::new(Some(secs(1)))).await.unwrap();
    assert_eq!(crashed.receive(Receive::new(1, secs(10))).await.unwrap().len(), 1);

    cloud.kv().put("order/1", vec![0, 0xff]).await.unwrap();
    cloud.kv().put_with("order/2", "paid", PutOptions::new().ttl(DECADES)).await.unwrap();
    for _ in 0..3 {
        cloud.lock("report").acquire().await.unwrap().release().await.unwrap();
    }
    send(cloud, "mails", ["first"]).await;
    drain(cloud, "mails", once_for_each_body(), async |_: String| {}).await;
}

/// Reads what [`fill`] left in every way that must work without a migration.
pub(crate) async fn look(cloud: &Cloud) {
    for name in cloud.queue_names().await.unwrap() {
        let (queue, other) = (cloud.queue(&name), cloud.queue("other"));
        let held = queue.stats().await.unwrap().total();
        assert_eq!(peek(cloud, &name).await.len() as u64, held, "{name}");
        queue.move_to(&other).dry_run().await.unwrap();
    }
    let abandoned: Vec<_> = cloud.queue("leased").peek(9).try_collect().await.unwrap();
    assert_eq!(abandoned[0].deliveries, Some(1));
    assert_eq!(abandoned[0].attempts, Some(Attempts::default()));
    assert!(cloud.kv().entry("order/1").await.unwrap().is_some());
    assert_eq!(cloud.outbox().status().await.unwrap().pending, 1);
    cloud.diagnose().await;
}

/// Finds all that [`fill`] left, and goes on from there.
pub(crate) async fn check(cloud: &Cloud) {
    send(cloud, "orders", ["new"]).await;
    let orders = Log::<Message>::new();
    let seen = orders.clone();
    drain(cloud, "orders", options(), move |message: Message| seen.noted(message)).await;
    assert_eq!(orders.entries(), [odd(), "".into(), "new".into()]);
    let letter = peek(cloud, "orders.dlq").await.remove(0);
    let cause = letter.header(headers::ERROR_MESSAGE);
    assert_eq!((letter.text().unwrap(), cause), ("bad", Some("it broke")));

    send(cloud, "payments.fifo", grouped("A4")).await;
    let payments = Log::new();
    drain(cloud, "payments.fifo", options(), payments.taking(secs(0))).await;
    let mut by_group = payments.entries();
    by_group.sort_by_key(|body| body.as_bytes()[0]);
    assert_eq!(by_group.join(" "), "A1 A2 A3 A4 B1 B2");

    assert_eq!(cloud.queue("later").stats().await.unwrap().delayed, Some(1));
    assert_eq!(peek(cloud, "later").await, ["waits".into()]);

    let attempts = Log::<u32>::new();
    let seen = attempts.clone();
    drain(cloud, "leased", options(), move |it: Delivery| seen.noted(it.attempt())).await;
    assert_eq!(attempts.entries(), [1], "an abandoned delivery is no failure");

    check_keys(cloud).await;
}

async fn check_keys(cloud: &Cloud) {
    let kv = cloud.kv();
    let (binary, expiring) = (kv.entry("order/1").await, kv.entry("order/2").await);
    let (binary, expiring) = (binary.unwrap().unwrap(), expiring.unwrap().unwrap());
    assert_eq!((&*binary.value, binary.expires_at), ([0, 0xff].as_slice(), None));
    assert_eq!((&*expiring.value, expiring.expires_at.is_some()), (b"paid".as_slice(), true));
    let unchanged = PutOptions::new().if_version(binary.version.clone());
    assert_ne!(kv.put_with("order/1", "sent", unchanged).await.unwrap(), binary.version);

    let held = cloud.lock("report").try_acquire().await.unwrap().unwrap();
    assert_eq!(held.token(), 4);
    held.release().await.unwrap();

    send(cloud, "mails", ["first", "second"]).await;
    let mails = Log::new();
    drain(cloud, "mails", once_for_each_body(), mails.taking(secs(0))).await;
    assert_eq!(mails.line(), "second");
}
