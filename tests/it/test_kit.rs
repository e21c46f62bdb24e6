//! `TestCloud`, with which applications test their listeners.

use cloudbridge::headers::ERROR_MESSAGE;
use cloudbridge::prelude::*;
use cloudbridge::testing::TestCloud;

use crate::support::*;

fn bodies(messages: Vec<Message>) -> String {
    Vec::from_iter(messages.iter().map(|message| str::from_utf8(message.body()).unwrap())).join(" ")
}

#[tokio::test(start_paused = true)]
async fn it_records_a_chain_of_listeners_by_their_logical_names() {
    let renamed = Cloud::builder().set("cloud.queues.second.destination", "elsewhere");
    let cloud = TestCloud::from_builder(renamed).await.unwrap();
    send(&cloud, "first", ["a", "refused", "b"]).await;
    let forward = async |body: String, ack: Ack, cloud: Cloud| {
        if body == "refused" {
            ack.nack("not this one");
            return Ok(());
        }
        cloud.queue("second").send_with(body, SendOptions::new().delay(secs(600))).await.map(drop)
    };
    let listeners = cloud.listeners().listen("first", options(), forward);
    listeners.listen("second", options(), async || {}).run_until_empty().await.unwrap();

    assert_eq!(bodies(cloud.sent("first")), "a refused b");
    assert_eq!(bodies(cloud.handled("first")), "a b");
    assert_eq!(bodies(cloud.sent("second")), "a b");
    assert_eq!(bodies(cloud.handled("second")), "a b");
    let [dead] = &cloud.dead_lettered("first").await.unwrap()[..] else { panic!() };
    assert_eq!(dead.header(ERROR_MESSAGE), Some("not this one"));
    assert_eq!(cloud.dead_lettered("second").await.unwrap(), []);
    assert_eq!(cloud.dead_lettered("never-used").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn each_fault_strikes_its_own_queue_as_often_as_it_is_told() {
    let (cloud, log) = (TestCloud::new().await.unwrap(), Log::<u32>::new());
    cloud.fail_sends("q", 2);
    cloud.fail_attempts("q", 1);
    cloud.lose_acks("q", 1);
    send(&cloud, "other", ["x"]).await;
    drain(&cloud, "other", options(), async || {}).await;
    assert_eq!(bodies(cloud.handled("other")), "x");

    let results = cloud.queue("q").send_batch(["a", "b", "c"]).await;
    assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [false, false, true]);
    let seen = log.clone();
    drain(&cloud, "q", options(), move |it: Delivery| seen.noted(it.attempt())).await;
    assert_eq!(log.entries(), [2, 2], "a lost acknowledgement is no failure");
    assert_eq!([cloud.sent("q"), cloud.handled("q")].map(bodies), ["c", "c c"]);
}

#[tokio::test]
async fn it_reaches_no_other_provider() {
    let elsewhere = Cloud::builder().set("cloud.queues.q.provider", "sqlite");
    let refusal = TestCloud::from_builder(elsewhere).await.unwrap_err();
    assert_says(refusal, &["only memory", "`set` each key", "cloud.queues.q.provider"]);
    assert!(TestCloud::new().await.unwrap().object("s3://bucket/key").is_err());
}
