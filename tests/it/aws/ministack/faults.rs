//! A network and a service that misbehave.

use std::collections::BTreeSet;

use cloudbridge::ErrorKind;
use cloudbridge::prelude::*;

use super::proxied;
use crate::aws::proxy::Fault;
use crate::aws::{finish, quick, soon};
use crate::support::{Log, assert_says, counts, listen, millis, numbers, peek, secs, send};

const EVERY_FAULT: [Fault; 6] = [
    Fault::Drop,
    Fault::DropAnswer,
    Fault::FailEntry("InternalError"),
    Fault::Refuse(400, "RequestThrottled"),
    Fault::Refuse(503, "ServiceUnavailable"),
    Fault::Stall,
];

/// Each operation meets every fault in turn, at every third call. Returns what was handled.
async fn nothing_is_lost(queue: &str, message: fn(&String) -> Message) -> Vec<String> {
    let (builder, proxy) = proxied().await;
    let cloud = builder.set("cloud.messaging.callTimeout", "2s").build().await.unwrap();
    cloud.queue(queue).create().await.unwrap();
    let (done, mut calls) = (Log::<String>::new(), std::collections::HashMap::<_, usize>::new());
    let seen = done.clone();
    let handler = move |body: String, delivery: Delivery| {
        let fails = body.ends_with('7') || body.ends_with('3') && delivery.attempt() == 1;
        if !fails {
            seen.push(body);
        }
        std::future::ready(if fails { Err("no") } else { Ok(()) })
    };
    let options = quick().concurrency(8).message_visibility(secs(4)).max_deliveries(1000);
    let running = listen(&cloud, queue, options, handler).await;

    let met = Log::<String>::new();
    let meets = met.clone();
    proxy.spoil(move |call| {
        let count = calls.entry(call.operation.clone()).or_default();
        *count += 1;
        let is_spoilt = *count % 3 == 1 && !call.operation.starts_with("Get");
        let fault = EVERY_FAULT.get(*count / 3).filter(|_| is_spoilt).copied();
        fault.inspect(|fault| _ = meets.push(format!("{fault:?}"))).unwrap_or(Fault::None)
    });
    for body in numbers(200) {
        // As a producer does after an error: it cannot know whether the message arrived.
        while cloud.queue(queue).send(message(&body)).await.is_err() {}
    }
    finish(&running).await;

    assert!(met.len() >= 3 * EVERY_FAULT.len(), "{:?}", met.entries());
    proxy.spoil(|_| Fault::None);
    let dead_letters = cloud.queue(queue).dead_letters().await.unwrap();
    let dead = Log::new();
    let always = quick().acknowledgement_mode(AckMode::Always).concurrency(8);
    finish(&listen(&cloud, dead_letters.name(), always, dead.taking(secs(0))).await).await;

    let (bad, good) = numbers(200).into_iter().partition(|body| body.ends_with('7'));
    assert_eq!(BTreeSet::from_iter(done.entries()), good);
    assert_eq!(BTreeSet::from_iter(dead.entries()), bad);
    done.entries()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standard_queue_loses_nothing() {
    nothing_is_lost("q", |body| body.as_str().into()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fifo_queue_loses_nothing_and_keeps_its_order() {
    let in_group = |body: &String| {
        Message::from(body.as_str()).with_group((body.parse::<u32>().unwrap() % 4).to_string())
    };
    let done = nothing_is_lost("q.fifo", in_group).await;
    let mut seen = BTreeSet::new();
    let firsts: Vec<u32> =
        done.iter().map(|n| n.parse().unwrap()).filter(|n| seen.insert(*n)).collect();
    for group in 0..4 {
        assert!(firsts.iter().filter(|n| *n % 4 == group).is_sorted(), "{firsts:?}");
    }
}

#[tokio::test]
async fn a_silent_receive_times_out_is_reported_and_heals() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.set("cloud.messaging.callTimeout", "2s").build().await.unwrap();
    let log = Log::new();
    send(&cloud, "q", ["x"]).await;
    proxy.spoil(|call| if call.operation == "ReceiveMessage" { Fault::Stall } else { Fault::None });
    let running = listen(&cloud, "q", quick(), log.taking(secs(0))).await;
    soon(async {
        while running.is_healthy() {
            tokio::time::sleep(millis(20)).await;
        }
    })
    .await;
    assert_says(&running.health()[0].problems[0], &["cannot receive", "no answer in 3s"]);

    proxy.spoil(|_| Fault::None);
    soon(log.reaches(1)).await;
    assert!(running.is_healthy());
}

#[tokio::test]
async fn a_failed_entry_of_a_send_is_retried_or_reported_alone() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    for (code, last) in
        [("InternalError", None), ("InvalidMessageContents", Some(ErrorKind::InvalidInput))]
    {
        proxy.spoil_next("SendMessageBatch", &[Fault::FailEntry(code)]);
        let results = cloud.queue(code).send_batch(numbers(3)).await;
        let kinds: Vec<_> = results.iter().map(|r| r.as_ref().err().map(|e| e.kind())).collect();
        assert_eq!(kinds, [None, None, last]);
        assert_eq!(peek(&cloud, code).await.len(), 3 - usize::from(last.is_some()));
    }
}

#[tokio::test]
async fn a_delete_that_is_refused_as_expired_fails_alone() {
    let (builder, proxy) = proxied().await;
    let (cloud, reports) = (builder.build().await.unwrap(), Log::<Vec<_>>::new());
    send(&cloud, "q", numbers(10)).await;
    proxy.spoil_next("DeleteMessageBatch", &[Fault::FailEntry("InvalidParameterValue")]);
    let seen = reports.clone();
    let options = quick().acknowledgement_threshold(10).acknowledgement_interval(secs(600));
    let options = options.concurrency(10).on_ack_result(move |results| {
        seen.push(Vec::from_iter(results.iter().map(|result| result.error().map(|e| e.kind()))));
    });
    let running = listen(&cloud, "q", options, async || {}).await;

    let expected = [[None; 9].as_slice(), &[Some(ErrorKind::LeaseLost)]].concat();
    assert_eq!(soon(reports.reaches(1)).await, [expected]);
    assert_eq!((running.is_healthy(), counts(&cloud, "q").await), (true, [0, 1, 0, 0]));
}

#[tokio::test]
async fn errors_have_their_portable_kind() {
    use ErrorKind::{Conflict, NotFound, Throttled, Unauthorized, Unavailable};
    let (builder, proxy) = proxied().await;
    let builder = builder.set("cloud.messaging.callTimeout", "3s");
    let cloud = builder.set("cloud.messaging.missingQueue", "fail").build().await.unwrap();
    let queue = cloud.queue("q");
    for (fault, kind) in [
        (Fault::Drop, Unavailable),
        (Fault::Refuse(502, ""), Unavailable),
        (Fault::Refuse(400, "com.amazonaws.sqs#RequestThrottled"), Throttled),
        (Fault::Refuse(403, "ThrottlingException"), Throttled),
        (Fault::Refuse(400, "KMSThrottlingException"), Throttled),
        (Fault::Refuse(400, "com.amazonaws.sqs#KmsAccessDenied"), Unauthorized),
        (Fault::Refuse(400, "com.amazonaws.sqs#QueueDeletedRecently"), Conflict),
        (Fault::Refuse(400, "AWS.SimpleQueueService.NonExistentQueue"), NotFound),
    ] {
        queue.create().await.unwrap();
        proxy.spoil_next("SendMessageBatch", &[fault; 1000]);
        assert_eq!(queue.send("x").await.unwrap_err().kind(), kind, "{fault:?}");
    }
}

#[tokio::test]
async fn a_throttled_send_or_write_outlasts_the_usual_tries() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    proxy.spoil_next("SendMessageBatch", &[Fault::Refuse(400, "RequestThrottled"); 4]);
    send(&cloud, "q", ["x"]).await;
    assert_eq!(peek(&cloud, "q").await.len(), 1);
    proxy.spoil_next("PutItem", &[Fault::Refuse(400, "ProvisionedThroughputExceededException"); 4]);
    cloud.kv().put("k", "v").await.unwrap();
}

#[tokio::test]
async fn a_queue_that_is_slow_to_appear_is_waited_for() {
    let (builder, proxy) = proxied().await;
    proxy.spoil_next("GetQueueUrl", &[Fault::Refuse(400, "QueueDoesNotExist"); 3]);
    builder.build().await.unwrap().queue("q").create().await.unwrap();
}

#[tokio::test]
async fn a_wait_that_would_pass_the_twelve_hours_is_cut_to_what_is_left() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    let change = "ChangeMessageVisibilityBatch";
    proxy.spoil_next(change, &[Fault::FailEntry("InvalidParameterValue")]);
    // On a FIFO queue, all of a delay passes as changes of visibility.
    cloud.queue("q.fifo").send_with("x", SendOptions::new().delay(secs(50_000))).await.unwrap();
    let running = listen(&cloud, "q.fifo", quick(), async || {}).await;
    soon(async {
        while proxy.bodies_of(change).len() < 2 {
            proxy.calls.reaches(proxy.calls.len() + 1).await;
        }
    })
    .await;
    running.shutdown().await.unwrap();
    let asked = |at: usize| proxy.bodies_of(change)[at]["Entries"][0]["VisibilityTimeout"].as_u64();
    assert!(asked(0) == Some(43_200) && (Some(42_000)..asked(0)).contains(&asked(1)));
}
