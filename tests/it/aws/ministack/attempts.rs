//! SQS counts every receive, and none of those may pass for a failure.

use std::collections::BTreeMap;

use cloudbridge::prelude::*;
use cloudbridge::{ErrorKind, Support};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{create, ministack, proxied};
use crate::aws::proxy::{Fault, Proxy};
use crate::aws::{finish, quick, soon};
use crate::support::attempts::{failing, slow_retries};
use crate::support::{
    Log, assert_says, counts, grouped, listen, millis, numbers, peek, secs, send,
};

fn entries(proxy: &Proxy, operation: &str) -> Vec<Value> {
    let of_call = |body: Value| body["Entries"].as_array().unwrap().clone();
    proxy.bodies_of(operation).into_iter().flat_map(of_call).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_shutdown_buries_nothing_under_the_tightest_redrive_policy() {
    let policies = [(1, 3), (2, 1)].into_iter();
    let cases =
        policies.flat_map(|(limit, attempts)| ["", ".fifo"].map(|it| (it, limit, attempts)));
    join_all(cases.map(|(ending, limit, attempts)| deploy(ending, limit, attempts))).await;
}

async fn deploy(ending: &str, max_receive_count: u32, max_attempts: u32) {
    let (cloud, done) = (ministack().build().await.unwrap(), Log::new());
    let [name, theirs] = ["q", "theirs"].map(|name| format!("{name}{ending}"));
    let mut attributes = if ending.is_empty() { vec![] } else { vec![("FifoQueue", "true")] };
    let (_, target) = create(&cloud, &theirs, &attributes).await;
    let policy = json!({ "deadLetterTargetArn": target, "maxReceiveCount": max_receive_count });
    let policy = policy.to_string();
    attributes.push(("RedrivePolicy", &policy));
    create(&cloud, &name, &attributes).await;
    let job = |number: usize| match Message::from(number.to_string()) {
        message if ending.is_empty() => message,
        message => message.with_group((number % 5).to_string()),
    };
    send(&cloud, &name, (0..150).map(job)).await;

    let options = || quick().concurrency(4).max_attempts(max_attempts);
    let first = listen(&cloud, &name, options(), done.taking(millis(20))).await;
    soon(done.reaches(40)).await;
    first.shutdown().await.unwrap();
    finish(&listen(&cloud, &name, options(), done.taking(millis(20))).await).await;
    let found = (done.len(), counts(&cloud, &name).await, counts(&cloud, &theirs).await);
    assert_eq!(found, (150, [0; 4], [0; 4]), "{name} with {policy}");
}

#[tokio::test]
async fn looks_leave_a_message_its_three_attempts() {
    let cloud = ministack().build().await.unwrap();
    let run = async |name: &str, peeks: usize| {
        let (queue, attempts) = (cloud.queue(name), Log::new());
        send(&cloud, name, ["x"]).await;
        for _ in 0..peeks {
            assert_eq!(queue.peek(1).try_collect::<Vec<_>>().await.unwrap().len(), 1);
        }
        assert_eq!(queue.move_to(&cloud.queue("to")).dry_run().await.unwrap().count, 1);
        finish(&listen(&cloud, name, quick(), failing(&attempts)).await).await;
        assert_eq!((attempts.entries(), counts(&cloud, name).await), (vec![1, 2, 3], [0, 0, 0, 1]));
    };
    tokio::join!(run("once", 1), run("often", 20));
}

#[tokio::test]
async fn a_look_at_a_fifo_queue_is_refused_and_one_at_its_dead_letters_is_not() {
    let (builder, proxy) = proxied().await;
    let builder = builder.set("cloud.queues.other.ordered", true);
    let cloud = builder.set("cloud.queues.other.deadLetter", "failed.fifo").build().await.unwrap();
    for name in ["q.fifo", "q-dlq.fifo", "failed.fifo"] {
        send(&cloud, name, grouped("A1")).await;
    }
    let live = cloud.queue("q.fifo");
    for error in [
        live.peek(1).try_next().await.unwrap_err(),
        live.discard().dry_run().await.unwrap_err(),
        live.discard().only(|_| false).run().await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_says(error, &["q.fifo", "maxDeliveries", "move"]);
    }
    assert_eq!(live.capabilities().await.unwrap().peek, Support::Unsupported);
    assert_eq!(proxy.bodies_of("ReceiveMessage").len(), 0);

    let found = live.dead_letters().await.unwrap();
    for letters in [found, cloud.queue("q-dlq.fifo"), cloud.queue("failed.fifo")] {
        assert_eq!(letters.peek(1).try_collect::<Vec<_>>().await.unwrap().len(), 1);
    }
    assert_eq!(live.move_to(&cloud.queue("to.fifo")).run().await.unwrap().count, 1);
}

#[tokio::test]
async fn a_listener_that_may_not_send_to_its_queue_retries_in_the_process() {
    let (builder, proxy) = proxied().await;
    let (cloud, attempts) = (builder.build().await.unwrap(), Log::new());
    send(&cloud, "q", ["x"]).await;
    proxy.spoil(|call| {
        let is_own = call.body["QueueUrl"].as_str().is_some_and(|url| url.ends_with("-q"));
        let is_denied = is_own && call.operation == "SendMessageBatch";
        if is_denied { Fault::Refuse(403, "AccessDenied") } else { Fault::None }
    });
    let running = listen(&cloud, "q", slow_retries(), failing(&attempts)).await;
    soon(attempts.reaches(3)).await;
    assert!(running.is_healthy(), "{running:?}");
    finish(&running).await;
    assert_eq!((attempts.entries(), counts(&cloud, "q").await), (vec![1, 2, 3], [0, 0, 0, 1]));
    assert_eq!(running.health()[0].totals.received, 1);
}

/// With a retry that waits at SQS as it is, a message takes 7 entries: three receives, two changes
/// of its visibility, its dead letter and its deletion.
#[tokio::test]
async fn a_failing_message_costs_few_requests() {
    const COUNT: usize = 20;
    let cost = async |options: ListenerOptions| {
        let (builder, proxy) = proxied().await;
        let (cloud, attempts) = (builder.build().await.unwrap(), Log::new());
        send(&cloud, "q", numbers(COUNT)).await;
        let running = listen(&cloud, "q", options.concurrency(COUNT), failing(&attempts)).await;
        finish(&running).await;
        assert_eq!(attempts.len(), 3 * COUNT);
        let received = running.health()[0].totals.received as usize;
        let [sent, deleted] =
            ["SendMessageBatch", "DeleteMessageBatch"].map(|it| entries(&proxy, it).len());
        [received, sent - COUNT, deleted].map(|all| all as f64 / COUNT as f64)
    };
    assert_eq!(tokio::join!(cost(quick()), cost(slow_retries())), ([1.0; 3], [3.0; 3]));
}

#[tokio::test]
async fn a_retrys_copy_keeps_what_its_producer_set_and_hides_its_count() {
    let (builder, proxy) = proxied().await;
    let (cloud, attempts) = (builder.build().await.unwrap(), Log::new());
    let id = cloud.queue("q").send(Message::from("x").with_header("amount", "1.50")).await.unwrap();
    proxy.edit_received(|message| {
        message["Attributes"]["AWSTraceHeader"] = json!("Root=1-a-b");
        message["Attributes"]["MessageGroupId"] = json!("acme");
        message["MessageAttributes"]["amount"]["DataType"] = json!("Number");
    });
    let as_received = peek(&cloud, "q").await;
    let running = listen(&cloud, "q", quick().backoff(secs(1)), failing(&attempts)).await;
    soon(attempts.reaches(1)).await;
    running.shutdown().await.unwrap();

    let copy = entries(&proxy, "SendMessageBatch").remove(1);
    let types = copy["MessageAttributes"].as_object().unwrap().iter();
    let types = BTreeMap::from_iter(types.map(|(name, it)| (name, &it["DataType"])));
    assert_eq!(json!(types), json!({ "amount": "Number", "x-cloudbridge-v1-attempts": "String" }));
    assert_eq!(copy["MessageSystemAttributes"]["AWSTraceHeader"]["StringValue"], "Root=1-a-b");
    assert_eq!(copy["MessageGroupId"], "acme");

    let queue = cloud.queue("q");
    let shown = soon(async {
        loop {
            if let Some(shown) = queue.peek(1).try_collect::<Vec<_>>().await.unwrap().pop() {
                break shown;
            }
        }
    });
    let shown = shown.await;
    assert_eq!((shown.id, vec![shown.message]), (id, as_received));
    assert_eq!(queue.move_to(&cloud.queue("to")).run().await.unwrap().count, 1);
    let moved = entries(&proxy, "SendMessageBatch").pop().unwrap();
    assert_eq!(Vec::from_iter(moved["MessageAttributes"].as_object().unwrap().keys()), ["amount"]);
}
