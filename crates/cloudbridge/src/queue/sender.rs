//! Lets concurrent sends share requests, within the driver's limits of count and bytes.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::queue::{Outgoing, Queue};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::claim_check;
use super::outgoing::Draft;
use crate::batcher::{Batcher, Carrier};
use crate::cloud::Link;
use crate::guard::{self, lock};
use crate::{Cloud, Error, ErrorKind, Result};

/// Bytes that may wait to be sent. Past this, `send` waits for room.
const BUFFER_BYTES: u32 = 32 << 20;
/// Charged for every message, so that empty ones are bounded too.
const ENTRY_BYTES: usize = 512;
const TRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

pub(super) struct Sender {
    queue: Arc<dyn Queue>,
    batcher: Arc<Batcher<Requests>>,
    room: Arc<Semaphore>,
}

struct Entry {
    outgoing: Outgoing,
    reply: oneshot::Sender<Result<String>>,
    /// The groups in which an earlier entry of the same call has failed.
    broken_groups: Option<Arc<Mutex<HashSet<String>>>>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Sender {
    pub(super) fn new(queue: Arc<dyn Queue>, link: Arc<Link>) -> Self {
        let parallel = queue.capabilities().limits.parallel_sends;
        let requests = Requests { queue: queue.clone(), link, busy_groups: Mutex::default() };
        let room = Arc::new(Semaphore::new(BUFFER_BYTES as usize));
        Self { queue, batcher: Batcher::new(requests, parallel), room }
    }

    pub(super) async fn send(&self, cloud: &Cloud, drafts: &[Draft]) -> Vec<Result<String>> {
        let capabilities = self.queue.capabilities();
        let keeps_order = capabilities.ordering.is_supported() && drafts.len() > 1;
        let broken_groups = keeps_order.then(Arc::default);
        let mut refused_groups = HashSet::new();
        let mut replies = Vec::with_capacity(drafts.len());
        let mut entries = Vec::new();

        for draft in drafts {
            let group = draft.group().filter(|_| keeps_order);
            let prepared = match group {
                Some(group) if refused_groups.contains(group) => Err(behind_a_failure()),
                _ => claim_check::prepare(cloud, draft, capabilities).await,
            };
            let outgoing = match prepared {
                Ok(outgoing) => outgoing,
                Err(error) => {
                    refused_groups.extend(group);
                    replies.push(Err(error));
                    continue;
                }
            };

            let size = u32::try_from(outgoing.message.size() + ENTRY_BYTES);
            let size = size.unwrap_or(u32::MAX).min(BUFFER_BYTES);
            let mut room = self.room.clone().try_acquire_many_owned(size).ok();
            if room.is_none() {
                self.batcher.push(entries.drain(..));
                room = self.room.clone().acquire_many_owned(size).await.ok();
            }
            let (reply, receiver) = oneshot::channel();
            entries.push(Entry {
                outgoing,
                reply,
                broken_groups: broken_groups.clone(),
                _room: room,
            });
            replies.push(Ok(receiver));
        }
        self.batcher.push(entries);

        let mut results = Vec::with_capacity(replies.len());
        for reply in replies {
            results.push(async { reply?.await.unwrap_or_else(|_| Err(abandoned())) }.await);
        }
        results
    }
}

struct Requests {
    queue: Arc<dyn Queue>,
    link: Arc<Link>,
    /// A group is in one request at a time, or requests could overtake each other.
    busy_groups: Mutex<HashSet<String>>,
}

impl Carrier for Requests {
    type Item = Entry;

    fn is_worth_a_call(&self, waiting: usize) -> bool {
        waiting >= self.queue.capabilities().limits.max_send_batch
    }

    fn take(&self, waiting: &mut VecDeque<Entry>) -> Vec<Entry> {
        let limits = &self.queue.capabilities().limits;
        let mut busy = lock(&self.busy_groups);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = waiting.pop_front_if(|entry| {
            bytes += limits.size_of(&entry.outgoing.message);
            let fits = batch.len() < limits.max_send_batch && bytes <= limits.max_send_bytes;
            (fits || batch.is_empty()) && entry.group().is_none_or(|group| !busy.contains(group))
        }) {
            if entry.is_behind_a_failure() {
                entry.finish(Err(behind_a_failure()));
            } else {
                batch.push(entry);
            }
        }
        busy.extend(batch.iter().filter_map(Entry::group).map(str::to_owned));
        batch
    }

    async fn carry(&self, mut batch: Vec<Entry>) {
        let groups = batch.iter().filter_map(Entry::group).map(str::to_owned).collect();
        let _busy = Busy { all: &self.busy_groups, groups };
        for tries in 1..=TRIES {
            let request = batch.iter().map(|entry| entry.outgoing.clone()).collect();
            let results =
                guard::per_entry(batch.len(), self.link.call(self.queue.send(request)).await);
            batch = settle(batch, results, tries < TRIES);
            if batch.is_empty() {
                break;
            }
            tokio::time::sleep(guard::backoff(FIRST_BACKOFF, Duration::MAX, tries)).await;
        }
    }
}

/// Frees a request's groups, also when its runtime ends under it.
struct Busy<'a> {
    all: &'a Mutex<HashSet<String>>,
    groups: HashSet<String>,
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        lock(self.all).retain(|group| !self.groups.contains(group));
    }
}

/// Answers the entries that are done, and returns those to try again.
fn settle(batch: Vec<Entry>, results: Vec<Result<String>>, may_retry: bool) -> Vec<Entry> {
    let mut again = Vec::new();
    // Backwards, to know which entries a later one of their group has already overtaken.
    let mut accepted_groups = HashSet::new();
    for (entry, result) in batch.into_iter().zip(results).rev() {
        let overtaken = entry.group().is_some_and(|group| accepted_groups.contains(group));
        match &result {
            // After a timeout the first request may still land, at any moment.
            Err(error) if error.is_retryable() && error.kind() != ErrorKind::Timeout => {
                if may_retry && !overtaken {
                    again.push(entry);
                    continue;
                }
            }
            Err(_) => {}
            Ok(_) => accepted_groups.extend(entry.group().map(str::to_owned)),
        }
        entry.finish(result);
    }
    again.reverse();
    again
}

impl Entry {
    fn group(&self) -> Option<&str> {
        self.outgoing.message.group()
    }

    fn is_behind_a_failure(&self) -> bool {
        let broken = self.broken_groups.as_ref().zip(self.group());
        broken.is_some_and(|(broken, group)| lock(broken).contains(group))
    }

    fn finish(self, result: Result<String>) {
        if let (Err(_), Some(broken), Some(group)) = (&result, &self.broken_groups, self.group()) {
            lock(broken).insert(group.to_owned());
        }
        if let Err(Err(error)) = self.reply.send(result) {
            tracing::warn!("a send failed after its caller stopped waiting: {error:#}");
        }
    }
}

fn behind_a_failure() -> Error {
    Error::new(ErrorKind::Conflict, "not sent, because an earlier message of its group failed")
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Other, "the runtime shut down, so the outcome is unknown")
}
