//! Pauses and shutdowns.

use std::sync::{Arc, OnceLock};

use cloudbridge::listener::Status;
use cloudbridge::prelude::*;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::{billing, drain, listen, put, with_shards};
use crate::support::{Log, finish, millis, peek, secs};

#[tokio::test(start_paused = true)]
async fn a_handler_that_has_acknowledged_is_still_cancelled_at_the_deadline() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A2").await;
    let log = Log::<&str>::new();
    let seen = log.clone();
    let handler = move |ack: Ack, token: CancellationToken| {
        let log = seen.clone();
        async move {
            ack.ack();
            log.note("acknowledged");
            token.cancelled().await;
            log.note("cancelled");
        }
    };
    let running = listen(&cloud, billing(), handler).await;
    log.reaches(1).await;
    assert_eq!(running.health()[0].running, 1);
    running.shutdown().await.unwrap();
    assert_eq!((log.entries(), log.times()), (vec!["acknowledged", "cancelled"], vec![0, 20]));
    assert_eq!(drain(&cloud, billing()).await, "A2");
}

#[tokio::test(start_paused = true)]
async fn a_nack_that_answers_a_cancellation_is_no_failure() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1").await;
    let handler = async |ack: Ack, token: CancellationToken| {
        token.cancelled().await;
        ack.nack("interrupted");
    };
    let running = listen(&cloud, billing().max_attempts(1).dead_letter("failed"), handler).await;
    sleep(secs(5)).await;
    running.shutdown().await.unwrap();
    assert_eq!(running.health()[0].totals.failed_attempts, 0);
    assert!(peek(&cloud, "failed").await.is_empty());
    assert_eq!(drain(&cloud, billing()).await, "A1");
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_is_undone_at_once_repeats_and_skips_nothing() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A2 A3").await;
    let log = Log::new();
    let running = listen(&cloud, billing(), log.taking(secs(5))).await;
    for started in 1..=2 {
        log.reaches(started).await;
        running.pause("clicks:billing").unwrap();
        assert_eq!(running.health()[0].status, Status::Paused);
        running.resume("clicks:billing").unwrap();
    }
    finish(&running).await;
    assert_eq!(log.line(), "A1 A2 A3");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_goes_on_without_its_caller() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A2").await;
    let log = Log::new();
    let running = listen(&cloud, billing(), log.taking(secs(5))).await;
    log.reaches(1).await;
    assert!(running.shutdown().now_or_never().is_none());
    assert_eq!(running.health()[0].status, Status::Stopping);
    sleep(secs(6)).await;
    assert_eq!(running.health()[0].status, Status::Stopped);
    assert_eq!(drain(&cloud, billing()).await, "A2");
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_frees_a_paused_listener_and_leaves_a_running_one() {
    let (cloud, _) = with_shards(1).await;
    for auto_startup in [false, true] {
        let state = Arc::new(());
        let (watched, options) = (Arc::downgrade(&state), billing().auto_startup(auto_startup));
        let handler = move |_: String| {
            let _held_by_the_handler = &state;
            async {}
        };
        drop(listen(&cloud, options, handler).await);
        sleep(secs(60)).await;
        assert_eq!(watched.upgrade().is_some(), auto_startup);
    }
}

#[tokio::test]
async fn a_thread_that_outlasts_the_shutdown_keeps_its_idempotency_key_only_until_it_ends() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1").await;
    let (log, may_end) = (Log::<String>::new(), Arc::new(OnceLock::<()>::new()));
    let (seen, released) = (log.clone(), may_end.clone());
    let handler = blocking(move |body: String| {
        seen.note(body);
        released.wait();
    });
    let once = Idempotency::new().scope("once").key(|_| Some("A".to_owned()));
    let options = billing().idempotency(once.lease_duration(secs(3600)));
    let options = options.listener_shutdown_timeout(millis(10));
    let running =
        listen(&cloud, options.acknowledgement_shutdown_timeout(millis(10)), handler).await;
    log.reaches(1).await;
    running.shutdown().await.unwrap_err();
    sleep(millis(100)).await;
    let claim = async || cloud.kv().get("cloudbridge/idempotency/once/A").await.unwrap();
    assert_eq!(claim().await.as_deref(), Some("v1:claimed"));
    assert!(running.health()[0].shards.is_empty(), "{running:?}");

    may_end.set(()).unwrap();
    let freed = async {
        while claim().await.is_some() {
            sleep(millis(10)).await;
        }
    };
    assert!(timeout(secs(30), freed).await.is_ok(), "the key is still claimed");
}
