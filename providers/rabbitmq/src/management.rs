//! The management plugin's HTTP API, for the one thing that AMQP cannot do: listing queues.

use cloudbridge_core::{BoxError, Error, ErrorKind, Result};
use lapin::uri::{AMQPUri, AMQPUserInfo};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, StatusCode, Url};
use serde::Deserialize;

use crate::config::RabbitMqConfig;
use crate::link::choose_cryptography;

pub(crate) struct Management {
    queues: Url,
    user: AMQPUserInfo,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
}

impl Management {
    pub(crate) fn new(config: &RabbitMqConfig, uri: Option<&AMQPUri>) -> Result<Option<Self>> {
        let Some(url) = config.management_url.get() else { return Ok(None) };
        let parsed = || {
            let (mut queues, uri) = (Url::parse(url).ok()?, uri?);
            let is_plain = queues.username().is_empty() && queues.password().is_none();
            queues.path_segments_mut().ok()?.pop_if_empty().extend(["api", "queues", &uri.vhost]);
            queues.set_query(Some("columns=name&disable_stats=true"));
            (is_plain && ["http", "https"].contains(&queues.scheme()))
                .then(|| Self { queues, user: uri.authority.userinfo.clone() })
        };
        let problem = "managementUrl: expected http://HOST:PORT or https://HOST:PORT, beside a \
                       `url` that has the user and the virtual host";
        parsed().map(Some).ok_or_else(|| Error::new(ErrorKind::Config, problem))
    }

    pub(crate) async fn list(&self, config: &RabbitMqConfig) -> Result<Vec<String>> {
        let client = client(config.authorities().await?).await.map_err(|cause| {
            Error::new(ErrorKind::Config, "cannot set up HTTPS").with_source(cause)
        })?;
        let AMQPUserInfo { username, password } = &self.user;
        let request = client.get(self.queues.clone()).basic_auth(username, Some(password));
        let listed = async { request.send().await?.error_for_status()?.json().await };
        let listed: Vec<Listed> = listed.await.map_err(|error: reqwest::Error| {
            let (kind, advice) = match error.status() {
                Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    (ErrorKind::Unauthorized, "give the user the tag `management`")
                }
                _ => (ErrorKind::Unavailable, "check cloud.rabbitmq.managementUrl"),
            };
            Error::new(kind, format!("the management API gave no list; {advice}"))
                .with_source(error)
        })?;
        Ok(listed.into_iter().map(|queue| queue.name).collect())
    }
}

async fn client(authorities: Option<String>) -> Result<Client, BoxError> {
    choose_cryptography();
    let roots = Certificate::from_pem_bundle(authorities.unwrap_or_default().as_bytes())?;
    let builder = Client::builder().redirect(Policy::none()).tls_certs_merge(roots);
    // Loading the system's roots reads files.
    Ok(tokio::task::spawn_blocking(|| builder.build()).await??)
}
