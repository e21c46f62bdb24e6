use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use cloudbridge_core::kv::{Condition, Entry, KvDriver, Version};
use cloudbridge_core::{Bytes, Cursor, Page, Result, async_trait, clock, store};
use tokio::time::Instant;

use crate::enter;

#[derive(Default)]
pub(crate) struct MemoryKv(Mutex<Table>);

#[derive(Default)]
struct Table {
    entries: BTreeMap<String, (Entry, Option<Instant>)>,
    expiries: BTreeSet<(Instant, String)>,
    last_version: u64,
}

impl MemoryKv {
    /// The table, with no expired entry left in it.
    async fn live(&self) -> MutexGuard<'_, Table> {
        let mut table = enter(&self.0).await;
        let now = Instant::now();
        while let Some((_, key)) = table.expiries.first().filter(|(at, _)| *at <= now).cloned() {
            table.remove(&key);
        }
        table
    }
}

impl Table {
    fn check(&self, key: &str, condition: &Condition) -> Result<()> {
        store::check_condition(condition, self.entries.get(key).map(|(entry, _)| &entry.version))
    }

    fn remove(&mut self, key: &str) {
        if let Some((entry, Some(expiry))) = self.entries.remove(key) {
            self.expiries.remove(&(expiry, entry.key));
        }
    }
}

#[async_trait]
impl KvDriver for MemoryKv {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.live().await.entries.get(key).map(|(entry, _)| entry.clone()))
    }

    async fn put(
        &self,
        key: &str,
        value: Bytes,
        ttl: Option<Duration>,
        condition: Condition,
    ) -> Result<Version> {
        store::check_size("value", value.len())?;
        let mut table = self.live().await;
        table.check(key, &condition)?;
        table.remove(key);
        table.last_version += 1;
        let version = Version::new(table.last_version.to_string());
        let expires_at = ttl.map(|ttl| clock::now() + ttl.min(clock::FOREVER));
        let expiry = ttl.map(clock::after);
        table.expiries.extend(expiry.map(|at| (at, key.to_owned())));
        let entry = Entry::new(key.to_owned(), value, version.clone(), expires_at);
        table.entries.insert(key.to_owned(), (entry, expiry));
        Ok(version)
    }

    async fn delete(&self, key: &str, version: Option<Version>) -> Result<()> {
        let mut table = self.live().await;
        table.check(key, &version.map_or(Condition::Always, Condition::Version))?;
        table.remove(key);
        Ok(())
    }

    async fn list(&self, prefix: &str, from: Option<Cursor>) -> Result<Page<Entry>> {
        let start = match from.as_ref().map(Cursor::as_str) {
            Some(last) if last >= prefix => Bound::Excluded(last),
            _ => Bound::Included(prefix),
        };
        let table = self.live().await;
        let entries = table
            .entries
            .range::<str, _>((start, Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix))
            .map(|(_, (entry, _))| entry.clone());
        Ok(store::first_page(
            entries,
            |entry| entry.key.len() + entry.value.len(),
            |entry| &entry.key,
        ))
    }
}
