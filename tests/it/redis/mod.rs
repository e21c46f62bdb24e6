//! Redis and Valkey, over the wire.

mod config;
mod crashes;
mod redis_cluster;
mod redis_sentinel;
mod redis_server;
mod valkey;

use std::sync::Arc;
use std::time::Duration;

use cloudbridge::driver::queue::{
    Action, Attempts, Outgoing, Queue, QueueSpec, Receive, Received, Settlement, Stored,
    SubscribeOptions, Subscription,
};
use cloudbridge::redis::redis::aio::MultiplexedConnection;
use cloudbridge::redis::redis::{self, FromRedisValue};
use cloudbridge::redis::{RedisClient, RedisConnection};
use cloudbridge::{Cloud, CloudBuilder, ErrorKind};
use cloudbridge_conformance::Suite;
use futures_util::StreamExt;

use crate::support::{millis, secs};
use crate::testbed::{self, soon, unique};

/// With a namespace of its own.
fn at(url: &str) -> CloudBuilder {
    Cloud::builder().set("cloud.redis.url", url).set("cloud.redis.namespace", unique())
}

fn url_of(server: &str) -> String {
    format!("redis://127.0.0.1:{}", testbed::port(server))
}

/// The suite must pass, and skip exactly the cases whose names hold one of `lacks`.
async fn conforms(cloud: CloudBuilder, lacks: &[&str]) {
    let report = Suite::new(cloud).run().await.unwrap();
    assert!(report.passed(), "{report}");
    let names = report.cases().map(|(name, _)| name);
    let expected: Vec<_> = names.filter(|name| lacks.iter().any(|it| name.contains(it))).collect();
    assert_eq!(report.skipped().collect::<Vec<_>>(), expected, "{report}");
}

async fn until(is_so: impl AsyncFn() -> bool) {
    soon(async {
        while !is_so().await {
            tokio::time::sleep(millis(10)).await;
        }
    })
    .await;
}

/// Makes a user on each of the servers with the guide's own words, and works as that user.
async fn works_with_the_guides_acl(cloud: CloudBuilder, servers: &[Peer]) {
    let (user, guide) = (unique(), include_str!("../../../docs/providers/redis.md"));
    let rule = guide.lines().find(|line| line.starts_with("ACL SETUSER orders")).unwrap();
    for server in servers {
        server.tell(&rule.replace("orders", &user).split(' ').collect::<Vec<_>>()).await;
    }
    let login = cloud.set("cloud.redis.username", &user).set("cloud.redis.password", "PASSWORD");
    let cloud = login.set("cloud.redis.namespace", "cloudbridge").build().await.unwrap();
    let (name, kv) = (unique() + ".fifo", cloud.kv());
    let raw = Raw::create(&cloud, &name, None).await;
    assert!(raw.subscription.receive(Receive::new(1, millis(50))).await.unwrap().is_empty());
    cloud.queue(&name).send("a").await.unwrap();
    assert_eq!(crate::support::peek(&cloud, &name).await.len(), 1);
    assert!(cloud.queue_names().await.unwrap().contains(&name));
    raw.settle(&raw.take(1).await[0], Action::Ack).await.unwrap();
    kv.put(&name, "1").await.unwrap();
    assert_eq!(kv.list(&name).next().await.unwrap().unwrap().value, "1");
    kv.delete(&name).await.unwrap();

    for server in servers {
        server.tell(&["ACL", "SETUSER", &user, "-time"]).await;
    }
    let error = cloud.queue(&name).send("b").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error:#}");
}

/// The server as another program sees it.
struct Peer(MultiplexedConnection);

impl Peer {
    async fn of(cloud: &Cloud) -> Self {
        let client = cloud.connection::<RedisConnection>(None).unwrap().client().await.unwrap();
        let RedisClient::Server(client) = client else { panic!("it is a cluster") };
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        Self(client.get_multiplexed_async_connection_with_config(&config).await.unwrap())
    }

    async fn at(port: u16, password: &str) -> Self {
        Self::of(&at(&format!("redis://:{password}@127.0.0.1:{port}")).build().await.unwrap()).await
    }

    async fn info_has(&self, text: &str) -> bool {
        self.ask::<String>(&["INFO"]).await.contains(text)
    }

    async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut self.0.clone()).await.unwrap()
    }

    async fn tell(&self, words: &[&str]) {
        self.ask::<()>(words).await;
    }

    /// What follows the last colon of each key that holds `text`, sorted.
    async fn keys_with(&self, text: &str) -> Vec<String> {
        let keys: Vec<String> = self.ask(&["KEYS", &format!("*{text}*")]).await;
        let mut ends: Vec<_> =
            keys.iter().map(|key| key.rsplit(':').next().unwrap().into()).collect();
        ends.sort_unstable();
        ends
    }
}

/// A driver's queue, with no engine in between.
struct Raw {
    queue: Arc<dyn Queue>,
    subscription: Arc<dyn Subscription>,
}

impl Raw {
    async fn create(cloud: &Cloud, name: &str, lease: Option<Duration>) -> Self {
        let spec = QueueSpec::new(name).ordered(name.ends_with(".fifo"));
        let driver = cloud.drivers().queues().await.unwrap();
        driver.create(&spec).await.unwrap();
        let queue = driver.open(&spec).await.unwrap();
        Self { subscription: queue.subscribe(&SubscribeOptions::new(lease)).await.unwrap(), queue }
    }

    async fn send(&self, one: Outgoing) -> cloudbridge::Result<String> {
        self.queue.send(vec![one]).await?.remove(0)
    }

    async fn take(&self, max: usize) -> Vec<Received> {
        self.subscription.receive(Receive::new(max, Duration::ZERO)).await.unwrap()
    }

    async fn settle(&self, one: &Received, action: Action) -> Result<(), ErrorKind> {
        let entry = Settlement::new(one.receipt.clone(), action);
        let result = self.subscription.settle(vec![entry]).await.unwrap().remove(0);
        result.map(drop).map_err(|error| error.kind())
    }

    /// Settles with these failures and solo runs.
    async fn store(&self, one: &Received, action: Action, (failures, solo_runs): (u32, u32)) {
        let entry = Settlement::new(one.receipt.clone(), action);
        let entry = entry.with_attempts(Attempts::new(failures, solo_runs));
        self.subscription.settle(vec![entry]).await.unwrap().remove(0).unwrap();
    }

    async fn take_one(&self) -> Received {
        soon(self.subscription.receive(Receive::new(1, secs(3600)))).await.unwrap().remove(0)
    }

    async fn peek_counts(&self) -> Vec<[u32; 3]> {
        self.queue.peek(None).await.unwrap().items.iter().map(counts_of).collect()
    }
}

const RETRY: Action = Action::Release { after: Duration::ZERO, counts: true };
const GIVE_BACK: Action = Action::Release { after: Duration::ZERO, counts: false };
const EXTEND: Action = Action::Extend { by: secs(60) };

/// Deliveries, failures and solo runs.
fn counts_of(stored: &Stored) -> [u32; 3] {
    let attempts = stored.attempts.unwrap();
    [stored.deliveries.unwrap(), attempts.failures, attempts.solo_runs]
}

fn bodies(received: &[Received]) -> Vec<&str> {
    received.iter().map(|one| one.stored.message.text().unwrap()).collect()
}
