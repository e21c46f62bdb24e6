use std::fmt;
use std::sync::Arc;

use aws_config::SdkConfig;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use cloudbridge_core::{Connection, Provider, Result};

use crate::{AwsConfig, AwsConnection, AwsQueueConfig};

/// The provider `aws`. Its connections are [`AwsConnection`]s.
///
/// To bring your own credentials or clients, register one with `CloudBuilder::provider`. They are
/// then used for every AWS connection of that cloud.
#[derive(Clone, Default)]
#[must_use]
pub struct AwsProvider {
    pub(crate) credentials: Option<SharedCredentialsProvider>,
    pub(crate) sdk_config: Option<SdkConfig>,
    #[cfg(feature = "sqs")]
    pub(crate) sqs: Option<aws_sdk_sqs::Client>,
    #[cfg(feature = "dynamodb")]
    pub(crate) dynamodb: Option<aws_sdk_dynamodb::Client>,
    #[cfg(feature = "kinesis")]
    pub(crate) kinesis: Option<aws_sdk_kinesis::Client>,
    #[cfg(feature = "s3")]
    pub(crate) s3: Option<aws_sdk_s3::Client>,
}

impl AwsProvider {
    /// A provider that goes by the configuration and the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces `cloud.aws.credentials` and the default chain.
    pub fn credentials(mut self, provider: impl ProvideCredentials + 'static) -> Self {
        self.credentials = Some(SharedCredentialsProvider::new(provider));
        self
    }

    /// Makes the clients from this, with its region and credentials. Configured endpoints still apply.
    pub fn sdk_config(mut self, config: SdkConfig) -> Self {
        self.sdk_config = Some(config);
        self
    }

    /// Uses this client for queues, with its region, endpoint and credentials.
    #[cfg(feature = "sqs")]
    pub fn sqs_client(mut self, client: aws_sdk_sqs::Client) -> Self {
        self.sqs = Some(client);
        self
    }

    /// Uses this client for key-value tables, with its region, endpoint and credentials.
    #[cfg(feature = "dynamodb")]
    pub fn dynamodb_client(mut self, client: aws_sdk_dynamodb::Client) -> Self {
        self.dynamodb = Some(client);
        self
    }

    /// Uses this client for streams, with its region, endpoint and credentials.
    #[cfg(feature = "kinesis")]
    pub fn kinesis_client(mut self, client: aws_sdk_kinesis::Client) -> Self {
        self.kinesis = Some(client);
        self
    }

    /// Uses this client for objects, with its region, endpoint and credentials.
    #[cfg(feature = "s3")]
    pub fn s3_client(mut self, client: aws_sdk_s3::Client) -> Self {
        self.s3 = Some(client);
        self
    }
}

impl Provider for AwsProvider {
    type Config = AwsConfig;
    type QueueConfig = AwsQueueConfig;

    fn name(&self) -> &'static str {
        "aws"
    }

    fn object_schemes(&self) -> &'static [&'static str] {
        &[
            #[cfg(feature = "s3")]
            "s3",
        ]
    }

    fn secret_schemes(&self) -> &'static [&'static str] {
        &[
            #[cfg(feature = "parameter-store")]
            crate::parameter_store::SCHEME,
            #[cfg(feature = "secrets-manager")]
            crate::secrets_manager::SCHEME,
        ]
    }

    fn connect(&self, config: AwsConfig) -> Result<Arc<dyn Connection>> {
        config.check()?;
        Ok(Arc::new(AwsConnection::new(config, self.clone())))
    }
}

impl fmt::Debug for AwsProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AwsProvider").finish_non_exhaustive()
    }
}
