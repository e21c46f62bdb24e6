//! What a [`ListenerHandle`](crate::listener::ListenerHandle) controls: one listener on one queue or stream.

use tokio::time::Instant;

use super::{Context, Health};
use crate::support::Lifecycle;
use crate::{Result, async_trait};

/// Opening one starts the task that owns its life cycle, and leaves it paused.
#[async_trait]
pub(crate) trait Running: Send + Sync {
    fn context(&self) -> &Context;

    fn id(&self) -> &str {
        &self.context().listener
    }

    fn lifecycle(&self) -> &Lifecycle;

    fn starts_by_itself(&self) -> bool;

    fn health(&self) -> Health;

    /// Called with true and later with false for each caller that waits for it to be empty.
    fn set_draining(&self, _is_draining: bool) {}

    /// How much it has received, if no handler is running or yet to run.
    fn received_if_idle(&self) -> Option<u64>;

    /// Whether nothing is left that was sent before `since`. It is asked only while it is running.
    async fn is_empty(&self, since: Instant) -> Result<bool>;
}
