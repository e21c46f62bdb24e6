//! Systems Manager's Parameter Store, as a source of configuration.

use aws_sdk_ssm::Client;
use cloudbridge_core::secret::{Fetched, SecretDriver, SecretValue};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait};

use crate::error::from_sdk;

pub(crate) const SCHEME: &str = "aws-parameterstore";

pub(crate) struct Parameters(pub(crate) Client);

#[async_trait]
impl SecretDriver for Parameters {
    async fn get(&self, name: &str) -> Result<Fetched> {
        let path = format!("{}/", name.trim_end_matches('/'));
        let request = self.0.get_parameters_by_path().path(&path).recursive(true);
        let (mut pages, mut all) = (request.with_decryption(true).into_paginator().send(), vec![]);
        while let Some(page) = pages.try_next().await.map_err(from_sdk)? {
            for parameter in page.parameters.into_iter().flatten() {
                let whole = parameter.name.unwrap_or_default();
                let below = whole.strip_prefix(&path).unwrap_or(&whole).to_owned();
                all.push((below, SecretValue::Text(parameter.value.unwrap_or_default())));
            }
        }
        if all.is_empty() {
            let problem = "there is no parameter below it; name a path, not one parameter";
            return Err(Error::new(ErrorKind::NotFound, problem));
        }
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(Fetched::Folder(all))
    }
}
