//! Standard queues, and the limits that the emulator would let us break.

use std::sync::{Arc, Mutex};

use cloudbridge::prelude::*;
use cloudbridge::{ErrorKind, headers};
use serde_json::{Value, json};

use super::{create, ministack, proxied};
use crate::aws::proxy::Fault;
use crate::aws::{finish, quick, setting, soon};
use crate::support::{Log, assert_says, counts, listen, numbers, peek, secs, send};

fn entries(bodies: Vec<Value>) -> Vec<Vec<Value>> {
    bodies.into_iter().map(|body| body["Entries"].as_array().unwrap().clone()).collect()
}

#[tokio::test]
async fn a_queue_is_reached_by_name_url_or_arn_and_so_is_its_dead_letter_queue() {
    let cloud = ministack().build().await.unwrap();
    let (url, arn) = create(&cloud, "q", &[]).await;
    create(&cloud, "q-dlq", &[]).await;
    for (at, name) in ["q", &url, &arn].into_iter().enumerate() {
        send(&cloud, name, [name]).await;
        finish(&listen(&cloud, name, quick(), async || Err(permanent("no"))).await).await;
        assert_eq!(counts(&cloud, name).await, [0, 0, 0, at as u64 + 1]);
    }
    assert_eq!(cloud.queue_names().await.unwrap(), ["q", "q-dlq"]);
}

#[tokio::test]
async fn another_regions_queue_is_signed_for_that_region_and_its_host_is_not_called() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    proxy.spoil(|_| Fault::Refuse(400, "QueueDoesNotExist"));
    for name in ["arn:aws:sqs:eu-west-3:111122223333:q", "http://sqs.eu-west-3.localhost:1/1/q"] {
        assert!(!cloud.queue(name).exists().await.unwrap());
    }
    let calls = proxy.calls.entries();
    assert_eq!(
        calls[0].body,
        json!({ "QueueName": "q", "QueueOwnerAWSAccountId": "111122223333" })
    );
    assert_eq!(
        calls.iter().filter(|call| call.authorization.contains("/eu-west-3/sqs/")).count(),
        2
    );
}

#[tokio::test]
async fn a_missing_queue_fails_by_its_real_name_and_is_not_created() {
    let cloud = ministack().set("cloud.messaging.missingQueue", "").build().await.unwrap();
    let error = cloud.queue("odrers").send("x").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_says(error, &[&format!("{}odrers", setting(&cloud, "queuePrefix")), "missingQueue"]);
    assert!(cloud.queue_names().await.unwrap().is_empty());
}

#[tokio::test]
async fn requests_keep_to_the_limits_of_sqs() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    create(&cloud, "q", &[("MaximumMessageSize", "1048576")]).await;
    let queue = cloud.queue("q");
    let mut batch = vec![Message::from("x".repeat(300 << 10)); 10];
    batch.push(Message::from("x".repeat(1 << 20)).with_header("a", "b"));
    batch.extend(numbers(25).into_iter().map(Message::from));
    batch.push((0..11).fold(Message::from("\0"), |m, n| m.with_header(format!("AWS.{n}"), "")));
    batch.push((0..11).fold(Message::from("x"), |m, n| m.with_header(format!("h{n}"), "v")));

    let results = queue.send_batch(batch).await;
    let refused =
        results.iter().enumerate().filter_map(|(at, r)| Some((at, r.as_ref().err()?.kind())));
    assert_eq!(refused.collect::<Vec<_>>(), [(10, ErrorKind::TooLarge)]);
    for request in entries(proxy.bodies_of("SendMessageBatch")) {
        let bodies = request.iter().map(|entry| entry["MessageBody"].as_str().unwrap());
        assert!(request.len() <= 10 && bodies.clone().map(str::len).sum::<usize>() <= 1 << 20);
        assert!(bodies.clone().all(|body| !body.contains('\0')));
        for attributes in request.iter().filter_map(|entry| entry["MessageAttributes"].as_object())
        {
            assert!(
                attributes.len() <= 10 && attributes.keys().all(|name| !name.starts_with("AWS."))
            );
        }
    }
}

#[tokio::test]
async fn a_queues_own_size_limit_and_retention_are_kept() {
    let cloud = ministack().build().await.unwrap();
    create(&cloud, "q", &[("MaximumMessageSize", "1024"), ("MessageRetentionPeriod", "3600")])
        .await;
    let queue = cloud.queue("q");
    assert_says(queue.send("x".repeat(1025)).await.unwrap_err(), &["the limit is 1024"]);
    let too_late = queue.send_with("x", SendOptions::new().delay(secs(3600))).await.unwrap_err();
    assert_says(too_late, &["drops messages after 1h"]);
}

#[tokio::test]
async fn a_delay_is_native_to_15_minutes_and_emulated_beyond() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    for seconds in [0, 900, 901] {
        cloud.queue("q").send_with("x", SendOptions::new().delay(secs(seconds))).await.unwrap();
    }
    let sent = entries(proxy.bodies_of("SendMessageBatch")).concat();
    let is_marked =
        |entry: &Value| entry["MessageAttributes"]["x-cloudbridge-not-before"].is_object();
    let delays: Vec<_> =
        sent.iter().map(|it| (it["DelaySeconds"].as_u64(), is_marked(it))).collect();
    assert_eq!(delays, [(None, false), (Some(900), false), (Some(900), true)]);
}

#[tokio::test]
async fn a_redrive_policy_that_would_pre_empt_the_attempts_is_reported_and_costs_none() {
    #[derive(Clone, Default)]
    struct Captured(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Captured {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    for (limit, is_reported) in [(2, true), (3, false)] {
        let (cloud, log, logs) =
            (ministack().build().await.unwrap(), Log::new(), Captured::default());
        let (_, target) = create(&cloud, "theirs", &[]).await;
        let policy = json!({ "deadLetterTargetArn": target, "maxReceiveCount": limit }).to_string();
        create(&cloud, "q", &[("RedrivePolicy", &policy)]).await;
        send(&cloud, "q", ["x"]).await;

        let writer = logs.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
        let _while_it_listens = crate::support::log_to(subscriber);
        finish(&listen(&cloud, "q", quick(), log.failing(|_, _| true)).await).await;
        let logs = String::from_utf8(logs.0.lock().unwrap().clone()).unwrap();
        assert_eq!(logs.contains("would pre-empt maxAttempts (3)"), is_reported, "{logs}");
        assert_eq!((log.len(), counts(&cloud, "q").await), (3, [0, 0, 0, 1]));
    }
}

#[tokio::test]
async fn dead_letters_left_to_a_redrive_policy_are_found_through_it() {
    let cloud = ministack().set("cloud.queues.q.deadLetter", "none").build().await.unwrap();
    let (_, target) = create(&cloud, "theirs", &[]).await;
    let policy = json!({ "deadLetterTargetArn": target, "maxReceiveCount": 1 }).to_string();
    create(&cloud, "q", &[("RedrivePolicy", &policy)]).await;
    create(&cloud, "other", &[("RedrivePolicy", &policy)]).await;
    for queue in ["other", "q"] {
        send(&cloud, queue, [queue]).await;
        let left = quick().max_attempts(1).dead_letter("none");
        finish(&listen(&cloud, queue, left, async || Err("no")).await).await;
    }
    assert_eq!(cloud.queue("q").redrive().await.unwrap().run().await.unwrap().count, 1);
    assert_eq!(peek(&cloud, "theirs").await, [Message::from("other")]);
    assert_eq!(cloud.queue("q").stats().await.unwrap().ready, Some(1));
}

#[tokio::test]
async fn counts_that_lag_hide_neither_a_retry_nor_a_dead_letter() {
    let (builder, proxy) = proxied().await;
    let (cloud, log) = (builder.build().await.unwrap(), Log::new());
    cloud.queue("q").create().await.unwrap();
    send(&cloud, "q", ["x"]).await;
    proxy.spoil(|call| match call.operation.as_str() {
        "GetQueueAttributes" if call.body["AttributeNames"][0] != "All" => Fault::CountNothing,
        _ => Fault::None,
    });
    let twice = quick().max_attempts(2).backoff(secs(4));
    finish(&listen(&cloud, "q", twice, log.failing(|_, _| true)).await).await;
    assert_eq!(log.len(), 2);
    assert_eq!(cloud.queue("q").redrive().await.unwrap().run().await.unwrap().count, 1);
}

#[tokio::test]
async fn falsely_empty_polls_end_neither_a_look_nor_a_move() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    send(&cloud, "q", numbers(3)).await;
    proxy.spoil_next("ReceiveMessage", &[Fault::ReceiveNothing; 2]);
    assert_eq!(peek(&cloud, "q").await.len(), 3);
    proxy.spoil_next("ReceiveMessage", &[Fault::ReceiveNothing; 2]);
    assert_eq!(cloud.queue("q").move_to(&cloud.queue("r")).run().await.unwrap().count, 3);
}

#[tokio::test]
async fn a_binary_attribute_that_fills_its_message_can_be_dead_lettered() {
    use cloudbridge::aws::aws_sdk_sqs::types::MessageAttributeValue;
    let cloud = ministack().build().await.unwrap();
    create(&cloud, "q-dlq", &[("MaximumMessageSize", "4096")]).await;
    let (url, _) = create(&cloud, "q", &[("MaximumMessageSize", "4096")]).await;
    let bytes =
        MessageAttributeValue::builder().data_type("Binary").binary_value(vec![7; 4088].into());
    let sqs = cloud.connection::<cloudbridge::aws::AwsConnection>(None).unwrap().sqs().await;
    let request = sqs.send_message().queue_url(url).message_body("x");
    request.message_attributes("b", bytes.build().unwrap()).send().await.unwrap();

    finish(&listen(&cloud, "q", quick().max_attempts(1), async || Err("no")).await).await;
    assert_eq!(counts(&cloud, "q").await, [0, 0, 0, 1]);
}

#[tokio::test]
async fn a_copy_keeps_its_trace_its_tenant_and_the_type_of_each_unchanged_header() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    send(&cloud, "q", [Message::from("x").with_header("kept", "1").with_header("changed", "2")])
        .await;
    proxy.edit_received(|message| {
        message["Attributes"]["AWSTraceHeader"] = json!("Root=1-a-b");
        message["Attributes"]["MessageGroupId"] = json!("acme");
        for name in ["kept", "changed"] {
            message["MessageAttributes"][name]["DataType"] = json!("Number");
        }
    });
    send(&cloud, "r", [peek(&cloud, "q").await.remove(0).with_header("changed", "two")]).await;

    let copy = proxy.bodies_of("SendMessageBatch").remove(1)["Entries"][0].take();
    let expected = json!({
        "kept": { "DataType": "Number", "StringValue": "1" },
        "changed": { "DataType": "String", "StringValue": "two" },
    });
    assert_eq!((&copy["MessageAttributes"], &copy["MessageGroupId"]), (&expected, &json!("acme")));
    assert_eq!(copy["MessageSystemAttributes"]["AWSTraceHeader"]["StringValue"], "Root=1-a-b");
}

#[tokio::test]
async fn dead_letters_can_be_read_and_then_redriven_at_once() {
    let cloud = ministack().build().await.unwrap();
    send(&cloud, "q", numbers(25)).await;
    finish(&listen(&cloud, "q", quick().concurrency(8), async || Err(permanent("no"))).await).await;

    let letters = peek(&cloud, "q-dlq").await;
    assert_eq!(
        letters.iter().filter(|l| l.header(headers::ERROR_MESSAGE) == Some("no")).count(),
        25
    );
    assert_eq!(cloud.queue("q").redrive().await.unwrap().run().await.unwrap().count, 25);
    assert_eq!(counts(&cloud, "q").await, [25, 0, 0, 0]);
}

#[tokio::test]
async fn a_listener_holds_one_long_poll_once_it_is_idle() {
    let (builder, proxy) = proxied().await;
    let (cloud, log) = (builder.build().await.unwrap(), Log::new());
    let running = listen(&cloud, "q", quick().concurrency(64), log.taking(secs(0))).await;
    let so_far = proxy.calls.len();
    soon(proxy.calls.reaches(so_far + 3)).await;
    running.shutdown().await.unwrap();

    assert_eq!(proxy.open_polls.peak(), 1);
    let poll = proxy.bodies_of("ReceiveMessage").remove(0);
    assert_eq!((&poll["MaxNumberOfMessages"], &poll["WaitTimeSeconds"]), (&json!(10), &json!(1)));
}

#[tokio::test]
async fn a_producer_needs_no_right_to_read_attributes() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    create(&cloud, "q", &[]).await;
    proxy.spoil_next("GetQueueAttributes", &[Fault::Refuse(403, "AccessDenied")]);
    send(&cloud, "q", ["x"]).await;
    assert_eq!(counts(&cloud, "q").await, [1, 0, 0, 0]);
}

#[tokio::test]
async fn the_guides_policy_allows_exactly_what_a_service_calls() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    cloud.queue("q").create().await.unwrap();
    cloud.kv().get("creates the table").await.unwrap();
    let so_far = proxy.calls.len();

    send(&cloud, "q", ["x"]).await;
    // It outlasts half of its lease, so that is renewed.
    let slow = async || {
        tokio::time::sleep(secs(3)).await;
        Err(permanent("no"))
    };
    finish(&listen(&cloud, "q", quick().message_visibility(secs(4)), slow).await).await;
    let kv = cloud.kv();
    kv.delete_if_version("k", kv.put("k", "v").await.unwrap()).await.unwrap();
    assert_eq!(
        (kv.get("k").await.unwrap(), futures_util::StreamExt::count(kv.list("")).await),
        (None, 0)
    );

    let guide = include_str!("../../../../docs/providers/aws.md");
    let policy = guide.split("```json").nth(1).unwrap().split("```").next().unwrap();
    let policy: Value = serde_json::from_str(policy).unwrap();
    let actions =
        policy["Statement"].as_array().unwrap().iter().map(|s| s["Action"].as_array().unwrap());
    let allowed =
        actions.flatten().map(|action| action.as_str().unwrap().split(':').nth(1).unwrap());
    // IAM covers a batch call by the action of the single one.
    let calls = proxy.calls.entries();
    let called = calls[so_far..].iter().map(|call| call.operation.trim_end_matches("Batch"));
    let set = std::collections::BTreeSet::from_iter;
    assert_eq!(set(called.collect::<Vec<_>>()), set(allowed.collect()));
}
