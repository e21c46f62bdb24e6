use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cloudbridge::headers;
use cloudbridge::listener::OnExhausted;
use cloudbridge::prelude::*;
use tokio::time::sleep;

use super::{STREAM, billing, drain, listen, put, put_everywhere, shard, with_shards};
use crate::support::{Gauge, Log, all_ok, assert_says, finish, options, peek, secs};

async fn dead(cloud: &Cloud) -> Vec<String> {
    peek(cloud, "failed").await.iter().map(|letter| letter.text().unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_record_is_retried_in_place_and_then_dead_lettered_with_its_cause() {
    let (cloud, stream) = with_shards(1).await;
    let (ids, log) = (put(&stream, "A1 B1 C1").await, Log::new());
    let handler = log.failing(|body, seen| body == "B1" || body == "A1" && seen == 1);
    let running = listen(&cloud, billing().dead_letter("failed"), handler).await;
    finish(&running).await;
    assert_eq!((log.line(), log.times()), ("A1 A1 B1 B1 B1 C1".to_owned(), vec![0, 2, 2, 4, 6, 6]));

    let letter = peek(&cloud, "failed").await.remove(0);
    assert_eq!((letter.text().unwrap(), letter.group()), ("B1", Some("B")));
    let cause =
        [headers::SOURCE_QUEUE, headers::SOURCE_ID, headers::ATTEMPTS, headers::ERROR_MESSAGE];
    let expected = [STREAM, &ids[1].to_string(), "3", "it broke"];
    assert_eq!(cause.map(|name| letter.header(name).unwrap()), expected);
    let totals = running.health()[0].totals;
    assert_eq!((totals.acknowledged, totals.failed_attempts, totals.dead_lettered), (3, 4, 1));
}

#[tokio::test(start_paused = true)]
async fn with_no_dead_letter_queue_a_record_stops_only_its_shard_until_it_succeeds() {
    let (cloud, stream) = with_shards(2).await;
    let ids = put_everywhere(&stream, "1").await;
    let (log, is_mended) = (Log::new(), Arc::new(AtomicBool::new(false)));
    let mended = is_mended.clone();
    let handler = log.failing(move |body, _| body == "A1" && !mended.load(Relaxed));
    let running = listen(&cloud, billing().max_buffered_bytes(1), handler).await;
    assert_says(running.drained().await.unwrap_err(), &[STREAM, &ids[0].to_string(), "it broke"]);

    sleep(secs(600)).await;
    let health = running.health().remove(0);
    let elsewhere = ids.iter().filter(|id| id.shard != ids[0].shard).count();
    assert_eq!(log.entries().iter().filter(|body| *body != "A1").count(), elsewhere);
    assert_eq!((health.is_healthy(), health.held_groups), (false, vec![ids[0].shard.to_string()]));
    assert!(health.shards.iter().any(|shard| shard.lag >= secs(600)), "{:?}", health.shards);

    is_mended.store(true, Relaxed);
    sleep(secs(5)).await;
    assert!(running.is_healthy(), "{running:?}");
    assert_eq!(log.entries().iter().filter(|body| *body != "A1").count(), 25);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_record_is_not_skipped_by_a_restart() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A2 A3").await;
    let options = billing().dead_letter("failed").on_exhausted(OnExhausted::Hold);
    let running = listen(&cloud, options, Log::new().failing(|body, _| body == "A2")).await;
    running.drained().await.unwrap_err();
    running.shutdown().await.unwrap();
    assert_eq!(drain(&cloud, billing()).await, "A2 A3");
}

#[tokio::test(start_paused = true)]
async fn only_the_records_to_blame_are_dead_lettered_from_a_large_batch() {
    let (cloud, stream) = with_shards(1).await;
    let body = |n: u32| if n % 1000 == 999 { format!("bad {n}") } else { n.to_string() };
    all_ok(stream.put_batch((0..3000).map(|n| ("key", body(n)))).await);
    let (handled, calls) = (Log::<Vec<u32>>::new(), Log::<()>::new());
    let (done, called) = (handled.clone(), calls.clone());
    let handler = move |batch: Batch<Json<u32>>| {
        let numbers = Vec::from_iter(batch.iter().map(|number| number.0));
        called.note(());
        if numbers.contains(&1500) {
            return std::future::ready(Err("it broke"));
        }
        done.note(numbers);
        std::future::ready(Ok(()))
    };
    finish(&listen(&cloud, billing().dead_letter("failed"), handler).await).await;
    assert_eq!(dead(&cloud).await, ["bad 999", "1500", "bad 1999", "bad 2999"]);
    let expected = Vec::from_iter((0..3000).filter(|n| n % 1000 != 999 && *n != 1500));
    assert_eq!(handled.entries().concat(), expected);
    // Twelve halvings of three attempts each, and as many doublings after each dead letter.
    assert!(calls.len() < 12 * 3 + 4 * 12, "{} calls", calls.len());
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_a_batch_no_more_dead_letters_than_it_would_single_records() {
    let (cloud, stream) = with_shards(1).await;
    all_ok(stream.put_batch((0..1000).map(|n| ("key", n.to_string()))).await);
    let mended_at = tokio::time::Instant::now() + secs(13);
    let handler = move |_: Batch<String>| {
        std::future::ready(if tokio::time::Instant::now() < mended_at {
            Err("down")
        } else {
            Ok(())
        })
    };
    finish(&listen(&cloud, billing().dead_letter("failed"), handler).await).await;
    assert_eq!(dead(&cloud).await, ["0", "1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_a_timeout_and_a_permanent_error_end_in_the_dead_letter_queue() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "panic timeout permanent nack fine").await;
    let handler = async |body: String, ack: Ack| {
        match body.as_str() {
            "panic" => std::panic::resume_unwind(Box::new("it broke")),
            "timeout" => std::future::pending().await,
            "permanent" => return Err(permanent("never")),
            "nack" => ack.nack("no"),
            _ => {}
        }
        Ok(())
    };
    finish(
        &listen(&cloud, billing().dead_letter("failed").handler_timeout(secs(5)), handler).await,
    )
    .await;
    let letters = peek(&cloud, "failed").await;
    let cause = |it: &Message| {
        [headers::ERROR_TYPE, headers::ATTEMPTS].map(|h| it.header(h).unwrap()).join(" ")
    };
    assert_eq!(
        Vec::from_iter(letters.iter().map(cause)),
        ["panic 3", "timeout 3", "permanent 1", "nack 3"]
    );
}

#[tokio::test(start_paused = true)]
async fn concurrency_counts_shards_and_a_retry_takes_no_slot() {
    for concurrency in [1, 3] {
        let (cloud, stream) = with_shards(4).await;
        put_everywhere(&stream, "1").await;
        let (gauge, log) = (Arc::new(Gauge::default()), Log::<String>::new());
        let (running, seen) = (gauge.clone(), log.clone());
        let handler = move |body: String, delivery: Delivery| {
            let (running, seen) = (running.clone(), seen.clone());
            async move {
                running.during(sleep(secs(1))).await;
                seen.note(&body);
                if body == "A1" && delivery.attempt() == 1 { Err("once") } else { Ok(()) }
            }
        };
        finish(
            &listen(&cloud, billing().concurrency(concurrency).backoff(secs(100)), handler).await,
        )
        .await;
        assert_eq!((gauge.peak(), log.len()), (concurrency, 27));
        assert!(log.times()[10] < 100, "{:?}", log.times());
    }
}

#[tokio::test(start_paused = true)]
async fn memory_stays_bounded_whatever_the_backlog() {
    let (cloud, stream) = with_shards(20).await;
    let body = Bytes::from(vec![0; 10 << 10]);
    all_ok(stream.put_batch((0..4000).map(|key| (key.to_string(), body.clone()))).await);
    let options = billing().max_buffered_bytes(1 << 20);
    let running = listen(&cloud, options, async |_: Bytes| sleep(secs(1)).await).await;
    for _ in 0..400 {
        sleep(secs(10)).await;
        assert!(running.health()[0].bytes <= 1 << 20, "{running:?}");
    }
    finish(&running).await;
    assert_eq!(running.health()[0].totals.acknowledged, 4000);
}

#[tokio::test(start_paused = true)]
async fn every_shard_runs_though_the_backlog_is_far_above_the_budget() {
    let (cloud, stream) = with_shards(8).await;
    let (body, log) = (Bytes::from(vec![0; 3 << 10]), Log::<Arc<str>>::new());
    all_ok(stream.put_batch((0..4000).map(|key| (key.to_string(), body.clone()))).await);
    let shards = log.clone();
    let handler = move |id: RecordId| {
        shards.note(id.shard);
        sleep(secs(1))
    };
    let _running =
        listen(&cloud, billing().concurrency(8).max_buffered_bytes(1 << 20), handler).await;
    assert_eq!(std::collections::HashSet::<_>::from_iter(log.reaches(8).await).len(), 8);
}

#[stream_listener("${app.stream:taps}", group = "${app.group:g}", lease_duration = "30s")]
fn annotated(message: Message, id: RecordId, State(log): State<Log>) {
    log.note(format!("{} {} {}", id.shard, message.group().unwrap(), message.text().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn the_attribute_shares_state_interceptors_and_idempotency_with_queues() {
    let cloud = crate::support::builder().set("app.stream", STREAM).set("app.group", "audit");
    let (cloud, log) = (cloud.build().await.unwrap(), Log::<String>::new());
    put(&cloud.stream(STREAM), "a1 a1 b1").await;
    let shout = async |mut delivery: Delivery| {
        let text = delivery.message().text()?.to_uppercase();
        *delivery.message_mut() = delivery.message().clone().with_body(text);
        Ok(delivery)
    };
    let once = Idempotency::new().key(|it| it.message().text().ok().map(str::to_owned));
    let listeners =
        cloud.listeners().state(log.clone()).defaults(options().before(shout).idempotency(once));
    listeners.add(annotated).run_until_empty().await.unwrap();
    assert_eq!(log.entries(), [format!("{} a A1", shard(0)), format!("{} b B1", shard(0))]);
    assert_eq!(cloud.stream(STREAM).group_names().await.unwrap(), ["audit"]);
}
