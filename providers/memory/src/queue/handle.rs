//! Open queues and their subscriptions. Both find their queue by name on every call.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::queue::{
    Action, Outgoing, Queue, QueueSpec, QueueStats, Receive, Received, Settlement, Stored,
    SubscribeOptions, Subscription,
};
use cloudbridge_core::store::{
    check_message, first_page, ids_of, no_such_queue, peek_position, queue_name,
};
use cloudbridge_core::{Capabilities, Cursor, Page, Result, async_trait, clock};
use tokio::time::{Instant, sleep_until};

use super::backlog::Backlog;
use super::{QueueState, Store};
use crate::enter;

#[derive(Clone)]
struct Address {
    store: Arc<Mutex<Store>>,
    name: String,
}

impl Address {
    /// Runs `call` on the queue and the store's last message id.
    async fn with<T>(&self, call: impl FnOnce(&mut QueueState, &mut u64) -> T) -> Result<T> {
        let Store { queues, last_id } = &mut *enter(&self.store).await;
        let queue = queues.get_mut(&self.name).ok_or_else(no_such_queue)?;
        Ok(queue.change(|queue| call(queue, last_id)))
    }
}

impl QueueState {
    /// Runs `call`, and wakes the waiting receives if it brings the next offer forward.
    fn change<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        let now = Instant::now();
        self.recent_ids.forget_expired(now);
        self.backlog.catch_up(now);
        let before = self.backlog.next_offer();
        let outcome = call(self);
        if self.backlog.next_offer().is_some_and(|at| before.is_none_or(|before| at < before)) {
            self.changed.notify_waiters();
        }
        outcome
    }
}

pub(super) struct MemoryQueue {
    address: Address,
    capabilities: Capabilities,
}

impl MemoryQueue {
    pub(super) fn new(store: Arc<Mutex<Store>>, name: &str, capabilities: Capabilities) -> Self {
        Self { address: Address { store, name: name.to_owned() }, capabilities }
    }
}

#[async_trait]
impl Queue for MemoryQueue {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
        let store_all = |queue: &mut QueueState, last_id: &mut u64| {
            let (now, sent_at) = (Instant::now(), clock::now());
            let store = |outgoing: Outgoing| {
                check_message(&outgoing.message, queue.ordered)?;
                let id = *last_id + 1;
                let claim = |key| queue.recent_ids.claim(key, id, now);
                if let Some(first) = outgoing.deduplication_id.and_then(claim) {
                    return Ok(first.to_string());
                }
                *last_id = id;
                queue.backlog.push(id, outgoing.message, sent_at, outgoing.delay, now);
                Ok(id.to_string())
            };
            batch.into_iter().map(store).collect()
        };
        self.address.with(store_all).await
    }

    async fn subscribe(&self, options: &SubscribeOptions) -> Result<Arc<dyn Subscription>> {
        self.address.with(|_, _| ()).await?;
        let lease = options.lease.unwrap_or(self.capabilities.limits.default_lease);
        Ok(Arc::new(MemorySubscription { address: self.address.clone(), lease }))
    }

    async fn stats(&self) -> Result<QueueStats> {
        self.address.with(|queue, _| queue.backlog.stats()).await
    }

    async fn peek(&self, from: Option<Cursor>) -> Result<Page<Stored>> {
        let after = peek_position(from)?.unsigned_abs();
        let page = |queue: &mut QueueState, _: &mut u64| {
            first_page(queue.backlog.after(after), |item| item.message.size(), |item| &item.id)
        };
        self.address.with(page).await
    }

    fn can_move_to(&self, other: &QueueSpec) -> bool {
        queue_name("memory", other).is_ok()
    }

    async fn purge(&self) -> Result<()> {
        self.address.with(|queue, _| queue.backlog = Backlog::default()).await
    }

    async fn delete(&self) -> Result<()> {
        let queue = enter(&self.address.store).await.queues.remove(&self.address.name);
        queue.ok_or_else(no_such_queue)?.changed.notify_waiters();
        Ok(())
    }
}

struct MemorySubscription {
    address: Address,
    lease: Duration,
}

#[async_trait]
impl Subscription for MemorySubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        let deadline = clock::after(request.wait);
        while !request.stop.is_cancelled() {
            // Listening starts under the lock, so no change can slip in unnoticed.
            let look = |queue: &mut QueueState, _: &mut u64| {
                let received = queue.backlog.receive(&request, self.lease);
                (received, queue.backlog.next_offer(), queue.changed.clone().notified_owned())
            };
            let (received, next_offer, changed) = self.address.with(look).await?;
            if !received.is_empty() || Instant::now() >= deadline {
                return Ok(received);
            }
            tokio::select! {
                biased;
                () = request.stop.cancelled() => {}
                () = changed => {}
                () = sleep_until(next_offer.map_or(deadline, |at| at.min(deadline))) => {}
            }
        }
        Ok(Vec::new())
    }

    async fn pick(&self, wanted: &[Stored]) -> Result<Vec<Received>> {
        self.address.with(|queue, _| queue.backlog.pick(&ids_of(wanted), self.lease)).await
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        let Store { queues, last_id } = &mut *enter(&self.address.store).await;
        let (name, now) = (&self.address.name, Instant::now());
        let check = |entry: &Settlement| match &entry.action {
            Action::Move { to, message } => {
                let to = queues.get(queue_name("memory", to)?).ok_or_else(no_such_queue)?;
                check_message(message, to.ordered)
            }
            _ => Ok(()),
        };
        let (checks, mut moved) = (Vec::from_iter(batch.iter().map(check)), Vec::new());
        let results = queues.get_mut(name).ok_or_else(no_such_queue)?.change(|queue| {
            let settle = |(mut entry, check): (Settlement, Result<()>)| {
                check?;
                if !matches!(entry.action, Action::Move { .. }) {
                    return queue.backlog.settle(entry, now);
                }
                let action = std::mem::replace(&mut entry.action, Action::Ack);
                queue.backlog.settle(entry, now).inspect(|_| moved.push(action))
            };
            batch.into_iter().zip(checks).map(settle).collect()
        });
        for action in moved {
            if let Action::Move { to, message } = action
                && let Some(to) = queues.get_mut(&to.destination)
            {
                *last_id += 1;
                to.change(|to| {
                    to.backlog.push(*last_id, *message, clock::now(), Duration::ZERO, now)
                });
            }
        }
        Ok(results)
    }
}
