mod access;
mod attempts;
mod babelqueue_sdk;
mod babelqueue_suite;
mod crashes;
mod delays;
mod existing_queues;
mod flow;
mod limits;
mod looks;
mod outages;

use std::sync::{Arc, LazyLock};

use cloudbridge::driver::queue::{
    Purpose, QueueSpec, Receive, Received, SubscribeOptions, Subscription,
};
use cloudbridge::rabbitmq::RabbitMqConnection;
use cloudbridge::rabbitmq::lapin::message::Delivery;
use cloudbridge::rabbitmq::lapin::options::QueueDeclareOptions;
use cloudbridge::rabbitmq::lapin::types::{AMQPValue, FieldTable};
use cloudbridge::rabbitmq::lapin::{BasicProperties, Channel};
use cloudbridge::{Cloud, CloudBuilder, QueueClient};
use cloudbridge_conformance::Suite;
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::at;
use crate::support::{millis, secs};
use crate::testbed::{self, soon, unique};

pub(super) static QUORUM: LazyLock<AMQPValue> = LazyLock::new(|| text("quorum"));

fn port() -> u16 {
    testbed::port("rabbitmq_server")
}

pub(super) fn url(port: u16) -> String {
    format!("amqp://guest:guest@127.0.0.1:{port}/%2F")
}

fn rabbitmq() -> CloudBuilder {
    managed(port())
}

pub(super) fn managed(port: u16) -> CloudBuilder {
    at(&url(port)).set("cloud.rabbitmq.managementUrl", format!("http://127.0.0.1:{}", port + 4))
}

/// A new queue, whose name has this ending, and its dead-letter queue.
pub(super) async fn created(builder: CloudBuilder, ending: &str) -> (Cloud, QueueClient) {
    let cloud = builder.build().await.unwrap();
    let queue = cloud.queue(unique() + ending);
    queue.create().await.unwrap();
    (cloud, queue)
}

async fn put(path: &str, body: Value) {
    put_at(port(), path, body).await;
}

async fn limit_deliveries(queue: &str, limit: u32) {
    let policy =
        json!({ "pattern": format!("^{queue}$"), "definition": { "delivery-limit": limit } });
    put(&format!("policies/%2F/{queue}"), policy).await;
}

/// Makes something through the management API.
pub(super) async fn put_at(port: u16, path: &str, body: Value) {
    let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", port + 4)).await.unwrap();
    let (body, guest) = (body.to_string(), "authorization: Basic Z3Vlc3Q6Z3Vlc3Q=");
    let length = body.len();
    let request =
        format!("PUT /api/{path} HTTP/1.0\r\n{guest}\r\ncontent-length: {length}\r\n\r\n");
    socket.write_all((request + &body).as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.contains(" 201 "), "{reply}");
}

pub(super) async fn until<F: Future<Output = bool>>(holds: impl Fn() -> F) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(millis(20)).await;
        }
    })
    .await;
}

pub(super) async fn subscribe(cloud: &Cloud, queue: &str) -> Arc<dyn Subscription> {
    subscribe_to(cloud, queue, Purpose::Listen).await.unwrap()
}

pub(super) async fn subscribe_to(
    cloud: &Cloud,
    queue: &str,
    purpose: Purpose,
) -> cloudbridge::Result<Arc<dyn Subscription>> {
    let queue = cloud.drivers().queues().await?.open(&QueueSpec::new(queue)).await?;
    queue.subscribe(&SubscribeOptions::default().with_purpose(purpose)).await
}

/// The bodies that a peek shows.
pub(super) async fn look(queue: &QueueClient, max: usize) -> Vec<String> {
    let bodies = queue.peek(max).map_ok(|stored| stored.message.text().unwrap().to_owned());
    bodies.try_collect().await.unwrap()
}

pub(super) async fn take_one(from: &dyn Subscription) -> Received {
    from.receive(Receive::new(1, secs(30))).await.unwrap().pop().expect("no message came")
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn table(entries: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert((*name).into(), value.clone());
    }
    table
}

/// Another AMQP client.
pub(super) struct Native(Channel);

impl Native {
    async fn new() -> Self {
        Self::of(&rabbitmq().build().await.unwrap()).await
    }

    pub(super) async fn of(cloud: &Cloud) -> Self {
        let connection = cloud.connection::<RabbitMqConnection>(None).unwrap();
        Self(connection.amqp().await.unwrap().create_channel().await.unwrap())
    }

    pub(super) async fn declare(&self, queue: &str, arguments: &[(&str, AMQPValue)]) {
        let durable = QueueDeclareOptions::durable();
        self.0.queue_declare(queue.into(), durable, table(arguments)).await.unwrap();
    }

    pub(super) async fn publish(&self, queue: &str, body: &str, with: BasicProperties) {
        let options = Default::default();
        self.0
            .basic_publish("".into(), queue.into(), options, body.as_bytes(), with)
            .await
            .unwrap();
    }

    async fn get(&self, queue: &str) -> Delivery {
        soon(async {
            loop {
                if let Some(got) = self.0.basic_get(queue.into(), Default::default()).await.unwrap()
                {
                    return got.delivery;
                }
                tokio::time::sleep(millis(20)).await;
            }
        })
        .await
    }

    /// The messages that no consumer has.
    async fn ready(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions::default().passive();
        self.0.queue_declare(queue.into(), passive, table(&[])).await.unwrap().message_count()
    }
}

pub(super) async fn conforms(builder: CloudBuilder) {
    let report = Suite::new(builder).lease(secs(1)).run().await.unwrap();
    assert!(report.passed(), "{report}");
    let skipped: Vec<_> = report.skipped().filter(|case| !case.starts_with("kv/")).collect();
    let lacking = [
        "admin/peek_shows_without_delivering",
        "attempts/a_peek_shows_them",
        "delivery/a_repeated_id_is_dropped",
        "groups/a_waiting_head_holds_its_group",
        "groups/an_expired_head_comes_first_again",
        "leases/a_lease_hides_until_its_deadline",
        "leases/a_message_can_be_picked",
        "leases/an_extension_moves_the_deadline",
    ];
    assert_eq!(skipped, lacking);
}

#[tokio::test(flavor = "multi_thread")]
async fn classic_queues_conform() {
    conforms(rabbitmq().set("cloud.rabbitmq.queueType", "CLASSIC")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn quorum_queues_conform() {
    conforms(rabbitmq()).await;
}
