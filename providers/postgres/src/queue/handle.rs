//! An open queue, which is found by its name on every call.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{
    Outgoing, Queue, QueueStats, Stored, SubscribeOptions, Subscription,
};
use cloudbridge_core::store::{self, PAGE_BYTES, PAGE_ITEMS};
use cloudbridge_core::{Capabilities, Cursor, Page, Result, async_trait};
use sqlx::Row;

use super::subscription::PostgresSubscription;
use super::{PostgresQueues, row, send};
use crate::database::Load;
use crate::schema;

/// The messages of the queue `$1`, in words that let the two partial indexes serve.
macro_rules! from_queue {
    () => {
        " FROM cloudbridge_messages
          WHERE queue = $1 AND (offered_at IS NOT NULL OR group_name IS NOT NULL) "
    };
}

/// Up to `$3` messages or `$4` bytes after the id `$2`. The argument is that of [`row::columns`].
macro_rules! select_page {
    ($($attempts:literal)?) => {
        concat!(
            "SELECT ",
            row::columns!($($attempts)?),
            " FROM (SELECT *, sum(size) OVER (ORDER BY id) - size AS before",
            from_queue!(),
            "AND id > $2 ORDER BY id LIMIT $3) AS sized WHERE before < $4 ORDER BY id"
        )
    };
}

pub(super) struct PostgresQueue {
    queues: PostgresQueues,
    name: String,
    capabilities: Capabilities,
}

impl PostgresQueue {
    pub(super) fn new(queues: PostgresQueues, name: &str, ordered: bool) -> Self {
        Self { queues, name: name.to_owned(), capabilities: store::capabilities(ordered) }
    }

    async fn id(&self) -> Result<i32> {
        let find = sqlx::query("SELECT id FROM cloudbridge_queues WHERE name = $1");
        let id = self.queues.database.value(Load::default(), find.bind(&self.name)).await?;
        id.ok_or_else(store::no_such_queue)
    }

    async fn empty(&self, is_for_good: bool) -> Result<()> {
        let empty = sqlx::query("SELECT cloudbridge_empty($1, $2)").bind(&self.name);
        let load = Load { bytes: 0, is_blockable: is_for_good };
        self.queues.database.value::<()>(load, empty.bind(is_for_good)).await?;
        self.queues.wakers.wake(&self.name);
        Ok(())
    }
}

#[async_trait]
impl Queue for PostgresQueue {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        let ordered = self.capabilities.ordering.is_supported();
        let check = |outgoing: &Outgoing| store::check_message(&outgoing.message, ordered);
        let legal = Vec::from_iter(batch.iter().filter(|outgoing| check(outgoing).is_ok()));
        let statement = send::statement(&self.queues, &self.name, ordered, &legal);
        // It waits for an open transaction that has sent the same deduplication id.
        let bytes = legal.iter().map(|outgoing| outgoing.message.size()).sum();
        let load = Load { bytes, is_blockable: true };
        let mut ids = send::ids(self.queues.database.value(load, statement).await?.flatten())?;
        self.queues.wakers.wake(&self.name);
        Ok(batch.iter().map(|outgoing| check(outgoing).and_then(|()| ids(outgoing))).collect())
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        self.id().await?;
        schema::upgrade(&self.queues.database).await?;
        let lease = options.lease.unwrap_or(self.capabilities.limits.default_lease);
        Ok(Arc::new(PostgresSubscription::new(self.queues.clone(), &self.name, lease)))
    }

    async fn stats(&self) -> Result<QueueStats> {
        let count = sqlx::query(concat!(
            "SELECT count(*), count(*) FILTER (WHERE leased_until > now()),
                 count(*) FILTER (WHERE leased_until IS NULL AND due_at > now() AND due_at <> sent_at)",
            from_queue!()
        ));
        let read = |row: &sqlx::postgres::PgRow| {
            let column = |index: usize| row.try_get(index).map(i64::unsigned_abs);
            let (all, in_flight, delayed) = (column(0)?, column(1)?, column(2)?);
            Ok(QueueStats::new(all - in_flight - delayed, in_flight, delayed))
        };
        let counts = self.queues.database.all(count.bind(self.id().await?), read).await?;
        Ok(counts.into_iter().next().unwrap_or_default())
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        let version = schema::version(&self.queues.database).await?;
        let select = sqlx::query(if version < schema::WITH_ATTEMPTS {
            select_page!("NULL::bigint, NULL::bigint")
        } else {
            select_page!()
        });
        let select = select.bind(self.id().await?).bind(store::peek_position(from)?);
        let select = select.bind(PAGE_ITEMS as i64).bind(PAGE_BYTES as i64);
        let messages = self.queues.database.all(select, row::stored).await?;
        Ok(store::first_page(messages, |stored| stored.message.size(), |stored| &stored.id))
    }

    async fn purge(&self) -> Result<()> {
        self.empty(false).await
    }

    fn purge_time(&self) -> Duration {
        Duration::from_secs(10 * 60)
    }

    async fn delete(&self) -> Result<()> {
        self.empty(true).await
    }
}
