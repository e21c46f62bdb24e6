//! A message as an element of one of the layouts.

use std::borrow::Cow;

use cloudbridge_core::queue::Stored;
use cloudbridge_core::{Bytes, Error, ErrorKind, Headers, Message, Result, store};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::Dialect;

/// How the list layout carries headers.
#[derive(Deserialize, Serialize)]
struct Frame<'a, H> {
    #[serde(rename = "__bq_frame")]
    version: u64,
    #[serde(default)]
    headers: H,
    body: Cow<'a, str>,
}

/// The little that the driver reads of an envelope.
#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(borrow)]
    attempts: &'a RawValue,
    meta: Meta,
    job: Option<IgnoredAny>,
    urn: Option<IgnoredAny>,
}

impl Outline<'_> {
    /// In a body that names no job, `attempts` is the application's own.
    fn attempts(&self) -> Option<u32> {
        self.job.or(self.urn).and_then(|_| self.attempts.get().parse().ok())
    }
}

#[derive(Deserialize)]
struct Meta {
    id: String,
}

impl Dialect {
    pub(super) fn encode(self, message: &Message) -> Result<Bytes> {
        store::check_message(message, false)?;
        let is_bare = message.headers().is_empty();
        match self {
            Self::Laravel if is_bare => Ok(message.body().clone()),
            Self::Laravel => {
                let problem = "the Laravel layout has no headers; put their values in the body";
                Err(Error::new(ErrorKind::Unsupported, problem))
            }
            // A body that looks like a frame needs a frame around it.
            Self::List if is_bare && unframe(message.body()).is_none() => {
                Ok(message.body().clone())
            }
            Self::List => {
                let (headers, body) = (message.headers(), message.text()?.into());
                Ok(Message::json(&Frame { version: 1, headers, body })?.body().clone())
            }
        }
    }

    /// The message, and its `attempts` if it is an envelope, or else 0.
    pub(super) fn decode(self, value: &Bytes) -> (Stored, u32) {
        let framed = (self == Self::List).then(|| unframe(value)).flatten();
        let message = framed.unwrap_or_else(|| Message::new(value.clone()));
        let outline = outline(message.body());
        let attempts = outline.as_ref().and_then(Outline::attempts).unwrap_or(0);
        (Stored::new(id_in(outline, message.body()), message), attempts)
    }
}

fn unframe(value: &[u8]) -> Option<Message> {
    let text = str::from_utf8(value).ok();
    let text = text.filter(|text| text.starts_with('{') && text.contains("\"__bq_frame\""))?;
    let frame = serde_json::from_str::<Frame<'_, Value>>(text).ok().filter(|it| it.version > 0)?;
    let mut message = Message::from(frame.body.into_owned());
    if let Value::Object(headers) = frame.headers {
        let as_text = |(name, value)| match value {
            Value::Null => None,
            Value::String(text) => Some((name, text)),
            other => Some((name, other.to_string())),
        };
        *message.headers_mut() = headers.into_iter().filter_map(as_text).collect::<Headers>();
    }
    Some(message)
}

fn outline(body: &[u8]) -> Option<Outline<'_>> {
    serde_json::from_slice(body).ok()
}

/// The layouts have no ids, so it is an envelope's `meta.id`, or else a digest of the body.
pub(super) fn id_of(body: &[u8]) -> String {
    id_in(outline(body), body)
}

fn id_in(outline: Option<Outline<'_>>, body: &[u8]) -> String {
    let own = outline.map(|outline| outline.meta.id).filter(|id| !id.is_empty());
    own.unwrap_or_else(|| Uuid::new_v5(&Uuid::NAMESPACE_OID, body).to_string())
}

/// An envelope with its `attempts` changed, and every other byte as it was.
pub(super) fn with_attempts(body: &[u8], change: impl Fn(u32) -> u32) -> Option<Vec<u8>> {
    let outline = outline(body)?;
    let (number, changed) = (outline.attempts.get(), change(outline.attempts()?).to_string());
    let (before, rest) = body.split_at_checked(number.as_ptr().addr() - body.as_ptr().addr())?;
    Some([before, changed.as_bytes(), rest.get(number.len()..)?].concat())
}

/// Whether `laravel.lua` would take the end of this body for its serial number of a twin.
pub(super) fn ends_like_a_twin(body: &[u8]) -> bool {
    let digits = body.last_chunk::<35>().and_then(|tag| tag.strip_prefix(b"\r\n\r"));
    digits.is_some_and(|digits| digits.iter().all(|byte| matches!(byte, b' ' | b'\t')))
}
