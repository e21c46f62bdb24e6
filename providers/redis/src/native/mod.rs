//! CloudBridge's own layout. A script works on runs of messages where it can, and on single ones
//! where it must.

mod address;
mod entries;
mod lease;
mod pack;
mod record;
mod scripts;
mod settlement;
mod subscription;

use std::sync::Arc;

use cloudbridge_core::headers::FAILED_AT;
use cloudbridge_core::queue::{
    Outgoing, Queue, QueueSpec, QueueStats, Stored, SubscribeOptions, Subscription,
};
use cloudbridge_core::store::{self, DEDUPLICATION_WINDOW, PAGE_BYTES, PAGE_ITEMS};
use cloudbridge_core::{Bytes, Capabilities, Cursor, Error, ErrorKind, Page, Result, async_trait};

pub(crate) use self::address::Address;
use self::pack::Parcel;
use self::scripts::SEND;
use self::subscription::NativeSubscription;
use crate::counts::Counts;
use crate::script::{Call, millis};

/// The answer of `peek` in `peek.lua`.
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
            capabilities: store::capabilities(address.is_ordered().await?),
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
        let call = self.send_call(&sound, ordered);
        let Some(reply) = self.address.change::<Option<Vec<u64>>>(&call, None).await? else {
            return Ok(None);
        };

        let (&first, repeats) = reply.split_first().ok_or_else(|| self.address.bad_reply())?;
        let (mut repeats, mut number, mut next) = (repeats.chunks_exact(2).peekable(), 0, first);
        let mut id = || {
            number += 1;
            let repeated = repeats.next_if(|pair| pair[0] == number).map(|pair| pair[1]);
            let id = repeated.unwrap_or(next);
            next += u64::from(repeated.is_none());
            id.to_string()
        };
        Ok(Some(checks.into_iter().map(|check| check.map(|()| id())).collect()))
    }

    /// At most two arguments a message, since some hosted services take only 3,999.
    fn send_call(&self, batch: &[&Outgoing], ordered: bool) -> Call {
        // A dead-letter queue with settings of its own is known only by what it is sent.
        let have_failed = batch.iter().all(|one| one.message.header(FAILED_AT).is_some());
        let mut header = vec![ordered.into(), u8::from(self.has_dead_letters || have_failed)];
        header.extend((millis(DEDUPLICATION_WINDOW) as u32).to_be_bytes());
        let mut claims = Vec::new();
        for (one, number) in batch.iter().zip(1_u16..) {
            if let Some(id) = &one.deduplication_id {
                claims.push(self.address.deduplication_key(id));
                header.extend(number.to_be_bytes());
            }
        }
        let mut call = SEND.on(self.address.keys_of_send(ordered).iter().chain(&claims));
        call.arg(header);
        Parcel::new(batch.iter().map(|one| (&one.message, one.delay))).add_to(&mut call);
        call.safeguarded()
    }

    /// Searches the index, for a message whose record does not say.
    async fn group_of(&self, id: &str) -> Result<Option<String>> {
        let mut cursor = 0;
        loop {
            let mut call = self.address.admin("group_of");
            let (next, key): (u64, Option<Bytes>) =
                call.arg(id).arg(cursor).run(self.address.line()).await?;
            if next == 0 {
                return Ok(key.and_then(|key| Some(record::split_group(&key)?.0.to_owned())));
            }
            cursor = next;
        }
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
                let group = self.group_of(&stored.id).await?;
                stored.message = record::in_group(stored.message, group.as_deref());
            }
            items.push(stored);
        }
        Ok(Page::new(items, last.map(Cursor::new)))
    }

    fn can_move_to(&self, other: &QueueSpec) -> bool {
        self.address.neighbour(other).is_some()
    }

    async fn purge(&self) -> Result<()> {
        self.address.admin("purge").run(self.address.line()).await
    }

    async fn delete(&self) -> Result<()> {
        self.address.delete().await
    }
}
