//! The `rabbitmq` section of the BabelQueue conformance suite.

use std::io::Write;

use cloudbridge::rabbitmq::lapin::types::AMQPValue;
use serde_json::{Value, json};

use super::{Native, rabbitmq};
use crate::testbed::{self, unique};

fn read(file: &str) -> Vec<u8> {
    let suite = testbed::folder("babelqueue_suite").join("babelqueue-1.24.0/tests/conformance");
    std::fs::read(suite.join(file)).expect("run `testbed/run install babelqueue_suite`")
}

#[tokio::test]
async fn rabbitmq_property_projection() {
    let manifest: Value = serde_json::from_slice(&read("manifest.json")).unwrap();
    let (case, name) = (&manifest["rabbitmq"]["property_projection"], unique());
    let builder = rabbitmq().set(format!("cloud.queues.{name}.format"), "babelqueue");
    let queue = builder.build().await.unwrap().queue(&name);
    let body = read(case["envelope_file"].as_str().unwrap());
    queue.create().await.unwrap();
    queue.send(body.clone()).await.unwrap();

    let delivery = Native::new().await.get(&name).await;
    let it = &delivery.properties;
    let properties = json!({
        "type": it.kind(),
        "correlation_id": it.correlation_id(),
        "message_id": it.message_id(),
        "app_id": it.app_id(),
        "content_type": it.content_type(),
    });
    assert_eq!((&properties, &delivery.data), (&case["properties"], &body));
    assert_eq!(json!([it.content_encoding(), it.delivery_mode()]), json!(["utf-8", 2]));
    for (name, expected) in case["headers"].as_object().unwrap() {
        let found = match &it.headers().as_ref().unwrap().inner()[name.as_str()] {
            AMQPValue::LongInt(number) => json!(number),
            AMQPValue::LongString(text) => json!(text.to_string()),
            other => panic!("{name} is {other:?}"),
        };
        assert_eq!(&found, expected, "{name}");
    }
    // Not `eprintln!`, which the test harness would capture.
    writeln!(std::io::stderr(), "BabelQueue suite 1.8.0: rabbitmq: 1 cases passed").unwrap();
}
