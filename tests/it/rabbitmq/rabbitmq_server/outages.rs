use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use cloudbridge::{CancellationToken, ErrorKind, Message};

use super::super::tamper::{BASIC_CANCEL, tamper};
use super::{at, created, port, rabbitmq, subscribe, take_one, until, url};
use crate::support::{Log, listen, millis, numbers, secs, send};
use crate::testbed::{Cable, finish, quick, soon};

#[tokio::test]
async fn a_cut_connection_cancels_the_handler_and_the_message_returns() {
    let (cable, log) = (Cable::to(port()).await, Log::<String>::new());
    let (cloud, queue) = created(at(&url(cable.port)), "").await;
    let seen = log.clone();
    let handler = move |token: CancellationToken| {
        let seen = seen.clone();
        async move {
            if seen.push("began") == 1 {
                token.cancelled().await;
                seen.push("cancelled");
            }
        }
    };
    let running = listen(&cloud, queue.name(), quick().poll_timeout(secs(1)), handler).await;
    queue.send("x").await.unwrap();
    soon(log.reaches(1)).await;
    cable.cut();
    assert_eq!(soon(log.reaches(3)).await, ["began", "cancelled", "began"]);
    finish(&running).await;
    assert_eq!(running.health()[0].totals.lost_leases, 1);
}

#[tokio::test]
async fn once_the_connection_has_broken_no_buffered_message_starts() {
    for ending in ["", ".fifo"] {
        let (cable, (direct, queue)) = (Cable::to(port()).await, created(rabbitmq(), ending).await);
        let message = |body: String| match ending {
            "" => Message::from(body),
            _ => Message::from(body.clone()).with_group(body),
        };
        send(&direct, queue.name(), numbers(6).into_iter().map(message)).await;
        let (log, go_on) = (Log::<String>::new(), CancellationToken::new());
        let (seen, gate) = (log.clone(), go_on.clone());
        let handler = move |body: String| {
            seen.push(body);
            gate.clone().cancelled_owned()
        };
        let cloud = at(&url(cable.port)).build().await.unwrap();
        let options = quick().concurrency(1).max_concurrent_messages(6);
        let running = listen(&cloud, queue.name(), options, handler).await;
        until(async || running.health()[0].totals.received == 6 && log.len() == 1).await;
        // It shares the listener's connection, so it tells when the process knows.
        let (_, other) = created(rabbitmq(), "").await;
        other.send("x").await.unwrap();
        let witness = subscribe(&cloud, other.name()).await;
        let broken = take_one(&*witness).await.lease_lost.unwrap();

        cable.unplug();
        soon(broken.cancelled()).await;
        go_on.cancel();
        until(async || running.health()[0].totals.lost_leases >= 5 || log.len() > 1).await;
        assert_eq!(log.line(), "0", "{ending}");
        cable.cut();
        finish(&running).await;
        assert_eq!(log.len(), 7);
    }
}

#[tokio::test]
async fn an_outage_shows_and_then_sending_and_listening_resume() {
    let (cable, log) = (Cable::to(port()).await, Log::new());
    let (cloud, queue) = created(at(&url(cable.port)), "").await;
    let running = listen(&cloud, queue.name(), quick(), log.taking(secs(0))).await;
    queue.send("before").await.unwrap();
    until(|| async { queue.stats().await.unwrap().total() == 0 }).await;

    cable.unplug();
    until(|| async { !running.is_healthy() }).await;
    assert_eq!(queue.send("during").await.unwrap_err().kind(), ErrorKind::Unavailable);
    cable.cut();
    queue.send("after").await.unwrap();
    assert_eq!(soon(log.reaches(2)).await, ["before", "after"]);
    until(|| async { running.is_healthy() }).await;
}

#[tokio::test]
async fn a_listener_resumes_on_a_queue_that_is_created_anew() {
    for ending in ["", ".fifo"] {
        let ((cloud, queue), log) = (created(rabbitmq(), ending).await, Log::new());
        let running = listen(&cloud, queue.name(), quick(), log.taking(secs(0))).await;
        queue.delete().await.unwrap();
        until(|| async { !running.is_healthy() }).await;
        queue.create().await.unwrap();
        queue.send("x").await.unwrap();
        assert_eq!(soon(log.reaches(1)).await, ["x"]);
    }
}

#[tokio::test]
async fn a_consumer_that_is_dropped_without_a_word_resumes() {
    let port_without_cancels = tamper(port(), |_| true, |it| !it.starts_with(BASIC_CANCEL)).await;
    let resumes = async |ending| {
        let ((_, queue), log) = (created(rabbitmq(), ending).await, Log::new());
        let cloud = at(&url(port_without_cancels)).build().await.unwrap();
        let _running = listen(&cloud, queue.name(), quick(), log.taking(secs(0))).await;
        // By the second, the listener has no reason left to replace its consumer.
        for count in 1..=2 {
            queue.send("before").await.unwrap();
            soon(log.reaches(count)).await;
            tokio::time::sleep(millis(1500)).await;
        }
        queue.delete().await.unwrap();
        queue.create().await.unwrap();
        queue.send("after").await.unwrap();
        assert_eq!(soon(log.reaches(3)).await[2], "after");
    };
    tokio::join!(resumes(""), resumes(".fifo"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_message_or_retry_is_lost_to_repeated_cuts() {
    let (cable, (direct, queue)) = (Cable::to(port()).await, created(rabbitmq(), "").await);
    send(&direct, queue.name(), numbers(2000)).await;
    let (tried, done) =
        (Arc::new(Mutex::new(BTreeSet::new())), Arc::new(Mutex::new(BTreeSet::new())));
    let handled = done.clone();
    let handler = move |body: String| {
        let fails = body.ends_with('7') && tried.lock().unwrap().insert(body.clone());
        handled.lock().unwrap().extend((!fails).then_some(body));
        async move {
            tokio::time::sleep(millis(5)).await;
            if fails { Err("not yet") } else { Ok(()) }
        }
    };
    let cloud = at(&url(cable.port)).build().await.unwrap();
    let running = listen(
        &cloud,
        queue.name(),
        quick().poll_timeout(secs(1)).concurrency(8).max_attempts(9),
        handler,
    )
    .await;
    for count in [300, 800, 1400] {
        until(|| async { done.lock().unwrap().len() >= count }).await;
        cable.cut();
    }
    until(|| async { done.lock().unwrap().len() == 2000 }).await;
    finish(&running).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_stay_in_order_when_the_active_listener_is_cut_off() {
    for kind in ["classic", "quorum"] {
        let (direct, queue) =
            created(rabbitmq().set("cloud.rabbitmq.queueType", kind), ".fifo").await;
        let of_group =
            |n: usize| Message::from((n / 5).to_string()).with_group((n % 5).to_string());
        send(&direct, queue.name(), (0..1500).map(of_group)).await;
        // For each group, its numbers in the order in which they first ran.
        let firsts = Arc::new(Mutex::new(BTreeMap::<String, Vec<String>>::new()));
        let (cable, mut listeners) = (Cable::to(port()).await, Vec::new());
        for _ in 0..3 {
            let firsts = firsts.clone();
            let handler = move |message: Message, number: String| {
                let mut firsts = firsts.lock().unwrap();
                let seen = firsts.entry(message.group().unwrap().to_owned()).or_default();
                if !seen.contains(&number) {
                    seen.push(number);
                }
                tokio::time::sleep(millis(2))
            };
            let cloud = at(&url(cable.port)).build().await.unwrap();
            listeners.push(listen(&cloud, queue.name(), quick().concurrency(5), handler).await);
        }
        let handled = || firsts.lock().unwrap().values().map(Vec::len).sum::<usize>();
        for count in [200, 600, 1000] {
            until(|| async { handled() >= count }).await;
            cable.cut();
        }
        until(|| async { handled() == 1500 }).await;
        assert!(firsts.lock().unwrap().values().all(|seen| *seen == numbers(300)), "{kind}");
    }
}
