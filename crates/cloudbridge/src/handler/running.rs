//! What a [`ListenerHandle`](crate::app::ListenerHandle) controls: one listener on one queue or stream.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::time::Instant;

use super::{Context, Health};
use crate::support::Status;
use crate::{Result, async_trait};

/// It is paused when it has been opened.
#[async_trait]
pub(crate) trait Running: Send + Sync {
    fn context(&self) -> &Context;

    fn id(&self) -> &str {
        &self.context().listener
    }

    fn runtime(&self) -> &Handle;

    fn starts_by_itself(&self) -> bool;

    fn health(&self) -> Health;

    fn resume(self: Arc<Self>);

    /// Stops receiving and gives back what has not started. `status` is `Paused` or `Stopping`.
    fn halt(&self, status: Status);

    /// Called with true and later with false for each caller that waits for it to be empty.
    fn set_draining(&self, _is_draining: bool) {}

    /// How much it has received, if no handler is running or yet to run.
    fn received_if_idle(&self) -> Option<u64>;

    /// Whether nothing is left that was sent before `since`. True if it is not running.
    async fn is_empty(&self, since: Instant) -> Result<bool>;

    /// Follows `halt(Stopping)`.
    async fn shut_down(&self) -> Result<()>;
}
