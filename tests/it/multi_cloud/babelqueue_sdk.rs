//! The official Python SDK at the other end of an SQS queue.

use cloudbridge::babel::envelope::{DeadLetter, Schema, Schemas};
use cloudbridge::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::aws::ministack::ministack;
use crate::support::{Log, listen, peek};
use crate::testbed::{self, finish, quick, unique};

const SCHEMA: &str = r#"{"type":"object","properties":{"to":{"x-gdpr-sensitive":true}}}"#;
const KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

#[derive(BabelMessage, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[babel(urn = "urn:test:shipped")]
struct Shipped {
    parcel: u64,
    to: Value,
}

fn shipped() -> Shipped {
    Shipped { parcel: (1 << 53) + 1, to: json!({ "name": "Zoë Ångström", "floor": 3 }) }
}

async fn python(queue: &str, arguments: &[&str]) -> Value {
    let endpoint = testbed::endpoint("ministack");
    let arguments = [&[&endpoint, queue, SCHEMA, KEY], arguments].concat();
    serde_json::from_str(&testbed::python("babelqueue_sdk", "babelqueue_peer.py", &arguments).await)
        .unwrap()
}

/// A standard queue and a FIFO one.
async fn queues() -> (Cloud, [QueueClient; 2]) {
    let schemas = Schemas::new().with(Shipped::URN, Schema::parse(SCHEMA).unwrap());
    let builder = ministack().set("cloud.aws.queuePrefix", "").schemas(schemas);
    let cloud = builder.set("cloud.babelqueue.keys", KEY).build().await.unwrap();
    let queues = ["", ".fifo"].map(|ending| cloud.queue(unique() + ending));
    for queue in &queues {
        queue.create().await.unwrap();
    }
    (cloud, queues)
}

/// The data, trace and `attempts` of each run of a handler that fails if it is told to.
async fn handle(cloud: &Cloud, queue: &str, fails: bool) -> Vec<(Shipped, String, i64)> {
    let log = Log::new();
    let seen = log.clone();
    let handler = move |Data(data): Data<Shipped>, it: Envelope| {
        seen.push((data, it.trace_id().unwrap().to_owned(), it.attempts().unwrap()));
        std::future::ready(if fails { Err("no van") } else { Ok(()) })
    };
    finish(&listen(cloud, queue, quick().max_attempts(1), handler).await).await;
    log.entries()
}

#[tokio::test]
async fn it_decrypts_what_we_publish_and_we_redrive_its_dead_letter() {
    let (cloud, queues) = queues().await;
    for queue in queues {
        let name = queue.name();
        let id = queue.publish(Publication::from(&shipped()).with_trace_id("t")).await.unwrap();
        let seen = python(name, &["consume", Shipped::URN, "no van"]).await[0].take();
        let read = [&seen["data"], &seen["meta"]["id"], &seen["meta"]["lang"]];
        assert_eq!(read, [&json!(shipped()), &json!(id), &json!("rust")]);

        let letter = peek(&cloud, queue.dead_letters().await.unwrap().name()).await.remove(0);
        let cause = DeadLetter::of(letter.body()).unwrap();
        assert_eq!((cause.error(), cause.lang()), (Some("no van"), Some("python")));
        assert!(!letter.text().unwrap().contains("floor"));
        assert_eq!(queue.redrive().await.unwrap().run().await.unwrap().count, 1);
        assert_eq!(handle(&cloud, name, false).await, [(shipped(), "t".to_owned(), 0)]);
    }
}

#[tokio::test]
async fn we_decrypt_what_it_publishes_and_it_redrives_our_dead_letter() {
    let (cloud, queues) = queues().await;
    for queue in queues {
        let name = queue.name();
        let id = python(name, &["publish", Shipped::URN, &json!(shipped()).to_string()]).await;
        assert_eq!(handle(&cloud, name, true).await, [(shipped(), "from-python".to_owned(), 0)]);

        let redriven = python(name, &["redrive", queue.dead_letters().await.unwrap().name()]).await;
        assert_eq!(redriven, json!([["failed", name, true]]));
        if name.ends_with(".fifo") {
            // The SDK sends its copy with the original's deduplication id, so SQS has dropped it.
            continue;
        }
        let seen = python(name, &["consume", Shipped::URN]).await[0].take();
        let read = [&seen["data"], &seen["meta"]["id"], &seen["attempts"], &seen["dead_letter"]];
        assert_eq!(read, [&json!(shipped()), &id, &json!(0), &Value::Null]);
    }
}
