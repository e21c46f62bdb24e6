//! Bodies that are too large for their queue.

use std::sync::Arc;

use cloudbridge::listener::{DeadLetter, DeadLetterPublisher};
use cloudbridge::memory::MemoryProvider;
use cloudbridge::prelude::*;
use cloudbridge::testing::Faulty;
use cloudbridge::{CloudBuilder, ErrorKind, async_trait, headers};
use futures_util::TryStreamExt;

use crate::objects::faults::{Fault, Spoiler};
use crate::support::stores::noise;
use crate::support::*;

const SETTING: &str = "cloud.messaging.largePayloads";
const SIZE: usize = 3 << 20;

/// Its queues take 1 MiB.
fn narrow() -> CloudBuilder {
    faulty_builder(Arc::new(Broker::Narrow)).set(SETTING, "memory://large/payloads")
}

fn large() -> Message {
    Message::new(noise(SIZE)).with_header("tenant", "é\n")
}

async fn payloads(cloud: &Cloud) -> Vec<cloudbridge::object::Object> {
    let all = cloud.object("memory://large/").unwrap().list();
    all.map_ok(|entry| entry.object).try_collect().await.unwrap()
}

/// Drains `q`, and tells for each call whether the handler got `expected`.
async fn handle(cloud: &Cloud, queue: &str, expected: &Message, fails: bool) -> Vec<bool> {
    let (log, expected) = (Log::<bool>::new(), expected.clone());
    let seen = log.clone();
    let handler = move |message: Message| {
        seen.push(message == expected);
        std::future::ready(if fails { Err("no") } else { Ok(()) })
    };
    drain(cloud, queue, options(), handler).await;
    log.entries()
}

async fn cause(cloud: &Cloud) -> String {
    let letters = cloud.queue("q").dead_letters().await.unwrap();
    let letter = peek(cloud, letters.name()).await.remove(0);
    format!("{:?}", letter.headers())
}

#[tokio::test(start_paused = true)]
async fn one_payload_lasts_through_retries_dead_letters_a_redrive_and_the_ack() {
    for (queue, sent) in [("q", large()), ("q.fifo", large().with_group("a"))] {
        let cloud = narrow().build().await.unwrap();
        let delayed = SendOptions::new().delay(secs(if queue == "q" { 60 } else { 0 }));
        cloud.queue(queue).send_with(sent.clone(), delayed).await.unwrap();
        assert_eq!(handle(&cloud, queue, &sent, true).await, [true; 3]);

        let letters = cloud.queue(queue).dead_letters().await.unwrap();
        let letter = peek(&cloud, letters.name()).await.remove(0);
        assert!(
            letter.body() == sent.body() && letter.header(headers::SOURCE_QUEUE) == Some(queue)
        );
        assert_eq!(cloud.queue(queue).redrive().await.unwrap().run().await.unwrap().count, 1);
        assert_eq!(handle(&cloud, queue, &sent, false).await, [true]);

        let [payload] = &payloads(&cloud).await[..] else { panic!("not one payload") };
        assert!(payload.url().key().starts_with("payloads/"));
        assert!(payload.bytes().await.unwrap() == sent.body());
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fits_is_not_stored_and_its_place_in_a_group_is_kept() {
    let cloud = narrow().build().await.unwrap();
    let bodies = ["a".repeat(10), "b".repeat(SIZE), "c".repeat(900_000)];
    send(&cloud, "q.fifo", bodies.iter().map(|body| Message::from(&**body).with_group("g"))).await;
    let log = Log::new();
    drain(&cloud, "q.fifo", options(), log.taking(secs(0))).await;
    assert!(log.entries() == bodies);
    assert_eq!(payloads(&cloud).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn without_the_setting_the_error_names_it_and_the_limit() {
    let error = faulty(Broker::Narrow).await.queue("q").send(large()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_says(error, &["1048576", SETTING]);
    for wrong in ["s3://bucket", "ftp://b/", "payloads/"] {
        let error = builder().set(SETTING, wrong).build().await.unwrap_err();
        assert_says(error, &[SETTING]);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_if_the_payload_cannot_be_stored() {
    let provider = Faulty::new(
        Faulty::new(MemoryProvider::new(), Broker::Narrow),
        Spoiler::new(Fault::Denied),
    );
    let cloud = narrow().provider(provider).build().await.unwrap();
    assert_says(cloud.queue("q").send(large()).await.unwrap_err(), &[SETTING, "denied"]);
    assert_eq!(counts(&cloud, "q").await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_payload_that_is_gone_or_changed_is_dead_lettered_and_can_be_mended() {
    for (replacement, says) in [(None, "is gone"), (Some("short"), "has 5 bytes")] {
        let cloud = narrow().build().await.unwrap();
        send(&cloud, "q", [large()]).await;
        let payload = payloads(&cloud).await.remove(0);
        match replacement {
            Some(other) => drop(payload.put(other).await.unwrap()),
            None => payload.delete().await.unwrap(),
        }
        assert_eq!(handle(&cloud, "q", &large(), false).await, [false; 0]);
        assert_says(cause(&cloud).await, &[says]);

        payload.put(noise(SIZE)).await.unwrap();
        cloud.queue("q").redrive().await.unwrap().run().await.unwrap();
        assert_eq!(handle(&cloud, "q", &large(), false).await, [true]);
    }
}

/// Two clouds on one SQLite file, as two services are.
#[tokio::test]
async fn a_listener_follows_a_pointer_only_under_its_own_prefix() {
    for (prefix, says) in
        [(None, "is not set"), (Some("pay"), "not under"), (Some("payloads/a"), "not under")]
    {
        let folder = tempfile::tempdir().unwrap();
        let service = async |prefix: Option<&str>| {
            let provider = Faulty::new(cloudbridge::sqlite::SqliteProvider::new(), Broker::Narrow);
            let builder =
                Cloud::builder().set("cloud.sqlite.path", folder.path().join("q.db").display());
            let url = prefix.map(|name| format!("file://{}/{name}", folder.path().display()));
            let builder = url.into_iter().fold(builder, |builder, url| builder.set(SETTING, url));
            builder.provider(provider).build().await.unwrap()
        };
        send(&service(Some("payloads")).await, "q", [large()]).await;
        let listener = service(prefix).await;
        assert_eq!(handle(&listener, "q", &large(), false).await, [false; 0]);
        assert_says(cause(&listener).await, &[says, SETTING]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_publisher_of_the_applications_gets_the_body() {
    struct Archive(Log<usize>);

    #[async_trait]
    impl DeadLetterPublisher for Archive {
        async fn publish(&self, letter: &DeadLetter) -> Result<(), BoxError> {
            self.0.push(letter.message().body().len());
            Ok(())
        }
    }

    let (cloud, sizes) = (narrow().build().await.unwrap(), Log::new());
    send(&cloud, "q", [large()]).await;
    let options = options().dead_letter_publisher(Archive(sizes.clone()));
    drain(&cloud, "q", options, async || Err::<(), _>("no")).await;
    assert_eq!(sizes.entries(), [SIZE]);
}

#[tokio::test(start_paused = true)]
async fn stored_bodies_count_against_a_listeners_memory() {
    let cloud = narrow().build().await.unwrap();
    let fill = || send(&cloud, "q", vec![Message::from("x".repeat(2 << 20)); 30]);
    let options = || options().concurrency(30).max_buffered_bytes(5 << 20);
    let gauge = Arc::new(Gauge::default());
    let busy = gauge.clone();
    let handler = move |_: Bytes| {
        let busy = busy.clone();
        async move { busy.during(tokio::time::sleep(secs(1))).await }
    };
    fill().await;
    drain(&cloud, "q", options(), handler).await;
    // The third is the one that passes the budget.
    assert_eq!(gauge.peak(), 3);

    let sizes = Log::new();
    let seen = sizes.clone();
    fill().await;
    let handler = move |Batch(all): Batch<Message>| {
        seen.push(all.len());
        std::future::ready(())
    };
    drain(&cloud, "q", options(), handler).await;
    assert_eq!((sizes.entries().iter().sum(), sizes.entries().into_iter().max()), (30, Some(3)));
}

#[derive(BabelMessage, serde::Deserialize, serde::Serialize)]
#[babel(urn = "urn:shop:scans:made")]
struct Scan {
    pages: String,
}

#[tokio::test(start_paused = true)]
async fn an_envelope_of_any_size_reaches_its_typed_handler() {
    let (cloud, sizes) = (narrow().build().await.unwrap(), Log::<usize>::new());
    cloud.queue("q").publish(&Scan { pages: "p".repeat(SIZE) }).await.unwrap();
    let seen = sizes.clone();
    let handler = move |Data(scan): Data<Scan>| {
        std::future::ready(if seen.push(scan.pages.len()) <= 3 { Err("no") } else { Ok(()) })
    };
    drain(&cloud, "q", options(), handler.clone()).await;
    assert_eq!(cloud.queue("q").redrive().await.unwrap().run().await.unwrap().count, 1);
    drain(&cloud, "q", options(), handler).await;
    assert_eq!((sizes.entries(), counts(&cloud, "q").await), (vec![SIZE; 4], [0; 4]));
}

#[tokio::test(start_paused = true)]
async fn an_envelope_that_only_just_fits_keeps_its_cause_in_sight() {
    let cloud = narrow().build().await.unwrap();
    let limit = cloud.queue("q").capabilities().await.unwrap().limits.max_message_bytes;
    let data = serde_json::json!({ "text": "x".repeat(limit - 900) });
    cloud.queue("q").publish(Envelope::make("urn:test:a", &data).build().unwrap()).await.unwrap();
    assert!(payloads(&cloud).await.is_empty());
    drain(&cloud, "q", options(), async |_: Envelope| Err(permanent("no".repeat(450)))).await;
    assert_says(cause(&cloud).await, &[headers::ERROR_MESSAGE, "nonono"]);
}
