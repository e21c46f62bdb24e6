use cloudbridge::babel::UnknownUrnStrategy;
use cloudbridge::headers;
use cloudbridge::prelude::*;
use serde_json::json;

use super::{Shipped, bodies, foreign};
use crate::support::{Broker, Log, builder, drain, memory, options, peek, send, spied};

async fn fail_all(cloud: &Cloud, options: ListenerOptions) -> Vec<i64> {
    let log = Log::<i64>::new();
    let seen = log.clone();
    let handler = move |envelope: Envelope| {
        seen.push(envelope.attempts().unwrap());
        async { Err("no route") }
    };
    drain(cloud, "q", options, handler).await;
    log.entries()
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_has_its_cause_in_its_body_and_a_redrive_restores_every_byte() {
    for broker in Broker::ALL {
        let ((cloud, _), body) = (spied(broker).await, foreign(Shipped::URN, "id", 0));
        send(&cloud, "q", [Message::from(&*body).with_header("tenant", "eu")]).await;
        assert_eq!(fail_all(&cloud, options()).await, [0, 1, 2]);

        let letter = peek(&cloud, "q.dlq").await.remove(0);
        let (start, block) = letter.text().unwrap().split_once(r#","dead_letter":"#).unwrap();
        assert_eq!(format!("{start}}}"), foreign(Shipped::URN, "id", 3));
        let mut block: serde_json::Value = serde_json::from_str(&block[..block.len() - 1]).unwrap();
        assert!(block["failed_at"].take().is_i64());
        let cause = json!({
            "reason": "failed", "error": "no route", "exception": "error", "failed_at": null,
            "original_queue": "q", "attempts": 3, "lang": "rust",
        });
        assert_eq!((block, letter.headers().len()), (cause, 1));

        let redrive = cloud.queue("q").redrive().await.unwrap().replay_bypass();
        assert_eq!(redrive.run().await.unwrap().count, 1);
        let back = peek(&cloud, "q").await.remove(0);
        assert_eq!(back.text().unwrap(), body);
        let beside =
            ["tenant", headers::BQ_JOB, headers::BQ_REPLAY_BYPASS].map(|it| back.header(it));
        assert_eq!(beside, ["eu", Shipped::URN, "1"].map(Some));
    }
}

#[tokio::test(start_paused = true)]
async fn attempts_that_a_peer_has_made_count_but_the_handler_runs_at_least_once() {
    for (made, seen) in [(2, vec![2]), (9, vec![9]), (u32::MAX, vec![i64::from(u32::MAX) - 1])] {
        let cloud = memory().await;
        send(&cloud, "q", [foreign(Shipped::URN, "id", made)]).await;
        assert_eq!(fail_all(&cloud, options()).await, seen);
        assert_eq!(bodies(&cloud, "q.dlq").await.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn poison_and_other_versions_never_reach_the_handler_and_poison_is_not_redriven() {
    let gated = Message::from("a later format").with_header(headers::BQ_SCHEMA_VERSION, "2");
    let all =
        [Message::new(vec![255]), "[1]".into(), r#"{"job":"x", "attempts":"1"}"#.into(), gated];
    let cloud = memory().await;
    send(&cloud, "q", all.clone()).await;
    assert_eq!(fail_all(&cloud, options()).await, [0; 0]);

    let letters = peek(&cloud, "q.dlq").await;
    for (letter, start) in letters.iter().zip([
        r#"{"raw":"/w==","raw_encoding":"base64","dead_letter":{"reason":"poison""#,
        r#"{"raw":"[1]","dead_letter":{"reason":"poison""#,
        r#"{"job":"x", "attempts":"1","dead_letter":{"reason":"poison""#,
    ]) {
        assert!(letter.text().unwrap().starts_with(start), "{:?}", letter.text());
    }
    let why = letters[3].header(headers::ERROR_TYPE);
    assert_eq!((letters[3].body(), why), (all[3].body(), Some("unsupported-version")));

    let redriven = cloud.queue("q").redrive().await.unwrap().run().await.unwrap();
    assert_eq!(redriven.count, 1);
    assert!(redriven.refusal.unwrap().contains("that hold no envelope"));
    assert_eq!(
        (peek(&cloud, "q").await, peek(&cloud, "q.dlq").await.len()),
        (vec![all[3].clone()], 3)
    );

    send(&cloud, "q", all).await;
    fail_all(&cloud, options().on_unknown_urn(UnknownUrnStrategy::Delete)).await;
    assert_eq!((peek(&cloud, "q").await.len(), peek(&cloud, "q.dlq").await.len()), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn an_envelope_with_no_room_for_its_cause_is_dead_lettered_as_it_is() {
    let ((cloud, _), body) = (spied(Broker::Narrow).await, foreign(Shipped::URN, "id", 0));
    let full = body.replace("1E2", &format!("\"{}\"", "x".repeat((1 << 20) - body.len() - 9)));
    send(&cloud, "q", [full.clone()]).await;
    fail_all(&cloud, options()).await;
    assert!(peek(&cloud, "q.dlq").await == [full.into()]);
}

#[tokio::test(start_paused = true)]
async fn a_redrive_from_a_shared_queue_leaves_the_envelopes_of_others() {
    let builder = builder().set("cloud.queues.q.deadLetter", "failed");
    let cloud = builder.build().await.unwrap();
    cloud.queue("q").create().await.unwrap();
    let letter = |queue| {
        let block = format!(r#","dead_letter":{{"reason":"failed","original_queue":"{queue}"}}}}"#);
        foreign(Shipped::URN, queue, 3).strip_suffix('}').unwrap().to_owned() + &block
    };
    send(&cloud, "failed", ["other", "q"].map(letter)).await;
    assert_eq!(cloud.queue("q").redrive().await.unwrap().run().await.unwrap().count, 1);
    assert_eq!(peek(&cloud, "q").await[0].text().unwrap(), foreign(Shipped::URN, "q", 0));
}
