//! The queue service: which queues exist, and what they can do.

mod backlog;
mod deduplication;
mod handle;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cloudbridge_core::queue::{Queue, QueueDriver, QueueSpec};
use cloudbridge_core::{Capabilities, Result, async_trait, store};
use tokio::sync::Notify;

use self::backlog::Backlog;
use self::deduplication::RecentIds;
use self::handle::MemoryQueue;
use crate::enter;

#[derive(Clone, Default)]
pub(crate) struct MemoryQueues(Arc<Mutex<Store>>);

#[derive(Default)]
struct Store {
    queues: BTreeMap<String, QueueState>,
    /// Shared by all queues, so that a queue created anew never repeats an id.
    last_id: u64,
}

#[derive(Default)]
struct QueueState {
    ordered: bool,
    backlog: Backlog,
    recent_ids: RecentIds,
    /// Tells waiting receives to look again.
    changed: Arc<Notify>,
}

fn capabilities(ordered: bool) -> Capabilities {
    let mut capabilities = store::capabilities(ordered);
    // Leasing a group costs nothing here, so long runs would only crowd the processor's caches.
    capabilities.limits_groups = false;
    capabilities
}

#[async_trait]
impl QueueDriver for MemoryQueues {
    async fn list(&self) -> Result<Vec<String>> {
        Ok(enter(&self.0).await.queues.keys().cloned().collect())
    }

    async fn create(&self, spec: &QueueSpec) -> Result<()> {
        let name = store::queue_name("memory", spec)?.to_owned();
        let new = || QueueState { ordered: spec.ordered, ..QueueState::default() };
        enter(&self.0).await.queues.entry(name).or_insert_with(new);
        Ok(())
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>> {
        let name = store::queue_name("memory", spec)?;
        let ordered =
            enter(&self.0).await.queues.get(name).ok_or_else(store::no_such_queue)?.ordered;
        Ok(Arc::new(MemoryQueue::new(self.0.clone(), name, capabilities(ordered))))
    }

    fn foresee(&self, spec: &QueueSpec) -> Option<Capabilities> {
        Some(capabilities(spec.ordered))
    }

    fn creates_on_first_use(&self) -> bool {
        true
    }
}
