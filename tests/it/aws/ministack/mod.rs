mod attempts;
mod boto3;
mod clients;
mod dynamodb;
mod faults;
mod fifo;
mod standard;

use std::sync::Arc;

use cloudbridge::aws::AwsConnection;
use cloudbridge::aws::aws_sdk_sqs::types::QueueAttributeName;
use cloudbridge::{Cloud, CloudBuilder};
use cloudbridge_conformance::Suite;

use super::proxy::Proxy;
use super::{aws_at, setting};
use crate::support::attempts::skipped_beside_attempts;
use crate::support::secs;
use crate::testbed;

pub(crate) fn ministack() -> CloudBuilder {
    aws_at(&testbed::endpoint("ministack"))
}

pub(crate) async fn proxied() -> (CloudBuilder, Arc<Proxy>) {
    let proxy = Proxy::to(testbed::endpoint("ministack")).await;
    (aws_at(&proxy.endpoint), proxy)
}

/// Creates a queue as another tool would, and returns its URL and ARN.
pub(crate) async fn create(
    cloud: &Cloud,
    name: &str,
    attributes: &[(&str, &str)],
) -> (String, String) {
    let sqs = cloud.connection::<AwsConnection>(None).unwrap().sqs().await;
    let attributes = attributes.iter().map(|(name, value)| ((*name).into(), (*value).to_owned()));
    let request = sqs.create_queue().queue_name(setting(cloud, "queuePrefix") + name);
    let created = request.set_attributes(Some(attributes.collect())).send().await.unwrap();
    let (url, arn) = (created.queue_url.unwrap(), QueueAttributeName::QueueArn);
    let read = sqs.get_queue_attributes().queue_url(&url).attribute_names(arn.clone()).send().await;
    (url, read.unwrap().attributes.unwrap().remove(&arn).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn sqs_and_dynamodb_pass_the_conformance_suite() {
    let report = Suite::new(ministack()).lease(secs(4)).patience(secs(60)).run().await.unwrap();
    assert!(report.passed(), "{report}");
    let lacking = [
        "admin/peek_shows_without_delivering",
        "delivery/a_long_poll_ends_when_told",
        "leases/a_message_can_be_picked",
        "leases/a_release_can_be_uncounted",
        "promise/p03_a_message_that_has_died_alone_is_dead_lettered",
    ];
    assert_eq!(skipped_beside_attempts(&report), lacking);
}
