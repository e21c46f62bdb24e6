//! Lets an attempt end its claim on an idempotency key. The claim can outlast the handler's own call:
//! through outer interceptors, a thread that cannot be stopped, or a wait for a manual acknowledgement.

use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::CancellationToken;

#[derive(Default)]
pub(crate) struct ClaimHandle {
    /// The task that renews the claim waits for this.
    pub(crate) succeeded: Arc<SetOnce<bool>>,
    /// That task cancels this when it has finished.
    pub(crate) ended: CancellationToken,
}

impl ClaimHandle {
    /// Returns once the key is recorded, or free. The first call decides.
    pub(crate) async fn end(&self, succeeded: bool) {
        self.succeeded.set(succeeded).ok();
        self.ended.cancelled().await;
    }
}

impl Drop for ClaimHandle {
    /// A shutdown that has run out of time drops the attempt. The key is freed once its thread has ended.
    fn drop(&mut self) {
        self.succeeded.set(false).ok();
    }
}
