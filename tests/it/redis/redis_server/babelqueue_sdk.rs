//! The official Python SDK at the other end of both layouts.

use cloudbridge::babel::envelope::DeadLetter;
use cloudbridge::driver::clock;
use cloudbridge::prelude::*;
use cloudbridge::redis::RedisProvider;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{builder, with_layout};
use crate::redis::{Raw, counts_of, url_of};
use crate::support::{Log, counts, listen, peek};
use crate::testbed::{self, finish, quick, unique};

#[derive(BabelMessage, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[babel(urn = "urn:test:shipped")]
struct Shipped {
    parcel: u64,
    to: String,
    stops: Vec<String>,
}

fn shipped() -> Shipped {
    Shipped { parcel: (1 << 53) + 1, to: "Zoë Ångström".to_owned(), stops: Vec::new() }
}

struct Shared {
    cloud: Cloud,
    layout: &'static str,
    name: String,
}

impl Shared {
    async fn new(layout: &'static str) -> Self {
        Self { cloud: with_layout(layout).await, layout, name: unique() }
    }

    async fn python(&self, arguments: &[&str]) -> Value {
        let url = url_of("redis_server");
        let arguments = [&[&url, self.layout, &self.name], arguments].concat();
        let output =
            testbed::python("babelqueue_sdk", "babelqueue_redis_peer.py", &arguments).await;
        serde_json::from_str(&output).unwrap()
    }

    /// The `attempts` and the header `tenant` at each run of a handler that fails if it is told to.
    async fn handle(&self, fails: bool) -> Vec<(i64, Option<String>)> {
        let log = Log::new();
        let seen = log.clone();
        let handler = move |Data(data): Data<Shipped>, it: Envelope, message: Message| {
            assert_eq!(data, shipped());
            seen.push((it.attempts().unwrap(), message.header("tenant").map(str::to_owned)));
            std::future::ready(if fails { Err("no van") } else { Ok(()) })
        };
        finish(&listen(&self.cloud, &self.name, quick().max_attempts(3), handler).await).await;
        log.entries()
    }

    /// The error, language and attempts of the only dead letter.
    async fn dead_letter(&self) -> Value {
        assert_eq!(counts(&self.cloud, &self.name).await, [0, 0, 0, 1]);
        let letter = peek(&self.cloud, &format!("{}.dlq", self.name)).await.remove(0);
        let cause = DeadLetter::of(letter.body()).unwrap();
        json!([cause.error(), cause.lang(), cause.attempts()])
    }
}

#[tokio::test]
async fn it_retries_what_we_publish_and_we_redrive_its_dead_letter() {
    for layout in ["laravel", "list"] {
        let shared = Shared::new(layout).await;
        let queue = shared.cloud.queue(&shared.name);
        let id = queue.publish(&shipped()).await.unwrap();
        let seen = shared.python(&["consume", Shipped::URN, "3", "no van"]).await;
        for attempts in 0..3 {
            let seen = &seen[attempts];
            let read =
                json!([seen["data"], seen["meta"]["id"], seen["meta"]["lang"], seen["attempts"]]);
            assert_eq!(read, json!([shipped(), id, "rust", attempts]), "{layout}");
        }
        assert_eq!(shared.dead_letter().await, json!(["no van", "python", 3]));
        assert_eq!(queue.redrive().await.unwrap().run().await.unwrap().count, 1);
        assert_eq!(shared.handle(false).await, [(0, None)]);
    }
}

#[tokio::test]
async fn we_retry_what_it_publishes_and_it_redrives_our_dead_letter() {
    for layout in ["laravel", "list"] {
        let shared = Shared::new(layout).await;
        let id = shared.python(&["publish", Shipped::URN, &json!(shipped()).to_string()]).await;
        // Its first attempt fails there, and the count goes on here.
        shared.python(&["consume", Shipped::URN, "1", "no van"]).await;
        let tenant = (layout == "list").then(|| "north".to_owned());
        assert_eq!(shared.handle(true).await, [(1, tenant.clone()), (2, tenant)], "{layout}");
        assert_eq!(shared.dead_letter().await, json!(["no van", "rust", 3]));

        let redriven = shared.python(&["redrive", &format!("{}.dlq", shared.name)]).await;
        assert_eq!(redriven, json!([["failed", shared.name, true]]));
        let seen = shared.python(&["consume", Shipped::URN, "1"]).await[0].take();
        let read = json!([seen["data"], seen["meta"]["id"], seen["attempts"], seen["dead_letter"]]);
        assert_eq!(read, json!([shipped(), id, 0, null]));
        assert_eq!(counts(&shared.cloud, &shared.name).await, [0; 4]);
    }
}

#[tokio::test]
async fn its_retry_is_a_failure_and_our_crash_before_that_is_none() {
    for (layout, deliveries) in [("laravel", 3), ("list", 2)] {
        let shared = Shared::new(layout).await;
        shared.cloud.queue(&shared.name).publish(&shipped()).await.unwrap();
        // This clock is an hour slow, so the SDK finds the reservation expired.
        let slow =
            RedisProvider::new().babelqueue_clock(|| clock::epoch_millis(clock::now()) - 3_600_000);
        let slow =
            builder().provider(slow).set("cloud.redis.layout", layout).build().await.unwrap();
        Raw::create(&slow, &shared.name, None).await.take_one().await;
        shared.python(&["consume", Shipped::URN, "1", "no van"]).await;
        let received = Raw::create(&shared.cloud, &shared.name, None).await.take_one().await;
        assert_eq!(counts_of(&received.stored), [deliveries, 1, 0], "{layout}");
    }
}
