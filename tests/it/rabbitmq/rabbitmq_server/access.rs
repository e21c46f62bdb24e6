//! TLS, passwords and permissions.

use cloudbridge::rabbitmq::{RabbitMqProvider, lapin};
use cloudbridge::{Cloud, CloudBuilder, ErrorKind, SendOptions};
use serde_json::json;

use super::super::tamper::{QUEUE_DECLARE, tamper};
use super::{at, created, look, port, put, rabbitmq, url};
use crate::support::{Log, assert_says, grouped, listen, secs, send};
use crate::testbed::{self, finish, quick, unique};

const PASSWORD: &str = "p@ss/word";

async fn user(configure: &str, write: &str, read: &str) -> CloudBuilder {
    let name = unique();
    put(&format!("users/{name}"), json!({ "password": PASSWORD, "tags": "" })).await;
    let permissions = json!({ "configure": configure, "write": write, "read": read });
    put(&format!("permissions/%2F/{name}"), permissions).await;
    rabbitmq().set("cloud.rabbitmq.username", name).set("cloud.rabbitmq.password", PASSWORD)
}

/// Sends a message whose first attempt fails.
async fn round_trip(cloud: &Cloud, queue: &str) {
    let log = Log::new();
    send(cloud, queue, ["x"]).await;
    finish(&listen(cloud, queue, quick(), log.failing(|_, times| times == 1)).await).await;
    assert_eq!(log.line(), "x x");
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate_for_the_host() {
    let tls = |host| at(&format!("amqps://guest:guest@{host}:{}", port() + 1));
    let trusting =
        |host| tls(host).set("cloud.rabbitmq.caFile", testbed::authority("rabbitmq_server"));
    let (cloud, queue) = created(trusting("localhost"), "").await;
    round_trip(&cloud, queue.name()).await;

    for builder in [tls("localhost"), trusting("127.0.0.1")] {
        let error = builder.build().await.unwrap().queue(queue.name()).send("x").await.unwrap_err();
        assert_says(error, &["cannot connect to amqps://", "certificate"]);
    }
}

#[tokio::test]
async fn a_wrong_password_or_virtual_host_fails_at_start() {
    for url in [url(port()).replace(":guest", ":hunter2"), url(port()).replace("%2F", "nowhere")] {
        let cloud = at(&url).build().await.unwrap();
        let error = cloud.listeners().listen("q", quick(), async || {}).start().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error:#}");
        assert!(!format!("{error:#} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn the_permissions_of_the_guide_are_enough() {
    let own = r"^(cloudbridge\.v1\.delay\.\d\d\.)?t";
    let (cloud, queue) = created(user(own, &format!(r"{own}|^amq\.default$"), own).await, "").await;
    queue.send_with("later", SendOptions::new().delay(secs(1))).await.unwrap();
    queue.purge().await.unwrap();
    round_trip(&cloud, queue.name()).await;
    let listed = cloud.drivers().queues().await.unwrap().list().await;
    assert_says(listed.unwrap_err(), &["the tag `management`"]);
}

#[tokio::test]
async fn a_user_who_may_declare_nothing_works_without_delays() {
    let ((_, plain), (_, ordered)) =
        (created(rabbitmq(), "").await, created(rabbitmq(), ".fifo").await);
    let limited = || user("^$", r"^amq\.default$", "^t");
    let cloud = limited().await.build().await.unwrap();
    let delayed = cloud.queue(plain.name()).send_with("x", SendOptions::new().delay(secs(1))).await;
    assert_eq!(delayed.unwrap_err().kind(), ErrorKind::Unauthorized);
    send(&cloud, ordered.name(), grouped("A1")).await;

    let cloud = limited().await.set("cloud.rabbitmq.delays", false).build().await.unwrap();
    round_trip(&cloud, plain.name()).await;
}

/// RabbitMQ 4.2.6 checks a passive declaration as it does any other. The testbed's is older, so the
/// link makes each passive declaration an ordinary one.
#[tokio::test]
async fn the_least_permissions_are_enough_where_counting_needs_more() {
    let make_active = |method: &mut [u8]| {
        if method.starts_with(QUEUE_DECLARE) {
            method[7 + usize::from(method[6])] &= !1;
        }
        true
    };
    let strict = url(tamper(port(), make_active, |_| true).await);
    let limited = async |read| {
        let builder = user("^$", r"^amq\.default$", read).await.set("cloud.rabbitmq.url", &*strict);
        builder.set("cloud.rabbitmq.delays", false).build().await.unwrap()
    };
    let (sender, reader, (_, queue)) =
        (limited("^$").await, limited("^t").await, created(rabbitmq(), "").await);
    round_trip(&reader, queue.name()).await;
    send(&sender, queue.name(), ["a", "b"]).await;
    assert_eq!(look(&reader.queue(queue.name()), 9).await, ["a", "b"]);
    assert_eq!(reader.queue(queue.name()).stats().await.unwrap().ready, None);
    assert_eq!(queue.stats().await.unwrap().ready, Some(2));

    let missing = unique();
    assert_eq!(sender.queue(&missing).send("x").await.unwrap_err().kind(), ErrorKind::NotFound);
    let started = reader.listeners().listen(&missing, quick(), async || {}).start().await;
    assert_eq!(started.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_retry_that_cannot_be_copied_comes_again_after_its_wait() {
    let (owner, queue) = created(rabbitmq(), "").await;
    let (cloud, log) = (user("^$", "^$", "^t").await.build().await.unwrap(), Log::new());
    send(&owner, queue.name(), ["x"]).await;
    let options = quick().backoff(secs(1)).jitter(0.0);
    finish(&listen(&cloud, queue.name(), options, log.failing(|_, times| times == 1)).await).await;
    assert_eq!(log.line(), "x x");
    assert!(log.times()[1] > log.times()[0]);
}

#[tokio::test]
async fn the_application_can_make_the_connections() {
    let connect = || async { lapin::Connection::connect(&url(port()), Default::default()).await };
    let builder = at("").provider(RabbitMqProvider::new().connector(connect));
    let (cloud, queue) = created(builder, "").await;
    round_trip(&cloud, queue.name()).await;
    let listed = cloud.drivers().queues().await.unwrap().list().await;
    assert_says(listed.unwrap_err(), &["managementUrl"]);
}

#[tokio::test]
async fn a_user_who_cannot_see_that_a_queue_is_ordered_does_not_reorder_it() {
    let (name, log) = (unique(), Log::new());
    let owner = rabbitmq().set(format!("cloud.queues.{name}.ordered"), true).build().await.unwrap();
    owner.queue(&name).create().await.unwrap();
    send(&owner, &name, grouped("A1 A2 A3 A4")).await;

    let reader = user("^$", ".*", ".*").await.build().await.unwrap().queue(&name);
    let peeked = futures_util::TryStreamExt::try_next(&mut reader.peek(2)).await;
    assert_says(peeked.unwrap_err(), &["`ordered: true`"]);
    finish(&listen(&owner, &name, quick(), log.taking(secs(0))).await).await;
    assert_eq!(log.line(), "A1 A2 A3 A4");
}
