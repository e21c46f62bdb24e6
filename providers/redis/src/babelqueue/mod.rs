//! The two layouts that BabelQueue's SDKs use, so that they can share a queue with us.

mod reservation;
mod subscription;
mod value;

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{
    Attempts, Outgoing, Queue, QueueSpec, QueueStats, Stored, SubscribeOptions, Subscription,
};
use cloudbridge_core::store::{self, PAGE_BYTES, PAGE_ITEMS};
use cloudbridge_core::{Bytes, Capabilities, Cursor, Page, Result, Support, async_trait, clock};

pub use self::reservation::list_receipt;
use self::subscription::BabelSubscription;
use crate::config::RetryAfter;
use crate::counts::Counts;
use crate::line::Line;
use crate::queues::{Located, RedisQueues};
use crate::script::{Call, Script, script};

static LARAVEL: Script = script!(
    "../apply.lua",
    "start.lua",
    "attempts.lua",
    "laravel.lua",
    "deliveries.lua",
    "history.lua",
    "steps.lua"
);
static LIST: Script =
    script!("../apply.lua", "start.lua", "list.lua", "deliveries.lua", "history.lua", "steps.lua");

/// These scripts make several commands for each message, and the server waits meanwhile.
const MAX_BATCH: usize = 200;

/// Epoch milliseconds.
pub(crate) type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Laravel,
    List,
}

impl Dialect {
    fn capabilities(self, retry_after: RetryAfter) -> Capabilities {
        let mut capabilities = store::capabilities(false);
        capabilities.deduplication = Support::Unsupported;
        capabilities.counts_in_envelopes = true;
        capabilities.picks = false;
        capabilities.has_babelqueue_peers = true;
        capabilities.bare_envelopes = true;
        capabilities.keeps_poison = true;
        capabilities.dead_letters_share_settings = true;
        let limits = &mut capabilities.limits;
        limits.max_receive_batch = MAX_BATCH;
        limits.max_settle_batch = MAX_BATCH;
        limits.default_lease = retry_after.0.unwrap_or(RetryAfter::USUAL);
        limits.min_lease = RetryAfter::SHORTEST;
        match self {
            Self::Laravel => {
                limits.max_headers = 0;
                limits.accepts_body = |body| !value::ends_like_a_twin(body);
                limits.delay_rounding = Duration::from_secs(1);
            }
            Self::List => {
                capabilities.delay = Support::Unsupported;
                limits.max_delay = Duration::ZERO;
                limits.max_release_delay = Duration::ZERO;
                // Other SDKs never recover an empty value, and drop empty headers.
                limits.accepts_body = |body| !body.is_empty() && str::from_utf8(body).is_ok();
                limits.accepts_header = |name, value| !name.is_empty() && !value.is_empty();
            }
        }
        capabilities
    }
}

#[derive(Clone)]
pub(crate) struct BabelQueue {
    queues: RedisQueues,
    dialect: Dialect,
    /// Our marker, the ready list, the rest as the layout's script names them, and our counts.
    keys: Vec<String>,
    retry_after: RetryAfter,
    capabilities: Capabilities,
}

impl BabelQueue {
    pub(crate) fn new(
        queues: RedisQueues,
        dialect: Dialect,
        prefix: Option<&str>,
        name: &str,
        retry_after: RetryAfter,
    ) -> Self {
        let (usual_prefix, endings): (_, &[_]) = match dialect {
            Dialect::Laravel => ("queues:", &[":reserved", ":delayed", ":notify"]),
            Dialect::List => ("", &[":processing", ":processing:deadlines"]),
        };
        let prefix = prefix.unwrap_or(usual_prefix);
        let endings =
            [":cloudbridge", ""].iter().chain(endings).chain(&[":cloudbridge:deliveries"]);
        let keys = endings.map(|ending| format!("{prefix}{name}{ending}")).collect();
        Self { queues, dialect, keys, retry_after, capabilities: dialect.capabilities(retry_after) }
    }

    pub(crate) fn marker(&self) -> &str {
        &self.keys[0]
    }

    pub(crate) async fn create(&self) -> Result<()> {
        self.call("create").run(self.line()).await
    }

    /// Fails unless the queue exists. True if only other SDKs had used it until now.
    pub(crate) async fn adopt(&self) -> Result<bool> {
        self.call("adopt").run(self.line()).await
    }

    fn ready(&self) -> &str {
        &self.keys[1]
    }

    fn line(&self) -> &Line {
        &self.queues.line
    }

    fn call(&self, step: &str) -> Call {
        self.call_with(step, &[])
    }

    fn call_with(&self, step: &str, other_keys: &[String]) -> Call {
        let script = if self.dialect == Dialect::Laravel { &LARAVEL } else { &LIST };
        let mut call = script.on(self.keys.iter().chain(other_keys));
        let now = self.queues.clock.as_ref().map(|clock| clock().to_string());
        call.arg(now.unwrap_or_default()).arg(step);
        call
    }

    /// The queue of `spec`, if one script can change both it and this one.
    fn neighbour(&self, spec: &QueueSpec) -> Option<Self> {
        let Ok(Located::BabelQueue(other)) = self.queues.locate(spec) else { return None };
        let is_near =
            !self.line().server.is_cluster || hash_tag(other.ready()) == hash_tag(self.ready());
        (is_near && other.dialect == self.dialect).then_some(*other)
    }
}

/// Adds up an envelope's `attempts` and the counts beside it. That number stands for failures
/// unless they say otherwise.
fn with_counts(mut stored: Stored, in_body: u32, beside: Counts) -> Stored {
    stored.deliveries = Some(in_body.saturating_add(beside.deliveries));
    stored.attempts = Some(beside.attempts.unwrap_or(Attempts::new(in_body, 0)));
    stored
}

/// The part of a key that decides its cluster slot.
fn hash_tag(key: &str) -> &str {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    tag.filter(|tag| !tag.is_empty()).unwrap_or(key)
}

/// Rounded up.
fn seconds(time: Duration) -> u64 {
    time.min(clock::FOREVER).as_nanos().div_ceil(1_000_000_000) as u64
}

#[async_trait]
impl Queue for BabelQueue {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        let mut call = self.call("send").safeguarded();
        let add = |Outgoing { message, delay, .. }: &Outgoing| {
            call.arg(&self.dialect.encode(message)?[..]).arg(seconds(*delay));
            Ok(value::id_of(message.body()))
        };
        let results = batch.iter().map(add).collect();
        call.run::<()>(self.line()).await?;
        Ok(results)
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        self.adopt().await?;
        let lease = options.lease.or(self.retry_after.0).map(|it| it.max(RetryAfter::SHORTEST));
        Ok(Arc::new(BabelSubscription::new(self.clone(), lease, options.purpose)))
    }

    async fn stats(&self) -> Result<QueueStats> {
        let (ready, leased, delayed) = self.call("count").run(self.line()).await?;
        Ok(QueueStats::new(ready, leased, delayed))
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        let mut call = self.call("peek");
        call.arg(from.as_ref().map_or("", Cursor::as_str)).arg(PAGE_ITEMS).arg(PAGE_BYTES);
        let (values, counts, next): (Vec<Bytes>, Vec<Option<String>>, Option<String>) =
            call.run(self.line()).await?;
        let items = values.iter().zip(counts).map(|(value, counts)| {
            let (stored, in_body) = self.dialect.decode(value);
            with_counts(stored, in_body, Counts::parse(counts.as_deref()))
        });
        Ok(Page::new(items.collect(), next.map(Cursor::new)))
    }

    fn can_move_to(&self, other: &QueueSpec) -> bool {
        self.neighbour(other).is_some()
    }

    async fn purge(&self) -> Result<()> {
        self.call("purge").run(self.line()).await
    }

    async fn delete(&self) -> Result<()> {
        self.call("delete").run::<()>(self.line()).await?;
        self.queues.unlist(self.marker()).await
    }
}
