//! Handler shapes, extractors and the attribute.

use std::sync::{Arc, Barrier};

use cloudbridge::prelude::*;
use cloudbridge::{ErrorKind, headers};
use serde::Deserialize;

use crate::support::*;

#[queue_listener("shapes")]
async fn takes_text(body: String, State(log): State<Log>) {
    log.push(format!("text:{body}"));
}

#[queue_listener("${shop.queue:fallback}", "second", id = "named", handler_timeout = "1m")]
async fn takes_message(message: Message, delivery: Delivery, State(log): State<Log>) {
    log.push(format!("{}:{}:{}", delivery.listener(), delivery.queue(), message.text().unwrap()));
}

#[queue_listener("plain", acknowledgement_mode = AckMode::Manual)]
fn is_not_async(body: String, ack: Ack, State(log): State<Log>) {
    log.push(format!("blocking:{body}"));
    ack.ack();
}

#[tokio::test(start_paused = true)]
async fn discovery_finds_every_annotated_function_once() {
    let (cloud, log) = (builder().set("shop.queue", "first").build().await.unwrap(), Log::new());
    for queue in ["shapes", "first", "second", "plain"] {
        send(&cloud, queue, ["x"]).await;
    }
    cloud.stream("taps").put("key", "x").await.unwrap();
    let listeners = cloud.listeners().state::<Log>(log.clone());
    listeners.add(takes_text).discover().run_until_empty().await.unwrap();

    let mut seen = log.entries();
    seen.sort();
    let of_stream = "shardId-000000000000 key x";
    assert_eq!(seen, ["blocking:x", "named:first:x", "named:second:x", of_stream, "text:x"]);
}

#[tokio::test(start_paused = true)]
async fn add_starts_one_function_which_stays_callable() {
    let (cloud, log) = (memory().await, Log::new());
    takes_text("direct".to_owned(), State(log.clone())).await;
    send(&cloud, "shapes", ["queued"]).await;
    let running = cloud.listeners().state(log.clone()).add(takes_text).start().await.unwrap();
    finish(&running).await;

    assert_eq!(log.line(), "text:direct text:queued");
    let ids: Vec<_> = running.health().into_iter().map(|health| health.listener).collect();
    assert_eq!(ids, ["takes_text"]);
}

#[tokio::test(start_paused = true)]
async fn every_extractor_sees_the_same_delivery() {
    #[derive(Deserialize)]
    struct Order {
        id: u32,
    }
    let cloud = memory().await;
    let sent = Message::from(r#"{"id":7}"#).with_header("tenant", "a");
    let id = cloud.queue("q").send(sent.clone()).await.unwrap();

    let handler = async |Json(order): Json<Order>,
                         bytes: Bytes,
                         message: Message,
                         delivery: Delivery,
                         token: CancellationToken,
                         cloud: Cloud| {
        let (tenant, attempt) = (message.header("tenant"), delivery.attempt());
        let seen = (order.id, bytes.len(), tenant, attempt, token.is_cancelled());
        cloud.kv().put(delivery.id(), format!("{seen:?}")).await.map(drop)
    };
    drain(&cloud, "q", options(), handler).await;
    assert_eq!(cloud.kv().get(&id).await.unwrap().unwrap(), r#"(7, 8, Some("a"), 1, false)"#);
}

#[tokio::test(start_paused = true)]
async fn undecodable_bodies_do_not_clog_a_small_listener() {
    let (cloud, log) = (memory().await, Log::<u32>::new());
    let bad: Vec<Message> = (0..20).map(|n| Message::new(vec![0xff, n])).collect();
    send(&cloud, "q", bad.clone()).await;
    send(&cloud, "q", numbers(5)).await;

    let seen = log.clone();
    let handler = move |Json(n): Json<u32>| {
        seen.push(n);
        async {}
    };
    drain(&cloud, "q", options().max_concurrent_messages(2), handler).await;

    assert_eq!((log.entries(), log.times()), (vec![0, 1, 2, 3, 4], vec![0; 5]));
    let letters = peek(&cloud, "q.dlq").await;
    let bodies = |all: &[Message]| all.iter().map(|m| m.body().clone()).collect::<Vec<_>>();
    assert_eq!(bodies(&letters), bodies(&bad));
    assert!(letters.iter().all(|letter| letter.header(headers::ERROR_TYPE) == Some("decode")));
}

#[tokio::test(flavor = "multi_thread")]
async fn blocking_handlers_of_all_listeners_share_the_worker_threads() {
    let cloud = builder().set("cloud.messaging.listener.workerThreads", 3).build().await.unwrap();
    send(&cloud, "a", numbers(6)).await;
    send(&cloud, "b", numbers(6)).await;

    // Passing the barrier takes three at once, and the gauge shows that there is no fourth.
    let (gauge, barrier) = (Arc::new(Gauge::default()), Arc::new(Barrier::new(3)));
    let seen = gauge.clone();
    let handler = move |_: String| {
        futures_util::FutureExt::now_or_never(seen.during(async { barrier.wait() }));
    };
    let listeners = cloud.listeners().defaults(options().concurrency(8));
    let listeners = listeners.listen("a", options(), blocking(handler.clone()));
    listeners.listen("b", options(), blocking(handler)).run_until_empty().await.unwrap();
    assert_eq!(gauge.peak(), 3);
}

#[tokio::test]
async fn a_blocking_handler_that_times_out_keeps_its_slot_until_it_returns() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q", ["stuck", "next"]).await;
    let (release, released) = std::sync::mpsc::channel::<()>();
    let (seen, released) = (log.clone(), std::sync::Mutex::new(released));
    let (tokens, mut token) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |body: String, token: CancellationToken| {
        if body == "stuck" {
            tokens.send(token).unwrap();
            released.lock().unwrap().recv().unwrap();
        }
        seen.push(body);
    };
    let options = options().handler_timeout(millis(200)).max_attempts(1);
    let running = listen(&cloud, "q", options, blocking(handler)).await;

    token.recv().await.unwrap().cancelled().await;
    tokio::time::pause();
    tokio::time::advance(secs(5)).await;
    tokio::time::resume();
    tokio::task::yield_now().await;
    assert_eq!((log.len(), running.health()[0].running), (0, 1));
    release.send(()).unwrap();
    finish(&running).await;

    assert_eq!(log.line(), "stuck next");
    assert_eq!(peek(&cloud, "q.dlq").await[0].header(headers::ERROR_TYPE), Some("timeout"));
}

#[tokio::test(start_paused = true)]
async fn a_function_without_the_attribute_cannot_be_added() {
    async fn forgotten(_: String) {}
    let error = memory().await.listeners().add(forgotten).start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert_says(error, &["forgotten", "has no #[queue_listener]"]);
}

#[test]
fn a_stuck_blocking_handler_does_not_keep_the_runtime_from_ending() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let (released, started) = (std::sync::Mutex::new(released), CancellationToken::new());
    let has_started = started.clone().cancelled_owned();
    let handler = move || {
        started.cancel();
        released.lock().unwrap().recv()
    };
    let options = options().listener_shutdown_timeout(secs(0));
    let options = options.acknowledgement_shutdown_timeout(secs(0));

    let error = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let cloud = memory().await;
        send(&cloud, "q", ["x"]).await;
        cloud.listeners().listen("q", options, blocking(handler)).run_until(has_started).await
    });
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Timeout);
    release.send(()).expect("the handler is still there");
}
