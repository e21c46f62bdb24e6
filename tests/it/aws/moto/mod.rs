//! Moto checks names, signatures and expressions, which ministack does not.

mod boto3;

use cloudbridge::aws::AwsConnection;
use cloudbridge::{CloudBuilder, ErrorKind};

use super::{aws_at, setting};
use crate::support::*;
use crate::testbed;

fn key() -> [String; 2] {
    serde_json::from_slice(&std::fs::read(testbed::state().join("moto.json")).unwrap()).unwrap()
}

fn moto() -> CloudBuilder {
    let (builder, [id, secret]) = (aws_at(&testbed::endpoint("moto")), key());
    builder
        .set("cloud.aws.credentials.accessKey", id)
        .set("cloud.aws.credentials.secretKey", secret)
}

#[tokio::test]
async fn every_name_that_we_make_is_legal() {
    let cloud = moto().set("cloud.queues.payments.ordered", true);
    let cloud = cloud.set("cloud.messaging.dlqSuffix", ".dead letters").build().await.unwrap();
    let room = 80 - setting(&cloud, "queuePrefix").len();
    let (longest, longest_fifo) = ("a".repeat(room), format!("{}.fifo", "b".repeat(room - 5)));
    for name in ["orders", "payments", &longest, &longest_fifo] {
        cloud.queue(name).create().await.unwrap();
    }

    let names = cloud.queue_names().await.unwrap();
    let short = ["orders", "orders-dead-letters", "payments-dead-letters.fifo", "payments.fifo"];
    assert_eq!((names.len(), &names[4..]), (8, &short.map(str::to_owned)[..]));
}

#[tokio::test]
async fn we_refuse_the_names_that_moto_refuses() {
    let cloud = moto().set("cloud.aws.queuePrefix", "").build().await.unwrap();
    let sqs = cloud.connection::<AwsConnection>(None).unwrap().sqs().await;
    for name in ["orders.dlq", "a b", &"a".repeat(81)] {
        let theirs = sqs.create_queue().queue_name(name).send().await.unwrap_err();
        assert_says(format!("{theirs:?}"), &["InvalidParameterValue"]);
        let ours = cloud.queue(name).send("x").await.unwrap_err();
        assert_eq!(ours.kind(), ErrorKind::InvalidInput);
        assert_says(ours, &["is not an SQS queue's name", "`destination`"]);
    }
}

#[tokio::test]
async fn our_signatures_are_accepted_and_a_wrong_secret_fails_at_start_up() {
    let (cloud, log) = (moto().build().await.unwrap(), Log::new());
    send(&cloud, "q", ["é & <ü>"]).await;
    super::finish(&listen(&cloud, "q", options(), log.taking(secs(0))).await).await;
    cloud.kv().put("clé", log.line()).await.unwrap();
    assert_eq!(cloud.kv().get("clé").await.unwrap().unwrap(), "é & <ü>");

    let wrong = moto().set("cloud.aws.credentials.secretKey", "hunter2").build().await.unwrap();
    let starting = wrong.listeners().listen("q", options(), async || {}).start();
    for error in [starting.await.unwrap_err(), wrong.kv().get("clé").await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error:#}");
        assert_says(&error, &["on AWS", "check the credentials"]);
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

/// Moto parses expressions more strictly, and refuses reserved words.
#[tokio::test]
async fn our_conditions_are_legal_expressions() {
    for case in ["kv/conditions_hold", "kv/a_prefix_is_taken_literally"] {
        let report = cloudbridge_conformance::Suite::new(moto()).only(case).run().await.unwrap();
        assert!(report.passed(), "{report}");
    }
}
