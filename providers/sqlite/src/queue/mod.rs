//! The queue service. `handle` is the async face; the other modules are SQL inside a transaction.

mod body;
mod catalog;
mod choice;
mod chunk;
mod claim;
mod deduplication;
mod editor;
mod group;
mod handle;
mod inspect;
mod legacy;
mod member;
#[cfg(test)]
mod model_test;
mod send;
mod settle;
mod skew;
mod sweep;
mod tally;
mod varint;

use std::sync::Arc;

use cloudbridge_core::queue::{Queue, QueueDriver, QueueSpec};
use cloudbridge_core::{Capabilities, Result, async_trait, store};

pub(crate) use self::body::delete_spent;
pub(crate) use self::claim::next_offer;
use self::handle::SqliteQueue;
pub(crate) use self::legacy::migrate;
pub(crate) use self::skew::{Corrected, correct as correct_skew};
pub(crate) use self::sweep::sweep_discarded;
use crate::database::Database;

pub(crate) struct SqliteQueues {
    database: Arc<Database>,
}

impl SqliteQueues {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        Self { database }
    }
}

#[async_trait]
impl QueueDriver for SqliteQueues {
    async fn list(&self) -> Result<Vec<String>> {
        self.database.search(Vec::new(), catalog::list).await
    }

    async fn create(&self, spec: &QueueSpec) -> Result<()> {
        let (name, ordered) = (store::queue_name("SQLite", spec)?.to_owned(), spec.ordered);
        self.database.create(move |tx| catalog::create(tx, &name, ordered)).await
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>> {
        let name = store::queue_name("SQLite", spec)?.to_owned();
        let watch = self.database.watch(&name);
        let queue = self.database.read(move |tx| catalog::find(tx, &name)).await?;
        Ok(Arc::new(SqliteQueue::new(
            self.database.clone(),
            watch,
            store::capabilities(queue.ordered),
        )))
    }

    fn foresee(&self, spec: &QueueSpec) -> Option<Capabilities> {
        Some(store::capabilities(spec.ordered))
    }

    fn creates_on_first_use(&self) -> bool {
        true
    }
}
