//! A retry leaves as a copy only if that comes back to its subscription, and reaches no other.

use cloudbridge::prelude::*;
use tonic::Status;

use super::{Admin, proxied};
use crate::gcp::proxy::{Call, Proxy, api};
use crate::support::attempts::{failing, slow_retries};
use crate::support::{Log, listen, peek, send};
use crate::testbed::finish;

fn is_to_orders(call: &Call) -> bool {
    call.method == "Publish" && call.read::<api::PublishRequest>().topic.ends_with("/orders")
}

fn published(proxy: &Proxy) -> Vec<api::PubsubMessage> {
    let calls = proxy.calls("Publish").into_iter().filter(is_to_orders);
    calls.flat_map(|call| call.read::<api::PublishRequest>().messages).collect()
}

/// Fails one message for good, and returns the copies that were published on the way.
async fn copies(set_up: impl AsyncFnOnce(&Admin)) -> Vec<api::PubsubMessage> {
    let (builder, proxy) = proxied().await;
    let (cloud, attempts) = (builder.build().await.unwrap(), Log::new());
    set_up(&Admin::new(&cloud, &proxy)).await;
    send(&cloud, "orders", [Message::from("x").with_header("region", "eu")]).await;
    finish(&listen(&cloud, "orders", slow_retries(), failing(&attempts)).await).await;
    assert_eq!((attempts.entries(), peek(&cloud, "orders.dlq").await.len()), (vec![1, 2, 3], 1));
    published(&proxy).split_off(1)
}

#[tokio::test]
async fn only_a_lone_subscription_without_a_filter_gets_copies() {
    let subscribe = async |admin: &Admin, id: &str, filter: &str| {
        let settings = api::Subscription { filter: filter.to_owned(), ..Default::default() };
        admin.subscribe("orders", id, settings).await;
    };
    let (alone, shared, filtered, unlisted) = tokio::join!(
        copies(async |admin| subscribe(admin, "orders", "").await),
        copies(async |admin| {
            subscribe(admin, "orders", "").await;
            subscribe(admin, "audit", "").await;
        }),
        copies(async |admin| subscribe(admin, "orders", r#"attributes.region = "eu""#).await),
        copies(async |admin| {
            subscribe(admin, "orders", "").await;
            admin.proxy.answer(|call| {
                let denial = Err(Status::permission_denied("User not authorized"));
                (call.method == "ListTopicSubscriptions").then_some(denial)
            });
        }),
    );
    assert_eq!([alone.len(), shared.len(), filtered.len(), unlisted.len()], [2, 0, 0, 0]);
    assert!(alone.iter().all(|copy| copy.data == "x" && copy.attributes["region"] == "eu"));
}

#[tokio::test]
async fn a_subscription_of_another_topic_gets_no_copy_through_ours() {
    let (builder, proxy) = proxied().await;
    let (cloud, attempts) = (builder.build().await.unwrap(), Log::new());
    let admin = Admin::new(&cloud, &proxy);
    admin.subscribe("orders", "audit", Default::default()).await;
    admin.subscribe("events", "orders", Default::default()).await;
    send(&cloud, "events", ["x"]).await;
    finish(&listen(&cloud, "orders", slow_retries(), failing(&attempts)).await).await;
    assert_eq!((attempts.entries(), published(&proxy)), (vec![1, 2, 3], vec![]));
}

#[tokio::test]
async fn a_subscriber_that_may_not_publish_retries_in_the_process() {
    let denied = copies(async |admin| {
        admin.subscribe("orders", "orders", Default::default()).await;
        let mut has_sent = false;
        admin.proxy.answer(move |call| {
            let is_denied = is_to_orders(call) && std::mem::replace(&mut has_sent, true);
            is_denied.then(|| Err(Status::permission_denied("User not authorized")))
        });
    });
    assert_eq!(denied.await.len(), 1, "it need not ask again at once");
}
