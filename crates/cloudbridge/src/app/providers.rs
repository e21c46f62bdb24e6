//! The built-in providers and their cargo features. No other part of the engine names a provider.

use crate::config::SchemeOf::{Objects, Secrets};
use crate::config::{KnownProvider, OptionalService, Providers, Service};

macro_rules! services {
    ($($service:ident: $name:literal in $feature:literal),*) => {
        &[$(OptionalService {
            service: Service::$service,
            name: $name,
            feature: $feature,
            is_built: cfg!(feature = $feature),
        }),*]
    };
}

const fn named(name: &'static str) -> KnownProvider {
    KnownProvider {
        name,
        nicknames: &[],
        schemes: &[],
        services: &[],
        is_fallback: false,
        takes_spring_region: false,
    }
}

const KNOWN: &[KnownProvider] = &[
    KnownProvider {
        nicknames: &["sqs"],
        schemes: &[
            (Objects, "s3", "aws-s3"),
            (Secrets, "aws-parameterstore", "aws-parameter-store"),
            (Secrets, "aws-secretsmanager", "aws-secrets-manager"),
        ],
        services: services![
            Queues: "SQS" in "aws-sqs",
            Streams: "Kinesis" in "aws-kinesis",
            Kv: "DynamoDB" in "aws-dynamodb"
        ],
        takes_spring_region: true,
        ..named("aws")
    },
    KnownProvider {
        schemes: &[(Objects, "az", "azure-blob"), (Secrets, "azure-keyvault", "azure-key-vault")],
        services: services![
            Queues: "Service Bus" in "azure-service-bus",
            Kv: "Table Storage" in "azure-table"
        ],
        ..named("azure")
    },
    KnownProvider {
        schemes: &[
            (Objects, "gs", "gcp-storage"),
            (Secrets, "gcp-secretmanager", "gcp-secret-manager"),
        ],
        services: services![Queues: "Pub/Sub" in "gcp-pubsub", Kv: "Firestore" in "gcp-firestore"],
        ..named("gcp")
    },
    KnownProvider { schemes: &[(Objects, "memory", "memory")], ..named("memory") },
    KnownProvider {
        schemes: &[(Objects, "oci", "oci"), (Secrets, "oci-vault", "oci")],
        ..named("oci")
    },
    KnownProvider { nicknames: &["pg"], ..named("postgres") },
    KnownProvider { nicknames: &["amqp", "rabbit"], ..named("rabbitmq") },
    KnownProvider { nicknames: &["valkey"], ..named("redis") },
    KnownProvider { is_fallback: true, ..named("sqlite") },
];

/// No provider at all, with the built-in ones' sections reserved.
pub(super) fn none() -> Providers {
    Providers::new(KNOWN)
}

/// Those that this build has.
pub(super) fn built_in() -> Providers {
    let providers = none();
    #[cfg(feature = "__aws")]
    let providers = providers.with(cloudbridge_aws::AwsProvider::new());
    #[cfg(feature = "__azure")]
    let providers = providers.with(cloudbridge_azure::AzureProvider::new());
    #[cfg(feature = "__gcp")]
    let providers = providers.with(cloudbridge_gcp::GcpProvider::new());
    #[cfg(feature = "oci")]
    let providers = providers.with(cloudbridge_oci::OciProvider::new());
    #[cfg(feature = "memory")]
    let providers = providers.with(cloudbridge_memory::MemoryProvider::new());
    #[cfg(feature = "postgres")]
    let providers = providers.with(cloudbridge_postgres::PostgresProvider::new());
    #[cfg(feature = "rabbitmq")]
    let providers = providers.with(cloudbridge_rabbitmq::RabbitMqProvider::new());
    #[cfg(feature = "redis")]
    let providers = providers.with(cloudbridge_redis::RedisProvider::new());
    #[cfg(feature = "sqlite")]
    let providers = providers.with(cloudbridge_sqlite::SqliteProvider::new());
    providers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scheme_that_is_not_built_in_is_refused_with_its_feature() {
        for (of, scheme, advice) in [
            (Objects, "s3", "it needs the feature `aws-s3`"),
            (Secrets, "oci-vault", "it needs the feature `oci`"),
            (Secrets, "s3", "check the spelling"),
        ] {
            let refusal = none().serving(of, scheme).map_err(|e| e.to_string());
            assert_eq!(refusal, Err(format!("this build has no `{scheme}:`, only file; {advice}")));
        }
    }

    #[cfg(feature = "sqlite")]
    #[tokio::test]
    async fn a_provider_that_is_not_built_in_is_refused_with_its_feature() {
        let builder =
            crate::Cloud::builder().only_provider(cloudbridge_sqlite::SqliteProvider::new());
        let refusal = builder.set("cloud.provider", "Redis").build().await.unwrap_err().to_string();
        let expected =
            "provider: this build has no REDIS provider (the feature `redis`); it has SQLITE";
        assert!(refusal.ends_with(expected), "{refusal}");
    }
}
