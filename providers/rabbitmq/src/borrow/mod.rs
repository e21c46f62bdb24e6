//! Receives for a look or a transfer, which gives back what it does not remove.
//!
//! Each has a connection of its own, on which it reads no further ahead than its memory allows. It
//! takes messages in the queue's order, whatever their groups.

mod browser;
mod pull;
mod return_method;

use std::sync::Arc;

use cloudbridge_core::queue::{Receipt, Receive, Received, Settlement, Subscription};
use cloudbridge_core::{Result, async_trait};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

pub(crate) use self::browser::Browser;
pub(crate) use self::pull::LOCK_SUFFIX;
pub(crate) use self::return_method::Situation;
use crate::error::unavailable;

pub(crate) struct Borrower(Arc<Mutex<Browser>>);

impl Borrower {
    pub(crate) fn new(browser: Browser) -> Self {
        Self(Arc::new(Mutex::new(browser)))
    }

    /// Has a task of its own, since a caller that left between a copy and its acknowledgement
    /// would leave a duplicate.
    async fn to_the_end<T, F>(&self, call: impl FnOnce(OwnedMutexGuard<Browser>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let done = tokio::spawn(call(self.0.clone().lock_owned().await)).await;
        done.map_err(|error| unavailable("giving back was cut short").with_source(error))?
    }
}

#[async_trait]
impl Subscription for Borrower {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        // What a lost channel has delivered would come again on a new one.
        self.0.lock().await.receive(&request).await.map_err(|error| error.without_retry())
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        let results = self.to_the_end(|mut browser| async move { Ok(browser.settle(batch).await) });
        Ok(results.await?.into_iter().map(|result| result.map(|()| None)).collect())
    }

    async fn pass_over(&self, receipts: &[Receipt]) -> Result<()> {
        let receipts = receipts.to_vec();
        self.to_the_end(|mut browser| async move { browser.pass_over(&receipts).await }).await
    }

    async fn close(&self) -> Result<()> {
        self.to_the_end(|mut browser| async move { browser.close().await }).await
    }
}

impl Drop for Borrower {
    fn drop(&mut self) {
        let (Ok(runtime), browser) = (Handle::try_current(), self.0.clone()) else { return };
        runtime.spawn(async move {
            if let Err(error) = browser.lock().await.close().await {
                tracing::warn!("a look or a transfer did not end cleanly: {error:#}");
            }
        });
    }
}
