//! Has `cargo test --doc` compile the manual's examples.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/architecture.md")]
#[doc = include_str!("../docs/babelqueue.md")]
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/encryption.md")]
#[doc = include_str!("../docs/listeners.md")]
#[doc = include_str!("../docs/outbox.md")]
#[doc = include_str!("../docs/sending.md")]
#[doc = include_str!("../docs/providers/aws.md")]
#[doc = include_str!("../docs/providers/azure.md")]
#[doc = include_str!("../docs/providers/gcp.md")]
#[doc = include_str!("../docs/providers/oci.md")]
#[doc = include_str!("../docs/providers/postgres.md")]
#[doc = include_str!("../docs/providers/rabbitmq.md")]
#[doc = include_str!("../docs/providers/redis.md")]
struct Manual;
