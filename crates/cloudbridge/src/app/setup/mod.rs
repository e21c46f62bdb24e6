//! Checks and creates what the configuration names, as `cloudbridge doctor` and
//! `cloudbridge queue create --all` do.
//!
//! ```
//! use cloudbridge::setup::Severity;
//!
//! # #[tokio::main] async fn main() -> cloudbridge::Result<()> {
//! # let cloud = cloudbridge::Cloud::in_memory().await?;
//! for resource in cloud.resources().await?.iter().filter(|resource| !resource.exists()) {
//!     resource.create().await?;
//! }
//! let findings = cloud.diagnose().await;
//! assert!(findings.iter().all(|finding| finding.severity < Severity::Error), "{findings:#?}");
//! # Ok(()) }
//! ```

mod connections;
mod finding;
mod queues;
mod resources;
mod services;

use futures_util::{StreamExt, stream};

use self::connections::FailedLinks;
pub use self::finding::{Finding, Severity};
pub use self::resources::{Resource, ResourceKind};
use crate::Cloud;

const PARALLEL_CHECKS: usize = 8;

impl Cloud {
    /// Checks each connection, each configured queue and stream with its dead-letter queue and
    /// settings, and the stores in use. It sends and receives nothing, and creates no queue.
    ///
    /// It cannot see options that are set in code, nor whether it may send or receive.
    pub async fn diagnose(&self) -> Vec<Finding> {
        let config = self.config();
        let mut findings = Vec::from_iter(config.warnings().iter().map(|warning| {
            Finding::warning("configuration", warning, "remove the key, or use ours in its place")
        }));
        let failed_links = FailedLinks::of(self, &mut findings).await;

        let on_queues = config.queue_names().map(|name| queues::check(self, name, &failed_links));
        let on_queues = stream::iter(Vec::from_iter(on_queues)).buffered(PARALLEL_CHECKS);
        let (on_queues, others) =
            tokio::join!(on_queues.concat(), services::check(self, &failed_links));
        [findings, on_queues, others].concat()
    }
}
