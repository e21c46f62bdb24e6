//! `QueueClient`'s sends.

use std::sync::Mutex;

use cloudbridge::driver::queue::{Outgoing, Queue};
use cloudbridge::prelude::*;
use cloudbridge::testing::Faults;
use cloudbridge::{Error, ErrorKind, Result, async_trait};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::support::*;

fn kinds(results: &[Result<String>]) -> Vec<Option<ErrorKind>> {
    results.iter().map(|result| result.as_ref().err().map(Error::kind)).collect()
}

async fn bodies(cloud: &Cloud, queue: &str) -> String {
    let messages = peek(cloud, queue).await;
    messages.iter().map(|message| message.text().unwrap()).collect::<Vec<_>>().join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_lone_send_waits_for_nothing_and_concurrent_ones_share_requests() {
    let (cloud, spy) = spied(Broker::Narrow).await;
    let began = Instant::now();
    cloud.queue("q").send("alone").await.unwrap();
    assert_eq!((began.elapsed(), spy.sends.entries()), (secs(0), vec![1]));

    spy.add_latency(millis(10));
    let send = |body| {
        let queue = cloud.queue("q");
        tokio::spawn(async move { queue.send(body).await.unwrap() })
    };
    let ids = join_all(numbers(200).into_iter().map(send)).await;
    let ids: std::collections::HashSet<_> = ids.into_iter().map(Result::unwrap).collect();
    assert_eq!(ids.len(), 200);
    assert!(spy.sends.len() <= 1 + 22, "{:?}", spy.sends.entries());
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_split_by_bytes_and_only_the_oversized_message_fails() {
    let (cloud, spy) = spied(Broker::Narrow).await;
    let mut batch = vec!["x".repeat(300 << 10); 10];
    batch.insert(4, "x".repeat(2 << 20));
    let results = cloud.queue("q").send_batch(batch).await;

    let mut expected = vec![None; 11];
    expected[4] = Some(ErrorKind::TooLarge);
    assert_eq!(kinds(&results), expected);
    assert_says(results[4].as_ref().unwrap_err(), &[r#"queue "q""#, "2097152 bytes", "1048576"]);
    assert_eq!((spy.sends.entries(), counts(&cloud, "q").await[0]), (vec![3, 3, 3, 1], 10));
}

#[tokio::test(start_paused = true)]
async fn a_group_keeps_its_order_across_parallel_requests() {
    struct Jittery;
    #[async_trait]
    impl Faults for Jittery {
        fn capabilities(&self, queue: &str, capabilities: &mut cloudbridge::Capabilities) {
            Broker::Narrow.capabilities(queue, capabilities);
        }

        async fn send(&self, _: &str, real: &dyn Queue, batch: Vec<Outgoing>) -> Sent {
            tokio::time::sleep(millis(fastrand::u64(..100))).await;
            real.send(batch).await
        }
    }
    fastrand::seed(1);
    let cloud = faulty(Jittery).await;
    send(&cloud, "q.fifo", numbers(95).into_iter().map(|n| Message::from(n).with_group("A"))).await;
    assert_eq!(bodies(&cloud, "q.fifo").await, numbers(95).join(" "));
}

#[tokio::test(start_paused = true)]
async fn a_group_in_a_slow_request_holds_up_no_other() {
    struct SlowForA;
    #[async_trait]
    impl Faults for SlowForA {
        fn capabilities(&self, queue: &str, capabilities: &mut cloudbridge::Capabilities) {
            Broker::Narrow.capabilities(queue, capabilities);
        }

        async fn send(&self, _: &str, real: &dyn Queue, batch: Vec<Outgoing>) -> Sent {
            if batch.iter().any(|it| it.message.group() == Some("A")) {
                tokio::time::sleep(secs(10)).await;
            }
            real.send(batch).await
        }
    }
    let (cloud, log) = (faulty(SlowForA).await, Log::<String>::new());
    let sends = grouped("A1 A2 B1 A3 C1").into_iter().zip(0..).map(async |(message, place)| {
        tokio::time::sleep(millis(100 * place)).await;
        cloud.queue("q.fifo").send(message.clone()).await.unwrap();
        log.note(message.text().unwrap());
    });
    join_all(sends).await;
    assert_eq!(log.times(), [0, 0, 10, 20, 20]);
    assert_eq!(bodies(&cloud, "q.fifo").await, "B1 C1 A1 A2 A3");
}

#[tokio::test(start_paused = true)]
async fn tasks_that_send_one_after_another_stay_in_one_request() {
    let (cloud, spy) = spied(Broker::Full).await;
    spy.add_latency(millis(10));
    let sender = |place: u64| {
        let queue = cloud.queue("q");
        tokio::spawn(async move {
            // They begin apart, which would keep them in two cohorts for good.
            tokio::time::sleep(millis(place % 5)).await;
            for _ in 0..50 {
                queue.send("x").await.unwrap();
            }
        })
    };
    join_all((0..64).map(sender)).await.into_iter().for_each(Result::unwrap);
    assert!(spy.sends.len() <= 52, "{:?}", spy.sends.entries());
}

#[tokio::test(start_paused = true)]
async fn sends_that_are_given_up_leave_their_room_to_others() {
    let (cloud, spy) = spied(Broker::Full).await;
    let (queue, body) = (cloud.queue("q"), Bytes::from(vec![b'x'; 1 << 20]));
    spy.add_latency(secs(1));
    // More than may wait, so each call is dropped with only a part of it on its way.
    for _ in 0..3 {
        let batch = queue.send_batch(vec![body.clone(); 40]);
        assert!(tokio::time::timeout(millis(1), batch).await.is_err());
        tokio::time::sleep(secs(60)).await;
    }
    assert_eq!(spy.sends.entries().iter().sum::<usize>(), 3 * 31);
    assert_eq!(kinds(&queue.send_batch(vec![body; 40]).await), [None; 40]);
}

type Sent = Result<Vec<Result<String>>>;

/// Fails each of these bodies once, with this kind, in requests of two.
struct Refuses(Mutex<Vec<(&'static str, ErrorKind)>>);

#[async_trait]
impl Faults for Refuses {
    fn capabilities(&self, _: &str, capabilities: &mut cloudbridge::Capabilities) {
        capabilities.limits.max_send_batch = 2;
    }

    async fn send(&self, _: &str, real: &dyn Queue, batch: Vec<Outgoing>) -> Sent {
        let mut results = Vec::new();
        for outgoing in batch {
            let is_for_it = |(body, _): &mut (&str, _)| body.as_bytes() == outgoing.message.body();
            let refusal = self.0.lock().unwrap().extract_if(.., is_for_it).next();
            match refusal {
                Some((_, kind)) => results.push(Err(Error::new(kind, "refused"))),
                None => results.extend(real.send(vec![outgoing]).await?),
            }
        }
        Ok(results)
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_is_safe_to_repeat_is_sent_again() {
    use ErrorKind::{Throttled, Timeout, Unauthorized, Unavailable};
    let refusals = [
        &[("b", Timeout), ("c", Unauthorized)][..],
        &[("a", Unavailable); 2],
        &[("d", Unavailable); 3],
        &[("e", Throttled); 12],
        &[("f", Throttled); 1000],
        &[("g", Unavailable)],
        &[("g", Throttled); 1000],
    ];
    let cloud = faulty(Refuses(refusals.concat().into())).await;
    let (queue, began) = (cloud.queue("q"), Instant::now());
    let results = queue.send_batch(["a", "b", "c", "d", "e"]).await;
    assert_eq!(kinds(&results), [None, Some(Timeout), Some(Unauthorized), Some(Unavailable), None]);
    assert_eq!(bodies(&cloud, "q").await, "a e");
    assert!(began.elapsed() < secs(20));

    let began = Instant::now();
    assert_eq!(queue.send("f").await.unwrap_err().kind(), Throttled);
    assert!((secs(30)..=secs(32)).contains(&began.elapsed()), "it backs off until callTimeout");
    assert_eq!(queue.send("g").await.unwrap_err().kind(), Unavailable, "it may have been sent");
}

#[tokio::test(start_paused = true)]
async fn what_follows_a_failed_message_of_its_group_is_not_sent() {
    use ErrorKind::{Conflict, Unauthorized};
    let cloud = faulty(Refuses(vec![("A2", Unauthorized)].into())).await;
    let results = cloud.queue("q.fifo").send_batch(grouped("A1 A2 A3 B1")).await;
    assert_eq!(kinds(&results), [None, Some(Unauthorized), Some(Conflict), None]);
    assert_eq!(bodies(&cloud, "q.fifo").await, "A1 B1");
}

#[tokio::test(start_paused = true)]
async fn an_option_that_the_queue_lacks_is_an_error_with_the_way_out() {
    let (cloud, spy) = spied(Broker::Forgetful).await;
    let queue = cloud.queue("q");
    queue.create().await.unwrap();
    let grouped = queue.send(Message::from("x").with_group("A")).await.unwrap_err();
    let once = queue.send_with("x", SendOptions::new().deduplication_id("1")).await.unwrap_err();

    assert_eq!([grouped.kind(), once.kind()], [ErrorKind::Unsupported; 2]);
    assert_says(grouped, &["on MEMORY", "ordered: true"]);
    assert_says(once, &["on MEMORY", "send without a deduplication id"]);
    assert_eq!(spy.sends.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_missing_queue_is_created_only_if_the_configuration_allows() {
    let strict = builder().set("cloud.messaging.missingQueue", "FAIL").build().await.unwrap();
    assert_eq!(strict.queue("q").send("x").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(!strict.queue("q").exists().await.unwrap());

    let cloud = memory().await;
    assert_eq!(cloud.queue("q").stats().await.unwrap_err().kind(), ErrorKind::NotFound);
    cloud.queue("q").send("x").await.unwrap();
    assert_eq!(cloud.queue_names().await.unwrap(), ["q"]);
}

#[test]
fn a_client_outlives_the_runtime_on_which_it_was_first_used() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let mut runtime = || builder.enable_time().start_paused(true).build().unwrap();
    let (cloud, spy) = runtime().block_on(spied(Broker::Full));
    spy.add_latency(secs(2));
    let queue = cloud.queue("q.fifo");
    for (body, patience, is_sent) in [("A1", secs(1), false), ("A2", secs(3), true)] {
        let message = Message::from(body).with_group("A");
        let sent =
            runtime().block_on(async { tokio::time::timeout(patience, queue.send(message)).await });
        assert_eq!(sent.is_ok(), is_sent);
    }
    assert_eq!(runtime().block_on(bodies(&cloud, "q.fifo")), "A2");
}

#[tokio::test]
async fn a_queue_is_declared_ordered_by_its_name_or_its_configuration() {
    let cloud = builder().set("cloud.queues.configured.ordered", true).build().await.unwrap();
    let declared =
        ["plain", "named.fifo", "configured"].map(|it| cloud.queue(it).is_declared_ordered());
    assert_eq!(declared, [false, true, true]);
}
