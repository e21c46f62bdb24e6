//! A stream's shards as they were last listed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use uuid::Uuid;

use crate::Result;
use crate::stream::{Open, Shard};
use crate::support::lock;

pub(super) struct Listing {
    /// Sorted by their ids.
    pub(super) shards: Vec<Shard>,
    /// Lets members see that they have the same listing.
    pub(super) digest: String,
    pub(super) made_at: Instant,
}

impl Listing {
    pub(super) fn new(shards: Vec<Shard>) -> Self {
        let line = |shard: &Shard| {
            format!("{} {}\n", shard.id, shard.end.as_ref().map_or("", |end| end.as_str()))
        };
        let lines: String = shards.iter().map(line).collect();
        let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, lines.as_bytes()).simple().to_string();
        Self { shards, digest, made_at: Instant::now() }
    }

    pub(super) fn get(&self, id: &str) -> Option<&Shard> {
        self.shards.get(self.shards.binary_search_by(|shard| shard.id.as_str().cmp(id)).ok()?)
    }
}

pub(super) struct ShardCache {
    stream: Arc<Open>,
    current: Mutex<Arc<Listing>>,
    begun: AtomicU64,
    /// The number of the last listing that succeeded. Locked while one is under way.
    finished: tokio::sync::Mutex<u64>,
}

impl ShardCache {
    pub(super) async fn open(stream: Arc<Open>) -> Result<Self> {
        let current = Mutex::new(Arc::new(Listing::new(stream.driver.shards().await?)));
        Ok(Self { stream, current, begun: AtomicU64::new(0), finished: Default::default() })
    }

    pub(super) fn current(&self) -> Arc<Listing> {
        lock(&self.current).clone()
    }

    /// A listing that began after this call. Calls at the same time share one.
    pub(super) async fn fresh(&self) -> Result<Arc<Listing>> {
        let too_old = self.begun.load(Ordering::SeqCst);
        let mut finished = self.finished.lock().await;
        if *finished <= too_old {
            let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
            let listed =
                self.stream.driver.shards().await.map_err(|e| e.context("cannot list shards"))?;
            (*lock(&self.current), *finished) = (Arc::new(Listing::new(listed)), number);
        }
        Ok(self.current())
    }
}
