//! The queue service: which layout a queue has, and which queues exist.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cloudbridge_core::queue::{Queue, QueueDriver, QueueSpec};
use cloudbridge_core::{Capabilities, Error, ErrorKind, Result, async_trait, store};
use futures_util::future::try_join_all;
use redis::cmd;
use tokio::sync::OnceCell;

use crate::RedisQueueConfig;
use crate::babelqueue::{BabelQueue, Clock, Dialect};
use crate::config::Layout;
use crate::error::translate;
use crate::line::Line;
use crate::native::{self, NativeQueue};
use crate::script::{Script, script};

static ENLIST: Script = script!("enlist.lua");

#[derive(Clone)]
pub(crate) struct RedisQueues {
    pub(crate) line: Arc<Line>,
    pub(crate) clock: Option<Clock>,
    /// Whether one script may have keys of several slots. It is asked when a native queue opens.
    spans_slots: Arc<OnceCell<bool>>,
}

pub(crate) enum Located {
    Native(native::Address),
    BabelQueue(Box<BabelQueue>),
}

impl RedisQueues {
    pub(crate) fn new(line: Arc<Line>, clock: Option<Clock>) -> Self {
        Self { line, clock, spans_slots: Arc::default() }
    }

    pub(crate) fn spans_slots(&self) -> bool {
        self.spans_slots.get() == Some(&true)
    }

    /// A hosted service can be a cluster behind one address, and only a refusal tells.
    async fn try_two_slots(&self) -> Result<bool> {
        let server = &self.line.server;
        if server.is_cluster {
            return Ok(false);
        }
        let keys = ["a", "b"].map(|name| server.config.key_stem("queue", name));
        match self.line.exchange::<()>(cmd("EVAL").arg("return 1").arg(2).arg(&keys)).await? {
            Ok(()) => Ok(true),
            Err(error) => match translate(error, &server.address) {
                error if error.is_retryable() => Err(error),
                _ => Ok(false),
            },
        }
    }

    pub(crate) fn locate(&self, spec: &QueueSpec) -> Result<Located> {
        let (name, shared) = (store::queue_name("Redis", spec)?, &self.line.server.config);
        let own = spec.config::<RedisQueueConfig>().cloned().unwrap_or_default();
        let dialect = match own.layout.unwrap_or(shared.layout) {
            Layout::Laravel => Dialect::Laravel,
            Layout::List => Dialect::List,
            Layout::Native if own.key_prefix.is_some() || own.retry_after.is_some() => {
                let problem = "keyPrefix and retryAfter are for the BabelQueue layouts; remove \
                               them, or set `layout` to laravel or list";
                return Err(Error::new(ErrorKind::Config, problem));
            }
            Layout::Native => return Ok(Located::Native(native::Address::new(self.clone(), name))),
        };
        if spec.ordered {
            let problem = "Redis keeps groups in order only in the native layout; remove `layout` \
                           or `ordered`";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        let prefix = own.key_prefix.as_deref().or(shared.key_prefix.as_deref());
        let retry_after = own.retry_after.unwrap_or(shared.retry_after);
        Ok(Located::BabelQueue(Box::new(BabelQueue::new(
            self.clone(),
            dialect,
            prefix,
            name,
            retry_after,
        ))))
    }

    /// A hash from the key that shows a queue to exist, to its name. It has a cluster slot of its
    /// own and so changes in a separate step, in an order that can only leave it with too many.
    fn catalog(&self) -> String {
        format!("{}:queues", self.line.server.config.namespace)
    }

    pub(crate) async fn unlist(&self, key: &str) -> Result<()> {
        self.line.query(cmd("HDEL").arg(self.catalog()).arg(key)).await
    }

    async fn enlist(&self, key: &str, name: &str) -> Result<()> {
        ENLIST.on([&self.catalog()]).arg(key).arg(name).run(&self.line).await
    }
}

#[async_trait]
impl QueueDriver for RedisQueues {
    async fn list(&self) -> Result<Vec<String>> {
        let listed: HashMap<String, String> =
            self.line.query(cmd("HGETALL").arg(self.catalog())).await?;
        let checks = listed.into_iter().map(|(key, name)| async move {
            match self.line.query::<bool>(cmd("EXISTS").arg(key)).await {
                // Another user's queue, whose keys our ACL leaves out. The catalog's word stands.
                Err(error) if error.kind() == ErrorKind::Unauthorized => Ok(Some(name)),
                exists => exists.map(|exists| exists.then_some(name)),
            }
        });
        let names: BTreeSet<_> = try_join_all(checks).await?.into_iter().flatten().collect();
        Ok(names.into_iter().collect())
    }

    async fn create(&self, spec: &QueueSpec) -> Result<()> {
        match self.locate(spec)? {
            Located::Native(address) => {
                self.enlist(address.meta(), &spec.destination).await?;
                address.create(spec.ordered).await
            }
            Located::BabelQueue(queue) => {
                self.enlist(queue.marker(), &spec.destination).await?;
                queue.create().await
            }
        }
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>> {
        Ok(match self.locate(spec)? {
            Located::Native(address) => {
                let queue = NativeQueue::open(address, spec.dead_letters_of.is_some()).await?;
                self.spans_slots.get_or_try_init(|| self.try_two_slots()).await?;
                Arc::new(queue)
            }
            Located::BabelQueue(queue) => {
                if queue.adopt().await? {
                    self.enlist(queue.marker(), &spec.destination).await?;
                }
                Arc::new(*queue)
            }
        })
    }

    fn foresee(&self, spec: &QueueSpec) -> Option<Capabilities> {
        Some(match self.locate(spec).ok()? {
            Located::Native(_) => store::capabilities(spec.ordered),
            Located::BabelQueue(queue) => queue.capabilities().clone(),
        })
    }

    fn creates_on_first_use(&self) -> bool {
        true
    }
}
