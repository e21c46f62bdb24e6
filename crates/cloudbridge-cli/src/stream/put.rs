//! `cloudbridge stream put`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use cloudbridge::{Cloud, StreamClient};
use serde_json::json;
use serde_json::value::RawValue;

use crate::input::Input;
use crate::lines::{self, LineFile};
use crate::misuse;
use crate::terminal::Terminal;

#[derive(Args)]
pub(crate) struct Put {
    stream: String,
    /// The record
    #[arg(
        required_unless_present = "file",
        conflicts_with = "file",
        allow_negative_numbers = true
    )]
    body: Option<OsString>,
    /// Put each line that is not blank; - is standard input
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// Put the file as one record, byte for byte
    #[arg(long, conflicts_with = "body")]
    whole: bool,
    /// The partition key
    #[arg(long, short, required_unless_present = "key_field", conflicts_with = "key_field")]
    key: Option<String>,
    /// Take each record's key from this member of its JSON object
    #[arg(long, value_name = "NAME")]
    key_field: Option<String>,
    /// Keep no order among the records of a key, which on Kinesis is much faster for few keys
    #[arg(long, conflicts_with_all = ["body", "whole"])]
    unordered: bool,
}

impl Put {
    pub(crate) async fn run(self, cloud: &Cloud, terminal: Terminal) -> Result<()> {
        let stream = cloud.stream(&self.stream);
        let body = match (&self.file, &self.body) {
            (Some(file), _) if self.whole => Input::open(file).await?.whole().await?,
            (Some(file), _) => return self.put_lines(&stream, file, terminal).await,
            (None, body) => body.clone().unwrap_or_default().into_encoded_bytes(),
        };
        let id = stream.put(self.key_of(&body)?, body).await?;
        let (shard, sequence) = (&*id.shard, id.position.to_string());
        let json = json!({ "sent": 1, "id": id.to_string(), "shard": shard, "sequence": sequence });
        terminal.data(&id, json)
    }

    async fn put_lines(
        &self,
        stream: &StreamClient,
        path: &Path,
        terminal: Terminal,
    ) -> Result<()> {
        let mut file = LineFile { path, total: None, noun: "record", destination: stream.name() };
        if lines::can_be_checked(path).await {
            let fits = async |number, line: String| {
                let checked = async {
                    anyhow::Ok(
                        stream.check_record(&self.key_of(line.as_bytes())?, line.len()).await?,
                    )
                };
                checked.await.with_context(|| format!("line {number}"))
            };
            file.total = Some(lines::check(path, fits).await.context("nothing was sent")?);
        }
        let put = async |records| match self.unordered {
            true => stream.put_unordered(records).await,
            false => stream.put_batch(records).await,
        };
        file.send(terminal, |line| Ok((self.key_of(line.as_bytes())?, line)), put).await
    }

    fn key_of(&self, body: &[u8]) -> Result<String> {
        let Some(field) = &self.key_field else { return Ok(self.key.clone().unwrap_or_default()) };
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let members: HashMap<String, &RawValue> =
            serde_json::from_slice(body).map_err(|error| {
                misuse(format!(
                    "with --key-field, a record must be a JSON object in UTF-8: {error}"
                ))
            })?;
        // A number keeps its digits, however many it has.
        match members.get(field).map(|value| value.get()) {
            Some(text) if text.starts_with('"') => Ok(serde_json::from_str(text)?),
            Some(text) if text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => {
                Ok(text.into())
            }
            Some(_) => Err(misuse(format!("its member {field:?} is not a string or a number"))),
            None => Err(misuse(format!("it has no member {field:?}"))),
        }
    }
}
