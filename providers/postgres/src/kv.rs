use std::time::Duration;

use cloudbridge_core::kv::{Condition, Entry, KvDriver, Version};
use cloudbridge_core::store::{self, PAGE_BYTES, PAGE_ITEMS};
use cloudbridge_core::{Bytes, Cursor, Error, ErrorKind, Page, Result, async_trait, clock};
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::database::{Database, Load, Statement, millis, text};
use crate::schema;

/// About one write with a time to live in this many removes expired keys, up to four times as many.
const PRUNE_EVERY: u32 = 25;

macro_rules! columns {
    () => {
        "key, value, version, (extract(epoch FROM expires_at) * 1000)::bigint"
    };
}

macro_rules! is_live {
    () => {
        "(kv.expires_at IS NULL OR kv.expires_at > now())"
    };
}

pub(crate) struct PostgresKv {
    pub(crate) database: Database,
    pub(crate) table: String,
}

impl PostgresKv {
    /// A statement whose first two parameters are the table and the key.
    fn about<'a>(&'a self, key: &'a [u8], sql: &'static str) -> Statement<'a> {
        sqlx::query(sql).bind(&self.table).bind(key)
    }

    async fn entries(&self, select: Statement<'_>) -> Result<Vec<Entry>> {
        let read = async {
            schema::require(&self.database).await?;
            self.database.all(select, entry).await
        };
        self.database.or_nothing(read.await)
    }

    /// Returns the version of the row that it changed, if any.
    async fn change(&self, statement: Statement<'_>, bytes: usize) -> Result<Option<i64>> {
        schema::require(&self.database).await?;
        self.database.value(Load { bytes, is_blockable: false }, statement).await
    }

    async fn prune(&self) -> Result<()> {
        let prune = sqlx::query(
            "DELETE FROM cloudbridge_kv WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM cloudbridge_kv WHERE expires_at <= now()
                 ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))",
        );
        self.change(prune.bind(i64::from(PRUNE_EVERY * 4)), 0).await.map(drop)
    }
}

#[async_trait]
impl KvDriver for PostgresKv {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let sql = concat!(
            "SELECT ",
            columns!(),
            " FROM cloudbridge_kv AS kv WHERE table_name = $1 AND key = $2 AND ",
            is_live!()
        );
        Ok(self.entries(self.about(key.as_bytes(), sql)).await?.pop())
    }

    async fn put(
        &self,
        key: &str,
        value: Bytes,
        ttl: Option<Duration>,
        condition: Condition,
    ) -> Result<Version> {
        const INSERT: &str = concat!(
            "INSERT INTO cloudbridge_kv AS kv (table_name, key, value, expires_at, version)
             VALUES ($1, $2, $3, now() + $4 * interval '1 ms', nextval('cloudbridge_numbers'))
             ON CONFLICT (table_name, key) DO UPDATE
             SET value = excluded.value, expires_at = excluded.expires_at, version = excluded.version
             WHERE $5 OR NOT ",
            is_live!(),
            " RETURNING version"
        );
        const UPDATE: &str = concat!(
            "UPDATE cloudbridge_kv AS kv SET value = $3, expires_at = now() + $4 * interval '1 ms',
                 version = nextval('cloudbridge_numbers')
             WHERE table_name = $1 AND key = $2 AND version::text = $5 AND ",
            is_live!(),
            " RETURNING version"
        );
        store::check_size("value", value.len())?;
        let write = |sql| self.about(key.as_bytes(), sql).bind(&value[..]).bind(ttl.map(millis));
        let write = || match &condition {
            Condition::Version(version) => write(UPDATE).bind(version.as_str()),
            other => write(INSERT).bind(*other == Condition::Always),
        };
        let first_try = async {
            if ttl.is_some() && fastrand::u32(..PRUNE_EVERY) == 0 {
                self.prune().await?;
            }
            self.change(write(), value.len()).await
        };
        let written = match first_try.await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                schema::create(&self.database).await?;
                self.change(write(), value.len()).await
            }
            written => written,
        };
        written?.map(version_of).ok_or_else(|| conflict(&condition))
    }

    async fn delete(&self, key: &str, version: Option<Version>) -> Result<()> {
        let sql = concat!(
            "DELETE FROM cloudbridge_kv AS kv
             WHERE table_name = $1 AND key = $2 AND ($3 IS NULL OR version::text = $3 AND ",
            is_live!(),
            ") RETURNING version"
        );
        let delete = self.about(key.as_bytes(), sql).bind(version.as_ref().map(Version::as_str));
        match (self.database.or_nothing(self.change(delete, 0).await)?, version) {
            (None, Some(version)) => Err(conflict(&Condition::Version(version))),
            _ => Ok(()),
        }
    }

    async fn list(&self, prefix: &str, from: Option<Cursor>) -> Result<Page<Entry>> {
        let sql = concat!(
            "SELECT ",
            columns!(),
            " FROM (
                 SELECT *, sum(octet_length(value)) OVER (ORDER BY key) - octet_length(value) AS before
                 FROM cloudbridge_kv AS kv
                 WHERE table_name = $1 AND key >= $2 AND key > $3 AND key < $4 AND ",
            is_live!(),
            " ORDER BY key LIMIT $5
             ) AS sized WHERE before < $6 ORDER BY key"
        );
        let select = self
            .about(prefix.as_bytes(), sql)
            .bind(from.as_ref().map_or("", Cursor::as_str).as_bytes())
            // No key holds this byte.
            .bind([prefix.as_bytes(), &[0xFF]].concat())
            .bind(PAGE_ITEMS as i64)
            .bind(PAGE_BYTES as i64);
        let entries = self.entries(select).await?;
        Ok(store::first_page(entries, |entry| entry.value.len(), |entry| &entry.key))
    }
}

fn conflict(condition: &Condition) -> Error {
    let problem = match condition {
        Condition::Version(_) => {
            "the key has changed since that version, or is gone; read it again"
        }
        _ => "the key already exists",
    };
    Error::new(ErrorKind::Conflict, problem)
}

fn version_of(number: i64) -> Version {
    Version::new(number.to_string())
}

fn entry(row: &PgRow) -> sqlx::Result<Entry> {
    let expires_at = row.try_get::<Option<i64>, _>(3)?.map(i64::unsigned_abs);
    Ok(Entry::new(
        text(row.try_get(0)?)?,
        row.try_get::<Vec<u8>, _>(1)?.into(),
        version_of(row.try_get(2)?),
        expires_at.map(clock::from_epoch_millis),
    ))
}
