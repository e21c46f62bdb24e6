//! Baselines that are written on the drivers' own clients.

use std::io::Write;

use anyhow::{Result, ensure};
use cloudbridge::postgres::sqlx::{self, Connection, PgConnection};
use redis::aio::MultiplexedConnection;

use super::super::job::Site;
use super::super::{Provider, limit};
use super::Call;
use super::features::LARGE_BODY;
use crate::sample::measure;
use crate::workload::{self, BYTES};

const TABLE: &str = "CREATE TABLE IF NOT EXISTS entries (key text PRIMARY KEY, value text)";
const PUT: &str =
    "INSERT INTO entries VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = excluded.value";
const GET: &str = "SELECT value FROM entries WHERE key = $1";
const COUNT: &str = "SELECT count(*) FROM jobs WHERE queue = 'q'";

enum Client {
    Sqlite(rusqlite::Connection),
    Postgres(PgConnection),
    Redis(MultiplexedConnection),
}

impl Client {
    async fn connect(Site { provider, address }: &Site) -> Result<Self> {
        Ok(match provider {
            Provider::Sqlite => Self::Sqlite(limit::sqlite::open(address)?),
            Provider::Postgres => Self::Postgres(PgConnection::connect(address).await?),
            _ => Self::Redis(limit::redis::connect(address).await?),
        })
    }

    async fn create_table(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(it) => it.execute_batch(TABLE)?,
            Self::Postgres(it) => _ = sqlx::raw_sql(TABLE).execute(it).await?,
            Self::Redis(_) => {}
        }
        Ok(())
    }

    async fn put(&mut self, id: u64) -> Result<()> {
        let (key, value) = (id.to_string(), workload::body(id, BYTES));
        match self {
            Self::Sqlite(it) => drop(it.prepare_cached(PUT)?.execute([key, value])?),
            Self::Postgres(it) => _ = sqlx::query(PUT).bind(key).bind(value).execute(it).await?,
            Self::Redis(it) => redis::cmd("SET").arg(key).arg(value).exec_async(it).await?,
        }
        Ok(())
    }

    async fn get(&mut self, id: u64) -> Result<()> {
        let key = id.to_string();
        let value: String = match self {
            Self::Sqlite(it) => it.prepare_cached(GET)?.query_row([key], |row| row.get(0))?,
            Self::Postgres(it) => sqlx::query_scalar(GET).bind(key).fetch_one(it).await?,
            Self::Redis(it) => redis::cmd("GET").arg(key).query_async(it).await?,
        };
        ensure!(value.len() == BYTES, "the value is wrong");
        Ok(())
    }

    async fn count(&mut self) -> Result<i64> {
        Ok(match self {
            Self::Sqlite(it) => it.query_row(COUNT, [], |row| row.get(0))?,
            Self::Postgres(it) => sqlx::query_scalar(COUNT).fetch_one(it).await?,
            Self::Redis(it) => redis::cmd("XLEN").arg("jobs").query_async(it).await?,
        })
    }
}

pub async fn run(call: Call, site: &Site, count: u64) -> Result<()> {
    let mut client = Client::connect(site).await?;
    client.create_table().await?;
    let keys = if call == Call::Get { count } else { 1 };
    for id in 0..keys {
        client.put(id).await?;
    }
    if call == Call::Stats {
        limit::fill(site, count, 1000).await?;
        limit::rest(site).await?;
    }
    let work = async {
        match call {
            Call::StreamPut => return limit::fill(site, count, limit::SEND_BATCH).await,
            Call::Stats => {
                ensure!(client.count().await?.unsigned_abs() == count, "the count is wrong");
                return Ok(());
            }
            _ => {}
        }
        for id in 0..count {
            match call {
                Call::Put => client.put(id).await?,
                Call::Get => client.get(id).await?,
                Call::StartUp => Client::connect(site).await?.get(0).await?,
                _ => write_and_read(&format!("{}.{id}", site.address))?,
            }
        }
        Ok(())
    };
    measure(count, work).await
}

fn write_and_read(path: &str) -> Result<()> {
    let mut file = std::fs::File::create(path)?;
    file.write_all(&vec![7; LARGE_BODY]).and_then(|()| file.sync_all())?;
    ensure!(std::fs::read(path)?.len() == LARGE_BODY, "the file is short");
    Ok(())
}
