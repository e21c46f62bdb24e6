use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;

use crate::{Error, ErrorKind, Result};

/// A message's headers. Names are case-sensitive.
pub type Headers = BTreeMap<String, String>;

/// A body, its headers and, for an ordered queue, its group.
///
/// `Debug` shows sizes and header names only, since bodies and header values may be private.
#[derive(Clone, Default, Eq)]
pub struct Message {
    body: Bytes,
    /// Clones share these until one changes them, since each try of a send takes a clone.
    headers: Option<Arc<Headers>>,
    group: Option<String>,
}

impl Message {
    /// A message with any body, even an empty one.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// A message whose body is `value` as JSON.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        serde_json::to_vec(value).map(Self::new).map_err(|error| {
            Error::new(ErrorKind::InvalidInput, "the value cannot be written as JSON")
                .with_source(error)
        })
    }

    /// Replaces the body.
    #[must_use]
    pub fn with_body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets a header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers_mut().insert(name.into(), value.into());
        self
    }

    /// Sets the group. On an ordered queue, the messages of a group are handled in the order sent.
    #[must_use]
    pub fn with_group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Removes the group, to forward a message to a queue that is not ordered.
    #[must_use]
    pub fn without_group(mut self) -> Self {
        self.group = None;
        self
    }

    /// The body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The body as text, or an error if it is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        std::str::from_utf8(&self.body).map_err(|error| {
            Error::new(ErrorKind::InvalidData, "the body is not UTF-8 text").with_source(error)
        })
    }

    /// One header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.as_ref()?.get(name).map(String::as_str)
    }

    /// All headers.
    pub fn headers(&self) -> &Headers {
        self.headers.as_deref().unwrap_or(const { &Headers::new() })
    }

    /// All headers, to change in place.
    pub fn headers_mut(&mut self) -> &mut Headers {
        Arc::make_mut(self.headers.get_or_insert_default())
    }

    /// The group.
    pub fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    /// The bytes of the body and of all header names and values.
    pub fn size(&self) -> usize {
        let headers = self.headers().iter().map(|(name, value)| name.len() + value.len());
        self.body.len() + headers.sum::<usize>()
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        (&self.body, self.headers(), &self.group) == (&other.body, other.headers(), &other.group)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("body", &format_args!("{} bytes", self.body.len()))
            .field("headers", &self.headers().keys())
            .field("group", &self.group)
            .finish()
    }
}

impl From<&str> for Message {
    fn from(body: &str) -> Self {
        Self::new(body.to_owned())
    }
}

impl From<String> for Message {
    fn from(body: String) -> Self {
        Self::new(body)
    }
}

impl From<Vec<u8>> for Message {
    fn from(body: Vec<u8>) -> Self {
        Self::new(body)
    }
}

impl From<Bytes> for Message {
    fn from(body: Bytes) -> Self {
        Self::new(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_a_clones_headers_is_its_own() {
        let original = Message::from("x").with_header("tenant", "a");
        let mut clone = original.clone();
        clone.headers_mut().clear();
        assert_eq!(original.header("tenant"), Some("a"));
        assert_eq!(clone, Message::from("x"));
        assert_ne!(clone, original);
    }
}
