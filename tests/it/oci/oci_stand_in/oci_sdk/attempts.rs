//! OCI counts every receive, and none of those may pass for a failure.

use cloudbridge::ErrorKind;
use cloudbridge::prelude::*;
use futures_util::TryStreamExt;
use serde_json::json;

use super::sdk;
use crate::oci::oci_stand_in::Compartment;
use crate::support::attempts::{failing, slow_retries};
use crate::support::{Log, assert_says, listen, peek, secs, send};
use crate::testbed::{finish, quick, soon};

#[tokio::test]
async fn looks_leave_a_message_its_three_attempts() {
    let cloud = Compartment::new().cloud().await;
    let run = async |name: &str, peeks: usize| {
        let (queue, attempts) = (cloud.queue(name), Log::new());
        send(&cloud, name, ["x"]).await;
        for _ in 0..peeks {
            assert_eq!(queue.peek(1).try_collect::<Vec<_>>().await.unwrap().len(), 1);
        }
        assert_eq!(queue.move_to(&cloud.queue("to")).dry_run().await.unwrap().count, 1);
        finish(&listen(&cloud, name, quick(), failing(&attempts)).await).await;
        assert_eq!(
            (attempts.entries(), queue.stats().await.unwrap().dead),
            (vec![1, 2, 3], Some(1))
        );
    };
    tokio::join!(run("once", 1), run("often", 20));
}

#[tokio::test]
async fn another_consumer_group_gets_no_retry_and_a_look_there_is_refused() {
    let (compartment, attempts) = (Compartment::new(), Log::new());
    let made = sdk("fan_out", json!({ "compartment": compartment.id, "name": "q" })).await;
    let cloud = compartment.cloud().await;
    send(&cloud, "q", ["x"]).await;
    let error = cloud.queue("q").peek(1).try_next().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_says(error, &["maxDeliveries"]);

    finish(&listen(&cloud, "q", slow_retries(), failing(&attempts)).await).await;
    let audit = json!({ "queue_id": made[0]["id"], "consumer_group_id": made[1] });
    assert_eq!(sdk("take", audit).await.as_array().unwrap().len(), 1);
    assert_eq!((attempts.entries(), peek(&cloud, "q.dlq").await.len()), (vec![1, 2, 3], 1));
}

#[tokio::test]
async fn a_listener_that_may_not_push_to_its_queue_retries_in_the_process() {
    let (compartment, attempts) = (Compartment::new(), Log::new());
    let owner = compartment.cloud().await;
    owner.queue("q").create().await.unwrap();
    send(&owner, "q", ["x"]).await;
    compartment.adjust(json!({ "unpushable": ["q"] })).await;
    assert_eq!(owner.queue("q").send("x").await.unwrap_err().kind(), ErrorKind::Unauthorized);

    let running = listen(&owner, "q", slow_retries(), failing(&attempts)).await;
    finish(&running).await;
    assert_eq!((attempts.entries(), peek(&owner, "q.dlq").await.len()), (vec![1, 2, 3], 1));
    assert_eq!(running.health()[0].totals.received, 1);
}

#[tokio::test]
async fn a_retrys_copy_stays_in_its_producers_channel() {
    let (compartment, attempts) = (Compartment::new(), Log::new());
    let cloud = compartment.cloud().await;
    let theirs = Message::from("x").with_header("x-cloudbridge-v1-oci-types", r#"{"channel":"a"}"#);
    send(&cloud, "q", [theirs.with_header("tenant", "é")]).await;
    let running = listen(&cloud, "q", quick().backoff(secs(1)), failing(&attempts)).await;
    soon(attempts.reaches(1)).await;
    running.shutdown().await.unwrap();

    let queues = sdk("describe", json!({ "compartment": compartment.id })).await;
    let queue = queues.as_array().unwrap().iter().find(|it| it["display_name"] == "q").unwrap();
    let reader = json!({ "queue_id": queue["id"], "channel_filter": "a" });
    let copy = soon(async {
        loop {
            if let Some(copy) = sdk("take", reader.clone()).await.get(0) {
                break copy.clone();
            }
        }
    });
    let copy = copy.await;
    let properties = &copy["metadata"]["custom_properties"];
    assert_eq!((&copy["content"], &properties["tenant"]), (&json!("x"), &json!("é")));
    assert!(properties["x-cloudbridge-v1-attempts"].is_string(), "{copy}");
}
