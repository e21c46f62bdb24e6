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
//! creates queues, streams, keys and objects whose names start with its [prefix](Suite::prefix), and
//! removes them afterwards.

mod contract;
mod promises;
mod report;
mod rig;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge::{CancellationToken, CloudBuilder};
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, StreamExt};
use uuid::Uuid;

pub use self::contract::SecretStore;
pub use self::report::{Outcome, Report};
use self::rig::{Rig, Setting, Skip};

const PARALLEL_CASES: usize = 12;
const IGNORED: [&str; 6] = [
    "cloud.babelqueue",
    "cloud.messaging.largePayloads",
    "cloud.messaging.listener",
    "cloud.messaging.retry",
    "cloud.queues",
    "cloud.streams",
];

type Progress = dyn Fn(&str, &Outcome) + Send + Sync;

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
    left_out: Vec<(String, String)>,
    stop: CancellationToken,
    progress: Box<Progress>,
}

impl Suite {
    /// The suite builds the cloud. It ignores what files and variables say of listeners, queues and
    /// streams, since its cases depend on their own settings.
    pub fn new(cloud: CloudBuilder) -> Self {
        let builder = IGNORED.into_iter().fold(cloud, CloudBuilder::ignore);
        let builder = builder.set("cloud.messaging.missingQueue", "fail");
        let setting = Setting {
            builder: builder.set("cloud.messaging.idleBackoffMs", 50),
            prefix: format!("conformance-{:.6}-", Uuid::new_v4().simple().to_string()),
            lease: Duration::from_secs(2),
            patience: Duration::from_secs(30),
            objects: None,
            secrets: None,
            has_streams: false,
        };
        let (only, left_out, stop) = Default::default();
        Self { setting, only, left_out, stop, progress: Box::new(|_, _| {}) }
    }

    /// What the name of everything that this run creates starts with.
    pub fn prefix(&self) -> &str {
        &self.setting.prefix
    }

    /// The names of the cases, those that are skipped included.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.cases().map(|case| case.name)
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

    /// Reports the cases whose names hold this text as skipped, for this reason.
    pub fn skip(mut self, text: impl Into<String>, reason: impl Into<String>) -> Self {
        self.left_out.push((text.into(), reason.into()));
        self
    }

    /// Once `token` is cancelled no case starts. Those that are running end, and clean up.
    pub fn stop_on(mut self, token: CancellationToken) -> Self {
        self.stop = token;
        self
    }

    /// Is told of each case as it ends.
    pub fn on_case(mut self, progress: impl Fn(&str, &Outcome) + Send + Sync + 'static) -> Self {
        self.progress = Box::new(progress);
        self
    }

    /// Runs the cases, several at a time. One that cannot create its queues, as under a small quota,
    /// runs again alone. It fails only if the cloud cannot be built.
    pub async fn run(self) -> cloudbridge::Result<Report> {
        let cases = Vec::from_iter(self.cases());
        let Self { setting, left_out, stop, progress, .. } = self;
        let (cloud, setting) = (setting.builder.clone().build().await?, Arc::new(setting));
        let attempt = |case: &'static Case, is_last: bool| {
            let (rig, left_out, stop, progress) =
                (Rig::new(cloud.clone(), setting.clone()), &left_out, &stop, &progress);
            async move {
                let outcome = match left_out.iter().find(|(text, _)| case.name.contains(text)) {
                    Some((_, reason)) => Outcome::Skipped(reason.clone()),
                    None if stop.is_cancelled() => Outcome::Skipped("the run was stopped".into()),
                    None => run(case, &rig).await,
                };
                if rig.was_refused_a_queue.into_inner() && !is_last {
                    return Err(case);
                }
                progress(case.name, &outcome);
                Ok((case.name, outcome))
            }
        };
        let runs = Vec::from_iter(cases.into_iter().map(|case| attempt(case, false)));
        let ended: Vec<_> = stream::iter(runs).buffer_unordered(PARALLEL_CASES).collect().await;
        let mut outcomes = Vec::new();
        for end in ended {
            match end {
                Ok(outcome) => outcomes.push(outcome),
                Err(case) => outcomes.extend(attempt(case, true).await),
            }
        }
        outcomes.sort_by_key(|(name, _)| *name);
        Ok(Report::new(outcomes))
    }

    fn cases(&self) -> impl Iterator<Item = &'static Case> {
        let all = contract::cases(&self.setting).chain(promises::cases(&self.setting));
        all.filter(|case| case.name.contains(&self.only))
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("only", &self.only).finish_non_exhaustive()
    }
}

async fn run(case: &Case, rig: &Rig) -> Outcome {
    let limit = rig.patience() * 4 + rig.lease() * 20;
    let caught = AssertUnwindSafe((case.run)(rig)).catch_unwind();
    let outcome = match tokio::time::timeout(limit, caught).await {
        Ok(Ok(Ok(()))) => Outcome::Passed,
        Ok(Ok(Err(error))) if error.is::<Skip>() => Outcome::Skipped(error.to_string()),
        Ok(Ok(Err(error))) => Outcome::Failed(format!("{error:#}")),
        Ok(Err(_)) => Outcome::Failed("it panicked".to_owned()),
        Err(_) => Outcome::Failed(format!("it did not end within {limit:?}")),
    };
    match (rig.clean_up().await, outcome) {
        (Ok(()), outcome) => outcome,
        (Err(error), Outcome::Failed(why)) => {
            Outcome::Failed(format!("{why}; and it cannot clean up: {error:#}"))
        }
        (Err(error), _) => Outcome::Failed(format!("cannot clean up: {error:#}")),
    }
}
