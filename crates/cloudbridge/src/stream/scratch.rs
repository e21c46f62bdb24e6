//! The records of an anonymous group, which end with it and so need no shared store.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::store::kv::Version;
use crate::store::lock::LockRegistry;
use crate::support::lock;
use crate::{Bytes, Error, ErrorKind, Result, async_trait};

#[derive(Default)]
pub(super) struct Scratch(Mutex<HashMap<String, (Bytes, u64)>>);

fn version(number: u64) -> Version {
    Version::new(number.to_string())
}

#[async_trait]
impl LockRegistry for Scratch {
    async fn read(&self, key: &str) -> Result<Option<(Bytes, Version)>> {
        Ok(lock(&self.0).get(key).map(|(record, number)| (record.clone(), version(*number))))
    }

    async fn write(&self, key: &str, record: Bytes, expected: Option<Version>) -> Result<Version> {
        let mut records = lock(&self.0);
        let current = records.get(key).map(|(_, number)| *number);
        if current.map(version) != expected {
            return Err(Error::new(ErrorKind::Conflict, "the record has changed"));
        }
        let next = current.unwrap_or(0) + 1;
        records.insert(key.to_owned(), (record, next));
        Ok(version(next))
    }
}
