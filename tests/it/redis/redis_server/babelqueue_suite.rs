//! The Redis sections of the BabelQueue conformance suite, through the driver and its scripts. Each
//! section's `description` in the suite's manifest specifies its runner.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cloudbridge::driver::queue::{Action, Outgoing, QueueSpec, Receipt, Settlement};
use cloudbridge::prelude::*;
use cloudbridge::redis::{RedisProvider, list_receipt};
use serde_json::{Value, json};

use super::builder;
use crate::redis::{Peer, Raw, bodies};
use crate::testbed::{self, unique};

fn read(file: &str) -> String {
    let suite = testbed::folder("babelqueue_suite").join("babelqueue-1.24.0/tests/conformance");
    std::fs::read_to_string(suite.join(file)).expect("run `testbed/run install babelqueue_suite`")
}

fn section(name: &str) -> Value {
    serde_json::from_str::<Value>(&read("manifest.json")).unwrap()[name].take()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn seconds(value: &Value) -> Duration {
    Duration::from_secs_f64(value.as_f64().unwrap())
}

/// Not `eprintln!`, which the test harness would capture.
fn report(section: &str, ran: usize, expected: usize) {
    assert_eq!(ran, expected, "cases in {section}");
    writeln!(std::io::stderr(), "BabelQueue suite 1.8.0: {section}: {ran} cases passed").unwrap();
}

/// One case's queue, under a key prefix of its own.
struct Stage {
    raw: Raw,
    peer: Peer,
    prefix: String,
    queue: String,
    now: Arc<AtomicU64>,
    reservations: HashMap<String, Receipt>,
}

impl Stage {
    async fn new(case: &Value) -> Self {
        let (now, prefix) = (Arc::new(AtomicU64::new(0)), unique());
        let clock = now.clone();
        let retry_after = match case.get("retry_after") {
            Some(Value::Null) => "never".to_owned(),
            given => given.unwrap_or(&json!(90)).to_string(),
        };
        let mut cloud = builder()
            .provider(RedisProvider::new().babelqueue_clock(move || clock.load(Ordering::Relaxed)))
            .set("cloud.redis.layout", if case["layout"] == "legacy" { "list" } else { "laravel" })
            .set("cloud.redis.keyPrefix", &prefix)
            .set("cloud.redis.retryAfter", retry_after);
        if let Some(size) = case.get("migration_batch_size") {
            cloud = cloud.set("cloud.redis.migrationBatchSize", size);
        }
        let (cloud, queue) = (cloud.build().await.unwrap(), text(&case["queue"]).to_owned());
        let (raw, peer) = (Raw::create(&cloud, &queue, None).await, Peer::of(&cloud).await);
        Self { raw, peer, prefix, queue, now, reservations: HashMap::new() }
    }

    fn key(&self, part: &str) -> String {
        let ending = match part {
            "ready" | "ready_count" => String::new(),
            "deadlines" => ":processing:deadlines".to_owned(),
            "dlq_count" => ".dlq".to_owned(),
            other => format!(":{other}"),
        };
        format!("{}{}{ending}", self.prefix, self.queue)
    }

    async fn fill(&self, state: &Value) {
        for (part, content) in expanded(state) {
            let key = self.key(&part);
            if part == "notify" {
                for _ in 0..content.as_u64().unwrap() {
                    self.peer.tell(&["RPUSH", &key, "1"]).await;
                }
                continue;
            }
            for entry in list(&content) {
                if let Some(element) = entry.as_str() {
                    self.peer.tell(&["RPUSH", &key, element]).await;
                    continue;
                }
                let member = entry.get("member").map(|member| text(member).to_owned());
                let member = member.unwrap_or_else(|| {
                    format!("{}:{}", text(&entry["token"]), text(&entry["raw"]))
                });
                self.peer.tell(&["ZADD", &key, &score_of(entry).to_string(), &member]).await;
            }
        }
    }

    /// Returns what a reserve has found, under the names that `expect` has for it.
    async fn perform(&mut self, step: &Value) -> Value {
        self.now.store((step["now"].as_f64().unwrap() * 1000.0).round() as u64, Ordering::Relaxed);
        let action = match text(&step["op"]) {
            "reserve" => return self.reserve(step).await,
            "migrate" | "sweep" => return json!(self.raw.take(0).await.len()),
            "push_delayed" => {
                let mut outgoing = Outgoing::new(text(&step["body"]).into());
                outgoing.delay = seconds(&step["delay"]);
                return json!(
                    self.raw.queue.send(vec![outgoing]).await.unwrap().remove(0).unwrap()
                );
            }
            "ack" => Action::Ack,
            "release" => Action::Release { after: seconds(&step["delay"]), counts: true },
            "dead_letter" => {
                let to = Box::new(QueueSpec::new(format!("{}.dlq", self.queue)));
                Action::Move { to, message: Box::new("a record".into()) }
            }
            other => panic!("unknown op {other}"),
        };
        let receipt = match &step["reservation"] {
            Value::String(name) => self.reservations[name].clone(),
            given => list_receipt(text(&given["token"]), text(&given["raw"])),
        };
        let settled = self.raw.subscription.settle(vec![Settlement::new(receipt, action)]).await;
        json!(settled.unwrap()[0].is_ok())
    }

    async fn reserve(&mut self, step: &Value) -> Value {
        let Some(one) = self.raw.take(1).await.pop() else { return json!({ "outcome": "empty" }) };
        if let Some(name) = step["as"].as_str() {
            self.reservations.insert(name.to_owned(), one.receipt);
        }
        let (body, attempts) = (one.stored.message.text().unwrap(), one.stored.deliveries);
        // The engine takes what is no envelope for poison. So far as the driver can tell, it agrees.
        let is_envelope = Envelope::decode(body.as_bytes()).is_ok_and(|it| it.attempts().is_some());
        assert!(is_envelope || attempts == Some(1));
        let outcome = if is_envelope { "delivered" } else { "poison" };
        json!({ "outcome": outcome, "handler_body": body, "reported_attempts": attempts })
    }

    async fn check(&self, expect: &Value, found: &Value, case: &Value) {
        for (part, expected) in expanded(expect) {
            let key = self.key(&part);
            let found = match part.as_str() {
                "outcome" | "handler_body" | "reported_attempts" => found[&part].clone(),
                "notify" | "ready_count" | "dlq_count" => {
                    json!(self.peer.ask::<u64>(&["LLEN", &key]).await)
                }
                "ready" | "processing" => {
                    json!(self.peer.ask::<Vec<String>>(&["LRANGE", &key, "0", "-1"]).await)
                }
                "tokens_distinct" => {
                    let members = self.members("deadlines").await;
                    let tokens: HashSet<_> =
                        members.iter().map(|(member, _)| &member[..32]).collect();
                    json!(tokens.len() == members.len())
                }
                "delayed" | "reserved" | "deadlines" => {
                    let (members, expected) = (self.members(&part).await, list(&expected));
                    let is_same = members.len() == expected.len()
                        && members.iter().zip(expected).all(|((member, score), entry)| {
                            *score == score_of(entry) && is_member(member, entry)
                        });
                    assert!(is_same, "{case}: {part} is {members:?}, not {expected:?}");
                    continue;
                }
                other => panic!("unknown expectation {other}"),
            };
            assert_eq!(found, expected, "{case}: {part}");
        }
    }

    async fn members(&self, part: &str) -> Vec<(String, f64)> {
        self.peer.ask(&["ZRANGE", &self.key(part), "0", "-1", "WITHSCORES"]).await
    }
}

/// The parts of a `state` or an `expect`, with those that end in `_generate` written out.
fn expanded(parts: &Value) -> Vec<(String, Value)> {
    let expand = |(part, content): (&String, &Value)| {
        let Some(part) = part.strip_suffix("_generate") else {
            return (part.clone(), content.clone());
        };
        let members = (0..content["count"].as_u64().unwrap()).map(|number| {
            let member = text(&content["member"]).replace("%03d", &format!("{number:03}"));
            content
                .get("score")
                .map_or(json!(member), |it| json!({ "member": member, "score": it }))
        });
        (part.to_owned(), members.collect())
    };
    parts.as_object().into_iter().flatten().map(expand).collect()
}

fn score_of(entry: &Value) -> f64 {
    if entry["score"] == "+inf" { f64::INFINITY } else { entry["score"].as_f64().unwrap() }
}

fn is_member(member: &str, entry: &Value) -> bool {
    if let Some(parsed) = entry.get("member_json").or(entry.get("body_json")) {
        return serde_json::from_str::<Value>(member).is_ok_and(|found| found == *parsed);
    }
    let Some(wanted) = entry["token"].as_str() else { return entry["member"] == member };
    let is_token =
        |it: &str| it.len() == 32 && it.bytes().all(|b| b"0123456789abcdef".contains(&b));
    member.split_once(':').is_some_and(|(token, raw)| {
        entry["raw"] == raw && (token == wanted || wanted == "<any>" && is_token(token))
    })
}

async fn run(case: &Value) {
    let mut stage = Stage::new(case).await;
    stage.fill(&case["state"]).await;
    for step in list(&case["steps"]) {
        let found = stage.perform(step).await;
        stage.check(&step["expect"], &found, &case["name"]).await;
    }
}

#[tokio::test]
async fn redis() {
    let body = read(text(&section("redis")["payload_identity"]["envelope_file"]));
    for (layout, prefix) in [("laravel", "queues:"), ("list", "")] {
        let name = unique();
        let cloud = builder().set(format!("cloud.queues.{name}.format"), "babelqueue");
        let cloud = cloud.set("cloud.redis.layout", layout).build().await.unwrap();
        cloud.queue(&name).send(body.as_str()).await.unwrap();
        let peer = Peer::of(&cloud).await;
        assert_eq!(peer.ask::<String>(&["LINDEX", &format!("{prefix}{name}"), "0"]).await, body);
        assert_eq!(bodies(&Raw::create(&cloud, &name, None).await.take(9).await), [&body]);
    }
    report("redis", 1, 1);
}

#[tokio::test]
async fn redis_delay() {
    let section = section("redis_delay");
    for case in list(&section["cases"]) {
        let expect = json!({ "delayed": [{ "member": "a", "score": case["expect_score"] }] });
        let step = json!({
            "op": "push_delayed", "now": case["now"], "delay": case["delay"], "body": "a", "expect": expect
        });
        run(&json!({ "name": case["name"], "queue": "orders", "steps": [step] })).await;
    }
    report("redis_delay", list(&section["cases"]).len(), 8);
}

/// With the default prefix, one message is put in each state.
async fn names_its_keys(case: &Value) {
    assert_eq!(case["key_prefix"], "queues:");
    let (cloud, name) = (super::with_layout("laravel").await, text(&case["queue"]));
    let (raw, queue) = (Raw::create(&cloud, name, None).await, cloud.queue(name));
    queue.purge().await.unwrap();
    crate::support::send(&cloud, name, ["reserved", "ready"]).await;
    queue.send_with("delayed", SendOptions::new().delay(Duration::from_secs(60))).await.unwrap();
    raw.take(1).await;

    let peer = Peer::of(&cloud).await;
    for (part, command, content) in [
        ("ready", "LRANGE", "ready"),
        ("notify", "LRANGE", "1"),
        ("delayed", "ZRANGE", "delayed"),
        ("reserved", "ZRANGE", "reserved"),
    ] {
        let found: Vec<String> = peer.ask(&[command, text(&case["expect"][part]), "0", "-1"]).await;
        assert_eq!(found, [content], "{}", case["name"]);
    }
}

#[tokio::test]
async fn redis_layout() {
    let (section, mut ran) = (section("redis_layout"), 0);
    for case in list(&section["cases"]) {
        names_its_keys(case).await;
        ran += 1;
    }
    for cases in section.as_object().unwrap().values().filter_map(|block| block.get("cases")) {
        for case in list(cases) {
            run(case).await;
            ran += 1;
        }
    }
    report("redis_layout", ran, 59);
}
