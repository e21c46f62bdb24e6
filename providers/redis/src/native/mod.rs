//! CloudBridge's own layout. A script makes a few commands for a whole batch.

mod record;
mod subscription;

use std::sync::Arc;

use cloudbridge_core::headers::FAILED_AT;
use cloudbridge_core::queue::{
    Outgoing, Queue, QueueStats, Stored, SubscribeOptions, Subscription,
};
use cloudbridge_core::store::{self, DEDUPLICATION_WINDOW, PAGE_BYTES, PAGE_ITEMS};
use cloudbridge_core::{
    Bytes, Capabilities, Cursor, Error, ErrorKind, Page, Result, async_trait, clock,
};

use self::subscription::NativeSubscription;
use crate::config::Braces;
use crate::counts::Counts;
use crate::error::bad_reply;
use crate::line::Line;
use crate::queues::RedisQueues;
use crate::script::{Call, Script, millis, script};

static CREATE: Script = script!("create.lua");
static SEND: Script =
    script!("../apply.lua", "../memory.lua", "queue.lua", "clock.lua", "send.lua");
static ADMIN: Script = script!("../apply.lua", "queue.lua", "admin.lua");

/// In the order in which `queue.lua` names them.
const KEYS: [&str; 11] = [
    "meta", "records", "blocks", "sizes", "due", "leases", "counts", "groups", "members", "holds",
    "bell",
];

#[derive(Clone)]
pub(crate) struct Address {
    queues: RedisQueues,
    stem: String,
    keys: Arc<[String; KEYS.len()]>,
}

impl Address {
    pub(crate) fn new(queues: RedisQueues, name: &str) -> Self {
        let stem = queues.line.server.config.key_stem("queue", name);
        Self { keys: Arc::new(KEYS.map(|end| format!("{stem}{end}"))), queues, stem }
    }

    pub(crate) fn meta(&self) -> &String {
        &self.keys[0]
    }

    pub(crate) async fn create(&self, ordered: bool) -> Result<()> {
        CREATE.on([self.meta()]).arg(ordered).run(self.line()).await
    }

    fn bell(&self) -> &str {
        &self.keys[KEYS.len() - 1]
    }

    fn line(&self) -> &Line {
        &self.queues.line
    }

    fn admin(&self, step: &str) -> Call {
        let mut call = ADMIN.on(self.keys.iter());
        call.arg(step);
        call
    }

    async fn is_ordered(&self) -> Result<bool> {
        self.admin("is_ordered").run(self.line()).await
    }

    /// Searches the index, for a message whose record does not say.
    async fn group_of(&self, id: &str) -> Result<Option<String>> {
        let mut cursor = 0;
        loop {
            let (next, key): (u64, Option<String>) =
                self.admin("group_of").arg(id).arg(cursor).run(self.line()).await?;
            if key.is_some() || next == 0 {
                return Ok(key.and_then(|key| record::groups_in(&key).next().map(str::to_owned)));
            }
            cursor = next;
        }
    }
}

pub(crate) fn capabilities(ordered: bool) -> Capabilities {
    let mut capabilities = store::capabilities(ordered);
    // Without groups, messages wait in runs, which have no index by id.
    capabilities.picks = ordered;
    capabilities
}

/// The answer of `steps.peek` in `admin.lua`.
type Peeked = (Vec<String>, Vec<Bytes>, Vec<Option<String>>, Vec<bool>, Option<String>);

pub(crate) struct NativeQueue {
    address: Address,
    capabilities: Capabilities,
    /// A full server still takes these, since a listener cannot drain their source otherwise.
    has_dead_letters: bool,
}

impl NativeQueue {
    pub(crate) async fn open(address: Address, has_dead_letters: bool) -> Result<Self> {
        Ok(Self {
            capabilities: capabilities(address.is_ordered().await?),
            address,
            has_dead_letters,
        })
    }

    /// `None`, with nothing sent, if the queue's ordering is not as `ordered` says.
    async fn send_as(
        &self,
        batch: &[Outgoing],
        ordered: bool,
    ) -> Result<Option<Vec<Result<String>>>> {
        let checks: Vec<_> =
            batch.iter().map(|one| store::check_message(&one.message, ordered)).collect();
        let sound = batch.iter().zip(&checks).filter(|(_, check)| check.is_ok());
        let sound: Vec<_> = sound.map(|(one, _)| one).collect();
        let call = |braces| self.send_call(&sound, ordered, braces);
        let ids: Option<Vec<u64>> = Call::run_fitted(self.address.line(), call).await?;
        Ok(ids.map(|ids| {
            let mut ids = ids.into_iter().map(|id| id.to_string());
            let mut id =
                || ids.next().ok_or_else(|| bad_reply(&self.address.line().server.address));
            checks.into_iter().map(|check| check.and_then(|()| id())).collect()
        }))
    }

    /// At most three arguments a message, since some hosted services take only 3,999.
    fn send_call(&self, batch: &[&Outgoing], ordered: bool, braces: Braces) -> Call {
        let ids = batch.iter().filter_map(|one| one.deduplication_id.as_ref());
        let claims: Vec<_> = ids.map(|id| braces.key(&self.address.stem, "sent", id)).collect();
        let mut call = SEND.on(self.address.keys.iter().chain(&claims));
        // A dead-letter queue with settings of its own is known only by what it is sent.
        let have_failed = batch.iter().all(|one| one.message.header(FAILED_AT).is_some());
        call.arg(ordered).arg(self.has_dead_letters || have_failed);
        call.arg(millis(DEDUPLICATION_WINDOW)).arg(batch.len());

        let now = clock::epoch_millis(clock::now());
        for Outgoing { message, .. } in batch {
            call.arg(record::encode(message, now));
        }
        let mut claim_places = KEYS.len() + 1..;
        let options = batch.iter().zip(1_usize..).filter_map(|(one, number)| {
            let claim = one.deduplication_id.as_ref().and_then(|_| claim_places.next());
            let (delay, claim) = (millis(one.delay), claim.unwrap_or(0));
            (delay > 0 || claim > 0).then(|| format!("{number} {delay} {claim},"))
        });
        call.arg(options.collect::<String>());
        for group in batch.iter().filter_map(|one| one.message.group()) {
            call.arg(record::group_key(group));
        }
        call.safeguarded()
    }
}

#[async_trait]
impl Queue for NativeQueue {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        // The queue may have been created anew, as the other kind.
        let ordered = self.capabilities.ordering.is_supported();
        for ordered in [ordered, !ordered] {
            if let Some(results) = self.send_as(&batch, ordered).await? {
                return Ok(results);
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "the queue was created anew during the send"))
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        self.address.is_ordered().await?;
        let lease = options.lease.unwrap_or(self.capabilities.limits.default_lease);
        Ok(Arc::new(NativeSubscription::new(self.address.clone(), lease)))
    }

    async fn stats(&self) -> Result<QueueStats> {
        let (ready, leased, delayed) = self.address.admin("count").run(self.address.line()).await?;
        Ok(QueueStats::new(ready, leased, delayed))
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        let mut call = self.address.admin("peek");
        call.arg(store::peek_position(from)?).arg(PAGE_ITEMS).arg(PAGE_BYTES);
        let (ids, records, counts, leased, last): Peeked = call.run(self.address.line()).await?;
        let (mut items, mut counts) = (Vec::new(), counts.iter().map(Option::as_deref));
        for ((id, record), is_leased) in ids.into_iter().zip(records).zip(leased) {
            let counts = Counts::parse(counts.next().flatten());
            let mut stored = record::decode(id, &record, counts, is_leased);
            if self.capabilities.ordering.is_supported() && stored.message.group().is_none() {
                let group = self.address.group_of(&stored.id).await?;
                stored.message = record::in_group(stored.message, group.as_deref());
            }
            items.push(stored);
        }
        Ok(Page::new(items, last.map(Cursor::new)))
    }

    async fn purge(&self) -> Result<()> {
        self.address.admin("purge").run(self.address.line()).await
    }

    async fn delete(&self) -> Result<()> {
        self.address.admin("delete").run::<()>(self.address.line()).await?;
        self.address.queues.unlist(self.address.meta()).await
    }
}
