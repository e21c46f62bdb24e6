//! One queue by its name: what all who have it open in this process share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cloudbridge_core::{Error, ErrorKind, Result};

use crate::delay::Ladder;
use crate::link::Server;
use crate::publish::{Publication, Route, publish};

pub(crate) struct Target {
    pub(crate) server: Arc<Server>,
    pub(crate) name: String,
    pub(crate) ladder: Option<Ladder>,
    /// Delivered to this process and not yet acknowledged. The server's count leaves these out.
    pub(crate) held: Arc<AtomicU64>,
}

impl Target {
    pub(crate) fn new(server: Arc<Server>, name: &str) -> Self {
        let ladder = Ladder::new(server.clone(), name);
        Self { server, name: name.to_owned(), ladder, held: Arc::default() }
    }

    /// How many messages wait. Fails with `NotFound` if the queue is not there.
    pub(crate) async fn ready(&self) -> Result<u64> {
        self.server.consuming.count(&self.name).await
    }

    /// A result for each message, once the server has confirmed it.
    pub(crate) async fn store(&self, batch: &[&Publication]) -> Vec<Result<()>> {
        let (delayed, prompt): (Vec<_>, Vec<_>) =
            batch.iter().partition(|one| !one.delay.is_zero());
        let direct = |_: &_| Route { exchange: "".into(), key: self.name.as_str().into() };
        let each = |count, results: Result<Vec<_>>| {
            results.unwrap_or_else(|error: Error| vec![Err(error); count]).into_iter()
        };
        let (mut of_prompt, mut of_delayed) = tokio::join!(
            async {
                if prompt.is_empty() {
                    return Vec::new().into_iter();
                }
                each(prompt.len(), publish(&self.server.publishing, &prompt, direct).await)
            },
            async { each(delayed.len(), Box::pin(self.schedule(&delayed)).await) },
        );
        let result = |one: &&Publication| {
            if one.delay.is_zero() { of_prompt.next() } else { of_delayed.next() }
        };
        batch.iter().filter_map(result).collect()
    }

    async fn schedule(&self, batch: &[&Publication]) -> Result<Vec<Result<()>>> {
        let Some(longest) = batch.iter().map(|one| one.delay).max() else { return Ok(Vec::new()) };
        let no_delays = || Error::new(ErrorKind::Unsupported, "this queue has no delays");
        let ladder = self.ladder.as_ref().ok_or_else(no_delays)?;
        // The ladder would take messages for a queue that is gone.
        self.ready().await?;
        ladder.extend_for(longest).await?;
        let route = |one: &Publication| ladder.route(one.delay);
        let mut results = publish(&self.server.publishing, batch, route).await?;
        let mut is_broken = false;
        for error in results.iter_mut().filter_map(|result| result.as_mut().err()) {
            if error.kind() == ErrorKind::NotFound {
                let problem = "a delay queue was deleted, and the next try declares it again";
                (*error, is_broken) = (Error::new(ErrorKind::Unavailable, problem), true);
            }
        }
        if is_broken {
            ladder.forget().await;
        }
        Ok(results)
    }
}
