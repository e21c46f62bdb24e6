use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};
use std::time::Duration;

use cloudbridge_core::setting::{Secret, Text, has_stray_at};
use cloudbridge_core::{Error, ErrorKind, Result, clock};
use lapin::uri::{AMQPScheme, AMQPUri};
use serde::{Deserialize, Serialize};

/// The server's own 60 would leave a dead consumer with its messages for two minutes.
const HEARTBEAT_SECONDS: u16 = 20;

/// The section `cloud.rabbitmq`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RabbitMqConfig {
    url: Secret,
    username: Text,
    password: Secret,
    ca_file: Text,
    pub(crate) management_url: Text,
    pub(crate) queue_type: Option<QueueType>,
    pub(crate) delays: bool,
    pub(crate) ordered_prefetch: Option<NonZeroU16>,
    pub(crate) max_message_bytes: NonZeroUsize,
    pub(crate) consumer_timeout_ms: NonZeroU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum QueueType {
    Classic,
    Quorum,
}

impl QueueType {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}

impl Default for RabbitMqConfig {
    fn default() -> Self {
        Self {
            url: Secret::default(),
            username: Text::default(),
            password: Secret::default(),
            ca_file: Text::default(),
            management_url: Text::default(),
            queue_type: None,
            delays: true,
            ordered_prefetch: None,
            max_message_bytes: const { NonZeroUsize::new(16 << 20).unwrap() },
            consumer_timeout_ms: const { NonZeroU64::new(30 * 60 * 1000).unwrap() },
        }
    }
}

impl RabbitMqConfig {
    pub(crate) fn consumer_timeout(&self) -> Duration {
        Duration::from_millis(self.consumer_timeout_ms.get()).min(clock::FOREVER)
    }

    /// The URL with the other keys worked in, or `None` if there is none.
    pub(crate) fn uri(&self) -> Result<Option<AMQPUri>> {
        let Some(url) = self.url.get() else { return Ok(None) };
        // The parser's errors can quote the URL.
        let mut uri: AMQPUri =
            url.parse().ok().filter(|_| !has_stray_at(url)).ok_or_else(bad_url)?;
        if uri.vhost.is_empty() {
            uri.vhost.push('/');
        }
        let user = &mut uri.authority.userinfo;
        user.username = self.username.get().unwrap_or(&user.username).to_owned();
        user.password = self.password.get().unwrap_or(&user.password).to_owned();
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        if self.ca_file.get().is_some() && uri.scheme != AMQPScheme::AMQPS {
            let problem = "caFile: the url does not use TLS; start it with amqps://";
            return Err(Error::new(ErrorKind::Config, problem));
        }
        Ok(Some(uri))
    }

    /// The certificates to trust beside the system's, as PEM.
    pub(crate) async fn authorities(&self) -> Result<Option<String>> {
        let Some(path) = self.ca_file.get() else { return Ok(None) };
        tokio::fs::read_to_string(path).await.map(Some).map_err(|error| {
            Error::new(ErrorKind::Config, format!("cannot read the caFile {path:?}"))
                .with_source(error)
        })
    }
}

pub(crate) fn bad_url() -> Error {
    let problem = "url: expected amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps://, with any \
                   special character of the password percent-encoded";
    Error::new(ErrorKind::Config, problem)
}
