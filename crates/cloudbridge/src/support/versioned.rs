//! The form of the records that locks and consumer groups store: `v1:` and then JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result};

const VERSION: &str = "v1:";

pub(crate) fn encode(record: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(record).map_err(|error| {
        Error::new(ErrorKind::InvalidInput, "the record cannot be written").with_source(error)
    })?;
    Ok(format!("{VERSION}{json}"))
}

pub(crate) fn decode<T: DeserializeOwned>(stored: &[u8]) -> Result<T> {
    let json = stored.strip_prefix(VERSION.as_bytes()).ok_or_else(|| {
        let problem = "the stored record is not of version 1; if a newer release wrote it, upgrade";
        Error::new(ErrorKind::InvalidData, problem)
    })?;
    serde_json::from_slice(json).map_err(|error| {
        let problem = "the stored record is damaged; restore or delete its key";
        Error::new(ErrorKind::InvalidData, problem).with_source(error)
    })
}
