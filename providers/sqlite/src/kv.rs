use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::kv::{Condition, Entry, KvDriver, Version};
use cloudbridge_core::{Bytes, Cursor, ErrorKind, Page, Result, async_trait, store};
use rusqlite::Row;
use rusqlite::types::Type;

use crate::column;
use crate::database::Database;
use crate::error::{Failure, Outcome};
use crate::tx::{Millis, Tx, system_time};

pub(crate) struct SqliteKv {
    database: Arc<Database>,
    table: Arc<str>,
}

impl SqliteKv {
    pub(crate) fn new(database: Arc<Database>, table: &str) -> Self {
        Self { database, table: table.into() }
    }

    fn address(&self, key: &str) -> (Arc<str>, Vec<u8>) {
        (self.table.clone(), key.into())
    }
}

#[async_trait]
impl KvDriver for SqliteKv {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let (table, key) = self.address(key);
        let get = move |tx: &Tx<'_>| {
            Ok(tx.first(
                "SELECT key, version, expires_at, value FROM cloudbridge_kv
                 WHERE table_name = ?1 AND key = ?2 AND (expires_at IS NULL OR expires_at > ?3)",
                (&*table, &key, tx.now),
                read_entry,
            )?)
        };
        self.database.search(None, get).await
    }

    async fn put(
        &self,
        key: &str,
        value: Bytes,
        ttl: Option<Duration>,
        condition: Condition,
    ) -> Result<Version> {
        store::check_size("value", value.len())?;
        let (table, key) = self.address(key);
        let put = move |tx: &Tx<'_>| {
            check(tx, &table, &key, &condition)?;
            let version = tx.reserve("last_kv_version", 1)?;
            tx.execute(
                "INSERT INTO cloudbridge_kv (table_name, key, version, expires_at, value)
                 VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT (table_name, key) DO UPDATE SET version = ?3, expires_at = ?4, value = ?5",
                (&*table, &key, version, ttl.map(|ttl| tx.after(ttl)), &value[..]),
            )?;
            Ok(version_of(version))
        };
        self.database.create(put).await
    }

    async fn delete(&self, key: &str, version: Option<Version>) -> Result<()> {
        let (table, key) = self.address(key);
        let condition = version.map_or(Condition::Always, Condition::Version);
        let without_database = store::check_condition(&condition, None);
        let delete = move |tx: &Tx<'_>| {
            check(tx, &table, &key, &condition)?;
            let sql = "DELETE FROM cloudbridge_kv WHERE table_name = ?1 AND key = ?2
                       RETURNING expires_at IS NOT NULL";
            let expires: Option<bool> = tx.first(sql, (&*table, &key), |row| row.get(0))?;
            // That is how a lease on a key is given up, far too often to empty the log for each.
            let is_lease = |expires| expires && condition != Condition::Always;
            Ok(expires.is_some_and(|expires| !is_lease(expires)))
        };
        match self.database.write(delete).await {
            Ok(true) => self.database.scrub().await,
            Ok(false) => Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound => without_database,
            Err(error) => Err(error),
        }
    }

    async fn list(&self, prefix: &str, from: Option<Cursor>) -> Result<Page<Entry>> {
        let (table, prefix) = self.address(prefix);
        // No key holds the byte 0xFF, and none lies between a key and that key plus NUL.
        let end = [&prefix[..], &[0xFF]].concat();
        let after_cursor = from.map(|last| [last.as_str().as_bytes(), &[0]].concat());
        let start = prefix.max(after_cursor.unwrap_or_default());
        let list = move |tx: &Tx<'_>| {
            let mut select = tx.prepare(
                "SELECT key, version, expires_at, value FROM cloudbridge_kv
                 WHERE table_name = ?1 AND key >= ?2 AND key < ?3
                   AND (expires_at IS NULL OR expires_at > ?4)
                 ORDER BY key",
            )?;
            let entries = select.query_map((&*table, &start, &end, tx.now), read_entry)?;
            Ok(store::try_first_page(
                entries,
                |entry| entry.key.len() + entry.value.len(),
                |entry| &entry.key,
            )?)
        };
        self.database.search(Page::new(Vec::new(), None), list).await
    }
}

fn check(tx: &Tx<'_>, table: &str, key: &[u8], condition: &Condition) -> Outcome<()> {
    if *condition == Condition::Always {
        return Ok(());
    }
    let current = tx.first(
        "SELECT version FROM cloudbridge_kv
         WHERE table_name = ?1 AND key = ?2 AND (expires_at IS NULL OR expires_at > ?3)",
        (table, key, tx.now),
        |row| row.get(0).map(version_of),
    )?;
    store::check_condition(condition, current.as_ref()).map_err(Failure::Refused)
}

fn version_of(number: i64) -> Version {
    Version::new(number.to_string())
}

fn read_entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let key = String::from_utf8(row.get(0)?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, error.into()))?;
    let expires_at = row.get::<_, Option<Millis>>(2)?.map(system_time);
    let value = column::bytes(row, 3)?.unwrap_or_default();
    Ok(Entry::new(key, value.into(), version_of(row.get(1)?), expires_at))
}
