//! Groups on an ordered queue.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cloudbridge::listener::OnExhausted;
use cloudbridge::prelude::*;
use tokio::time::sleep;

use crate::support::*;

const TWO_GROUPS: &str = "A1 A2 A3 A4 A5 B1 B2 B3 B4 B5";

fn of_group(log: &Log, group: char) -> String {
    let members: Vec<_> = log.entries().into_iter().filter(|b| b.starts_with(group)).collect();
    members.join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_failure_holds_up_its_own_group_only() {
    for broker in Broker::ALL {
        let ((cloud, spy), log) = (spied(broker).await, Log::new());
        send(&cloud, "q.fifo", grouped(TWO_GROUPS)).await;
        let handler = log.failing(|body, times| body == "A2" && times == 1);
        drain(&cloud, "q.fifo", options().max_concurrent_messages(10), handler).await;

        assert_eq!(spy.polls.entries()[0], 10);
        assert_eq!(of_group(&log, 'A'), "A1 A2 A2 A3 A4 A5");
        assert_eq!(of_group(&log, 'B'), "B1 B2 B3 B4 B5");
        assert_eq!(log.entries()[7..], ["A2", "A3", "A4", "A5"]);
        assert_eq!(log.times(), [0, 0, 0, 0, 0, 0, 0, 2, 2, 2, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn in_manual_mode_a_nacked_or_unsettled_head_holds_its_group() {
    for nacks in [true, false] {
        let (cloud, log) = (memory().await, Log::new());
        send(&cloud, "q.fifo", grouped("A1 A2")).await;
        let seen = log.clone();
        let handler = move |body: String, ack: Ack| {
            match body.as_str() {
                "A1" if nacks => ack.nack("no"),
                "A1" => {}
                _ => ack.ack(),
            }
            seen.push(body);
            async {}
        };
        let options = options().concurrency(4).acknowledgement_mode(AckMode::Manual);
        drain(&cloud, "q.fifo", options, handler).await;

        assert_eq!(log.line(), "A1 A1 A1 A2");
        let letters = peek(&cloud, "q.fifo.dlq").await;
        assert_eq!((letters.len(), letters[0].group()), (1, Some("A")));
    }
}

#[tokio::test(start_paused = true)]
async fn an_ack_that_outlives_its_handler_holds_the_group_until_it_is_used() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q.fifo", grouped("A1 A2 B1")).await;
    let seen = log.clone();
    let handler = move |body: String, ack: Ack| {
        seen.push(body);
        tokio::spawn(async move {
            sleep(secs(100)).await;
            ack.ack();
        });
        async {}
    };
    drain(&cloud, "q.fifo", options().acknowledgement_mode(AckMode::Manual), handler).await;
    assert_eq!((log.line().as_str(), log.times()), ("A1 B1 A2", vec![0, 0, 100]));
}

#[tokio::test(start_paused = true)]
async fn groups_overlap_each_other_but_never_themselves() {
    fastrand::seed(7);
    let (cloud, all) = (memory().await, Arc::new(Gauge::default()));
    let member = |n: u32| Message::from((n / 5).to_string()).with_group((n % 5).to_string());
    send(&cloud, "q.fifo", (0..100).map(member)).await;

    let (events, gauge) = (Arc::new(Mutex::new(HashMap::<_, Vec<u32>>::new())), all.clone());
    let seen = events.clone();
    let handler = move |message: Message, Json(n): Json<u32>| {
        let (seen, gauge, group) = (seen.clone(), gauge.clone(), message.group().map(String::from));
        async move {
            let note = || seen.lock().unwrap().entry(group.clone()).or_default().push(n);
            note();
            gauge.during(sleep(millis(fastrand::u64(1..500)))).await;
            note();
        }
    };
    drain(&cloud, "q.fifo", options().concurrency(8), handler).await;

    let begins_and_ends: Vec<u32> = (0..40).map(|event| event / 2).collect();
    let events = events.lock().unwrap();
    assert_eq!(events.values().collect::<Vec<_>>(), [&begins_and_ends; 5]);
    assert_eq!(all.peak(), 5);
}

#[tokio::test(start_paused = true)]
async fn hold_blocks_the_group_visibly_and_keeps_retrying() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q.fifo", grouped("A1 A2 B1")).await;
    let handler = log.failing(|body, times| body == "A1" && times < 50);
    let running =
        listen(&cloud, "q.fifo", options().on_exhausted(OnExhausted::Hold), handler).await;

    sleep(secs(61)).await;
    let health = running.health().remove(0);
    assert_eq!((health.is_healthy(), health.held_groups), (false, vec!["A".to_owned()]));
    assert_eq!(of_group(&log, 'B'), "B1");

    log.reaches(52).await;
    assert_eq!(of_group(&log, 'A'), format!("{}A2", "A1 ".repeat(50)));
    assert!(running.is_healthy());
    finish(&running).await;
    assert_eq!(counts(&cloud, "q.fifo").await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_gives_back_the_rest_of_a_group_unhandled() {
    let (cloud, log) = (memory().await, Log::new());
    send(&cloud, "q.fifo", grouped("A1 A2 A3")).await;
    let options = || options().max_concurrent_messages(10).backoff(secs(60));
    let handler = || log.failing(|body, times| body == "A2" && times == 1);
    let running = listen(&cloud, "q.fifo", options(), handler()).await;
    log.reaches(2).await;
    running.shutdown().await.unwrap();

    drain(&cloud, "q.fifo", options(), handler()).await;
    assert_eq!((log.line().as_str(), log.times()), ("A1 A2 A2 A3", vec![0, 0, 60, 60]));
}

#[tokio::test(start_paused = true)]
async fn one_long_group_does_not_keep_the_others_waiting() {
    let (cloud, log) = (memory().await, Log::new());
    let long = (0..200).map(|n| Message::from(format!("A{n}")).with_group("A"));
    send(&cloud, "q.fifo", long.chain(grouped("B1"))).await;
    let _running = listen(&cloud, "q.fifo", options().concurrency(4), log.taking(secs(1))).await;
    assert_eq!(log.reaches(2).await, ["A0", "B1"]);
}

#[tokio::test(start_paused = true)]
async fn slow_or_held_groups_leave_room_for_a_new_one() {
    let held = || options().on_exhausted(OnExhausted::Hold).max_attempts(1);
    for (options, groups, members, size) in [
        (options().concurrency(64), 25, 200, 1),
        (options().concurrency(8), 1, 60, 1 << 20),
        (held(), 100, 120, 1),
    ] {
        let (cloud, log) = (memory().await, Log::<String>::new());
        let seen = log.clone();
        let handler = move |message: Message| {
            let group = message.group().unwrap().to_owned();
            seen.push(&group);
            async move {
                if groups < 100 {
                    sleep(secs(600)).await;
                }
                if group == "quick" { Ok(()) } else { Err("no") }
            }
        };
        let _running = listen(&cloud, "q.fifo", options, handler).await;
        for group in numbers(groups) {
            let member = Message::new(vec![0; size]).with_group(group);
            send(&cloud, "q.fifo", vec![member; members]).await;
            sleep(millis(10)).await;
        }
        send(&cloud, "q.fifo", [Message::from("x").with_group("quick")]).await;
        sleep(millis(10)).await;
        assert!(log.entries().contains(&"quick".to_owned()), "behind {groups} groups");
    }
}

#[tokio::test(start_paused = true)]
async fn followers_keep_their_attempts_when_their_head_keeps_coming_back() {
    let ((cloud, _), log) = (spied(Broker::Narrow).await, Log::new());
    send(&cloud, "q.fifo", grouped("A1 A2")).await;
    let seen = log.clone();
    let handler = move |body: String, ack: Ack| {
        match (seen.push(&body), body.as_str()) {
            (1..=3, "A1") => ack.give_back(),
            (1..=2, "A2") => ack.nack("not yet"),
            _ => {}
        }
        async {}
    };
    drain(&cloud, "q.fifo", options().max_concurrent_messages(10), handler).await;
    assert_eq!(log.line(), "A1 A1 A1 A1 A2 A2 A2");
    assert_eq!(counts(&cloud, "q.fifo").await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_is_created_anew_as_ordered_is_kept_in_order() {
    let (cloud, log) = (memory().await, Log::new());
    let options = options().max_concurrent_messages(4);
    let running = listen(&cloud, "q", options, log.taking(secs(100))).await;
    cloud.queue("q").delete().await.unwrap();
    let ordered = cloudbridge::driver::queue::QueueSpec::new("q").ordered(true);
    cloud.drivers().queues().await.unwrap().create(&ordered).await.unwrap();
    send(&cloud, "q", grouped("A1 A2 A3")).await;
    finish(&running).await;
    assert_eq!(log.times().iter().map(|time| time / 100).collect::<Vec<_>>(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn those_that_wait_for_their_acknowledgement_are_not_shown_as_running() {
    let ((cloud, spy), log) = (spied(Broker::Full).await, Log::new());
    let member = |n: usize| Message::from(n.to_string()).with_group((n % 300).to_string());
    send(&cloud, "q.fifo", (0..3000).map(member)).await;
    spy.add_latency(millis(20));
    let running = listen(&cloud, "q.fifo", options().concurrency(8), log.taking(millis(1))).await;
    let mut peak = 0;
    while log.len() < 3000 {
        sleep(millis(1)).await;
        peak = peak.max(running.health()[0].running);
    }
    assert_eq!(peak, 8);
}
