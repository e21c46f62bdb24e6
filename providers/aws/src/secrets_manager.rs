//! Secrets Manager, as a source of configuration.

use aws_sdk_secretsmanager::config::Region;
use aws_sdk_secretsmanager::{Client, Config};
use cloudbridge_core::secret::{Fetched, SecretDriver, SecretValue};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait};

use crate::config::is_region;
use crate::error::from_sdk;

pub(crate) const SCHEME: &str = "aws-secretsmanager";

pub(crate) struct Secrets(pub(crate) Client);

#[async_trait]
impl SecretDriver for Secrets {
    async fn get(&self, name: &str) -> Result<Fetched> {
        let mut request = self.0.get_secret_value().secret_id(name).customize();
        // Asked in another region, an ARN would seem not to exist.
        let region = name.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2));
        if let Some(region) = region.filter(|region| is_region(region)) {
            request =
                request.config_override(Config::builder().region(Region::new(region.to_owned())));
        }
        let secret = request.send().await.map_err(from_sdk)?;
        let value = match (secret.secret_string, secret.secret_binary) {
            (Some(text), _) => SecretValue::Text(text),
            (None, Some(bytes)) => SecretValue::Binary(bytes.into_inner().into()),
            (None, None) => return Err(Error::new(ErrorKind::InvalidData, "it has no value")),
        };
        Ok(Fetched::One(secret.name.unwrap_or_else(|| name.to_owned()), value))
    }
}
