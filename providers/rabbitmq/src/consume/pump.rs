//! The task that starts and stops the server's consumers, and buffers what they push.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::{CancellationToken, Error, Result};
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::{Channel, Connection, Event};
use tokio::time::{Instant, sleep, timeout};

use super::channel::ConsumerChannel;
use super::watchdog::Watchdog;
use super::window::Advice;
use crate::ack::{NEVER_KEPT_BACK, flush_ordered};
use crate::error::{translate, unavailable};
use crate::message::Arrival;

/// How soon a renewal begins, or a channel is noticed that has ended without an error.
const TICK: Duration = Duration::from_millis(250);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a consumer must be silent before it is cancelled, and how long it can put that off.
const SILENCE: Duration = Duration::from_millis(30);
const MAX_IN_FLIGHT_WAIT: Duration = Duration::from_secs(1);
/// A message that was delivered before is copied with its count before it is handed out: a classic
/// queue does not count, and a quorum queue drops it at a limit that a policy can hide from us. Such
/// messages are at the head of the queue. The rest are left alone, because a server that has crashed
/// says this of its whole backlog.
const MAX_RECOUNTS: usize = 1000;
/// From this many messages a second, deliveries are left to gather for a moment. Waking the engine
/// for every few would cost more than handling them.
const FLOOD: usize = 10_000;
const GATHERING: Duration = Duration::from_millis(1);

pub(super) struct Pump {
    channel: Arc<ConsumerChannel>,
    consumer: Option<Consumer>,
    recounts_left: usize,
    /// Copies that are marked for a solo run, and not yet buffered.
    marked: Vec<Arc<Arrival>>,
    /// The tag of the last one that was.
    last_marked: Option<u64>,
    watchdog: Watchdog,
}

struct Consumer {
    deliveries: lapin::Consumer,
    window: u64,
    size: u16,
}

impl Pump {
    pub(super) fn new(channel: Arc<ConsumerChannel>) -> Self {
        Self {
            channel,
            consumer: None,
            recounts_left: MAX_RECOUNTS,
            marked: Vec::new(),
            last_marked: None,
            watchdog: Watchdog::new(),
        }
    }

    pub(super) async fn run(mut self, connection: Arc<Connection>, closing: CancellationToken) {
        let amqp = self.channel.amqp.clone();
        // The pump may be waiting for something else, and no handler should start meanwhile.
        let outcome = tokio::select! {
            biased;
            error = failure_of(&connection, &amqp) => Err(error),
            outcome = self.pump(&closing) => outcome,
        };
        let (channel, queue) = (&self.channel, &self.channel.target.name);
        if let Err(error) = outcome {
            if channel.state().demand == 0 && !closing.is_cancelled() {
                tracing::warn!(queue, "a consumer ended, and its messages go back: {error:#}");
            }
            channel.end(error);
        }
        // This comes before the consumer is dropped, which cancels it. An ordered queue would then
        // pass to the next consumer while we still have the older messages.
        if channel.amqp.status().connected() {
            let closed = timeout(CLOSE_TIMEOUT, channel.amqp.close(REPLY_SUCCESS, "".into())).await;
            if !matches!(closed, Ok(Ok(()))) {
                tracing::warn!(queue, "RabbitMQ may have missed the last acknowledgements");
            }
        }
    }

    async fn pump(&mut self, closing: &CancellationToken) -> Result<()> {
        let channel = self.channel.clone();
        if channel.is_ordered() {
            self.consume(channel.info.prefetch).await?;
        }
        while !(closing.is_cancelled() || channel.is_ordered() && self.is_ready_to_renew()) {
            if self.watchdog.check(&channel).await? {
                self.restart().await?;
            }
            let wait = if channel.is_ordered() { TICK } else { self.regulate().await? };
            tokio::select! {
                biased;
                (delivery, window) = next(&mut self.consumer) => {
                    let Some(delivery) = delivery else {
                        // The next poll finds out whether the queue is gone.
                        return Err(unavailable("RabbitMQ cancelled the consumer"));
                    };
                    let mut deliveries = vec![delivery];
                    while let Some((Some(more), _)) = next(&mut self.consumer).now_or_never() {
                        deliveries.push(more);
                    }
                    self.admit(deliveries, window).await?;
                    if !channel.is_ordered() && channel.state().window.expected_demand >= FLOOD {
                        sleep(GATHERING).await;
                    }
                }
                () = channel.wanted.notified() => {}
                () = closing.cancelled() => {}
                () = sleep(wait) => {
                    if !channel.amqp.status().connected() {
                        return Err(unavailable("the channel to RabbitMQ was closed"));
                    }
                }
            }
        }
        self.wind_down().await
    }

    /// Makes sure that closing the channel neither repeats a message nor drops one.
    async fn wind_down(&mut self) -> Result<()> {
        let channel = self.channel.clone();
        // The queue's owner may be deleting it by now. Starting or cancelling a consumer at that
        // moment can make the server close the connection, which other queues share.
        let is_abandoned = channel.state().is_abandoned;
        if is_abandoned && !channel.is_ordered() && self.holds_nothing() {
            return Ok(());
        }
        let may_keep_back = !(channel.info.is_classic || is_abandoned);
        let needs_flush = || may_keep_back && channel.state().acknowledged > NEVER_KEPT_BACK;
        if channel.is_ordered() {
            if needs_flush() {
                flush_ordered(&channel.amqp, &channel.target.name).await?;
            }
            return self.rescue().await;
        }
        self.give_back_beyond(0).await?;
        if needs_flush() {
            // Like any consumer's, this one's start and end are written after the acknowledgements.
            self.consume(1).await?;
            self.give_back_beyond(0).await?;
        }
        Ok(())
    }

    /// For a consumer that the server seems to have dropped.
    async fn restart(&mut self) -> Result<()> {
        if self.channel.is_ordered() {
            self.channel.state().is_renewing = true;
        } else if self.consumer.is_some() {
            // The polls that wait will have the window grow again.
            self.consume(1).await?;
        }
        Ok(())
    }

    /// Closing the channel would have an ordered queue drop the messages that are at its delivery
    /// limit. They are copied to its end instead, with the rest that we have of their groups.
    async fn rescue(&mut self) -> Result<()> {
        let channel = self.channel.clone();
        let Some(limit) = channel.info.limit.known() else { return Ok(()) };
        let group = |arrival: &Arc<Arrival>| channel.target.group_of(arrival);
        let groups_at_limit = || -> HashSet<_> {
            channel.state().unacked.arrivals().filter(|it| it.returns >= limit).map(group).collect()
        };
        if groups_at_limit().is_empty() {
            return Ok(());
        }
        // Otherwise each acknowledgement would bring another message.
        let consumer = self.consumer.take();
        self.cancel(consumer).await?;
        let groups = groups_at_limit();
        let rescued: Vec<_> = {
            let unacked = &mut channel.state().unacked;
            let rescued = unacked.arrivals().filter(|it| groups.contains(&group(it)));
            let rescued: Vec<_> = rescued.cloned().collect();
            rescued.iter().for_each(|arrival| unacked.end_lease(arrival.tag));
            rescued
        };
        tracing::error!(
            queue = channel.target.name,
            "{} messages of the groups {groups:?} go to the end of the queue, because RabbitMQ would \
             drop them at its delivery limit of {limit}; later messages may overtake them, and \
             those of other groups that this listener gives back; remove that limit",
            rescued.len()
        );
        channel.give_back_now(rescued).await;
        Ok(())
    }

    /// Fits the prefetch to the polls, and returns when to do so again.
    async fn regulate(&mut self) -> Result<Duration> {
        if !self.marked.is_empty() {
            self.admit_one_marked().await?;
        }
        let (keep, advice) = {
            let mut state = self.channel.state();
            let demand = if state.buffer.is_empty() { state.demand } else { 0 };
            (state.most_to_keep(), state.window.advise(demand, Instant::now()))
        };
        if let Some(keep) = keep
            && self.can_stop().await
        {
            self.give_back_beyond(keep).await?;
            return Ok(Duration::ZERO);
        }
        match advice {
            Advice::Open(size) => self.consume(size).await?,
            Advice::AskAgainIn(wait) => return Ok(wait),
            Advice::Keep => return Ok(TICK),
        }
        Ok(Duration::ZERO)
    }

    /// A marked copy that is here when the process dies is taken for the cause. So that only the one
    /// that ran can be, the flow stops before a poll gets it, and any others go back.
    async fn admit_one_marked(&mut self) -> Result<()> {
        if self.can_stop().await {
            self.stop_consumer().await?;
            let is_held = |tag| self.channel.state().unacked.contains(tag);
            let kept = usize::from(!self.last_marked.is_some_and(is_held));
            self.channel.give_back_now(self.marked.drain(kept..).collect()).await;
        }
        for arrival in self.marked.drain(..) {
            self.last_marked = Some(arrival.tag);
            self.channel.state().buffer.insert(arrival);
        }
        self.channel.arrived.notify_waiters();
        Ok(())
    }

    /// Apart from what polls have taken.
    fn holds_nothing(&self) -> bool {
        self.marked.is_empty() && self.channel.state().buffer.is_empty()
    }

    /// An auto-delete queue ends with its last consumer. And what cannot be copied stays here, since
    /// requeuing it again and again would bring it to a quorum queue's delivery limit.
    async fn can_stop(&self) -> bool {
        !self.channel.info.is_auto_delete && (self.holds_nothing() || self.can_copy().await)
    }

    async fn can_copy(&self) -> bool {
        let checked = timeout(CLOSE_TIMEOUT, self.channel.target.server.check_publishing()).await;
        matches!(checked, Ok(Ok(_)))
    }

    /// The new consumer starts first, since an auto-delete queue ends with its last.
    async fn consume(&mut self, size: u16) -> Result<()> {
        let (amqp, queue) = (&self.channel.amqp, self.channel.target.name.as_str());
        amqp.basic_qos(size, Default::default()).await.map_err(translate)?;
        let started =
            amqp.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
        let deliveries = started.await.map_err(translate)?;
        let window = self.open_window(size);
        let old = self.consumer.replace(Consumer { deliveries, window, size });
        self.cancel(old).await
    }

    /// Stops the flow, and gives back what is buffered beyond `keep` messages.
    async fn give_back_beyond(&mut self, keep: usize) -> Result<()> {
        self.stop_consumer().await?;
        let mut surplus = self.channel.state().buffer.take_beyond(keep);
        surplus.append(&mut self.marked);
        self.channel.give_back_now(surplus).await;
        Ok(())
    }

    async fn stop_consumer(&mut self) -> Result<()> {
        self.open_window(0);
        let old = self.consumer.take();
        self.cancel(old).await
    }

    fn open_window(&self, size: u16) -> u64 {
        let window = &mut self.channel.state().window;
        window.open(size, Instant::now());
        window.number
    }

    async fn cancel(&mut self, old: Option<Consumer>) -> Result<()> {
        let Some(mut consumer) = old else { return Ok(()) };
        let (channel, mut last) = (self.channel.clone(), Vec::new());
        // A quorum queue takes back what is on its way at a cancel, and counts it as delivered.
        let credit =
            if channel.info.is_classic { None } else { Some(channel.credit.write().await) };
        if credit.is_some() {
            timeout(MAX_IN_FLIGHT_WAIT, self.await_in_flight(&mut consumer, &mut last))
                .await
                .unwrap_or(Ok(()))?;
        }
        let cancelled = channel.amqp.basic_cancel(consumer.deliveries.tag(), Default::default());
        cancelled.await.map_err(translate)?;
        drop(credit);
        last.extend(consumer.deliveries.collect::<Vec<_>>().await);
        self.admit(last, consumer.window).await
    }

    /// Receives until the consumer's window is full, or the queue has nothing more for it.
    async fn await_in_flight(
        &self,
        consumer: &mut Consumer,
        last: &mut Vec<lapin::Result<Delivery>>,
    ) -> Result<()> {
        let (target, used) =
            (&self.channel.target, self.channel.state().unacked.count_of(consumer.window));
        while used + last.len() < consumer.size.into() {
            match timeout(SILENCE, consumer.deliveries.next()).await {
                Ok(Some(delivery)) => last.push(delivery),
                Ok(None) => return Err(unavailable("RabbitMQ cancelled the consumer")),
                Err(_) if target.counts().await?.is_some_and(|counts| counts.ready > 0) => {}
                Err(_) => break,
            }
        }
        Ok(())
    }

    async fn admit(&mut self, deliveries: Vec<lapin::Result<Delivery>>, window: u64) -> Result<()> {
        let arrival = |delivery: lapin::Result<_>| delivery.map(|it| Arc::new(Arrival::new(it)));
        let arrivals: lapin::Result<Vec<_>> = deliveries.into_iter().map(arrival).collect();
        let (channel, arrivals) = (&self.channel, arrivals.map_err(translate)?);
        self.watchdog.arrivals += arrivals.len();
        if let Some(record) = &channel.record {
            record.inherit(&arrivals).await;
        }
        let was_returned =
            |arrival: &Arc<Arrival>| arrival.has_unknown_returns || arrival.returns > 0;
        let recounts = self.recounts_left > 0
            && !channel.is_ordered()
            && arrivals.iter().any(was_returned)
            && self.can_copy().await;
        let mut returned = Vec::new();
        {
            let mut state = channel.state();
            for arrival in arrivals {
                state.unacked.insert(arrival.clone(), window);
                state.window.delivered(window, arrival.size());
                channel.info.order.admit(&arrival)?;
                if recounts && self.recounts_left > 0 && was_returned(&arrival) {
                    self.recounts_left -= 1;
                    returned.push(arrival);
                } else if !channel.is_ordered() && arrival.has_unused_mark() {
                    self.marked.push(arrival);
                } else {
                    state.buffer.insert(arrival);
                }
            }
        }
        channel.arrived.notify_waiters();
        if !channel.give_back_now(returned).await {
            self.recounts_left = 0;
        }
        Ok(())
    }

    /// The server's `consumer_timeout` runs from the prefetch, and would cut running handlers off.
    /// Before it does, the channel is closed with nothing leased, and the next poll opens another.
    fn is_ready_to_renew(&self) -> bool {
        let mut state = self.channel.state();
        let is_due = state.buffer.oldest().is_some_and(|it| self.channel.is_near_deadline(it));
        // The engine gives up on a lease that has run out, and settles nothing for it.
        let deadline = state.unacked.arrivals().next().and_then(|it| self.channel.deadline_of(it));
        let is_over = deadline.is_some_and(|deadline| deadline <= Instant::now());
        state.is_renewing |= is_over || is_due && state.unacked.len() == state.buffer.len();
        state.is_renewing
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.channel.end(unavailable("the consumer was closed"));
    }
}

/// Waits until the channel or its connection has failed.
async fn failure_of(connection: &Connection, channel: &Channel) -> Error {
    let mut events = pin!(connection.events_listener());
    while let Some(event) = events.next().await {
        // The errors of other channels come here too.
        if let Event::Error(error) = event
            && !(connection.status().connected() && channel.status().connected())
        {
            return translate(error);
        }
    }
    std::future::pending().await
}

async fn next(consumer: &mut Option<Consumer>) -> (Option<lapin::Result<Delivery>>, u64) {
    match consumer {
        Some(Consumer { deliveries, window, .. }) => (deliveries.next().await, *window),
        None => std::future::pending().await,
    }
}
