mod credentials;
mod faults;
mod nosql;
mod oci_sdk;
mod principals;
mod queues;

use cloudbridge::{Cloud, CloudBuilder};
use cloudbridge_conformance::Suite;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::attempts::skipped_beside_attempts;
use crate::support::secs;
use crate::testbed;

const SERVER: &str = "oci_stand_in";

/// A file that the stand-in has written.
fn file(name: &str) -> String {
    testbed::folder(SERVER).join("oci").join(name).display().to_string()
}

/// A compartment that no other test uses.
struct Compartment {
    id: String,
}

impl Compartment {
    fn new() -> Self {
        Self { id: format!("ocid1.compartment.oc1..{}", testbed::unique()) }
    }

    fn builder(&self) -> CloudBuilder {
        self.builder_at(&testbed::endpoint(SERVER))
    }

    /// Every service is at `endpoint`, and what is missing is created.
    fn builder_at(&self, endpoint: &str) -> CloudBuilder {
        Cloud::builder()
            .set("cloud.oci.configFilePath", file("config"))
            .set("cloud.oci.compartmentId", &self.id)
            .set("cloud.oci.adminEndpoint", endpoint)
            .set("cloud.oci.nosql.endpoint", endpoint)
            .set("cloud.oci.objectStorage.endpoint", endpoint)
            .set("cloud.oci.vault.endpoint", endpoint)
            .set("cloud.oci.vault.adminEndpoint", endpoint)
            .set("cloud.oci.federationEndpoint", endpoint)
            .set("cloud.oci.metadataEndpoint", format!("{endpoint}/opc/v2"))
            .set("cloud.oci.nosql.createTable", true)
            .set("cloud.messaging.missingQueue", "create")
            .set("cloud.messaging.receiveWaitSeconds", 1)
    }

    async fn cloud(&self) -> Cloud {
        self.builder().build().await.unwrap()
    }

    /// Sets fields of `Compartment` in testbed/oci/work.py.
    async fn adjust(&self, settings: Value) {
        hook(&format!("compartments/{}", self.id), settings).await;
    }
}

/// Calls one of the stand-in's own paths, which need no signature.
async fn hook(path: &str, body: Value) -> Value {
    let mut stream = TcpStream::connect(("127.0.0.1", testbed::port(SERVER))).await.unwrap();
    let (body, mut reply) = (body.to_string(), String::new());
    let headers = format!("content-type: application/json\r\ncontent-length: {}", body.len());
    let request = format!("POST /testbed/{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn queue_and_nosql_pass_the_conformance_suite() {
    let compartment = Compartment::new();
    compartment.adjust(json!({ "queue_limit": 100 })).await;
    let suite = Suite::new(compartment.builder()).lease(secs(4)).patience(secs(60));
    let report = suite.run().await.unwrap();
    assert!(report.passed(), "{report}");
    let lacking = [
        "admin/peek_shows_without_delivering",
        "delivery/a_delay_is_kept",
        "delivery/a_long_poll_ends_when_told",
        "delivery/a_repeated_id_is_dropped",
        "groups/a_leased_group_waits_and_others_do_not",
        "groups/a_released_message_keeps_its_place",
        "groups/a_second_consumer_starts_at_the_oldest_that_is_left",
        "groups/a_waiting_head_holds_its_group",
        "groups/an_expired_head_comes_first_again",
        "groups/each_group_arrives_in_order",
        "leases/a_message_can_be_picked",
        "leases/a_release_can_be_uncounted",
        "promise/p01_copies_keep_their_group_and_are_not_dropped",
        "promise/p03_a_message_that_has_died_alone_is_dead_lettered",
        "promise/p03_looks_and_lost_leases_spend_no_attempt_in_a_group",
        "promise/p03_pauses_and_restarts_spend_no_attempt_in_a_group",
        "promise/p05_a_group_goes_on_after_a_dead_letter",
        "promise/p05_a_held_group_waits_and_others_do_not",
        "promise/p05_order_holds_through_a_partly_failed_batch",
        "promise/p05_order_holds_through_retries_rivals_and_a_shutdown",
    ];
    assert_eq!(skipped_beside_attempts(&report), lacking);
}
