//! An open queue, which is found by its name on every call.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{
    Outgoing, Queue, QueueSpec, QueueStats, Stored, SubscribeOptions, Subscription,
};
use cloudbridge_core::store::{self, PAGE_BYTES, PAGE_ITEMS};
use cloudbridge_core::{Capabilities, Cursor, Page, Result, async_trait};
use sqlx::Row;

use super::subscription::PostgresSubscription;
use super::{PostgresQueues, name_of, row, send};
use crate::database::Load;
use crate::schema;

/// Counts the messages of the queue `$1`: all, those in flight, and those that are delayed.
macro_rules! select_counts {
    ($from:literal, $in_runs:literal) => {
        concat!(
            "SELECT count(*), count(*) FILTER (WHERE leased_until > now()) + ",
            $in_runs,
            ", count(*) FILTER (WHERE leased_until IS NULL AND due_at > now() AND due_at <> sent_at) ",
            $from
        )
    };
}

/// Up to `$3` messages or `$4` bytes of the queue `$1` after the id `$2`, for [`row::stored`].
macro_rules! select_page {
    ($from:literal, $deliveries:literal, $attempts:literal) => {
        concat!(
            "SELECT id, ",
            $deliveries,
            ", sent_at, group_name, headers, body, ",
            $attempts,
            " FROM (SELECT *, sum(size) OVER (ORDER BY id) - size AS before FROM (SELECT * ",
            $from,
            " LIMIT $3) AS page) AS sized WHERE before < $4 ORDER BY id"
        )
    };
}

const COUNTS: &str = select_counts!(
    "FROM cloudbridge_stored WHERE queue = $1",
    "(SELECT count(*) FROM cloudbridge_held WHERE queue = $1 AND leased_until > now())"
);
const PAGE: &str = select_page!(
    "FROM cloudbridge_stored WHERE (queue, id) > ($1, $2) AND queue <= $1 ORDER BY queue, id",
    "deliveries + (id IN (SELECT id FROM cloudbridge_held WHERE queue = $1))::integer",
    "failures, solo_runs"
);
// A read never upgrades the tables. These words let the two partial indexes of version 1 serve.
const COUNTS_1: &str = select_counts!(
    "FROM cloudbridge_messages WHERE queue = $1 AND (offered_at IS NOT NULL OR group_name IS NOT NULL)",
    "0"
);
const PAGE_1: &str = select_page!(
    "FROM cloudbridge_messages WHERE queue = $1 AND (offered_at IS NOT NULL OR group_name IS NOT NULL)
     AND id > $2 ORDER BY id",
    "deliveries",
    "NULL::bigint, NULL::bigint"
);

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
        let has_runs = schema::has_runs(&self.queues.database).await?;
        let count = sqlx::query(if has_runs { COUNTS } else { COUNTS_1 });
        let read = |row: &sqlx::postgres::PgRow| {
            let column = |index: usize| row.try_get(index).map(i64::unsigned_abs);
            let (all, in_flight, delayed) = (column(0)?, column(1)?, column(2)?);
            Ok(QueueStats::new(all.saturating_sub(in_flight + delayed), in_flight, delayed))
        };
        let counts = self.queues.database.all(count.bind(self.id().await?), read).await?;
        Ok(counts.into_iter().next().unwrap_or_default())
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        let has_runs = schema::has_runs(&self.queues.database).await?;
        let select = sqlx::query(if has_runs { PAGE } else { PAGE_1 });
        let select = select.bind(self.id().await?).bind(store::peek_position(from)?);
        let select = select.bind(PAGE_ITEMS as i64).bind(PAGE_BYTES as i64);
        let messages = self.queues.database.all(select, row::stored).await?;
        Ok(store::first_page(messages, |stored| stored.message.size(), |stored| &stored.id))
    }

    fn can_move_to(&self, other: &QueueSpec) -> bool {
        name_of(other).is_ok()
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
