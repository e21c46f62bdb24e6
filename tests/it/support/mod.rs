pub(crate) mod attempts;
mod brokers;
mod log;
mod spy;
pub(crate) mod stores;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use cloudbridge::listener::{Handler, ListenerHandle, ListenerOptions};
use cloudbridge::memory::MemoryProvider;
use cloudbridge::testing::{Faults, Faulty};
use cloudbridge::{Cloud, CloudBuilder, Error, ErrorKind, Message};
use futures_util::TryStreamExt;

pub(crate) use self::brokers::Broker;
pub(crate) use self::log::Log;
pub(crate) use self::spy::{Gauge, Spy, Tagged};
pub(crate) use self::warnings::{Warnings, log_to};

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub(crate) fn options() -> ListenerOptions {
    ListenerOptions::new()
}

pub(crate) fn builder() -> CloudBuilder {
    Cloud::builder().set("cloud.provider", "memory")
}

pub(crate) async fn memory() -> Cloud {
    Cloud::in_memory().await.unwrap()
}

pub(crate) fn faulty_builder(faults: Arc<dyn Faults>) -> CloudBuilder {
    builder().provider(Faulty::shared(MemoryProvider::new(), faults))
}

pub(crate) async fn faulty(faults: impl Faults) -> Cloud {
    faulty_builder(Arc::new(faults)).build().await.unwrap()
}

/// A cloud that behaves as `broker`, and the record of its calls.
pub(crate) async fn spied(broker: Broker) -> (Cloud, Arc<Spy>) {
    let spy = Arc::new(Spy::new());
    let provider = Faulty::shared(Faulty::new(MemoryProvider::new(), broker), spy.clone());
    (builder().provider(provider).build().await.unwrap(), spy)
}

pub(crate) fn unavailable() -> Error {
    Error::new(ErrorKind::Unavailable, "the broker is down")
}

pub(crate) async fn send<M: Into<Message>>(
    cloud: &Cloud,
    queue: &str,
    messages: impl IntoIterator<Item = M>,
) {
    all_ok(cloud.queue(queue).send_batch(messages).await);
}

pub(crate) fn all_ok<T>(results: Vec<cloudbridge::Result<T>>) {
    results.into_iter().for_each(|result| drop(result.unwrap()));
}

pub(crate) fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Each in the group of its first letter: `A1 A2 B1`.
pub(crate) fn grouped(bodies: &str) -> Vec<Message> {
    bodies.split(' ').map(|body| Message::from(body).with_group(&body[..1])).collect()
}

pub(crate) async fn listen<Args>(
    cloud: &Cloud,
    queue: &str,
    options: ListenerOptions,
    handler: impl Handler<Args>,
) -> ListenerHandle {
    cloud.listeners().listen(queue, options, handler).start().await.unwrap()
}

/// Listens until the queue is empty, and shuts down.
pub(crate) async fn drain<Args>(
    cloud: &Cloud,
    queue: &str,
    options: ListenerOptions,
    handler: impl Handler<Args>,
) -> ListenerHandle {
    let running = listen(cloud, queue, options, handler).await;
    finish(&running).await;
    running
}

pub(crate) async fn finish(running: &ListenerHandle) {
    let drained = tokio::time::timeout(secs(7200), running.drained()).await;
    drained.unwrap_or_else(|_| panic!("never drained: {running:#?}")).unwrap();
    running.shutdown().await.unwrap();
}

pub(crate) async fn peek(cloud: &Cloud, queue: &str) -> Vec<Message> {
    cloud.queue(queue).peek(usize::MAX).map_ok(|stored| stored.message).try_collect().await.unwrap()
}

/// Ready, in flight, delayed and dead.
pub(crate) async fn counts(cloud: &Cloud, queue: &str) -> [u64; 4] {
    let stats = cloud.queue(queue).stats().await.unwrap();
    [stats.ready, stats.in_flight, stats.delayed, stats.dead].map(Option::unwrap)
}

#[track_caller]
pub(crate) fn assert_says(text: impl std::fmt::Display, parts: &[&str]) {
    let text = format!("{text:#}");
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}
