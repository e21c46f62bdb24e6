//! The attempts of an ordered queue's messages.
//!
//! A copy would lose its place in the order, so they are kept in one small message in a queue beside
//! it. The active consumer replaces that record at each change, and the next one reads it.
//!
//! The server's own count cannot serve: every deploy, look and renewal raises it for all that was
//! prefetched. It only makes a message a suspect, which the engine then runs alone, under a mark that
//! is stored here. So a record that is lost, or cannot be written, costs further attempts and no more.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::queue::{Attempts, Stored};
use cloudbridge_core::{Error, ErrorKind, Result};
use lapin::BasicProperties;
use lapin::options::BasicGetOptions;
use lapin::protocol::constants::REPLY_SUCCESS;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::config::QueueType;
use crate::error::{if_found, translate, unavailable};
use crate::message::{Arrival, PERSISTENT};
use crate::publish::Publication;
use crate::target::Target;
use crate::{declaration, lock};

/// A change to the record needs a new version here.
pub(crate) const RECORD_SUFFIX: &str = ".cloudbridge-v1-attempts";
/// Acknowledgements may wait for a write.
const TIMEOUT: Duration = Duration::from_secs(5);

/// What is stored, as JSON. A message goes by its [fingerprint](Arrival::fingerprint).
#[derive(Default, Deserialize, Serialize)]
struct Record {
    /// Each with its failures and its solo runs, in the queue's order.
    messages: Vec<(String, u32, u32)>,
    /// A classic queue has no count. This is its first message, and how many consumers in a row have
    /// got that one redelivered.
    head: Option<(String, u32)>,
}

/// The attempts of one channel's deliveries.
pub(super) struct AttemptRecord {
    /// `None` if its name would be too long.
    queue: Option<Target>,
    kind: QueueType,
    prefetch: u16,
    state: Mutex<State>,
    writer: tokio::sync::Mutex<Writer>,
}

#[derive(Default)]
struct State {
    /// What the last consumer left, and no delivery has matched yet. `None` until it is read.
    inherited: Option<Vec<(String, u32, u32)>>,
    /// By delivery tag.
    held: BTreeMap<u64, (String, Attempts)>,
    head: Option<(String, u32)>,
    is_changed: bool,
}

#[derive(Default)]
struct Writer {
    is_failing: bool,
    is_denied: bool,
}

/// The name of the queue that has the record of `queue`, if AMQP allows it.
pub(crate) fn record_queue(queue: &str) -> Option<String> {
    Some(format!("{queue}{RECORD_SUFFIX}")).filter(|name| name.len() <= u8::MAX.into())
}

impl AttemptRecord {
    pub(super) fn new(of: &Target, is_classic: bool, prefetch: u16) -> Self {
        let queue = record_queue(&of.name).map(|name| Target::new(of.server.clone(), &name));
        let kind = if is_classic { QueueType::Classic } else { QueueType::Quorum };
        Self { queue, kind, prefetch, state: Mutex::default(), writer: Default::default() }
    }

    /// Finds the attempts of new deliveries. Only one that was delivered before can have any.
    pub(super) async fn inherit(&self, arrivals: &[Arc<Arrival>]) {
        let returned = Vec::from_iter(arrivals.iter().filter(|arrival| arrival.returns > 0));
        let Some(first) = returned.first() else { return };
        if lock(&self.state).inherited.is_none() {
            let Record { messages, head } = self.read().await;
            let mut state = lock(&self.state);
            state.inherited = Some(messages);
            if first.has_unknown_returns {
                let first = first.fingerprint();
                let before = head.filter(|(head, _)| *head == first).map_or(0, |(_, count)| count);
                (state.head, state.is_changed) = (Some((first, before.saturating_add(1))), true);
            }
        }
        lock(&self.state).match_up(&returned);
        self.write().await;
    }

    /// Adds the counts that the message itself does not have.
    pub(super) fn fill_in(&self, arrival: &Arrival, stored: &mut Stored) {
        let state = lock(&self.state);
        stored.attempts = Some(state.held.get(&arrival.tag).map(|it| it.1).unwrap_or_default());
        // After its own crash, a server says of the whole backlog that it is redelivered.
        let was_prefetched = arrival.has_unknown_returns && arrival.tag <= self.prefetch.into();
        let counted = state.head.as_ref().filter(|_| was_prefetched).map(|(_, count)| *count);
        stored.deliveries = Some(counted.unwrap_or(arrival.returns).saturating_add(1));
    }

    /// It lasts only after a [`write`](Self::write).
    pub(super) fn set(&self, arrival: &Arrival, attempts: Attempts) {
        let entry = (attempts != Attempts::default()).then(|| (arrival.fingerprint(), attempts));
        let mut state = lock(&self.state);
        let before = match entry {
            Some(entry) => state.held.insert(arrival.tag, entry),
            None => state.held.remove(&arrival.tag),
        };
        state.is_changed |= before.map(|it| it.1).unwrap_or_default() != attempts;
    }

    /// Returns once all changes so far are stored, or it is logged that they are not.
    pub(super) async fn write(&self) {
        let mut writer = self.writer.lock().await;
        let Some(record) = lock(&self.state).take_change() else { return };
        let Some(queue) = self.queue.as_ref().filter(|_| !writer.is_denied) else { return };
        let written = in_time(replace(queue, self.kind, &record)).await;
        if let Some(error) = written.as_ref().err().filter(|_| !writer.is_failing) {
            tracing::warn!(
                queue = queue.name,
                "cannot store attempts, so a restart begins them anew, and a message that kills \
                 the process is not dead-lettered: {error:#}"
            );
        }
        writer.is_failing = written.is_err();
        writer.is_denied = written.is_err_and(|error| error.kind() == ErrorKind::Unauthorized);
    }

    async fn read(&self) -> Record {
        let Some(queue) = &self.queue else { return Record::default() };
        let found = if_found(in_time(read_last(queue)).await).unwrap_or_else(|error| {
            tracing::warn!(queue = queue.name, "cannot read earlier attempts: {error:#}");
            None
        });
        found.unwrap_or_default()
    }
}

impl State {
    fn match_up(&mut self, arrivals: &[&Arc<Arrival>]) {
        for arrival in arrivals {
            let Some(left) = self.inherited.as_mut().filter(|it| !it.is_empty()) else { return };
            let fingerprint = arrival.fingerprint();
            if let Some(at) = left.iter().position(|(other, ..)| *other == fingerprint) {
                let (_, failures, solo_runs) = left.remove(at);
                self.held.insert(arrival.tag, (fingerprint, Attempts::new(failures, solo_runs)));
            }
        }
    }

    fn take_change(&mut self) -> Option<Record> {
        let entry = |(print, it): &(String, Attempts)| (print.clone(), it.failures, it.solo_runs);
        std::mem::take(&mut self.is_changed).then(|| Record {
            messages: self.held.values().map(entry).collect(),
            head: self.head.clone(),
        })
    }
}

/// The old record goes only after the new one is stored, so that a crash leaves one of them.
async fn replace(queue: &Target, kind: QueueType, record: &Record) -> Result<()> {
    let (link, name) = (&queue.server.consuming, queue.name.as_str());
    let counts = if_found(link.count(name).await)?.flatten();
    if counts.is_none() {
        declaration::create(link, name, Some(kind), false).await?;
    }
    let body = serde_json::to_vec(record).map_err(malformed)?.into();
    let properties =
        BasicProperties::default().with_delivery_mode(PERSISTENT).with_message_id(name.into());
    let publication = Publication { body, properties, delay: Duration::ZERO };
    queue.store_copies(vec![publication]).await.into_iter().collect::<Result<()>>()?;
    let remove = BasicGetOptions { no_ack: true };
    for _ in 0..counts.map_or(0, |counts| counts.ready) {
        link.call(|on| async move { on.basic_get(name.into(), remove).await }).await?;
    }
    Ok(())
}

async fn read_last(queue: &Target) -> Result<Record> {
    let (channel, mut last) = (queue.server.consuming.new_channel().await?, None);
    let get = || channel.basic_get(queue.name.as_str().into(), BasicGetOptions::default());
    while let Some(got) = get().await.map_err(translate)? {
        last = Some(got.delivery.data);
    }
    // This puts them back.
    channel.close(REPLY_SUCCESS, "".into()).await.map_err(translate)?;
    last.map_or(Ok(Record::default()), |body| serde_json::from_slice(&body).map_err(malformed))
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = timeout(TIMEOUT, Box::pin(call)).await;
    answer.unwrap_or_else(|_| Err(unavailable("RabbitMQ does not answer")))
}

fn malformed(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidData, "the record of attempts is malformed").with_source(error)
}
