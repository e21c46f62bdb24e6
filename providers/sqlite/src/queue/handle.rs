//! Open queues and their subscriptions. Both find their queue by name on every call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cloudbridge_core::queue::{
    Action, Outgoing, Purpose, Queue, QueueSpec, QueueStats, Receive, Received, Settlement, Stored,
    SubscribeOptions, Subscription,
};
use cloudbridge_core::{Capabilities, Cursor, Page, Result, async_trait, clock, store};
use tokio::time::{Instant, sleep_until};

use super::{body, catalog, claim, inspect, send, settle};
use crate::database::{Call, Database, Watch};
use crate::error::Outcome;
use crate::housekeeping;
use crate::tx::Tx;

/// Work inside a transaction, on the queue of the given name.
trait QueueCall<T>: Fn(&Tx<'_>, &str) -> Outcome<T> + Send + 'static {}

impl<T, F: Fn(&Tx<'_>, &str) -> Outcome<T> + Send + 'static> QueueCall<T> for F {}

#[derive(Clone)]
struct Address {
    database: Arc<Database>,
    watch: Arc<Watch>,
}

impl Address {
    fn bind<T, F: QueueCall<T>>(&self, call: F) -> impl Call<T> + use<T, F> {
        let watch = self.watch.clone();
        move |tx: &Tx<'_>| call(tx, &watch.name)
    }

    async fn read<T: Send + 'static>(&self, call: impl QueueCall<T>) -> Result<T> {
        self.database.read(self.bind(call)).await
    }

    async fn write<T: Send + 'static>(&self, call: impl QueueCall<T>) -> Result<T> {
        self.database.write_queues(vec![self.watch.clone()], self.bind(call)).await
    }
}

pub(super) struct SqliteQueue {
    address: Address,
    capabilities: Capabilities,
}

impl SqliteQueue {
    pub(super) fn new(
        database: Arc<Database>,
        watch: Arc<Watch>,
        capabilities: Capabilities,
    ) -> Self {
        Self { address: Address { database, watch }, capabilities }
    }

    /// Overwrites discarded messages now, since a short-lived process would not stay for
    /// housekeeping to do it.
    async fn sweep(&self) -> Result<()> {
        let database = &self.address.database;
        let failed = |error: cloudbridge_core::Error| {
            error.context("the messages are gone, but not yet overwritten").without_retry()
        };
        while database.write(housekeeping::sweep_step).await.map_err(failed)? {}
        database.scrub().await
    }
}

#[async_trait]
impl Queue for SqliteQueue {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        self.address.write(move |tx, name| send::send(tx, name, &batch)).await
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        self.address.read(catalog::find).await?;
        let lease = options.lease.unwrap_or(self.capabilities.limits.default_lease);
        let (address, purpose) = (self.address.clone(), options.purpose);
        Ok(Arc::new(SqliteSubscription { address, lease, purpose, has_removed: false.into() }))
    }

    async fn stats(&self) -> Result<QueueStats> {
        self.address.read(inspect::stats).await
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        let after = store::peek_position(from)?;
        self.address.read(move |tx, name| inspect::peek(tx, name, after)).await
    }

    fn can_move_to(&self, other: &QueueSpec) -> bool {
        store::queue_name("SQLite", other).is_ok()
    }

    async fn purge(&self) -> Result<()> {
        self.address.write(catalog::purge).await?;
        self.sweep().await
    }

    fn purge_time(&self) -> Duration {
        Duration::from_secs(10 * 60)
    }

    async fn delete(&self) -> Result<()> {
        self.address.write(catalog::delete).await?;
        self.sweep().await
    }
}

struct SqliteSubscription {
    address: Address,
    lease: Duration,
    purpose: Purpose,
    /// Whether it has acknowledged or moved anything.
    has_removed: AtomicBool,
}

impl SqliteSubscription {
    async fn claim(&self, request: Receive) -> Result<Vec<Received>> {
        let (stop, lease) = (request.stop.clone(), self.lease);
        let call = self.address.bind(move |tx, name| claim::claim(tx, name, &request, lease));
        self.address.database.claim(&self.address.watch, stop, call).await
    }
}

#[async_trait]
impl Subscription for SqliteSubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        let deadline = clock::after(request.wait);
        // Watching starts before the first claim, so no change can slip in unnoticed.
        let mut watcher = self.address.watch.watcher();
        loop {
            let received = self.claim(request.clone()).await?;
            if !received.is_empty() || Instant::now() >= deadline {
                return Ok(received);
            }
            tokio::select! {
                biased;
                () = request.stop.cancelled() => return Ok(received),
                () = sleep_until(deadline) => return Ok(received),
                () = watcher.offer() => {}
            }
        }
    }

    async fn pick(&self, wanted: &[Stored]) -> Result<Vec<Received>> {
        let (ids, lease) = (store::ids_of(wanted), self.lease);
        self.address.write(move |tx, name| claim::pick(tx, name, &ids, lease)).await
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        let Address { database, watch } = &self.address;
        let (mut changed, mut removes) = (vec![watch.clone()], false);
        for Settlement { action, .. } in &batch {
            removes |= matches!(action, Action::Ack | Action::Move { .. });
            if let Action::Move { to, .. } = action
                && !changed.iter().any(|watch| watch.name == to.destination)
            {
                changed.push(database.watch(&to.destination));
            }
        }
        self.has_removed.fetch_or(removes, Ordering::Relaxed);
        let call = self.address.bind(move |tx, name| settle::settle(tx, name, &batch));
        database.write_queues(changed, call).await
    }

    async fn close(&self) -> Result<()> {
        let database = &self.address.database;
        if !self.has_removed.load(Ordering::Relaxed) {
            return Ok(());
        }
        // The process may not stay for housekeeping.
        if database.search(false, |tx| Ok(body::has_spent(tx)?)).await? {
            database.write(|tx| Ok(body::delete_spent(tx)?)).await?;
        }
        // A transfer may be a purge with a filter.
        if self.purpose == Purpose::Transfer { database.scrub().await } else { Ok(()) }
    }
}
