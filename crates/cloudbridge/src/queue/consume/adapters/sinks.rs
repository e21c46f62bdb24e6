//! The trait for a dispatch stage of the application's own, and parts to build one from.

use std::collections::HashMap;

use super::Work;
use crate::async_trait;

/// Starts what the source has received.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// Takes the messages of one poll, in the broker's order. The queue's next poll is dispatched
    /// once this returns, so start work here, and wait for its end in a task.
    async fn dispatch(&self, poll: Vec<Work>);
}

/// Starts each message by itself, as a listener with no sink does on a queue that is not ordered.
#[derive(Clone, Copy, Debug, Default)]
pub struct FanOutSink;

#[async_trait]
impl Sink for FanOutSink {
    async fn dispatch(&self, poll: Vec<Work>) {
        Work::start_each(poll.into_iter().map(|work| vec![work])).await;
    }
}

/// Starts all messages in one call, as a listener with no sink does for a batch handler.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchSink;

#[async_trait]
impl Sink for BatchSink {
    async fn dispatch(&self, poll: Vec<Work>) {
        Work::start_batch(poll).await;
    }
}

/// Runs the messages one after another. When one is given back, so are the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct OrderedSink;

#[async_trait]
impl Sink for OrderedSink {
    async fn dispatch(&self, poll: Vec<Work>) {
        let mut rest = poll.into_iter();
        let Some(first) = rest.next() else { return };
        let mut running = first.start().await;
        if rest.len() > 0 {
            tokio::spawn(async move {
                while running.finished().await
                    && let Some(next) = rest.next()
                {
                    running = next.start().await;
                }
            });
        }
    }
}

/// Splits a poll by group, and gives each part to another sink. Around [`OrderedSink`] or
/// [`BatchSink`], it does what a listener with no sink does on an ordered queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupingSink<S>(pub S);

#[async_trait]
impl<S: Sink> Sink for GroupingSink<S> {
    async fn dispatch(&self, poll: Vec<Work>) {
        for group in split(poll, |work| work.message().group().map(str::to_owned)) {
            self.0.dispatch(group).await;
        }
    }
}

/// The items by key, in order of first appearance. One that has no key is by itself.
pub(super) fn split<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Option<K>,
) -> Vec<Vec<T>> {
    let (mut parts, mut places) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let place = key(&item).map_or(parts.len(), |key| *places.entry(key).or_insert(parts.len()));
        match parts.get_mut(place) {
            Some(part) => part.push(item),
            None => parts.push(vec![item]),
        }
    }
    parts
}
