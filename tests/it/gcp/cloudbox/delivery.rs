//! Attempts, delays and moves, on a broker that has no counts.

use cloudbridge::prelude::*;
use cloudbridge::{ErrorKind, headers};
use futures_util::TryStreamExt;
use tonic::Status;

use super::{Admin, cloudbox, proxied};
use crate::gcp::proxy::{api, encoded};
use crate::support::attempts::failing;
use crate::support::{Log, assert_says, grouped, listen, numbers, peek, secs, send};
use crate::testbed::{finish, quick, soon};

#[tokio::test]
async fn retries_take_no_delivery_with_or_without_a_policy() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    let admin = Admin::new(&cloud, &proxy);
    admin.subscribe("counted", "counted", admin.dead_lettering_to("native").await).await;
    let run = async |queue: &str| {
        let attempts = Log::new();
        send(&cloud, queue, ["x"]).await;
        let running = listen(&cloud, queue, quick().backoff(secs(3)), failing(&attempts)).await;
        finish(&running).await;
        let letters = peek(&cloud, &format!("{queue}.dlq")).await;
        assert_eq!(
            Vec::from_iter(letters.iter().map(|l| l.header(headers::ATTEMPTS))),
            [Some("3")]
        );
        assert_eq!(attempts.entries(), [1, 2, 3]);
        let limit = cloud.queue(queue).capabilities().await.unwrap().limits.delivery_limit;
        (limit, running.health()[0].totals.received)
    };
    assert_eq!(tokio::join!(run("counted"), run("plain")), ((Some(5), 1), (None, 1)));
}

#[tokio::test]
async fn the_brokers_own_dead_letters_need_a_subscription_and_can_be_read() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.set("cloud.queues.orders.deadLetter", "none").build().await.unwrap();
    let (admin, attempts) = (Admin::new(&cloud, &proxy), Log::new());
    admin.subscribe("orders", "orders", admin.dead_lettering_to("native").await).await;
    let refused = cloud.listeners().listen("orders", quick(), async || {}).start().await;
    assert_says(refused.unwrap_err(), &["topics/native", "no subscription"]);

    admin.subscribe("native", "native", Default::default()).await;
    send(&cloud, "orders", ["x"]).await;
    let running = listen(&cloud, "orders", quick(), failing(&attempts)).await;
    soon(attempts.reaches(5)).await;
    finish(&running).await;
    let letters = cloud.queue("orders").dead_letters().await.unwrap();
    let letters: Vec<_> = letters.peek(9).map_ok(|one| one.message).try_collect().await.unwrap();
    assert_eq!((attempts.len(), letters), (5, vec!["x".into()]));
}

#[tokio::test]
async fn a_redrive_takes_only_what_the_broker_dead_lettered_from_its_own_subscription() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.set("cloud.queues.orders.deadLetter", "none").build().await.unwrap();
    let admin = Admin::new(&cloud, &proxy);
    admin.subscribe("orders", "orders", admin.dead_lettering_to("shared").await).await;
    admin.subscribe("shared", "shared", Default::default()).await;
    // The emulator adds none of these attributes.
    let letter = |source: &'static str| api::PubsubMessage {
        data: source.into(),
        attributes: [
            ("Subscription", source),
            ("DeliveryCount", "5"),
            ("SubscriptionProject", "p"),
        ]
        .map(|(name, value)| (format!("CloudPubSubDeadLetterSource{name}"), value.to_owned()))
        .into(),
        ..Default::default()
    };
    let (topic, messages) = (admin.name("topics", "shared"), ["orders", "mail"].map(letter).into());
    let publish = api::PublishRequest { topic, messages };
    proxy.ask::<api::PublishResponse>("Publisher/Publish", publish).await;

    assert_eq!(cloud.queue("orders").redrive().await.unwrap().run().await.unwrap().count, 1);
    assert_eq!(cloud.queue("orders").move_to(&cloud.queue("back")).run().await.unwrap().count, 1);
    assert_eq!(peek(&cloud, "back").await, ["orders".into()]);
    let left = Message::from("mail").with_header(headers::SOURCE_QUEUE, "mail");
    assert_eq!(peek(&cloud, "shared").await, [left.with_header(headers::ATTEMPTS, "5")]);
}

#[tokio::test]
async fn draining_waits_for_a_delayed_message() {
    let (cloud, log) = (cloudbox().build().await.unwrap(), Log::new());
    cloud.queue("orders").send_with("later", SendOptions::new().delay(secs(7))).await.unwrap();
    finish(&listen(&cloud, "orders", quick(), log.taking(secs(0))).await).await;
    assert_eq!(log.line(), "later");
    assert!(log.times()[0] >= 7);
}

#[tokio::test]
async fn a_delay_that_the_subscription_would_cut_short_is_refused() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    let (admin, day) = (Admin::new(&cloud, &proxy), 24 * 60 * 60);
    admin.subscribe("counted", "counted", admin.dead_lettering_to("native").await).await;
    admin.subscribe("unknown", "theirs", Default::default()).await;
    for (queue, longest, why) in [
        ("counted", 4 * 600, "dead-letters after 5"),
        ("created", 31 * day - 1, "drops messages after"),
        ("unknown", 7 * day - 1, "drops messages after 7days"),
    ] {
        let delayed = async |seconds| {
            cloud.queue(queue).send_with("x", SendOptions::new().delay(secs(seconds))).await
        };
        delayed(longest).await.unwrap();
        assert_says(delayed(longest + 1).await.unwrap_err(), &[why]);
    }
}

#[tokio::test]
async fn a_move_and_a_peek_do_not_take_an_empty_answer_for_an_empty_queue() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    send(&cloud, "from", numbers(30)).await;
    let mut pulls = 0;
    proxy.answer(move |call| {
        pulls += usize::from(call.method == "Pull");
        let is_empty = call.method == "Pull" && pulls % 3 != 0;
        is_empty.then(|| match pulls % 3 {
            1 => Ok(encoded(api::PullResponse::default())),
            _ => Err(Status::deadline_exceeded("nothing came")),
        })
    });
    assert_eq!(cloud.queue("from").move_to(&cloud.queue("into")).run().await.unwrap().count, 30);
    assert_eq!(peek(&cloud, "into").await.len(), 30);
    assert_eq!(cloud.queue("into").stats().await.unwrap().known_total(), None);
}

#[tokio::test]
async fn a_redrive_ends_although_a_listener_keeps_failing_the_messages_back() {
    let (cloud, attempts) = (cloudbox().build().await.unwrap(), Log::new());
    send(&cloud, "orders", numbers(3)).await;
    let running = listen(&cloud, "orders", quick().max_attempts(1), failing(&attempts)).await;
    soon(attempts.reaches(3)).await;
    let moved = soon(cloud.queue("orders").redrive().await.unwrap().run()).await.unwrap().count;
    finish(&running).await;
    assert!(moved >= 3 && attempts.len() as u64 == 3 + moved, "{moved}");
    assert_eq!(peek(&cloud, "orders.dlq").await.len(), 3);
}

#[tokio::test]
async fn a_batch_is_one_request_for_each_key_and_a_refused_message_fails_alone() {
    let (builder, proxy) = proxied().await;
    let cloud = builder.build().await.unwrap();
    send(&cloud, "orders", numbers(500)).await;
    send(&cloud, "orders.fifo", grouped("A1 B1 A2 B2 A3")).await;
    let requests = proxy.calls("Publish").into_iter();
    let mut sizes =
        Vec::from_iter(requests.map(|c| c.read::<api::PublishRequest>().messages.len()));
    sizes.sort_unstable();
    assert_eq!(sizes, [2, 3, 500]);

    proxy.answer(|call| {
        let has_it = call.method == "Publish"
            && call.read::<api::PublishRequest>().messages.iter().any(|one| one.data == "A2");
        has_it.then(|| Err(Status::invalid_argument("it fails the schema")))
    });
    let kinds = async |queue: &str, messages: Vec<Message>| {
        let results = cloud.queue(queue).send_batch(messages).await;
        Vec::from_iter(results.into_iter().map(|sent| sent.err().map(|error| error.kind())))
    };
    let (messages, refused) = (grouped("A1 A2 B1 A3"), Some(ErrorKind::InvalidInput));
    let plain = messages.iter().cloned().map(Message::without_group).collect();
    assert_eq!(kinds("orders", plain).await, [None, refused, None, None]);
    let behind = Some(ErrorKind::Conflict);
    assert_eq!(kinds("orders.fifo", messages).await, [None, refused, None, behind]);
}
