use std::sync::Arc;
use std::time::SystemTime;

use cloudbridge_core::store::shards::{self, Layout};
use cloudbridge_core::stream::{
    NewRecord, Read, RecordId, Records, Shard, Stream, StreamDriver, StreamLimits, StreamSpec,
};
use cloudbridge_core::{Result, async_trait};
use rusqlite::Row;
use rusqlite::types::Type;

use crate::column;
use crate::database::Database;
use crate::error::{Failure, Outcome};
use crate::tx::Tx;

pub(crate) struct SqliteStreams(pub(crate) Arc<Database>);

#[async_trait]
impl StreamDriver for SqliteStreams {
    async fn list(&self) -> Result<Vec<String>> {
        let list = |tx: &Tx<'_>| {
            let mut select = tx.prepare("SELECT name FROM cloudbridge_streams")?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        };
        self.0.search(Vec::new(), list).await
    }

    async fn create(&self, spec: &StreamSpec) -> Result<()> {
        // Checked first, because a refusal must have written nothing.
        Layout::new(1, spec)?;
        let spec = spec.clone();
        let create = move |tx: &Tx<'_>| {
            let id = tx.reserve("last_stream", 1)?;
            let layout = Layout::new(id.cast_unsigned(), &spec).map_err(Failure::Refused)?;
            let sql = "INSERT OR IGNORE INTO cloudbridge_streams VALUES (?1, ?2, ?3)";
            tx.execute(sql, (&spec.name, id, json(&layout)?))?;
            Ok(())
        };
        self.0.create(create).await
    }

    async fn open(&self, StreamSpec { name, .. }: &StreamSpec) -> Result<Arc<dyn Stream>> {
        let stream = SqliteStream {
            database: self.0.clone(),
            name: name.as_str().into(),
            limits: shards::limits(),
        };
        stream.shards().await?;
        Ok(Arc::new(stream))
    }

    fn creates_on_first_use(&self) -> bool {
        true
    }
}

struct SqliteStream {
    database: Arc<Database>,
    name: Arc<str>,
    limits: StreamLimits,
}

impl SqliteStream {
    /// Runs `change` with the stream's id and layout, and stores the layout again.
    async fn change<T: Send + 'static>(
        &self,
        change: impl Fn(&Tx<'_>, i64, &mut Layout) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.name.clone();
        let write = move |tx: &Tx<'_>| {
            let (id, mut layout) = find(tx, &name)?;
            let answer = change(tx, id, &mut layout)?;
            let sql = "UPDATE cloudbridge_streams SET layout = ?2 WHERE name = ?1";
            tx.execute(sql, (&*name, json(&layout)?))?;
            Ok(answer)
        };
        self.database.write(write).await
    }
}

#[async_trait]
impl Stream for SqliteStream {
    fn limits(&self) -> &StreamLimits {
        &self.limits
    }

    async fn shards(&self) -> Result<Vec<Shard>> {
        let name = self.name.clone();
        self.database.read(move |tx: &Tx<'_>| Ok(find(tx, &name)?.1.shards(now(tx)))).await
    }

    async fn put(&self, batch: Vec<NewRecord>) -> Result<Vec<Result<RecordId>>> {
        let put = move |tx: &Tx<'_>, id: i64, layout: &mut Layout| {
            let (places, expiry) = (layout.place(&batch), layout.expiry(now(tx)).cast_signed());
            let mut insert =
                tx.prepare("INSERT INTO cloudbridge_records VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?;
            for (&(shard, number), NewRecord { key, body, .. }) in places.iter().zip(&batch) {
                let (shard, number) = (shard as i64, number.cast_signed());
                insert.execute((id, shard, number, tx.now, expiry, key, &body[..]))?;
            }
            Ok(places)
        };
        Ok(self.change(put).await?.into_iter().map(shards::record_id).map(Ok).collect())
    }

    async fn read(&self, read: Read) -> Result<Records> {
        let name = self.name.clone();
        let page = move |tx: &Tx<'_>| {
            let (id, layout) = find(tx, &name)?;
            let window = layout.window(&read, now(tx)).map_err(Failure::Refused)?;
            let mut select = tx.prepare(
                "SELECT sequence, CAST(arrived_at AS INTEGER), key, body FROM cloudbridge_records
                 WHERE stream = ?1 AND shard = ?2 AND sequence > ?3 AND arrived_at >= ?4
                 ORDER BY sequence",
            )?;
            let (after, since) = (window.after.cast_signed(), window.since.cast_signed());
            let stored = select.query_map((id, window.shard as i64, after, since), read_record)?;
            Ok(layout.page((&read, &window), now(tx), stored)?)
        };
        self.database.read(page).await
    }

    async fn present(&self) -> Result<SystemTime> {
        // Under the write lock, so that no put which has read an earlier time is yet to commit.
        let now = self.database.fence(|_: &Tx<'_>| Ok(SystemTime::now())).await?;
        Ok(shards::present(now).await)
    }

    async fn split(&self, shard: &str) -> Result<()> {
        let shard = shard.to_owned();
        self.change(move |tx, _, layout| layout.split(&shard, now(tx)).map_err(Failure::Refused))
            .await
    }

    async fn merge(&self, shard: &str, neighbour: &str) -> Result<()> {
        let (shard, neighbour) = (shard.to_owned(), neighbour.to_owned());
        let merge = move |tx: &Tx<'_>, _, layout: &mut Layout| {
            layout.merge(&shard, &neighbour, now(tx)).map_err(Failure::Refused)
        };
        self.change(merge).await
    }

    async fn delete(&self) -> Result<()> {
        let name = self.name.clone();
        let unlist = move |tx: &Tx<'_>| {
            let (id, _) = find(tx, &name)?;
            tx.execute("DELETE FROM cloudbridge_streams WHERE name = ?1", [&*name])?;
            Ok(id)
        };
        let id = self.database.write(unlist).await?;
        // In steps that hold the write lock only briefly. What a crash leaves behind ages out.
        let remove_some = move |tx: &Tx<'_>| {
            let sql = "DELETE FROM cloudbridge_records WHERE rowid IN
                       (SELECT rowid FROM cloudbridge_records WHERE stream = ?1 LIMIT 2000)";
            Ok(tx.execute(sql, [id])?)
        };
        while self.database.lease(remove_some).await? > 0 {}
        self.database.scrub().await
    }
}

fn find(tx: &Tx<'_>, name: &str) -> Outcome<(i64, Layout)> {
    let read = |row: &Row<'_>| {
        let layout = serde_json::from_str(&row.get::<_, String>(1)?);
        let unreadable = |e: serde_json::Error| {
            rusqlite::Error::FromSqlConversionFailure(1, Type::Text, e.into())
        };
        Ok((row.get(0)?, layout.map_err(unreadable)?))
    };
    let found =
        tx.first("SELECT id, layout FROM cloudbridge_streams WHERE name = ?1", [name], read);
    found?.ok_or_else(|| Failure::Refused(shards::no_such_stream()))
}

fn json(layout: &Layout) -> rusqlite::Result<String> {
    serde_json::to_string(layout).map_err(|e| rusqlite::Error::ToSqlConversionFailure(e.into()))
}

fn now(tx: &Tx<'_>) -> u64 {
    tx.now.cast_unsigned()
}

fn read_record(row: &Row<'_>) -> rusqlite::Result<(u64, u64, NewRecord)> {
    let number = |column| row.get(column).map(i64::cast_unsigned);
    let (key, body) = (column::text(row, 2)?, column::bytes(row, 3)?);
    let content = NewRecord::new(key.unwrap_or_default(), body.unwrap_or_default());
    Ok((number(0)?, number(1)?, content))
}
