//! The engine's promises, through the public API. A case's name starts with its promise's number.

mod attempts;
mod failures;
mod flow;
mod looking;
mod order;
mod sending;
mod streams;

use std::time::Duration;

use anyhow::{Context, Result};
use cloudbridge::listener::{Handler, ListenerHandle, ListenerOptions};
use cloudbridge::{Message, QueueClient};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::time::timeout;

pub(crate) use self::sending::awkward_messages;
use crate::Case;
use crate::contract::Raw;
use crate::rig::{Rig, Setting, same};

pub(crate) fn cases(setting: &Setting) -> impl Iterator<Item = &'static Case> {
    let always = [
        attempts::CASES,
        failures::CASES,
        flow::CASES,
        looking::CASES,
        order::CASES,
        sending::CASES,
    ];
    always.into_iter().chain(setting.has_streams.then_some(streams::CASES)).flatten()
}

/// What handlers have seen, in the order in which they saw it.
#[derive(Clone)]
struct Log<T>(watch::Sender<Vec<T>>);

impl<T: Clone + PartialEq> Log<T> {
    fn new() -> Self {
        Self(watch::Sender::new(Vec::new()))
    }

    /// Returns how often this entry has been seen, this time included.
    fn push(&self, entry: T) -> usize {
        let mut times = 1;
        self.0.send_modify(|entries| {
            times += entries.iter().filter(|seen| **seen == entry).count();
            entries.push(entry);
        });
        times
    }

    fn entries(&self) -> Vec<T> {
        self.0.borrow().clone()
    }

    /// Waits for this many entries, and returns all.
    async fn reaches(&self, rig: &Rig, count: usize) -> Result<Vec<T>> {
        let mut changes = self.0.subscribe();
        let reached = async { changes.wait_for(|entries| entries.len() >= count).await.map(drop) };
        timeout(rig.patience() + rig.lease() * 10, reached)
            .await
            .with_context(|| format!("only {} of {count} were handled", self.0.borrow().len()))??;
        Ok(self.entries())
    }
}

/// Retries come soon, and polls are short enough for a quick shutdown on any broker.
fn quick() -> ListenerOptions {
    let options = ListenerOptions::new().max_attempts(3).backoff(Duration::from_millis(100));
    options.poll_timeout(Duration::from_secs(1))
}

async fn listen<Args>(
    rig: &Rig,
    queue: &QueueClient,
    options: ListenerOptions,
    handler: impl Handler<Args>,
) -> Result<ListenerHandle> {
    rig.start(rig.cloud.listeners().listen(queue.name(), options, handler)).await
}

/// Listens, and records each message.
async fn collect(rig: &Rig, queue: &QueueClient) -> Result<Log<Message>> {
    let log = Log::new();
    let seen = log.clone();
    // In this mode it needs no dead-letter queue, so it can listen to one.
    let options = quick().acknowledgement_mode(cloudbridge::listener::AckMode::Always);
    listen(rig, queue, options, move |message: Message| {
        seen.push(message);
        async {}
    })
    .await?;
    Ok(log)
}

async fn send_all<M: Into<Message>>(queue: &QueueClient, messages: Vec<M>) -> Result<()> {
    Ok(queue.send_batch(messages).await.into_iter().try_for_each(|sent| sent.map(drop))?)
}

/// Shuts the listeners down, and checks that they have left nothing in the queue.
async fn finish(rig: &Rig, queue: &QueueClient, listeners: &[ListenerHandle]) -> Result<()> {
    let is_counted = queue.stats().await?.known_total().is_some();
    if is_counted {
        rig.eventually(|| async { same("messages left", queue.stats().await?.total(), 0) }).await?;
    } else {
        let drained = try_join_all(listeners.iter().map(ListenerHandle::drained));
        timeout(rig.patience(), drained).await.context("the queue never fell quiet")??;
    }
    for running in listeners {
        running.shutdown().await?;
    }
    if !is_counted {
        let reader = Raw::of(rig, queue, rig.lease()).await?;
        reader.stays_quiet(rig.lease()).await?;
        reader.subscription.close().await?;
    }
    Ok(())
}

/// By the broker's count, or else by looking, which shows at least the head of each group.
async fn has_dead_letters(rig: &Rig, queue: &QueueClient, expected: u64) -> Result<()> {
    rig.eventually(|| async {
        let count = match queue.stats().await?.dead {
            Some(count) => count,
            None => {
                let letters = queue.dead_letters().await?;
                letters.peek(usize::MAX).try_collect::<Vec<_>>().await?.len() as u64
            }
        };
        same("dead letters", count, expected)
    })
    .await
}

fn text(message: &Message) -> String {
    String::from_utf8_lossy(message.body()).into_owned()
}
