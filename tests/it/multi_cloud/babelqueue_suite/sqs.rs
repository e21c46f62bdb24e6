use cloudbridge::ErrorKind;
use cloudbridge::aws::AwsProvider;
use cloudbridge::prelude::*;
use serde_json::{Value, json};

use super::{cases, expected_by_gate, fixture, numbered, outcomes, report, section, settling};
use crate::aws::ministack::{create, ministack, proxied};
use crate::support::{listen, secs, send};
use crate::testbed::{quick, soon};

#[tokio::test]
async fn sqs() {
    let ((builder, proxy), section) = (proxied().await, section("sqs"));
    let cloud = builder.build().await.unwrap();
    cloud.queue("projected").publish(fixture(0)).await.unwrap();
    let sent = &proxy.bodies_of("SendMessageBatch")[0]["Entries"][0];
    assert_eq!(sent["MessageAttributes"], section["attribute_projection"]["message_attributes"]);

    // SQS itself would give no such counts, and take no empty attribute.
    let (counted, gated) = (&section["attempts_reconciliation"], &section["schema_version_gate"]);
    let all = [cases(counted), cases(gated)].concat();
    let attempts = |case: &Value| case["body_attempts"].as_i64().unwrap_or(0);
    send(&cloud, "q", all.iter().enumerate().map(|(at, case)| numbered(at, attempts(case)))).await;
    let count = all.len();
    proxy.edit_received(move |message| {
        let at = message["MessageAttributes"]["case"]["StringValue"].as_str().unwrap();
        let case = &all[at.parse::<usize>().unwrap()];
        if let Some(value) = case.get("value") {
            let attribute = json!({ "DataType": "String", "StringValue": value });
            message["MessageAttributes"]["bq-schema-version"] = attribute;
        }
        message["Attributes"] = match case["approximate_receive_count"].as_str() {
            Some(count) => json!({ "ApproximateReceiveCount": count }),
            None => json!({}),
        };
    });
    // The suite expects a higher delivery count to win. Here a delivery is no attempt.
    let expected = cases(counted).iter().map(|case| case["body_attempts"].as_i64());
    let expected = expected.chain(cases(gated).iter().map(expected_by_gate));
    assert_eq!(outcomes(&cloud, "q", count).await, Vec::from_iter(expected));
    report("sqs", 1 + count, 25);
}

#[tokio::test(flavor = "multi_thread")]
async fn version_gate_sqs() {
    settling::run("version_gate_sqs", ministack, AwsProvider::new, "none").await;
}

#[tokio::test]
async fn delay() {
    let section = section("delay");
    let delay = |case: &Value| secs(case["delay_seconds"].as_u64().unwrap());
    for case in cases(&section) {
        let (builder, proxy) = proxied().await;
        let name = if case["queue_type"] == "fifo" { "q.fifo" } else { "q" };
        let later = Publication::from(fixture(0)).with_delay(delay(case));
        let sent = builder.build().await.unwrap().queue(name).publish(later).await;
        let outcome = match (sent, proxy.bodies_of("SendMessageBatch").as_slice()) {
            (Ok(_), [one]) => {
                json!({ "delay_seconds_attribute": one["Entries"][0]["DelaySeconds"] })
            }
            (Err(error), []) if error.kind() == ErrorKind::Unsupported => json!("reject"),
            other => panic!("{other:?}"),
        };
        assert_eq!(outcome, case["expect"], "{}", case["name"]);
    }

    let releases = cases(&section["release_visibility"]);
    for case in releases {
        let (builder, proxy) = proxied().await;
        let cloud = builder.build().await.unwrap();
        // A retry is a release only where it is left to a redrive policy.
        let (_, target) = create(&cloud, "theirs", &[]).await;
        let policy = json!({ "deadLetterTargetArn": target, "maxReceiveCount": 5 }).to_string();
        create(&cloud, "q", &[("RedrivePolicy", &policy)]).await;
        cloud.queue("q").publish(fixture(0)).await.unwrap();
        let (options, fails) = (quick().dead_letter("none"), async |_: Envelope| Err("no"));
        let running = listen(&cloud, "q", options.backoff(delay(case)), fails).await;
        let changes = || proxy.bodies_of("ChangeMessageVisibilityBatch");
        soon(async {
            while changes().is_empty() {
                proxy.calls.reaches(proxy.calls.len() + 1).await;
            }
        })
        .await;
        running.shutdown().await.unwrap();
        let sent = &changes()[0]["Entries"][0]["VisibilityTimeout"];
        assert_eq!(sent, &case["expect"]["visibility_timeout"], "{}", case["name"]);
    }
    report("delay", cases(&section).len() + releases.len(), 9);
}
