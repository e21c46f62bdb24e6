//! Lets concurrent sends share requests, within the driver's limits of count and bytes.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::batcher::{Batcher, Carrier};
use super::line::Item;
use super::replies::{Answer, Replies};
use crate::link::{Caller, Link, Repeat, Tries};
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
}

struct Entry<O: Producer> {
    item: O::Item,
    size: usize,
    /// Those of its call, and its place among them.
    replies: Arc<Replies<O::Id>>,
    place: usize,
    /// The error of an earlier try that may have taken effect, which a later refusal must not hide.
    doubt: Option<Error>,
}

impl<O: Producer> Sender<O> {
    pub(crate) fn new(producer: O, link: &Link) -> Self {
        let (limits, caller) = (producer.limits(), link.caller.clone());
        let room = Semaphore::new(BUFFER_BYTES as usize);
        Self { batcher: Batcher::new(Requests { producer, caller, room }, limits) }
    }

    pub(crate) fn producer(&self) -> &O {
        &self.batcher.carrier.producer
    }

    /// Begins a call with `count` items. With `keeps_order`, nothing of a group is sent after one of
    /// its items has failed.
    pub(crate) fn begin(&self, count: usize, keeps_order: bool) -> Sending<'_, O> {
        let (replies, answer) = Replies::new(count, keeps_order);
        Sending {
            batcher: &self.batcher,
            replies,
            answer,
            added: 0,
            keeps_order,
            refused_groups: HashSet::new(),
            entries: Vec::with_capacity(count.min(self.producer().limits().max_batch)),
            taken: Taken { room: &self.batcher.carrier.room, bytes: 0 },
        }
    }
}

/// The items of one call.
pub(crate) struct Sending<'a, O: Producer> {
    batcher: &'a Arc<Batcher<Requests<O>>>,
    replies: Arc<Replies<O::Id>>,
    answer: Answer<O::Id>,
    added: usize,
    keeps_order: bool,
    refused_groups: HashSet<String>,
    /// Those that the batcher does not have yet, and their room.
    entries: Vec<Entry<O>>,
    taken: Taken<'a>,
}

impl<O: Producer> Sending<'_, O> {
    /// Whether an item of this group would be refused, and so need not be prepared.
    pub(crate) fn refuses(&self, group: Option<&str>) -> bool {
        group.is_some_and(|group| self.refused_groups.contains(group))
    }

    pub(crate) async fn add(&mut self, group: Option<&str>, prepared: Result<O::Item>) {
        let place = self.added;
        self.added += 1;
        let item = match if self.refuses(group) { Err(behind_a_failure()) } else { prepared } {
            Ok(item) => item,
            Err(error) => {
                self.refused_groups.extend(group.filter(|_| self.keeps_order).map(str::to_owned));
                return self.replies.set(place, None, Err(error));
            }
        };

        let (room, size) = (self.taken.room, self.batcher.carrier.producer.size(&item));
        let mut permit = room.try_acquire_many(charge(size)).ok();
        if permit.is_none() {
            self.push();
            permit = room.acquire_many(charge(size)).await.ok();
        }
        permit.into_iter().for_each(|permit| permit.forget());
        self.taken.bytes += charge(size) as usize;
        self.entries.push(Entry { item, size, replies: self.replies.clone(), place, doubt: None });
    }

    fn push(&mut self) {
        self.batcher.push(self.entries.drain(..));
        self.taken.bytes = 0;
    }

    /// A result for each item, in the order in which they were added.
    pub(crate) fn finish(mut self) -> impl Future<Output = Vec<Result<O::Id>>> + use<O> {
        self.push();
        self.answer.wait()
    }
}

/// The room that an item of this size takes.
fn charge(size: usize) -> u32 {
    u32::try_from(size + ENTRY_BYTES).unwrap_or(u32::MAX).min(BUFFER_BYTES)
}

/// Gives back the room of many entries at once, however their call or request ends.
struct Taken<'a> {
    room: &'a Semaphore,
    bytes: usize,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.room.add_permits(self.bytes);
    }
}

struct Requests<O> {
    producer: O,
    caller: Caller,
    room: Semaphore,
}

impl<O: Producer> Carrier for Requests<O> {
    type Item = Entry<O>;

    async fn carry(&self, mut batch: Vec<Entry<O>>, mut answering: impl FnMut() + Send) {
        let bytes = batch.iter().map(|entry| charge(entry.size) as usize).sum();
        let _taken = Taken { room: &self.room, bytes };
        for entry in batch.extract_if(.., |entry| entry.replies.has_broken(entry.group())) {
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
    fn finish(self, result: Result<O::Id>) {
        self.replies.set(self.place, self.group(), result);
    }
}

pub(crate) fn behind_a_failure() -> Error {
    Error::new(ErrorKind::Conflict, "not sent, because an earlier message of its group failed")
}
