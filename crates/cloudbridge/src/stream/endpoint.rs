//! A stream by its logical name: where it is, and opening it.

use std::fmt;
use std::sync::{Arc, Mutex};

use cloudbridge_core::stream::{Read, Records, Shard, Stream, StreamSpec};
use tokio::sync::OnceCell;

use super::producer::StreamOutlet;
use super::{CreateOptions, StreamSettings};
use crate::cloud::Link;
use crate::config::MissingQueue;
use crate::guard::{self, lock};
use crate::sender::Sender;
use crate::telemetry::{Operation, Probe};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Endpoint {
    pub(crate) name: String,
    pub(crate) destination: String,
    /// In its groups' keys. Streams of one name in two places must not share checkpoints, and
    /// a stream must keep its own when another provider becomes the default.
    pub(crate) identity: String,
    pub(crate) link: Arc<Link>,
    pub(crate) settings: StreamSettings,
    pub(crate) probe: Probe,
    missing: Option<MissingQueue>,
    open: Mutex<Arc<OnceCell<Arc<Open>>>>,
}

pub(crate) struct Open {
    pub(crate) driver: Arc<dyn Stream>,
    pub(super) sender: Sender<StreamOutlet>,
    link: Arc<Link>,
    probe: Probe,
}

impl Open {
    pub(crate) async fn shards(&self) -> Result<Vec<Shard>> {
        let mut shards = self.link.call(self.driver.shards()).await?;
        shards.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        Ok(shards)
    }

    pub(crate) async fn read(&self, read: Read) -> Result<Records> {
        let began = self.probe.now();
        let records = self.link.call(self.driver.read(read)).await;
        self.probe.called(Operation::Receive, began, records.as_ref().err());
        records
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
        let destination = settings.destination.as_deref().unwrap_or(name).to_owned();
        let identity = format!("{destination}@{place}");
        Self {
            name: name.to_owned(),
            probe: Probe::new(link.recorder.clone(), &link.provider, name),
            destination,
            identity,
            link,
            settings,
            missing,
            open: Mutex::default(),
        }
    }

    /// Opens the stream for putting or listening, which creates it if the configuration says so.
    pub(crate) async fn open(&self) -> Result<Arc<Open>> {
        match self.existing().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if !self.creates().await? {
                    let problem = "it does not exist; check the name, create it with \
                        `cloudbridge stream create`, or set cloud.messaging.missingQueue to create";
                    return Err(Error::new(ErrorKind::NotFound, problem).with_source(error));
                }
                self.create(&CreateOptions::new()).await?;
                self.existing().await
            }
            opened => opened,
        }
    }

    /// Whether a first use creates the stream.
    pub(crate) async fn creates(&self) -> Result<bool> {
        let by_default = self.link.streams().await?.creates_on_first_use();
        Ok(self.missing.map_or(by_default, |policy| policy == MissingQueue::Create))
    }

    /// Opens the stream, and never creates it.
    pub(crate) async fn existing(&self) -> Result<Arc<Open>> {
        let cell = lock(&self.open).clone();
        cell.get_or_try_init(|| Box::pin(self.connect())).await.cloned()
    }

    fn spec(&self) -> Result<StreamSpec> {
        check_name("stream", &self.destination).map(|()| StreamSpec::new(&self.destination))
    }

    pub(super) async fn create(&self, options: &CreateOptions) -> Result<()> {
        let mut spec = self.spec()?;
        let retention = self.settings.retention.map(|written| written.0);
        spec.shards = options.shards.or(self.settings.shards).unwrap_or(spec.shards);
        spec.retention = options.retention.or(retention).unwrap_or(spec.retention);
        if spec.shards == 0 || spec.retention.as_secs() == 0 {
            let problem = "a stream needs at least 1 shard, and a retention of at least 1s";
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        self.change(self.link.streams().await?.create(&spec)).await
    }

    /// Runs a call that the service may take minutes over.
    pub(super) async fn change(&self, call: impl Future<Output = Result<()>>) -> Result<()> {
        let limit = self.link.call_timeout.saturating_add(self.link.streams().await?.change_time());
        guard::call(limit, call).await.map_err(|error| self.link.hide_secrets(error))
    }

    pub(super) fn forget(&self) {
        *lock(&self.open) = Arc::default();
    }

    /// Says what failed on which stream: `cannot put to stream "clicks" on AWS: ...`.
    pub(crate) fn failed_to(&self, action: &'static str) -> impl Fn(Error) -> Error {
        move |error| error.context(format_args!("cannot {action} {self}"))
    }

    async fn connect(&self) -> Result<Arc<Open>> {
        let spec = self.spec()?;
        let (link, streams) = (self.link.clone(), self.link.streams().await?);
        let driver = link.call(streams.open(&spec)).await?;
        Ok(Arc::new(Open {
            sender: Sender::new(StreamOutlet(driver.clone()), link.clone(), self.probe.clone()),
            probe: self.probe.clone(),
            driver,
            link,
        }))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {}", self.link.place_of(&self.name, &self.destination))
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
