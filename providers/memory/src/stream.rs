use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use cloudbridge_core::store::shards::{self, Layout};
use cloudbridge_core::stream::{
    NewRecord, Read, RecordId, Records, Shard, Stream, StreamDriver, StreamLimits, StreamSpec,
};
use cloudbridge_core::{Result, async_trait, clock};

use crate::enter;

#[derive(Clone, Default)]
pub(crate) struct MemoryStreams(Arc<Mutex<Catalog>>);

#[derive(Default)]
struct Catalog {
    streams: BTreeMap<String, Log>,
    last_id: u64,
}

struct Log {
    layout: Layout,
    /// The number, arrival and content of each shard's records.
    records: BTreeMap<usize, VecDeque<(u64, u64, NewRecord)>>,
}

impl Log {
    fn trim(&mut self, now: u64) {
        self.records.retain(|_, records| {
            let expired = records.partition_point(|(_, at, _)| self.layout.expiry(*at) <= now);
            records.drain(..expired);
            !records.is_empty()
        });
    }
}

#[async_trait]
impl StreamDriver for MemoryStreams {
    async fn list(&self) -> Result<Vec<String>> {
        Ok(enter(&self.0).await.streams.keys().cloned().collect())
    }

    async fn create(&self, spec: &StreamSpec) -> Result<()> {
        let mut catalog = enter(&self.0).await;
        catalog.last_id += 1;
        let log = Log { layout: Layout::new(catalog.last_id, spec)?, records: BTreeMap::new() };
        catalog.streams.entry(spec.name.clone()).or_insert(log);
        Ok(())
    }

    async fn open(&self, StreamSpec { name, .. }: &StreamSpec) -> Result<Arc<dyn Stream>> {
        let stream =
            MemoryStream { all: self.clone(), name: name.into(), limits: shards::limits() };
        stream.with(|_, _| Ok(())).await?;
        Ok(Arc::new(stream))
    }

    fn creates_on_first_use(&self) -> bool {
        true
    }
}

struct MemoryStream {
    all: MemoryStreams,
    name: String,
    limits: StreamLimits,
}

impl MemoryStream {
    async fn with<T>(&self, call: impl FnOnce(&mut Log, u64) -> Result<T>) -> Result<T> {
        let mut catalog = enter(&self.all.0).await;
        let log = catalog.streams.get_mut(&self.name).ok_or_else(shards::no_such_stream)?;
        call(log, clock::epoch_millis(clock::now()))
    }
}

#[async_trait]
impl Stream for MemoryStream {
    fn limits(&self) -> &StreamLimits {
        &self.limits
    }

    async fn shards(&self) -> Result<Vec<Shard>> {
        self.with(|log, now| Ok(log.layout.shards(now))).await
    }

    async fn put(&self, batch: Vec<NewRecord>) -> Result<Vec<Result<RecordId>>> {
        let put = |log: &mut Log, now| {
            log.trim(now);
            let places = log.layout.place(&batch);
            for (&(shard, number), content) in places.iter().zip(batch) {
                log.records.entry(shard).or_default().push_back((number, now, content));
            }
            Ok(places.into_iter().map(shards::record_id).map(Ok).collect())
        };
        self.with(put).await
    }

    async fn read(&self, read: Read) -> Result<Records> {
        let page = |log: &mut Log, now| {
            let window = log.layout.window(&read, now)?;
            let stored = log.records.get(&window.shard).into_iter().flat_map(|records| {
                records.range(records.partition_point(|(number, ..)| *number <= window.after)..)
            });
            let stored = stored.filter(|(_, arrived, _)| *arrived >= window.since);
            log.layout.page((&read, &window), now, stored.cloned().map(Ok))
        };
        self.with(page).await
    }

    async fn present(&self) -> Result<SystemTime> {
        Ok(shards::present(clock::now()).await)
    }

    async fn split(&self, shard: &str) -> Result<()> {
        self.with(|log, now| log.layout.split(shard, now)).await
    }

    async fn merge(&self, shard: &str, neighbour: &str) -> Result<()> {
        self.with(|log, now| log.layout.merge(shard, neighbour, now)).await
    }

    async fn delete(&self) -> Result<()> {
        let removed = enter(&self.all.0).await.streams.remove(&self.name);
        removed.map(drop).ok_or_else(shards::no_such_stream)
    }
}
