//! The secret contract. The engine turns what a driver fetches into configuration.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Result;

/// One service that holds secrets. The engine repeats a call that fails for the moment.
#[async_trait]
pub trait SecretDriver: Send + Sync {
    /// What `name` leads to now. It fails with `NotFound` only if there is no such secret, because
    /// `optional:` passes over that. No error may hold any part of a value.
    async fn get(&self, name: &str) -> Result<Fetched>;
}

/// What a name leads to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fetched {
    /// One secret, with its own name: never an ARN, an id or a version.
    One(String, SecretValue),
    /// All below a path, each with its name from there, in which `/` separates the levels.
    Folder(Vec<(String, SecretValue)>),
}

/// A secret's value. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq)]
pub enum SecretValue {
    /// Text, which may be a JSON object.
    Text(String),
    /// Bytes, which are never parsed.
    Binary(Bytes),
}

impl SecretValue {
    /// For a service that has only bytes: text if they are UTF-8.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|e| Self::Binary(e.into_bytes().into()), Self::Text)
    }

    /// The value as it is stored.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}
