//! A connection that waits for notifications, and is replaced with the others.

use std::time::{Duration, Instant};

use cloudbridge_core::Result;
use sqlx::Acquire;
use sqlx::postgres::{PgListener, PgNotification};
use tokio::time::sleep;

use super::Database;
use super::cutoff::answers;
use super::pools::OwnPool;
use super::watchdog::Watchdog;
use crate::error::translate;

/// Only a ping tells a dead connection from one that has nothing to say.
const PING_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Listening {
    database: Database,
    channel: &'static str,
    listener: PgListener,
    made_at: Instant,
}

impl Listening {
    pub(crate) async fn start(database: &Database, channel: &'static str) -> Result<Self> {
        // It keeps its connection for good, which a small pool could not spare.
        let OwnPool { lender, made_at, .. } = database.pools.another();
        let mut listener = PgListener::connect_with(&lender.pool).await.map_err(translate)?;
        listener.eager_reconnect(false);
        let watchdog = Watchdog::new(&database.pools, made_at, 0);
        watchdog.run(listener.listen(channel)).await?;
        Ok(Self { database: database.clone(), channel, listener, made_at })
    }

    /// `None` after a change of connection, during which notifications may have been missed.
    pub(crate) async fn next(&mut self) -> Result<Option<PgNotification>> {
        let cutoff = &self.database.pools.cutoff;
        loop {
            let is_alive = tokio::select! {
                biased;
                () = cutoff.passes(self.made_at) => false,
                next = self.listener.try_recv() => match next {
                    Ok(Some(notification)) => return Ok(Some(notification)),
                    // Connecting again reports what is still wrong.
                    Ok(None) | Err(_) => false,
                },
                () = sleep(PING_EVERY) => match self.listener.acquire().await {
                    Ok(connection) => answers(connection).await,
                    Err(_) => false,
                },
            };
            if !is_alive {
                cutoff.advance(self.made_at);
                *self = Self::start(&self.database, self.channel).await?;
                return Ok(None);
            }
        }
    }
}
