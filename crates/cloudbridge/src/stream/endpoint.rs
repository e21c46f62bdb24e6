//! What is particular to a stream's endpoint.

use std::sync::Arc;

use cloudbridge_core::stream::{Stream, StreamSpec};

use super::producer::StreamProducer;
use super::{CreateOptions, StreamSettings};
use crate::link::{self, Change, Link, MissingQueue, Resource, Supervised};
use crate::send::sender::Sender;
use crate::{Error, ErrorKind, Result};

pub(crate) type Endpoint = link::Endpoint<StreamResource>;

pub(crate) struct StreamResource {
    /// In its groups' keys. Streams of one name in two places must not share checkpoints, and
    /// a stream must keep its own when another provider becomes the default.
    pub(crate) identity: String,
}

pub(crate) struct Open {
    pub(crate) driver: Arc<Supervised<dyn Stream>>,
    pub(super) sender: Sender<StreamProducer>,
}

impl Resource for StreamResource {
    const NOUN: &str = "stream";
    type Spec = StreamSpec;
    type Settings = StreamSettings;
    type Open = Open;

    fn destination(spec: &StreamSpec) -> &str {
        &spec.name
    }

    async fn open(at: &Endpoint) -> Result<Open> {
        check_name("stream", &at.spec.name)?;
        let driver = at.link.streams().await?.open(&at.spec).await?;
        let driver = Arc::new(driver.reporting_to(&at.probe));
        Ok(Open { sender: Sender::new(StreamProducer(driver.clone()), &at.link), driver })
    }

    async fn create(at: &Endpoint) -> Result<()> {
        at.create_with(&CreateOptions::new()).await
    }

    async fn is_created_by_default(link: &Link) -> Result<bool> {
        Ok(link.streams().await?.creates_on_first_use())
    }
}

impl Endpoint {
    /// `place` names the connection or provider.
    pub(crate) fn new(
        name: &str,
        (link, place): (Arc<Link>, &str),
        settings: StreamSettings,
        missing: Option<MissingQueue>,
    ) -> Self {
        let spec = StreamSpec::new(settings.destination.as_deref().unwrap_or(name));
        let resource = StreamResource { identity: format!("{}@{place}", spec.name) };
        let probe = link.stream_probe(name);
        Self::of(resource, name, (link, probe), (spec, settings), missing)
    }

    pub(super) async fn create_with(&self, options: &CreateOptions) -> Result<()> {
        check_name("stream", &self.spec.name)?;
        let (mut spec, retention) = (self.spec.clone(), self.settings.retention.map(|it| it.0));
        spec.shards = options.shards.or(self.settings.shards).unwrap_or(spec.shards);
        spec.retention = options.retention.or(retention).unwrap_or(spec.retention);
        if spec.shards == 0 || spec.retention.as_secs() == 0 {
            let problem = "a stream needs at least 1 shard, and a retention of at least 1s";
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        self.link.streams().await?.create(&spec).await
    }

    pub(super) async fn change(&self, change: Change<'_>) -> Result<()> {
        let change_time = self.link.streams().await?.change_time();
        self.existing().await?.driver.change(change, change_time).await
    }
}

/// Kinesis's rule, on every provider. It also keeps `:` free to join names into keys.
pub(crate) fn check_name(of: &str, name: &str) -> Result<()> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=128).contains(&name.len()) && name.bytes().all(is_legal) {
        return Ok(());
    }
    let problem = format!("a {of}'s name has 1 to 128 letters, digits, `_`, `-` and `.`");
    Err(Error::new(ErrorKind::InvalidInput, problem))
}
