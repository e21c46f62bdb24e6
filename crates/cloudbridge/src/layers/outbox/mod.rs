//! Commits a message together with the application's own rows, and publishes it afterwards.
//!
//! [`Outbox::write`] joins the application's transaction, a [`Relay`] publishes what has been
//! committed, and the consumer's [`Inbox`] keeps a repeated message from taking effect twice.

mod batch_size;
mod brokers;
mod inbox;
mod publish;
mod relay;
mod task;
mod transport;

use std::fmt;
use std::sync::Arc;

use cloudbridge_core::clock;
pub use cloudbridge_core::outbox::{
    Claim, Commits, Failed, InboxTransaction, OutboxStatus, OutboxStore, OutboxTransaction, Record,
    Row, RowId,
};

pub use self::inbox::Inbox;
pub use self::publish::Flushed;
pub(crate) use self::relay::OutboxSettings;
pub use self::relay::Relay;
pub use self::task::RelayHandle;
pub(crate) use self::transport::ToQueues;
pub use self::transport::Transport;
use super::babel::Publication;
use crate::link::{Link, Supervised};
use crate::queue::QueueRegistry;
use crate::support::fresh_id;
use crate::telemetry::TraceHeaders;
use crate::{Error, Result, headers};

/// The outbox, from [`Cloud::outbox`](crate::Cloud::outbox).
#[derive(Clone)]
pub struct Outbox {
    queues: Arc<QueueRegistry>,
    settings: OutboxSettings,
    link: Arc<Link>,
    own_store: Option<Arc<Supervised<dyn OutboxStore>>>,
}

impl Outbox {
    pub(crate) fn new(
        queues: Arc<QueueRegistry>,
        settings: OutboxSettings,
        link: Arc<Link>,
    ) -> Self {
        Self { queues, settings, link, own_store: None }
    }

    /// Uses this store, in place of the table that `cloud.outbox` leads to.
    #[must_use]
    pub fn store(mut self, store: impl OutboxStore) -> Self {
        self.own_store = Some(Arc::new(self.link.caller.supervise(Arc::new(store) as _)));
        self
    }

    /// Adds a message for `queue` to the open transaction: `&mut tx` for sqlx, or `&tx` for
    /// rusqlite. It is published if that commits, and only then.
    ///
    /// It is validated and encrypted now, as [`publish`](crate::QueueClient::publish) would. No
    /// broker is contacted.
    pub async fn write<'a, Database>(
        &self,
        transaction: impl OutboxTransaction<Database>,
        queue: &str,
        what: impl Into<Publication<'a>>,
    ) -> Result<RowId> {
        let record = self.prepare(queue, what).await?;
        let saved = transaction.save(&record).await;
        saved.map_err(|error| self.link.caller.hide(error)).map_err(failed_to_write(queue))
    }

    /// [`write`](Self::write), for code that is not async. With an async cipher it must run on a
    /// thread where blocking is allowed, such as one of `spawn_blocking`.
    pub fn write_blocking<'a, Database>(
        &self,
        transaction: impl OutboxTransaction<Database>,
        queue: &str,
        what: impl Into<Publication<'a>>,
    ) -> Result<RowId> {
        futures_executor::block_on(self.write(transaction, queue, what))
    }

    /// What [`write`](Self::write) would store, for an `INSERT` through another database driver.
    pub async fn prepare<'a>(
        &self,
        queue: &str,
        what: impl Into<Publication<'a>>,
    ) -> Result<Record> {
        let client = self.queues.queue(queue);
        let encoded = what.into().encode(&client).await;
        let checked = encoded.and_then(|(message, options)| {
            client.endpoint.check_name()?;
            options.check_ids(&message).map(|()| (message, options))
        });
        let (mut message, options) = checked.map_err(failed_to_write(queue))?;

        let is_envelope = options.envelope_of.is_some();
        if is_envelope && client.endpoint.spec.ordered && message.group().is_none() {
            message = message.with_group(queue);
        }
        let own_id = message.header(headers::BQ_MESSAGE_ID).filter(|_| is_envelope);
        let id = own_id.map_or_else(fresh_id, str::to_owned);
        if !is_envelope {
            message = message.with_header(headers::MESSAGE_ID, &id);
        }
        if let Some(trace) = TraceHeaders::current().filter(|_| !TraceHeaders::is_in(&message)) {
            trace.add_to(&mut message);
        }
        let mut record = Record::new(queue.into(), message, options.deduplication_id.unwrap_or(id));
        record.delay = options.delay.min(clock::FOREVER);
        Ok(record)
    }

    /// A relay with the settings of `cloud.outbox`, which publishes to the configured queues.
    pub fn relay(&self) -> Relay {
        Relay::new(self.clone())
    }

    /// Creates the outbox and inbox tables, unless they exist. Instances may do so at once.
    pub async fn create_tables(&self) -> Result<()> {
        self.call("create", async { self.opened_store().await?.create_tables().await }).await
    }

    /// Counts what is not yet published.
    pub async fn status(&self) -> Result<OutboxStatus> {
        self.call("count", async { self.opened_store().await?.status().await }).await
    }

    /// Up to `limit` rows that have failed, from past the id `after`, without their bodies.
    pub async fn failing(&self, after: RowId, limit: u16) -> Result<Vec<Row>> {
        self.call("list", async { self.opened_store().await?.failing(after, limit.into()).await })
            .await
    }

    /// Ends the wait of these rows, and returns how many of them exist.
    pub async fn retry(&self, ids: &[RowId]) -> Result<u64> {
        self.call("release rows of", async { self.opened_store().await?.release(ids).await }).await
    }

    /// Removes these rows unpublished, so that their groups go on. A relay that has one in hand may
    /// still publish it.
    pub async fn discard(&self, ids: &[RowId]) -> Result<()> {
        self.call("remove rows of", async { self.opened_store().await?.mark_published(ids).await })
            .await
    }

    async fn opened_store(&self) -> Result<&Supervised<dyn OutboxStore>> {
        match &self.own_store {
            Some(store) => Ok(store),
            None => self.link.outbox().await,
        }
    }

    /// Says what failed on which outbox.
    async fn call<T>(&self, action: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
        call.await.map_err(|e| e.context(format_args!("cannot {action} {self}")))
    }
}

fn failed_to_write(queue: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("cannot write to the outbox for queue {queue:?}"))
}

/// `the outbox on POSTGRES (db:5432/shop)`.
impl fmt::Display for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.own_store {
            Some(_) => f.write_str("the outbox"),
            None => write!(f, "the outbox on {}", self.link),
        }
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outbox").field(&format_args!("{self}")).finish()
    }
}
