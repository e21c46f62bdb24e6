//! Queues that another tool has made.

use cloudbridge::prelude::*;
use cloudbridge::{CloudBuilder, ErrorKind};
use serde_json::{Value, json};

use super::sdk;
use crate::oci::oci_stand_in::{Compartment, file};
use crate::support::{Log, assert_says, listen, millis, numbers, peek, secs, send};
use crate::testbed::{finish, quick, soon};

/// Each queue's OCID and messages endpoint.
async fn create<const N: usize>(within: &Compartment, queues: [Value; N]) -> [[String; 2]; N] {
    let made = sdk("create", json!({ "compartment": within.id, "queues": queues[..] })).await;
    let text = |at: usize, field| made[at][field].as_str().unwrap().to_owned();
    std::array::from_fn(|at| [text(at, "id"), text(at, "messages_endpoint")])
}

/// No compartment, and no endpoint but the one for messages.
fn bare(endpoint: &str, profile: &str) -> CloudBuilder {
    Cloud::builder()
        .set("cloud.oci.endpoint", endpoint)
        .set("cloud.oci.configFilePath", file("config"))
        .set("cloud.oci.profile", profile)
        .set("cloud.oci.pollingTimeoutSeconds", 1)
}

#[tokio::test]
async fn an_ocid_and_an_endpoint_are_enough_with_the_least_rights() {
    let compartment = Compartment::new();
    let in_cell = |name| json!({ "name": name, "freeform_tags": { "cell": "1" } });
    let [[id, endpoint], [near, _], [far, far_endpoint]] =
        create(&compartment, [in_cell("q"), in_cell("near"), json!({ "name": "far" })]).await;
    let cloud = async |profile| bare(&endpoint, profile).build().await.unwrap();

    let (producer, consumer) = (cloud("PRODUCER").await, cloud("CONSUMER").await);
    send(&producer, &id, ["plain"]).await;
    assert_eq!(consumer.queue(&id).send("x").await.unwrap_err().kind(), ErrorKind::Unauthorized);
    let (log, always) = (Log::new(), quick().acknowledgement_mode(AckMode::Always));
    let running = listen(&consumer, &id, always, log.taking(secs(0))).await;
    assert_eq!(soon(log.reaches(1)).await, ["plain"]);
    running.shutdown().await.unwrap();

    let worker = bare(&endpoint, "WORKER").set("cloud.queues.far.destination", &far);
    let worker = worker.set("cloud.queues.far.oci.endpoint", far_endpoint).build().await.unwrap();
    for (options, kind, says) in [
        (quick(), ErrorKind::Config, "set `deadLetter`"),
        (quick().dead_letter(&far), ErrorKind::NotFound, "cloud.queues.<name>.oci.endpoint"),
    ] {
        let error = worker.listeners().listen(&id, options, async || {}).start().await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_says(error, &[says]);
    }
    let owner = compartment.cloud().await;
    for (dead_letter, name) in [(near.as_str(), "near"), ("far", "far")] {
        send(&producer, &id, ["doomed"]).await;
        let options = quick().dead_letter(dead_letter);
        let running = listen(&worker, &id, options, async || Err(permanent("no"))).await;
        while soon(owner.queue(&id).stats()).await.unwrap().total() > 0 {
            tokio::time::sleep(millis(20)).await;
        }
        running.shutdown().await.unwrap();
        assert_eq!(peek(&owner, name).await[0].text().unwrap(), "doomed");
    }

    let denied = compartment.builder().set("cloud.oci.profile", "PRODUCER");
    let denied = denied.set("cloud.oci.endpoint", &endpoint).build().await.unwrap();
    send(&denied, &id, ["after a denied read of the settings"]).await;
    assert_says(denied.queue("q").send("x").await.unwrap_err(), &["`read queues`"]);
}

#[tokio::test]
async fn java_cloudbridges_keys_set_the_batch_the_lease_and_the_wait() {
    let [[id, endpoint]] = create(&Compartment::new(), [json!({ "name": "q" })]).await;
    let folder = tempfile::tempdir().unwrap();
    let yaml = format!(
        "cloud:\n  provider: OCI\n  messaging: {{ receive-wait-seconds: 30 }}\n  oci:\n    \
         endpoint: {endpoint}\n    region: us-ashburn-1\n    config-file-path: {}\n    \
         profile: PKCS1\n    channel-consumption-limit: 3\n    visibility-in-seconds: 45\n    \
         polling-timeout-seconds: 1\n",
        file("config")
    );
    let path = folder.path().join("application.yml");
    std::fs::write(&path, yaml).unwrap();
    let cloud = Cloud::builder().config_file(&path).build().await.unwrap();
    let limits = cloud.queue(&id).capabilities().await.unwrap().limits;
    assert_eq!((limits.max_receive_batch, limits.default_lease), (3, secs(45)));
    assert_eq!(limits.default_receive_wait, Some(secs(1)));

    let (log, always) = (Log::new(), quick().acknowledgement_mode(AckMode::Always));
    let running = listen(&cloud, &id, always, log.taking(secs(0))).await;
    send(&cloud, &id, numbers(7)).await;
    soon(log.reaches(7)).await;
    running.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_display_name_that_several_queues_have_is_refused() {
    let compartment = Compartment::new();
    let twins = create(&compartment, [(); 4].map(|()| json!({ "name": "q" }))).await;
    let error = compartment.cloud().await.queue("q").send("x").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert_says(error, &twins.each_ref().map(|[id, _]| id.as_str()));
}

#[tokio::test]
async fn a_queues_own_delivery_limit_and_retention_are_respected() {
    let compartment = Compartment::new();
    let settings =
        json!({ "name": "q", "dead_letter_queue_delivery_count": 4, "retention_in_seconds": 600 });
    create(&compartment, [settings]).await;
    let builder = compartment.builder().set("cloud.queues.q.deadLetter", "none");
    let (cloud, log) = (builder.build().await.unwrap(), Log::new());
    let late = cloud.queue("q").send_with("x", SendOptions::new().delay(secs(600))).await;
    assert_says(late.unwrap_err(), &["drops messages after 10m"]);

    send(&cloud, "q", ["doomed"]).await;
    finish(&listen(&cloud, "q", quick(), log.failing(|_, _| true)).await).await;
    assert_eq!((log.len(), cloud.queue("q").stats().await.unwrap().dead), (4, Some(1)));
}

#[tokio::test]
async fn a_redrive_does_not_reach_other_consumer_groups_unasked() {
    let compartment = Compartment::new();
    let made = sdk("fan_out", json!({ "compartment": compartment.id, "name": "q" })).await;
    let audit = json!({ "queue_id": made[0]["id"], "consumer_group_id": made[1] });
    let cloud = compartment.cloud().await;
    send(&cloud, "q", ["x"]).await;
    finish(&listen(&cloud, "q", quick(), async || Err(permanent("no"))).await).await;

    assert_says(cloud.queue("q").redrive().await.unwrap_err(), &["other subscriber"]);
    assert_eq!(sdk("take", audit).await.as_array().unwrap().len(), 1);
    let redrive = cloud.queue("q").redrive_via_topic().await.unwrap();
    assert_eq!(redrive.run().await.unwrap().count, 1);
    let log = Log::new();
    finish(&listen(&cloud, "q", quick(), log.taking(secs(0))).await).await;
    assert_eq!(log.line(), "x");
}

#[tokio::test]
async fn messages_with_headers_are_not_capped_by_one_channels_share() {
    let (compartment, log) = (Compartment::new(), Log::new());
    compartment.adjust(json!({ "queue_kilobytes": 1000 })).await;
    create(&compartment, [json!({ "name": "q", "channel_consumption_limit": 10 })]).await;
    let cloud = compartment.cloud().await;
    // Twice what one channel holds.
    let message = Message::from("x".repeat(2000)).with_header("tenant", "a");
    for _ in 0..100 {
        send(&cloud, "q", [message.clone()]).await;
    }
    assert_eq!(peek(&cloud, "q").await, vec![message; 100]);
    finish(&listen(&cloud, "q", quick().concurrency(10), log.taking(secs(0))).await).await;
    assert_eq!(log.len(), 100);
}

#[tokio::test]
async fn a_dead_letter_whose_channel_is_full_is_kept_all_the_same() {
    let compartment = Compartment::new();
    compartment.adjust(json!({ "queue_kilobytes": 100 })).await;
    create(&compartment, [json!({ "name": "q.dlq", "channel_consumption_limit": 50 })]).await;
    let (cloud, types) = (compartment.cloud().await, "x-cloudbridge-v1-oci-types");
    let message = Message::from("x".repeat(30_000)).with_header(types, r#"{"channel":"acme"}"#);
    send(&cloud, "q", [message.clone(), message.clone()]).await;
    finish(&listen(&cloud, "q", quick(), async || Err(permanent("no"))).await).await;
    assert_eq!(cloud.queue("q").redrive().await.unwrap().run().await.unwrap().count, 2);
    assert_eq!(peek(&cloud, "q").await, [message.clone(), message]);
}
