//! The suite that every CloudBridge driver passes: the driver contract, call by call, and the
//! engine's promises from end to end.
//!
//! ```
//! use cloudbridge::Cloud;
//! use cloudbridge::memory::MemoryProvider as MyProvider;
//! use cloudbridge_conformance::Suite;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> cloudbridge::Result<()> {
//! let cloud = Cloud::builder().provider(MyProvider::new()).set("cloud.provider", "memory");
//! let report = Suite::new(cloud).run().await?;
//! assert!(report.passed(), "{report}");
//! # Ok(()) }
//! ```
//!
//! A case is skipped only when the driver's capabilities say that it lacks the feature. The suite
//! creates queues, streams, keys and objects whose names start with `conformance-`, and removes them
//! afterwards.

mod contract;
mod promises;
mod report;
mod rig;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge::CloudBuilder;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, StreamExt};

pub use self::contract::SecretStore;
pub use self::report::{Outcome, Report};
use self::rig::{Rig, Setting, Skip};

const PARALLEL_CASES: usize = 12;

struct Case {
    name: &'static str,
    run: for<'a> fn(&'a Rig) -> BoxFuture<'a, anyhow::Result<()>>,
}

/// Lists a module's cases, each named `<area>/<function>`.
macro_rules! cases {
    ($area:literal: $($function:ident),* $(,)?) => {
        pub(super) const CASES: &[crate::Case] = &[$(crate::Case {
            name: concat!($area, "/", stringify!($function)),
            run: |rig| Box::pin($function(rig)),
        }),*];
    };
}
use cases;

/// One run of the suite against a cloud's default provider and its key-value store.
#[must_use]
pub struct Suite {
    setting: Setting,
    only: String,
}

impl Suite {
    /// The suite sets the few keys that it depends on, and builds the cloud.
    pub fn new(cloud: CloudBuilder) -> Self {
        let builder = cloud.set("cloud.messaging.missingQueue", "fail");
        let builder = builder.set("cloud.messaging.idleBackoffMs", 50);
        let (lease, patience) = (Duration::from_secs(2), Duration::from_secs(30));
        let setting =
            Setting { builder, lease, patience, objects: None, secrets: None, has_streams: false };
        Self { setting, only: String::new() }
    }

    /// Adds the `object/` cases, which write below this URL. Its bucket must exist.
    pub fn objects(mut self, prefix: impl ToString) -> Self {
        self.setting.objects = Some(prefix.to_string());
        self
    }

    /// Adds the `stream/` cases. Their consumer groups are kept in the key-value store.
    pub fn streams(mut self) -> Self {
        self.setting.has_streams = true;
        self
    }

    /// Adds the `secret/` cases, which import what `store` writes for them.
    pub fn secrets(mut self, store: impl SecretStore) -> Self {
        self.setting.secrets = Some(Box::new(store));
        self
    }

    /// The length of the leases, delays and expiries that cases wait out. Default 2 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.setting.lease = lease;
        self
    }

    /// How long a case waits for something that should happen, before it fails. Default 30 s.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.setting.patience = patience;
        self
    }

    /// Runs only the cases whose names hold this text, such as `kv/`.
    pub fn only(mut self, text: impl Into<String>) -> Self {
        self.only = text.into();
        self
    }

    /// Runs the cases, several at a time. It fails only if the cloud cannot be built.
    pub async fn run(self) -> cloudbridge::Result<Report> {
        let setting = Arc::new(self.setting);
        let cloud = setting.builder.clone().build().await?;
        let cases = contract::cases(&setting).chain(promises::cases(&setting));
        let runs = cases.filter(|case| case.name.contains(&self.only));
        let runs: Vec<_> =
            runs.map(|case| run(case, Rig::new(cloud.clone(), setting.clone()))).collect();
        let mut outcomes: Vec<_> =
            stream::iter(runs).buffer_unordered(PARALLEL_CASES).collect().await;
        outcomes.sort_by_key(|(name, _)| *name);
        Ok(Report::new(outcomes))
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("only", &self.only).finish_non_exhaustive()
    }
}

async fn run(case: &Case, rig: Rig) -> (&'static str, Outcome) {
    let limit = rig.patience() * 4 + rig.lease() * 20;
    let caught = AssertUnwindSafe((case.run)(&rig)).catch_unwind();
    let outcome = match tokio::time::timeout(limit, caught).await {
        Ok(Ok(Ok(()))) => Outcome::Passed,
        Ok(Ok(Err(error))) if error.is::<Skip>() => Outcome::Skipped(error.to_string()),
        Ok(Ok(Err(error))) => Outcome::Failed(format!("{error:#}")),
        Ok(Err(_)) => Outcome::Failed("it panicked".to_owned()),
        Err(_) => Outcome::Failed(format!("it did not end within {limit:?}")),
    };
    match (rig.clean_up().await, outcome) {
        (Err(error), Outcome::Passed | Outcome::Skipped(_)) => {
            (case.name, Outcome::Failed(format!("cannot clean up: {error:#}")))
        }
        (_, outcome) => (case.name, outcome),
    }
}
