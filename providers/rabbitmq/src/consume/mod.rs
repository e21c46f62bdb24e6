//! Turns the server's pushes into the engine's polls.
//!
//! A [`PushSubscription`] has one [`ConsumerChannel`] at a time. A pump task fills that channel's
//! buffer, polls take from it, and its deliveries end with it.

mod buffer;
mod channel;
mod pump;
mod record;
mod settle;
mod unacked;
mod watchdog;
mod window;

use std::sync::{Arc, OnceLock, Weak};

use cloudbridge_core::queue::{Receive, Received, Settlement, Subscription};
use cloudbridge_core::{CancellationToken, ErrorKind, Result, async_trait, clock};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use self::channel::{ConsumerChannel, QueueInfo};
use self::pump::Pump;
pub(crate) use self::record::{RECORD_SUFFIX, record_queue};
pub(crate) use self::window::MAX_WINDOW;
use crate::config::QueueType;
use crate::declaration::{Declared, Order};
use crate::error::translate;
use crate::limit::DeliveryLimit;
use crate::link::Link;
use crate::lock;
use crate::target::Target;

pub(crate) struct PushSubscription {
    target: Arc<Target>,
    declared: Declared,
    channel: Mutex<Option<Arc<ConsumerChannel>>>,
    /// The same, for a caller that cannot wait while the next is opened.
    latest: std::sync::Mutex<Weak<ConsumerChannel>>,
    /// On a connection that the application has made, a message that lapin cannot parse ends it for
    /// all queues. Each then takes one of its own, and only the queue with the message fails again.
    own_link: OnceLock<Link>,
    closing: CancellationToken,
}

impl PushSubscription {
    pub(crate) fn new(target: Arc<Target>, declared: Declared) -> Self {
        let (channel, latest, own_link, closing) = Default::default();
        Self { target, declared, channel, latest, own_link, closing }
    }

    async fn queue_info(&self, is_first: bool) -> Result<QueueInfo> {
        let (target, mut declared) = (&self.target, self.declared.clone());
        let (order, mut limit) = (declared.order, DeliveryLimit::Unknown);
        if order == Order::Kept {
            // The queue may have been made anew, as another type.
            if !is_first {
                declared = target.declared(true).await?;
            }
            limit = DeliveryLimit::find(target, &declared).await?;
        }
        let is_classic = declared.kind == Some(QueueType::Classic);
        let prefetch = limit.ordered_prefetch(&target.server.config);
        Ok(QueueInfo {
            order,
            is_auto_delete: declared.is_auto_delete,
            is_classic,
            limit,
            prefetch,
        })
    }

    async fn channel(&self) -> Result<Arc<ConsumerChannel>> {
        let (mut current, shared) = (self.channel.lock().await, &self.target.server.consuming);
        match current.as_ref().map(|channel| (channel, channel.end_cause())) {
            Some((channel, None)) => return Ok(channel.clone()),
            // Another try would only count against what is prefetched, until the server drops it.
            Some((_, Some(cause))) if cause.kind() == ErrorKind::Config => return Err(cause),
            Some((_, Some(cause))) if cause.kind() == ErrorKind::InvalidData => {
                if self.own_link.set(shared.twin(None)).is_err() {
                    let advice = "it is read no further; remove the message with another client, and restart";
                    return Err(cause.context(advice));
                }
                *current = None;
            }
            _ => {}
        }
        let info = self.queue_info(current.is_none()).await?;
        let connection = self.own_link.get().unwrap_or(shared).connection().await?;
        let amqp = connection.create_channel().await.map_err(translate)?;
        let channel = Arc::new(ConsumerChannel::new(self.target.clone(), amqp, info));
        *lock(&self.latest) = Arc::downgrade(&channel);
        tokio::spawn(Pump::new(channel.clone()).run(connection, self.closing.clone()));
        Ok(current.insert(channel).clone())
    }
}

#[async_trait]
impl Subscription for PushSubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        let deadline = clock::after(request.wait);
        let Some(channel) = request.stop.run_until_cancelled(self.channel()).await else {
            return Ok(Vec::new());
        };
        let channel = channel?;
        let mut demand = None;
        loop {
            let arrived = channel.arrived.notified();
            let received = channel.take(&request)?;
            if !received.is_empty() || channel.ended.is_cancelled() && channel.state().is_renewing {
                return Ok(received);
            }
            demand.get_or_insert_with(|| channel.demand(&request));
            if Instant::now() >= deadline {
                return Ok(received);
            }
            tokio::select! {
                biased;
                () = request.stop.cancelled() => return Ok(received),
                () = arrived => {}
                () = sleep_until(deadline) => {}
            }
        }
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        Ok(settle::settle(batch).await)
    }

    fn expect_demand(&self, messages: usize) {
        if let Some(channel) = lock(&self.latest).upgrade() {
            channel.expect_demand(messages);
        }
    }

    fn problems(&self) -> Vec<String> {
        let channel = lock(&self.latest).upgrade();
        channel.map(|channel| channel.state().problems.clone()).unwrap_or_default()
    }

    async fn close(&self) -> Result<()> {
        self.closing.cancel();
        let Some(channel) = self.channel.lock().await.take() else { return Ok(()) };
        channel.ended.cancelled().await;
        Ok(())
    }
}

impl Drop for PushSubscription {
    fn drop(&mut self) {
        if let Some(channel) = self.channel.get_mut() {
            channel.state().is_abandoned = true;
        }
        self.closing.cancel();
    }
}
