//! What FIFO queues need beyond the conformance suite.

use cloudbridge::ErrorKind;
use cloudbridge::prelude::*;
use serde_json::Value;

use super::{create, ministack, proxied};
use crate::aws::proxy::Fault;
use crate::aws::{finish, quick, soon};
use crate::support::{Log, assert_says, counts, grouped, listen, secs, send};

const FIFO: (&str, &str) = ("FifoQueue", "true");
const BY_CONTENT: (&str, &str) = ("ContentBasedDeduplication", "true");

#[tokio::test]
async fn a_followers_delay_does_not_hold_back_those_before_it() {
    let (cloud, log) = (ministack().build().await.unwrap(), Log::new());
    let delays = [secs(2), secs(3600)].map(|delay| SendOptions::new().delay(delay));
    let sent =
        cloud.queue("q.fifo").send_batch_with(grouped("A1 A2").into_iter().zip(delays)).await;
    assert!(sent.iter().all(Result::is_ok));
    let running = listen(&cloud, "q.fifo", quick().concurrency(4), log.taking(secs(0))).await;
    assert_eq!(soon(log.reaches(1)).await, ["A1"]);
    running.shutdown().await.unwrap();
}

#[tokio::test]
async fn ordered_picks_a_fifo_queue_and_refuses_a_standard_one() {
    let builder = ministack().set("cloud.queues.new.ordered", true);
    let cloud = builder.set("cloud.queues.old.ordered", true).build().await.unwrap();
    cloud.queue("new").create().await.unwrap();
    create(&cloud, "old", &[]).await;
    assert_eq!(cloud.queue_names().await.unwrap(), ["new-dlq.fifo", "new.fifo", "old"]);
    assert_eq!(cloud.queue("new").listed_name().await.unwrap(), "new.fifo");
    assert_eq!(cloud.queue("other").listed_name().await.unwrap(), "other");

    let error = cloud.queue("old").send("x").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let mixed = cloud.listeners().listen(["new", "plain"], quick(), async || {}).start().await;
    assert_says(mixed.unwrap_err(), &["only one is ordered"]);
}

#[tokio::test]
async fn missing_ids_are_made_up_unless_the_queue_deduplicates_by_content() {
    let cloud = ministack().build().await.unwrap();
    create(&cloud, "content.fifo", &[FIFO, BY_CONTENT]).await;
    for (queue, kept) in [("plain.fifo", 2), ("content.fifo", 1)] {
        send(&cloud, queue, ["twin", "twin"]).await;
        assert_eq!(counts(&cloud, queue).await[0], kept);
    }
}

#[tokio::test]
async fn deduplication_by_content_also_holds_for_a_body_in_object_storage() {
    let folder = tempfile::tempdir().unwrap();
    let payloads = format!("file://{}/", folder.path().display());
    let cloud = ministack().set("cloud.messaging.largePayloads", payloads);
    let cloud = cloud.build().await.unwrap();
    create(&cloud, "q.fifo", &[FIFO, BY_CONTENT]).await;
    send(&cloud, "q.fifo", ["a", "a", "b"].map(|letter| letter.repeat(2 << 20))).await;
    assert_eq!(counts(&cloud, "q.fifo").await[0], 2);
}

#[tokio::test]
async fn deduplication_by_content_swallows_no_dead_letter_and_no_redrive() {
    let (cloud, log) = (ministack().build().await.unwrap(), Log::new());
    for name in ["q.fifo", "q-dlq.fifo"] {
        create(&cloud, name, &[FIFO, BY_CONTENT]).await;
    }
    send(&cloud, "q.fifo", grouped("A1")).await;
    for _ in 0..2 {
        let failing = log.failing(|_, _| true);
        finish(&listen(&cloud, "q.fifo", quick().max_attempts(1), failing).await).await;
        assert_eq!(cloud.queue("q.fifo").redrive().await.unwrap().run().await.unwrap().count, 1);
    }
    assert_eq!((log.len(), counts(&cloud, "q.fifo").await), (2, [1, 0, 0, 0]));
}

#[tokio::test]
async fn a_retried_poll_keeps_its_attempt_id_and_every_other_gets_a_new_one() {
    let (builder, proxy) = proxied().await;
    let (cloud, log) = (builder.build().await.unwrap(), Log::new());
    proxy.spoil_next("ReceiveMessage", &[Fault::Drop, Fault::Refuse(503, "ServiceUnavailable")]);
    send(&cloud, "q.fifo", grouped("A1")).await;
    for _ in 0..2 {
        finish(&listen(&cloud, "q.fifo", quick(), log.taking(secs(0))).await).await;
    }

    let polls = proxy.bodies_of("ReceiveMessage");
    let id = |poll: &Value| poll["ReceiveRequestAttemptId"].as_str().unwrap().to_owned();
    let ids: Vec<_> = polls.iter().map(id).collect();
    assert_eq!(ids[1..3], [ids[0].clone(), ids[0].clone()]);
    let distinct = std::collections::HashSet::<_>::from_iter(&ids).len();
    assert_eq!((distinct, log.len()), (ids.len() - 2, 1));
}

#[tokio::test]
async fn an_attempt_id_that_sqs_refuses_is_not_sent_again() {
    let (builder, proxy) = proxied().await;
    let (cloud, log, mut lost) = (builder.build().await.unwrap(), Log::new(), None);
    send(&cloud, "q.fifo", grouped("A1")).await;
    proxy.spoil(move |call| match (call.body.get("ReceiveRequestAttemptId"), &lost) {
        (Some(id), None) => {
            lost = Some(id.clone());
            Fault::DropAnswer
        }
        (Some(id), Some(lost)) if id == lost => Fault::Refuse(400, "InvalidParameterValue"),
        _ => Fault::None,
    });
    let options = quick().message_visibility(secs(2));
    finish(&listen(&cloud, "q.fifo", options, log.taking(secs(0))).await).await;
    assert_eq!(log.line(), "A1");
}

#[tokio::test]
async fn in_high_throughput_mode_a_repeat_without_a_group_gets_the_same_one() {
    let (builder, proxy) = proxied().await;
    let builder = builder.set("cloud.queues.q.ordered", true);
    let builder = builder.set("cloud.queues.q.aws.highThroughput", true);
    let cloud = builder.set("cloud.queues.plain.aws.highThroughput", true).build().await.unwrap();
    for id in ["1", "1", "2"] {
        cloud.queue("q").send_with("x", SendOptions::new().deduplication_id(id)).await.unwrap();
    }
    let made = proxy.bodies_of("CreateQueue").remove(0)["Attributes"].take();
    assert_eq!(made["DeduplicationScope"], "messageGroup");
    assert_eq!(made["FifoThroughputLimit"], "perMessageGroupId");

    create(&cloud, "content.fifo", &[FIFO, BY_CONTENT]).await;
    for body in ["a", "a", "b"] {
        send(&cloud, "content.fifo", [body]).await;
    }
    let sends = proxy.bodies_of("SendMessageBatch");
    let groups = Vec::from_iter(sends.iter().map(|it| &it["Entries"][0]["MessageGroupId"]));
    for three in groups.chunks(3) {
        assert!(three[0] == three[1] && three[1] != three[2], "{three:?}");
    }
    assert_says(cloud.queue("plain").send("x").await.unwrap_err(), &["highThroughput", "ordered"]);
}

#[tokio::test]
async fn the_waiting_rest_of_a_group_is_renewed() {
    let (builder, proxy) = proxied().await;
    let (cloud, log) = (builder.build().await.unwrap(), Log::<String>::new());
    send(&cloud, "q.fifo", grouped("A1 A2 A3")).await;
    let seen = log.clone();
    let handler = move |body: String| {
        tokio::time::sleep(secs(if seen.push(&body) == 1 && body == "A1" { 9 } else { 0 }))
    };
    let options = quick().max_concurrent_messages(10).message_visibility(secs(6));
    let running = listen(&cloud, "q.fifo", options, handler).await;
    finish(&running).await;

    assert_eq!((log.line().as_str(), running.health()[0].totals.received), ("A1 A2 A3", 3));
    let renewal = proxy.bodies_of("ChangeMessageVisibilityBatch").remove(0);
    assert_eq!(renewal["Entries"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_delay_is_emulated_and_holds_the_group() {
    let (builder, proxy) = proxied().await;
    let (cloud, log) = (builder.build().await.unwrap(), Log::new());
    let delays = [secs(3), secs(0)].map(|delay| SendOptions::new().delay(delay));
    let sent =
        cloud.queue("q.fifo").send_batch_with(grouped("A1 A2").into_iter().zip(delays)).await;
    assert!(sent.iter().all(Result::is_ok));
    let running = listen(&cloud, "q.fifo", quick().concurrency(4), log.taking(secs(0))).await;

    assert_eq!(soon(log.reaches(2)).await, ["A1", "A2"]);
    assert!(log.times()[0] >= 3);
    assert!(proxy.bodies_of("SendMessageBatch")[0]["Entries"][0]["DelaySeconds"].is_null());
    finish(&running).await;
}
