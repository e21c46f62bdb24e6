//! What must not count against a record: a deploy, an outage of the store or a neighbour's crash.

use std::sync::Arc;

use cloudbridge::prelude::*;
use tokio::time::sleep;

use super::{Condition, Store, billing, drain, listen, put, with_shards};
use crate::support::{Gauge, Log, finish, peek, secs};

/// One more crash under a suspect's mark would dead-letter it.
fn strict(options: StreamOptions) -> StreamOptions {
    options.max_deliveries(3).dead_letter("failed")
}

/// Two owners die with the first record in hand, which makes each record a suspect.
async fn crash_twice(cloud: &Cloud, options: StreamOptions) {
    for _ in 0..2 {
        let (store, log) = (Store::new(cloud), Log::new());
        let _dies = listen(cloud, store.under(options.clone()), log.taking(secs(3600))).await;
        log.reaches(1).await;
        store.set(Condition::Dead);
    }
}

#[tokio::test(start_paused = true)]
async fn crashes_of_an_idle_shard_make_no_later_record_a_suspect() {
    let (cloud, stream) = with_shards(1).await;
    for _ in 0..2 {
        let store = Store::new(&cloud);
        let _dies = listen(&cloud, store.under(billing()), async |_: String| {}).await;
        sleep(secs(200)).await;
        store.set(Condition::Dead);
    }
    let log = Log::<String>::new();
    let batches = log.clone();
    let running =
        listen(&cloud, billing(), move |it: Batch<String>| batches.noted(it.concat())).await;
    sleep(secs(200)).await;
    running.pause("clicks:billing").unwrap();
    put(&stream, "A1 A2 A3").await;
    running.resume("clicks:billing").unwrap();
    finish(&running).await;
    assert_eq!(log.line(), "A1A2A3");
}

#[tokio::test(start_paused = true)]
async fn a_deploy_that_kills_the_process_during_its_shutdown_counts_against_no_suspect() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1").await;
    crash_twice(&cloud, billing()).await;
    let (store, log) = (Store::new(&cloud), Log::new());
    let deployed = listen(&cloud, store.under(strict(billing())), log.taking(secs(15))).await;
    log.reaches(1).await;
    tokio::select! {
        stopped = deployed.shutdown() => panic!("it did not wait for its handler: {stopped:?}"),
        () = sleep(secs(10)) => store.set(Condition::Dead),
    }
    assert_eq!(drain(&cloud, strict(billing())).await, "A1");
    assert!(peek(&cloud, "failed").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_store_counts_against_no_suspect() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1").await;
    crash_twice(&cloud, billing()).await;
    let (store, log) = (Store::new(&cloud), Log::new());
    let running = listen(&cloud, store.under(strict(billing())), log.taking(secs(5))).await;
    log.reaches(1).await;
    store.set(Condition::Down);
    sleep(secs(10)).await;
    assert_eq!(running.health()[0].running, 0, "its handler has ended");
    sleep(secs(100)).await;
    assert_eq!(running.health()[0].totals.lost_leases, 1);

    store.set(Condition::Well);
    finish(&running).await;
    assert_eq!(log.line(), "A1 A1");
    assert!(peek(&cloud, "failed").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_suspect_neither_starts_nor_stays_marked_after_a_pause_during_its_marking() {
    for condition in [Condition::Well, Condition::LosingAnswers] {
        let (cloud, stream) = with_shards(1).await;
        put(&stream, "A1").await;
        crash_twice(&cloud, billing()).await;
        let (store, log, marks) = (Store::new(&cloud), Log::new(), Log::<()>::new());
        let (answers, marked) = (store.clone(), marks.clone());
        let store = store.on_save(move |_, checkpoint| {
            if checkpoint.encode().unwrap().contains("suspect") && marked.push(()) == 1 {
                answers.set(Condition::Frozen);
            }
        });
        let options = strict(billing()).checkpoint_store(store.clone());
        let running = listen(&cloud, options, log.taking(secs(0))).await;
        marks.reaches(1).await;
        running.pause("clicks:billing").unwrap();
        store.set(condition);
        sleep(secs(10)).await;
        assert_eq!(log.len(), 0, "{condition:?}");
        assert_eq!(drain(&cloud, strict(billing())).await, "A1", "{condition:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn suspects_of_different_listeners_never_run_together() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A2 A3").await;
    let groups = ["billing", "mail"].map(|name| StreamOptions::new().group(name));
    tokio::join!(crash_twice(&cloud, groups[0].clone()), crash_twice(&cloud, groups[1].clone()));
    let (gauge, mut listeners) = (Arc::new(Gauge::default()), Vec::new());
    for options in groups {
        let gauge = gauge.clone();
        let handler = move |_: String| {
            let gauge = gauge.clone();
            async move { gauge.during(sleep(secs(100))).await }
        };
        listeners.push(listen(&cloud, options, handler).await);
    }
    for running in &listeners {
        finish(running).await;
        assert_eq!(running.health()[0].totals.acknowledged, 3);
    }
    assert_eq!(gauge.peak(), 1);
}
