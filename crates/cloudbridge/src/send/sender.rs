//! Lets concurrent sends share requests, within the driver's limits of count and bytes.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::batcher::{Batcher, Carrier};
use super::line::Item;
use crate::link::{Caller, Link, Repeat, Tries};
use crate::support::lock;
use crate::{Error, ErrorKind, Result};

/// Bytes that may wait to be sent. Past this, `add` waits for room.
const BUFFER_BYTES: u32 = 32 << 20;
/// Charged for every item, so that empty ones are bounded too.
const ENTRY_BYTES: usize = 512;

/// A queue or a stream.
pub(crate) trait Producer: Send + Sync + 'static {
    type Item: Clone + Send + Sync;
    type Id: Send;

    fn limits(&self) -> BatchLimits;

    fn size(&self, item: &Self::Item) -> usize;

    /// Items that have the same one keep their order.
    fn group(item: &Self::Item) -> Option<&str>;

    /// One try, through the link, with a result for each item.
    fn send(&self, batch: Vec<Self::Item>) -> impl Future<Output = Vec<Result<Self::Id>>> + Send;
}

#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    pub(crate) max_batch: usize,
    pub(crate) max_bytes: usize,
    pub(crate) parallel: usize,
}

pub(crate) struct Sender<O: Producer> {
    batcher: Arc<Batcher<Requests<O>>>,
    room: Arc<Semaphore>,
}

struct Entry<O: Producer> {
    item: O::Item,
    size: usize,
    reply: oneshot::Sender<Result<O::Id>>,
    /// The groups in which an earlier entry of the same call has failed.
    broken_groups: Option<Arc<Mutex<HashSet<String>>>>,
    /// The error of an earlier try that may have taken effect, which a later refusal must not hide.
    doubt: Option<Error>,
    _room: Option<OwnedSemaphorePermit>,
}

impl<O: Producer> Sender<O> {
    pub(crate) fn new(producer: O, link: &Link) -> Self {
        let (limits, caller) = (producer.limits(), link.caller.clone());
        let room = Arc::new(Semaphore::new(BUFFER_BYTES as usize));
        Self { batcher: Batcher::new(Requests { producer, caller }, limits), room }
    }

    pub(crate) fn producer(&self) -> &O {
        &self.batcher.carrier.producer
    }

    /// With `keeps_order`, nothing of a group is sent after one of its items has failed.
    pub(crate) fn begin(&self, keeps_order: bool) -> Sending<'_, O> {
        let (refused_groups, entries, replies) = Default::default();
        let broken_groups = keeps_order.then(Arc::default);
        Sending { sender: self, broken_groups, refused_groups, entries, replies }
    }
}

/// The items of one call.
pub(crate) struct Sending<'a, O: Producer> {
    sender: &'a Sender<O>,
    broken_groups: Option<Arc<Mutex<HashSet<String>>>>,
    refused_groups: HashSet<String>,
    entries: Vec<Entry<O>>,
    replies: Vec<Result<oneshot::Receiver<Result<O::Id>>>>,
}

impl<O: Producer> Sending<'_, O> {
    pub(crate) async fn add(
        &mut self,
        group: Option<&str>,
        prepare: impl Future<Output = Result<O::Item>>,
    ) {
        let group = group.filter(|_| self.broken_groups.is_some());
        let prepared = match group {
            Some(group) if self.refused_groups.contains(group) => Err(behind_a_failure()),
            _ => prepare.await,
        };
        let item = match prepared {
            Ok(item) => item,
            Err(error) => {
                self.refused_groups.extend(group.map(str::to_owned));
                return self.replies.push(Err(error));
            }
        };

        let Sender { batcher, room } = self.sender;
        let size = self.sender.producer().size(&item);
        let charge = u32::try_from(size + ENTRY_BYTES).unwrap_or(u32::MAX).min(BUFFER_BYTES);
        let mut permit = room.clone().try_acquire_many_owned(charge).ok();
        if permit.is_none() {
            batcher.push(self.entries.drain(..));
            permit = room.clone().acquire_many_owned(charge).await.ok();
        }
        let ((reply, receiver), broken_groups) = (oneshot::channel(), self.broken_groups.clone());
        self.entries.push(Entry { item, size, reply, broken_groups, doubt: None, _room: permit });
        self.replies.push(Ok(receiver));
    }

    /// A result for each item, in the order in which they were added.
    pub(crate) async fn finish(self) -> Vec<Result<O::Id>> {
        self.sender.batcher.push(self.entries);
        let mut results = Vec::with_capacity(self.replies.len());
        for reply in self.replies {
            results.push(async { reply?.await.unwrap_or_else(|_| Err(abandoned())) }.await);
        }
        results
    }
}

struct Requests<O> {
    producer: O,
    caller: Caller,
}

impl<O: Producer> Carrier for Requests<O> {
    type Item = Entry<O>;

    async fn carry(&self, mut batch: Vec<Entry<O>>, mut answering: impl FnMut() + Send) {
        for entry in batch.extract_if(.., |entry| entry.is_behind_a_failure()) {
            entry.finish(Err(behind_a_failure()));
        }
        let mut tries = self.caller.tries(Repeat::Send);
        while !batch.is_empty() {
            let request = batch.iter().map(|entry| entry.item.clone()).collect();
            let results = self.producer.send(request).await;
            answering();
            let errors: Vec<Error>;
            (batch, errors) = settle(batch, results, &tries).into_iter().unzip();
            if !batch.is_empty() {
                tries.back_off(&errors).await;
            }
        }
    }
}

/// Answers the entries that are done, and returns those to try again.
fn settle<O: Producer>(
    batch: Vec<Entry<O>>,
    results: Vec<Result<O::Id>>,
    tries: &Tries,
) -> Vec<(Entry<O>, Error)> {
    let (mut again, has_failures) = (Vec::new(), results.iter().any(Result::is_err));
    // Backwards, to know which entries a later one of their group has already overtaken.
    let mut accepted_groups = HashSet::new();
    for (mut entry, result) in batch.into_iter().zip(results).rev() {
        let overtaken = entry.group().is_some_and(|group| accepted_groups.contains(group));
        match result {
            Err(error) if tries.allow(&error) && !overtaken => {
                if error.kind() != ErrorKind::Throttled {
                    entry.doubt = Some(error.clone());
                }
                again.push((entry, error));
            }
            Err(error) if error.kind() == ErrorKind::Throttled => {
                let error = entry.doubt.take().unwrap_or(error);
                entry.finish(Err(error));
            }
            Err(error) => entry.finish(Err(error)),
            Ok(id) => {
                accepted_groups.extend(entry.group().filter(|_| has_failures).map(str::to_owned));
                entry.finish(Ok(id));
            }
        }
    }
    again.reverse();
    again
}

impl<O: Producer> Item for Entry<O> {
    fn size(&self) -> usize {
        self.size
    }

    fn group(&self) -> Option<&str> {
        O::group(&self.item)
    }
}

impl<O: Producer> Entry<O> {
    fn is_behind_a_failure(&self) -> bool {
        let broken = self.broken_groups.as_ref().zip(self.group());
        broken.is_some_and(|(broken, group)| lock(broken).contains(group))
    }

    fn finish(self, result: Result<O::Id>) {
        if let (Err(_), Some(broken), Some(group)) = (&result, &self.broken_groups, self.group()) {
            lock(broken).insert(group.to_owned());
        }
        if let Err(Err(error)) = self.reply.send(result) {
            tracing::warn!("a send failed after its caller stopped waiting: {error:#}");
        }
    }
}

pub(crate) fn behind_a_failure() -> Error {
    Error::new(ErrorKind::Conflict, "not sent, because an earlier message of its group failed")
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Other, "the runtime shut down, so the outcome is unknown")
}
