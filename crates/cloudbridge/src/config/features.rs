//! Which cargo feature supplies what a build lacks.

use super::Service::{self, Objects, Secrets};
use crate::{Error, ErrorKind};

pub(super) fn of_scheme(service: Service, scheme: &str) -> Option<&'static str> {
    Some(match (service, scheme) {
        (Objects, "s3") => "aws-s3",
        (Objects, "az") => "azure-blob",
        (Objects, "gs") => "gcp-storage",
        (Objects, "memory") => "memory",
        (Objects, "oci") | (Secrets, "oci-vault") => "oci",
        (Secrets, "aws-parameterstore") => "aws-parameter-store",
        (Secrets, "aws-secretsmanager") => "aws-secrets-manager",
        (Secrets, "azure-keyvault") => "azure-key-vault",
        (Secrets, "gcp-secretmanager") => "gcp-secret-manager",
        _ => return None,
    })
}

/// The services that are named by their provider, and not by a scheme.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Queues,
    Streams,
    Kv,
}

/// A cloud that was built without a service can only say that it has none.
pub(crate) fn explain_absence(provider: &str, part: Part, error: Error) -> Error {
    let (service, feature, is_built) = match (provider, part) {
        ("AWS", Part::Queues) => ("SQS", "aws-sqs", cfg!(feature = "aws-sqs")),
        ("AWS", Part::Streams) => ("Kinesis", "aws-kinesis", cfg!(feature = "aws-kinesis")),
        ("AWS", Part::Kv) => ("DynamoDB", "aws-dynamodb", cfg!(feature = "aws-dynamodb")),
        ("AZURE", Part::Queues) => {
            ("Service Bus", "azure-service-bus", cfg!(feature = "azure-service-bus"))
        }
        ("AZURE", Part::Kv) => ("Table Storage", "azure-table", cfg!(feature = "azure-table")),
        ("GCP", Part::Queues) => ("Pub/Sub", "gcp-pubsub", cfg!(feature = "gcp-pubsub")),
        ("GCP", Part::Kv) => ("Firestore", "gcp-firestore", cfg!(feature = "gcp-firestore")),
        _ => return error,
    };
    if is_built || error.kind() != ErrorKind::Unsupported {
        return error;
    }
    let problem = format!("this build has no {service}; turn on the feature `{feature}`");
    Error::new(ErrorKind::Unsupported, problem)
}
