use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::config::suggestion;
use crate::handler::Health;
use crate::handler::running::Running;
use crate::support::{Status, StopOnDrop};
use crate::{Error, ErrorKind, Result};

const FIRST_LOOK: Duration = Duration::from_millis(20);
const SLOWEST_LOOK: Duration = Duration::from_millis(500);

/// Running listeners. Clones control the same ones, and dropping it leaves them running.
#[derive(Clone)]
pub struct ListenerHandle(Arc<Opened>);

/// Listeners that have been opened.
#[derive(Default)]
pub(super) struct Opened {
    pub(super) listeners: Vec<Arc<dyn Running>>,
}

impl Drop for Opened {
    /// Nothing can resume a paused listener after this, and its task would keep its connections.
    fn drop(&mut self) {
        let lifecycles = self.listeners.iter().map(|listener| listener.lifecycle());
        lifecycles.filter(|it| it.status() == Status::Paused).for_each(|it| it.stop());
    }
}

impl ListenerHandle {
    pub(super) fn new(opened: Opened) -> Self {
        Self(Arc::new(opened))
    }

    /// The state of each listener on each of its queues, or on its stream. It asks no broker, so it is cheap.
    pub fn health(&self) -> Vec<Health> {
        self.0.listeners.iter().map(|listener| listener.health()).collect()
    }

    /// Whether every listener is healthy.
    pub fn is_healthy(&self) -> bool {
        self.health().iter().all(Health::is_healthy)
    }

    /// Makes a listener stop receiving and give back what it has not started, once its last polls
    /// have ended. Handlers that are running go on.
    pub fn pause(&self, id: &str) -> Result<()> {
        self.each(id, |listener| listener.lifecycle().pause())
    }

    /// Makes a paused listener receive again. It does nothing after a shutdown.
    pub fn resume(&self, id: &str) -> Result<()> {
        self.each(id, |listener| listener.lifecycle().resume())
    }

    /// Waits until the queues of all running listeners are empty, also of delayed messages, of
    /// retries and of what other consumers hold. It fails if a queue cannot be counted.
    ///
    /// Where counts lag or are missing, it also waits until nothing has come for a while and what
    /// these listeners gave back has returned. With none, it cannot know what other consumers hold.
    ///
    /// A stream is empty when its group has handled every record in the shards that this instance
    /// could take. It fails if one of this instance's shards is stopped at a record.
    pub async fn drained(&self) -> Result<()> {
        let _draining = Draining::new(&self.0.listeners);
        let (mut pause, mut before, mut since) = (FIRST_LOOK, None, Instant::now());
        loop {
            // Counting a long queue is costly, so it waits until nothing has come for a while.
            let now = self.received_if_idle();
            if now.is_some() && now == before {
                match self.all_are_empty(since).await {
                    Ok(true) if self.received_if_idle() == now => return Ok(()),
                    Err(error) if !error.is_retryable() => return Err(error),
                    Err(error) => tracing::warn!("{error:#}"),
                    Ok(_) => {}
                }
                pause = SLOWEST_LOOK.min(pause * 2);
            } else if now.is_some() {
                (pause, since) = (FIRST_LOOK, Instant::now());
            }
            before = now;
            tokio::time::sleep(pause).await;
        }
    }

    /// Stops receiving, gives back what has not started, lets running handlers finish, and sends
    /// all acknowledgements. It goes on if this future is dropped.
    ///
    /// It fails if messages were left unsettled; they return when their leases end.
    pub async fn shutdown(&self) -> Result<()> {
        let stop = |listener: &Arc<dyn Running>| listener.lifecycle().stop();
        self.0.listeners.iter().for_each(stop);
        let mut outcome = Ok(());
        for listener in &self.0.listeners {
            outcome = outcome.and(listener.lifecycle().stopped().await);
        }
        outcome
    }

    pub(super) fn stop_on_drop(&self) -> Vec<StopOnDrop> {
        self.0.listeners.iter().map(|listener| listener.lifecycle().stop_on_drop()).collect()
    }

    fn each(&self, id: &str, action: impl Fn(&Arc<dyn Running>)) -> Result<()> {
        let ids = self.0.listeners.iter().map(|listener| listener.id());
        if !ids.clone().any(|known| known == id) {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("no listener has the id `{id}`{}", suggestion(id, ids)),
            ));
        }
        self.0.listeners.iter().filter(|listener| listener.id() == id).for_each(action);
        Ok(())
    }

    fn received_if_idle(&self) -> Option<u64> {
        self.0.listeners.iter().map(|listener| listener.received_if_idle()).sum()
    }

    async fn all_are_empty(&self, since: Instant) -> Result<bool> {
        for listener in &self.0.listeners {
            if listener.lifecycle().status() == Status::Running && !listener.is_empty(since).await?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Tells the sources that someone waits for their queues to be empty.
struct Draining<'a>(&'a [Arc<dyn Running>]);

impl<'a> Draining<'a> {
    fn new(listeners: &'a [Arc<dyn Running>]) -> Self {
        listeners.iter().for_each(|listener| listener.set_draining(true));
        Self(listeners)
    }
}

impl Drop for Draining<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|listener| listener.set_draining(false));
    }
}

impl fmt::Debug for ListenerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.health()).finish()
    }
}
