//! Service Bus, against the stand-in in `testbed/service_bus`.

mod attempts;
mod azure_sdk;
mod entities;
mod entra;
mod faults;
mod rights;
mod sessions;
mod stand_in;
mod throttling;

use std::sync::Arc;

use cloudbridge::driver::queue::{
    Action, QueueSpec, Receive, Received, Settlement, SubscribeOptions, Subscription,
};
use cloudbridge::{Cloud, CloudBuilder};
use cloudbridge_conformance::Suite;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::azure;
use crate::support::{millis, secs};
use crate::testbed::{self, soon};

pub(crate) const MANAGE: &str =
    "SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=test-key";
/// The key that the guide prescribes for a listener.
const SEND_LISTEN: &str = "SharedAccessKeyName=send-listen;SharedAccessKey=send-listen-key";
const STRING: &str = "cloud.azure.connectionString";

fn port() -> u16 {
    testbed::port("service_bus")
}

pub(crate) fn connection_string(rule: &str) -> String {
    format!("Endpoint=sb://127.0.0.1:{};{rule};UseDevelopmentEmulator=true", port())
}

/// With no credentials yet. It creates queues on first use, with the shortest lock.
fn namespace() -> CloudBuilder {
    azure()
        .set("cloud.azure.serviceBus.adminEndpoint", format!("http://127.0.0.1:{}", port() + 1))
        .set("cloud.azure.serviceBus.queueDefaults.lockSeconds", 5)
        .set("cloud.messaging.missingQueue", "create")
}

pub(crate) fn service_bus() -> CloudBuilder {
    namespace().set(STRING, connection_string(MANAGE))
}

/// With a key that may not create anything.
fn with_rule(rule: &str) -> CloudBuilder {
    service_bus().set(STRING, connection_string(rule)).set("cloud.messaging.missingQueue", "fail")
}

/// A control call of the stand-in, such as `detach?entity=q`. Returns the entity's figures.
async fn control(call: &str) -> Value {
    let method = if call.starts_with("stats") { "GET" } else { "POST" };
    let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", port() + 1)).await.unwrap();
    let request = format!("{method} /$control/{call} HTTP/1.0\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

async fn figures(queue: &str) -> Value {
    control(&format!("stats?entity={queue}")).await
}

async fn until(condition: impl AsyncFn() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(millis(20)).await;
        }
    })
    .await;
}

/// The driver's consumer, with no engine in between.
pub(crate) struct Consumer(Arc<dyn Subscription>);

impl Consumer {
    pub(crate) async fn of(cloud: &Cloud, queue: &str) -> Self {
        let driver = cloud.drivers().queues().await.unwrap();
        let queue = driver.open(&QueueSpec::new(queue)).await.unwrap();
        Self(queue.subscribe(&SubscribeOptions::default()).await.unwrap())
    }

    pub(crate) async fn next(&self) -> Received {
        self.0.receive(Receive::new(1, secs(60))).await.unwrap().remove(0)
    }

    pub(crate) async fn settle(
        &self,
        received: &Received,
        action: Action,
    ) -> cloudbridge::Result<()> {
        let settlement = Settlement::new(received.receipt.clone(), action);
        self.0.settle(vec![settlement]).await?.remove(0).map(drop)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn service_bus_passes_the_conformance_suite() {
    // Table Storage has its own run.
    let builder = service_bus().set("cloud.storage.provider", "memory");
    let suite = Suite::new(builder).lease(secs(5)).patience(secs(60));
    let report = suite.run().await.unwrap();
    assert!(report.passed(), "{report}");
    let lacking = [
        "attempts/a_peek_shows_them",
        "attempts/a_release_that_waits_stores_them",
        "groups/a_waiting_head_holds_its_group",
        "leases/a_message_can_be_picked",
        "leases/a_release_can_wait",
        "promise/p03_a_message_that_has_died_alone_is_dead_lettered",
    ];
    assert_eq!(report.skipped().collect::<Vec<_>>(), lacking);
}
