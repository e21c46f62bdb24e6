//! What to say about Spring's own keys in a Java project's file.

use super::property::{Property, same_key};

/// Spring Cloud AWS keys, below `spring.cloud.aws`, and ours.
const RENAMED: [(&str, &str); 11] = [
    ("region.static", "cloud.aws.region"),
    ("s3.pathStyleAccessEnabled", "cloud.aws.s3.pathStyle"),
    ("s3.region", "cloud.aws.region"),
    ("endpoint", "cloud.aws.endpoint"),
    ("dynamodb.endpoint", "cloud.aws.dynamodb.endpoint"),
    ("kinesis.endpoint", "cloud.aws.kinesis.endpoint"),
    ("s3.endpoint", "cloud.aws.s3.endpoint"),
    ("sqs.endpoint", "cloud.aws.sqs.endpoint"),
    ("sqs.region", "cloud.aws.region"),
    ("sqs.queueNotFoundStrategy", "cloud.messaging.missingQueue"),
    ("sqs.listener.pollTimeout", "cloud.messaging.receiveWaitSeconds"),
];

/// A warning, if `property` is one that Spring would act on and we do not.
pub(super) fn warning(property: &Property) -> Option<String> {
    let below = |depth: usize| super::property::Segment::join(&property.path[depth..]);
    let ours = if property.is_under(&["spring", "cloud", "stream"]) {
        "cloud.queues.<name> or cloud.streams.<name>".to_owned()
    } else if property.is_under(&["spring", "profiles", "active"]) {
        "the variable CLOUDBRIDGE_PROFILE".to_owned()
    } else if !property.is_under(&["spring", "cloud", "aws"]) {
        return None;
    } else if let Some((_, ours)) = RENAMED.iter().find(|(key, _)| same_key(key, &below(3))) {
        (*ours).to_owned()
    } else if property.is_under(&["spring", "cloud", "aws", "sqs", "listener"]) {
        format!("cloud.messaging.listener.{}", below(5))
    } else if property.is_under(&["spring", "cloud", "aws", "credentials"]) {
        format!("cloud.aws.{}", below(3))
    } else {
        "under cloud.aws, if `cloudbridge config show` lists one like it".to_owned()
    };
    let (origin, key) = (&property.origin, property.key());
    Some(format!("{origin}: {key} has no effect here; the place for this setting is {ours}"))
}
