//! `cloudbridge send`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use cloudbridge::babel::{Envelope, Publication};
use cloudbridge::{Cloud, Message};
use serde_json::json;
use serde_json::value::RawValue;

use crate::input::Input;
use crate::lines::{self, LineFile};
use crate::misuse;
use crate::terminal::Terminal;

#[derive(Args)]
pub(crate) struct Send {
    queue: String,
    /// The message
    #[arg(
        required_unless_present = "file",
        conflicts_with = "file",
        allow_negative_numbers = true
    )]
    body: Option<OsString>,
    /// Send each line that is not blank; - is standard input
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// Send the file as one message, byte for byte
    #[arg(long, conflicts_with = "body")]
    whole: bool,
    /// Send it as the data of a BabelQueue envelope with this URN; it must be a JSON object
    #[arg(long)]
    urn: Option<String>,
    /// Set a header; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = crate::pair)]
    headers: Vec<(String, String)>,
    /// The group, on an ordered queue
    #[arg(long, short)]
    group: Option<String>,
    /// Keep it from listeners for this long, such as 5s
    #[arg(long, value_parser = crate::duration)]
    delay: Option<Duration>,
    /// Drop the message if one with this id was sent lately
    #[arg(long, value_name = "ID")]
    deduplication_id: Option<String>,
}

impl Send {
    pub(crate) async fn run(self, cloud: &Cloud, terminal: Terminal) -> Result<()> {
        let queue = cloud.queue(&self.queue);
        let body = match (&self.file, &self.body) {
            (Some(file), _) if self.whole => Input::open(file).await?.whole().await?,
            (Some(file), _) => return self.send_file(cloud, file, terminal).await,
            (None, body) => body.clone().unwrap_or_default().into_encoded_bytes(),
        };
        let id = queue.publish(self.publication(body)?).await?;
        terminal.data(&id, json!({ "sent": 1, "id": id }))
    }

    fn publication(&self, body: Vec<u8>) -> Result<Publication<'static>> {
        let mut one = match &self.urn {
            Some(urn) => Publication::from(self.envelope(urn, &body)?),
            None => Message::new(body).into(),
        };
        one = one.with_headers(self.headers.iter().cloned().collect());
        one = self.group.iter().fold(one, Publication::with_group);
        one = self.deduplication_id.iter().fold(one, Publication::with_deduplication_id);
        Ok(one.with_delay(self.delay.unwrap_or_default()))
    }

    fn envelope(&self, urn: &str, data: &[u8]) -> Result<Envelope> {
        let data = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
        let data: &RawValue = serde_json::from_slice(data).map_err(|error| {
            misuse(format!("with --urn, a message must be JSON in UTF-8: {error}"))
        })?;
        let made = Envelope::make(urn, data).queue(&self.queue).build();
        made.map_err(|error| misuse(format!("{error:#}")))
    }

    async fn send_file(&self, cloud: &Cloud, file: &Path, terminal: Terminal) -> Result<()> {
        if self.deduplication_id.is_some() {
            return Err(misuse("one --deduplication-id would drop every line but the first"));
        }
        let total = self.check(cloud, file).await.context("nothing was sent")?;
        let queue = cloud.queue(&self.queue);
        let file = LineFile { path: file, total, noun: "message", destination: queue.name() };
        let make = |line: String| self.publication(line.into());
        file.send(terminal, make, async |batch| queue.publish_batch(batch).await).await
    }

    async fn check(&self, cloud: &Cloud, file: &Path) -> Result<Option<u64>> {
        if !lines::can_be_checked(file).await {
            return Ok(None);
        }
        let (limit, name) = (self.largest_body(cloud).await?, &self.queue);
        let fits = async |number, line| {
            let size = self.size(cloud, line).await.with_context(|| format!("line {number}"))?;
            if size > limit {
                bail!("line {number} is {size} bytes, and queue {name:?} takes {limit}");
            }
            Ok(())
        };
        lines::check(file, fits).await.map(Some)
    }

    async fn largest_body(&self, cloud: &Cloud) -> Result<usize> {
        if cloud.config().get::<Option<String>>("cloud.messaging.largePayloads")?.is_some() {
            return Ok(usize::MAX);
        }
        let queue = cloud.queue(&self.queue);
        if self.group.is_some() && !queue.is_declared_ordered() && !queue.exists().await? {
            // Asking for its limits would create the queue, perhaps unordered.
            return Ok(usize::MAX);
        }
        let (limits, mut blank) = (queue.capabilities().await?.limits, Message::default());
        blank.headers_mut().extend(self.headers.iter().cloned());
        Ok(limits.max_message_bytes.saturating_sub(limits.size_of(&blank)))
    }

    async fn size(&self, cloud: &Cloud, line: String) -> Result<usize> {
        if self.urn.is_none() {
            return Ok(line.len());
        }
        let encoded = cloud.queue(&self.queue).encode(self.publication(line.into())?).await?;
        Ok(encoded.body().len())
    }
}
