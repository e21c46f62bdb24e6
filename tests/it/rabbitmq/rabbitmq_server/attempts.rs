//! Failures are stored apart from deliveries.

use cloudbridge::driver::queue::{Action, Attempts, Receive, Received, Settlement, Subscription};
use cloudbridge::listener::Delivery;
use cloudbridge::rabbitmq::lapin::types::AMQPValue;
use cloudbridge::{Cloud, QueueClient};

use super::{Native, at, created, look, port, rabbitmq, subscribe, take_one, text, url};
use crate::support::{Log, listen, millis, secs, send};
use crate::testbed::{Cable, quick, soon, unique};

const RETRY: Action = Action::Release { after: millis(100), counts: true };
const UNCOUNTED: Action = Action::Release { after: secs(0), counts: false };

async fn store(to: &dyn Subscription, held: Received, action: Action, attempts: Attempts) {
    let settlement = Settlement::new(held.receipt, action).with_attempts(attempts);
    to.settle(vec![settlement]).await.unwrap().remove(0).unwrap();
}

/// A listener takes the next message, and ends without a word on it.
async fn crash(cloud: &Cloud, queue: &QueueClient) -> Received {
    let subscription = subscribe(cloud, queue.name()).await;
    let held = take_one(&*subscription).await;
    subscription.close().await.unwrap();
    held
}

/// A listener takes the next message, gives it back with `attempts`, and ends.
async fn release(cloud: &Cloud, queue: &QueueClient, action: Action, attempts: Attempts) {
    let subscription = subscribe(cloud, queue.name()).await;
    store(&*subscription, take_one(&*subscription).await, action, attempts).await;
    subscription.close().await.unwrap();
}

fn envelope(attempts: u32) -> String {
    let meta = r#"{"id":"1","queue":"q","lang":"go","schema_version":1,"created_at":1}"#;
    format!(r#"{{"job":"urn:a","trace_id":"t","data":{{}},"meta":{meta},"attempts":{attempts}}}"#)
}

async fn with_an_envelope() -> (Cloud, QueueClient) {
    let name = unique();
    let builder = rabbitmq().set(format!("cloud.queues.{name}.format"), "babelqueue");
    let cloud = builder.build().await.unwrap();
    let queue = cloud.queue(name);
    queue.create().await.unwrap();
    queue.send(envelope(0)).await.unwrap();
    (cloud, queue)
}

#[tokio::test]
async fn crashes_and_looks_leave_the_attempts_and_a_move_clears_them() {
    for kind in ["classic", "quorum"] {
        let (cloud, queue) = created(rabbitmq().set("cloud.rabbitmq.queueType", kind), "").await;
        let attempts = Attempts::new(2, 1);
        queue.send("x").await.unwrap();
        crash(&cloud, &queue).await;
        release(&cloud, &queue, UNCOUNTED, attempts).await;
        for deliveries in 3..=5 {
            let stored = crash(&cloud, &queue).await.stored;
            assert_eq!((stored.attempts, stored.deliveries), (Some(attempts), Some(deliveries)));
            assert!(stored.message.headers().is_empty(), "{stored:?}");
        }
        assert_eq!(look(&queue, 9).await, ["x"]);
        assert_eq!(crash(&cloud, &queue).await.stored.attempts, Some(attempts));

        let (_, other) = created(rabbitmq(), "").await;
        assert_eq!(queue.move_to(&other).run().await.unwrap().count, 1);
        let moved = crash(&cloud, &other).await.stored;
        assert_eq!((moved.attempts, moved.deliveries), (Some(Attempts::default()), Some(1)));
    }
}

#[tokio::test]
async fn a_crash_counts_against_only_the_marked_copy_that_was_handed_out() {
    let (cable, (cloud, queue)) = (Cable::to(port()).await, created(rabbitmq(), "").await);
    send(&cloud, queue.name(), ["a", "b", "c"]).await;
    let subscription = subscribe(&cloud, queue.name()).await;
    let held = [(); 3].map(|()| take_one(&*subscription));
    for held in futures_util::future::join_all(held).await {
        store(&*subscription, held, UNCOUNTED, Attempts::new(0, 1)).await;
    }
    subscription.close().await.unwrap();

    let doomed = subscribe(&at(&url(cable.port)).build().await.unwrap(), queue.name()).await;
    assert_eq!(doomed.receive(Receive::new(3, secs(30))).await.unwrap().len(), 1);
    cable.unplug();
    let (subscription, mut deliveries) = (subscribe(&cloud, queue.name()).await, Vec::new());
    for _ in 0..3 {
        let held = take_one(&*subscription).await;
        deliveries.extend(held.stored.deliveries);
        subscription.settle(vec![Settlement::new(held.receipt, Action::Ack)]).await.unwrap();
    }
    deliveries.sort_unstable();
    assert_eq!(deliveries, [1, 1, 2]);
}

#[tokio::test]
async fn an_ordered_message_keeps_its_attempts_through_restarts_and_leaves_none_behind() {
    let ((cloud, queue), native) = (created(rabbitmq(), ".fifo").await, Native::new().await);
    // Nothing tells these two apart.
    for _ in 0..2 {
        native.publish(queue.name(), "tick", Default::default()).await;
    }
    let log = Log::<u32>::new();
    for runs in [1, 3, 4] {
        let seen = log.clone();
        let handler = move |it: Delivery| {
            seen.push(it.attempt());
            async { Err("no") }
        };
        let options = quick().max_attempts(2).backoff(secs(3600));
        let running = listen(&cloud, queue.name(), options, handler).await;
        soon(log.reaches(runs)).await;
        running.shutdown().await.unwrap();
    }
    assert_eq!(log.entries(), [1, 2, 1, 2]);

    let record = format!("{}.cloudbridge-v1-attempts", queue.name());
    assert!(cloud.queue(&record).exists().await.unwrap());
    assert!(!cloud.drivers().queues().await.unwrap().list().await.unwrap().contains(&record));
    queue.delete().await.unwrap();
    assert!(!cloud.queue(&record).exists().await.unwrap());
}

#[tokio::test]
async fn an_envelope_s_count_rises_only_with_a_failure() {
    let (cloud, queue) = with_an_envelope().await;
    for _ in 0..3 {
        crash(&cloud, &queue).await;
    }
    release(&cloud, &queue, UNCOUNTED, Attempts::new(0, 1)).await;
    assert_eq!(crash(&cloud, &queue).await.stored.message.text().unwrap(), envelope(0));

    release(&cloud, &queue, RETRY, Attempts::new(1, 0)).await;
    let copy = Native::new().await.get(queue.name()).await;
    assert_eq!(copy.data, envelope(1).as_bytes());
    let headers = copy.properties.headers().as_ref().unwrap();
    assert_eq!(headers.inner()["x-attempts"], AMQPValue::LongInt(1));
}

/// Release 0.1.0 then stamps a new time, and BabelQueue's SDKs clear the envelope's count.
#[tokio::test]
async fn a_redrive_that_passes_our_header_on_starts_the_attempts_anew() {
    for (sent_at, count, failures) in [(None, 2, 2), (Some("5"), 2, 0), (None, 0, 0)] {
        let ((cloud, queue), native) = (with_an_envelope().await, Native::new().await);
        release(&cloud, &queue, UNCOUNTED, Attempts::new(2, 0)).await;
        let copy = native.get(queue.name()).await;
        copy.ack(Default::default()).await.unwrap();
        let mut headers = copy.properties.headers().clone().unwrap();
        if let Some(time) = sent_at {
            headers.insert("x-cloudbridge-v1-sent-at".into(), text(time));
        }
        let properties = copy.properties.clone().with_headers(headers);
        native.publish(queue.name(), &envelope(count), properties).await;
        assert_eq!(crash(&cloud, &queue).await.stored.attempts, Some(Attempts::new(failures, 0)));
    }
}

#[tokio::test]
async fn a_failure_counts_although_its_copy_cannot_be_stored() {
    let (native, name) = (Native::new().await, unique());
    native
        .declare(&name, &[("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))])
        .await;
    let cloud = rabbitmq().build().await.unwrap();
    cloud.queue(&name).send("failing").await.unwrap();
    let subscription = subscribe(&cloud, &name).await;
    let held = take_one(&*subscription).await;
    cloud.queue(&name).send("fills the queue").await.unwrap();

    store(&*subscription, held, RETRY, Attempts::new(1, 0)).await;
    let again = loop {
        let stored = take_one(&*subscription).await.stored;
        if stored.message.body() == "failing" {
            break stored;
        }
    };
    assert_eq!((again.attempts, again.deliveries), (Some(Attempts::new(1, 0)), Some(2)));
}
