use cloudbridge::azure::AzureProvider;
use cloudbridge::driver::queue::Action;
use serde_json::{Value, json};

use super::{cases, expected_by_gate, fixture, numbered, outcomes, report, section, settling};
use crate::azure::peer;
use crate::azure::service_bus::{Consumer, MANAGE, connection_string, service_bus};
use crate::support::{peek, secs, send};
use crate::testbed::unique;

/// Each AMQP type in which a case's value is to be sent.
fn typed(case: &Value) -> Vec<Value> {
    let types: &[&str] = match &case["value"] {
        value if value.is_f64() || case["value_type"] == "float" => &["FLOAT", "DOUBLE"],
        Value::Number(_) => &["INT", "LONG"],
        _ if case["absent"] == true => return vec![json!({})],
        value => return vec![json!({ "bq-schema-version": value })],
    };
    let property = |kind| json!({ "bq-schema-version": { "TYPE": kind, "VALUE": case["value"] } });
    types.iter().map(property).collect()
}

#[tokio::test]
async fn asb() {
    let (section, namespace) = (section("asb"), connection_string(MANAGE));
    let (cloud, queue) = (service_bus().build().await.unwrap(), unique());
    cloud.queue(&queue).publish(fixture(0)).await.unwrap();
    let own = cloud.queue(&queue).encode(fixture(0)).await.unwrap();
    assert_eq!(peek(&cloud, &queue).await, [own]);
    let (read, wanted) =
        (&peer(&["receive", &namespace, &queue, "1"]).await[0], &section["property_projection"]);
    let fields = json!({
        "subject": read["subject"], "correlation_id": read["correlationId"],
        "message_id": read["id"], "content_type": read["contentType"],
    });
    assert_eq!(
        (&fields, &read["properties"]),
        (&wanted["message"], &wanted["application_properties"])
    );

    // AMQP counts from 0, so it cannot state a `DeliveryCount` below a first delivery's.
    let counted = cases(&section["attempts_reconciliation"]);
    for case in counted {
        let queue = unique();
        send(&cloud, &queue, [numbered(0, case["body_attempts"].as_i64().unwrap())]).await;
        let consumer = Consumer::of(&cloud, &queue).await;
        for _ in 1..case["delivery_count"].as_u64().unwrap() {
            let abandon = Action::Release { after: secs(0), counts: true };
            consumer.settle(&consumer.next().await, abandon).await.unwrap();
        }
        // The suite expects a higher delivery count to win. Here a delivery is no attempt.
        let expected = [case["body_attempts"].as_i64()];
        assert_eq!(outcomes(&cloud, &queue, 1).await, expected, "{}", case["name"]);
    }

    let gated = cases(&section["schema_version_gate"]);
    let variants = |case| typed(case).into_iter().map(move |it| (it, expected_by_gate(case)));
    let (properties, expected): (Vec<_>, Vec<_>) = gated.iter().flat_map(variants).unzip();
    let body = String::from_utf8(fixture(0).encode()).unwrap();
    peer(&["send_cases", &namespace, &queue, &body, &json!(properties).to_string()]).await;
    assert_eq!(outcomes(&cloud, &queue, expected.len()).await, expected);
    report("asb", 1 + counted.len() + gated.len(), 31);
}

#[tokio::test(flavor = "multi_thread")]
async fn version_gate_asb() {
    settling::run("version_gate_asb", service_bus, AzureProvider::new, "native").await;
}

#[tokio::test]
async fn a_copy_gets_past_duplicate_detection_and_keeps_its_headers() {
    let (cloud, queue) = (service_bus().build().await.unwrap(), unique() + ".fifo");
    for _ in 0..2 {
        cloud.queue(&queue).publish(fixture(0)).await.unwrap();
    }
    let sent = peek(&cloud, &queue).await;
    let (here, there) = (cloud.queue(&queue), cloud.queue(unique() + ".fifo"));
    assert_eq!(here.move_to(&there).run().await.unwrap().count, 1);
    assert_eq!(there.move_to(&here).run().await.unwrap().count, 1);
    assert_eq!(peek(&cloud, &queue).await, sent);
}
