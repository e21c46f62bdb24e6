//! Amazon's services for CloudBridge, on the official SDK. Each is a feature of this crate.
#![cfg(any(
    feature = "dynamodb",
    feature = "parameter-store",
    feature = "s3",
    feature = "secrets-manager",
    feature = "sqs"
))]

mod config;
mod connection;
mod credentials;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod error;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(feature = "parameter-store")]
mod parameter_store;
mod provider;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "secrets-manager")]
mod secrets_manager;
#[cfg(feature = "sqs")]
mod sqs;

pub use aws_config;
pub use aws_credential_types;
#[cfg(feature = "dynamodb")]
pub use aws_sdk_dynamodb;
#[cfg(feature = "kinesis")]
pub use aws_sdk_kinesis;
#[cfg(feature = "s3")]
pub use aws_sdk_s3;
#[cfg(feature = "secrets-manager")]
pub use aws_sdk_secretsmanager;
#[cfg(feature = "sqs")]
pub use aws_sdk_sqs;
#[cfg(feature = "parameter-store")]
pub use aws_sdk_ssm;
pub use config::{AwsConfig, AwsQueueConfig};
pub use connection::AwsConnection;
pub use provider::AwsProvider;
