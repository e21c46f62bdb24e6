mod acks;
mod attempts;
mod credentials;
mod delivery;
mod firestore;
mod google_clients;
mod outages;
mod quotas;
mod roles;
mod topics;

use std::sync::Arc;

use cloudbridge::{Cloud, CloudBuilder};
use cloudbridge_conformance::Suite;

use super::proxy::{Proxy, api};
use super::{gcp, local, project};
use crate::support::attempts::skipped_beside_attempts;
use crate::support::secs;
use crate::testbed;

fn pubsub_port() -> u16 {
    testbed::port("cloudbox")
}

fn firestore_port() -> u16 {
    pubsub_port() + 1
}

fn cloudbox() -> CloudBuilder {
    (gcp().set("cloud.gcp.emulatorHost", local(pubsub_port())))
        .set("cloud.gcp.firestore.emulatorHost", local(firestore_port()))
}

async fn proxied_with_ids_of(bytes: usize) -> (CloudBuilder, Arc<Proxy>) {
    let (proxy, port) = Proxy::to(pubsub_port(), bytes).await;
    (cloudbox().set("cloud.gcp.emulatorHost", local(port)), proxy)
}

async fn proxied() -> (CloudBuilder, Arc<Proxy>) {
    proxied_with_ids_of(200).await
}

/// Sets things up as another tool would.
struct Admin {
    proxy: Arc<Proxy>,
    project: String,
}

impl Admin {
    fn new(cloud: &Cloud, proxy: &Arc<Proxy>) -> Self {
        Self { proxy: proxy.clone(), project: project(cloud) }
    }

    fn name(&self, kind: &str, id: &str) -> String {
        format!("projects/{}/{kind}/{id}", self.project)
    }

    async fn topic(&self, id: &str) -> String {
        let topic = api::Topic { name: self.name("topics", id), ..Default::default() };
        self.proxy.ask::<api::Topic>("Publisher/CreateTopic", topic).await.name
    }

    async fn subscribe(&self, topic: &str, id: &str, settings: api::Subscription) {
        let (topic, name) = (self.topic(topic).await, self.name("subscriptions", id));
        let subscription = api::Subscription { name, topic, ..settings };
        self.proxy.ask::<api::Subscription>("Subscriber/CreateSubscription", subscription).await;
    }

    /// A dead-letter policy of five deliveries, to a new topic.
    async fn dead_lettering_to(&self, topic: &str) -> api::Subscription {
        let dead_letter_topic = self.topic(topic).await;
        let policy = api::DeadLetterPolicy { dead_letter_topic, max_delivery_attempts: 5 };
        api::Subscription { dead_letter_policy: Some(policy), ..Default::default() }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pubsub_and_firestore_pass_the_conformance_suite() {
    let (builder, proxy) = proxied().await;
    let report = Suite::new(builder).lease(secs(4)).patience(secs(60)).run().await.unwrap();
    assert!(report.passed(), "{report}");
    assert_eq!(proxy.breaches(), [""; 0]);
    let lacking = [
        "admin/peek_shows_without_delivering",
        "delivery/a_delay_is_kept",
        "delivery/a_repeated_id_is_dropped",
        "leases/a_message_can_be_picked",
        "leases/a_release_can_be_uncounted",
        "promise/p03_a_message_that_has_died_alone_is_dead_lettered",
        "promise/p03_deliveries_alone_make_no_killer",
    ];
    assert_eq!(skipped_beside_attempts(&report), lacking);
}
