//! What a look or a transfer has taken from a queue, and giving it back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cloudbridge_core::queue::{Action, Purpose, Receipt, Receive, Received, Settlement};
use cloudbridge_core::{Error, ErrorKind, Result, clock, store};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::pull::PullChannel;
use super::return_method::{LIMIT_UNKNOWN, ReturnMethod, Situation};
use crate::declaration::Order;
use crate::error::{channel_lost, only_ack_or_release};
use crate::limit::{DeliveryLimit, MANY_RETURNS};
use crate::message::Arrival;
use crate::target::Target;

/// Asked of the server at once, judged by the largest message of the batch before.
const BATCH_BYTES: usize = 8 << 20;
const MAX_BATCH: usize = 500;
/// The most that a killed process can leave twice: copied, and not yet acknowledged.
const COPIES_AT_ONCE: usize = 16;
/// How long a batch waits for its next message, and how long if that is known to be there.
const LINGER: Duration = Duration::from_millis(20);
const LONG_LINGER: Duration = Duration::from_millis(500);
/// Of our own copies that have come round, before we take the queue to have nothing else.
const MAX_OWN_COPIES: usize = 1000;
/// How many unordered dead letters are received only to restore their order, and for how long.
const SHORT_TURN: u64 = 2000;
const SHORT_TURN_TIME: Duration = Duration::from_secs(5);
/// How long the server may take, at the end, to deliver or to count.
const PATIENCE: Duration = Duration::from_secs(3);

/// What a receipt holds.
struct Tag(u64);

pub(crate) struct Browser {
    target: Arc<Target>,
    order: Order,
    limit: DeliveryLimit,
    method: ReturnMethod,
    has_dead_letters: bool,
    /// Marks our copies.
    id: i64,
    /// `None` once it is closed.
    channel: Option<PullChannel>,
    /// Not acknowledged, by delivery tag. One that waits to be requeued has no message.
    held: BTreeMap<u64, Option<Arrival>>,
    /// Our copies that have come round, as one with a priority does early. They are not shown.
    own_copies: Vec<Arrival>,
    /// How many of the messages that were there at the start are still to come.
    unseen: Option<u64>,
    /// How many others consumed from the queue at the start.
    other_consumers: u32,
    has_copied: bool,
    /// The size of the largest message since the last request. `None` before the first.
    largest: Option<usize>,
    last_asked: usize,
    /// The most often that any message has been back to the queue.
    most_returns: u32,
    /// The consumer's prefetch is less than is wanted, so it should not be used again.
    is_prefetch_small: bool,
}

impl Browser {
    pub(crate) async fn open(
        target: Arc<Target>,
        situation: &Situation<'_>,
        method: ReturnMethod,
    ) -> Result<Self> {
        if method == ReturnMethod::Copy
            && situation.purpose == Purpose::Look
            && situation.ready != Some(0)
        {
            let context = "a look at a quorum queue gives each message back by publishing a copy";
            target.server.check_publishing().await.map_err(|error| error.context(context))?;
        }
        let mut channel = PullChannel::open(&target.server.consuming, &target.name).await?;
        // Another command could be turning the queue, or begin to.
        let may_be_turned = situation.has_dead_letters && situation.declared.order == Order::Kept;
        if may_be_turned && method != ReturnMethod::Requeue {
            channel.lock().await?;
        }
        let counts = target.counts().await?;
        Ok(Self {
            target,
            order: situation.declared.order,
            limit: situation.limit,
            method,
            has_dead_letters: situation.has_dead_letters,
            id: Uuid::new_v4().as_u64_pair().1.cast_signed(),
            channel: Some(channel),
            held: BTreeMap::new(),
            own_copies: Vec::new(),
            unseen: counts.map(|counts| counts.ready),
            other_consumers: counts.map_or(0, |counts| counts.consumers),
            has_copied: false,
            largest: None,
            last_asked: 0,
            most_returns: 0,
            is_prefetch_small: false,
        })
    }

    fn channel(&mut self) -> Result<&mut PullChannel> {
        self.channel.as_mut().ok_or_else(channel_lost)
    }

    fn is_ordered(&self) -> bool {
        self.order == Order::Kept
    }

    pub(super) async fn receive(&mut self, request: &Receive) -> Result<Vec<Received>> {
        let tags = self.take(request, true).await?;
        let hand_out = |tag| {
            let arrival = self.held.get(&tag)?.as_ref()?;
            let group = self.is_ordered().then(|| self.target.group_of(arrival));
            Some(Received::new(arrival.decode(group), Receipt::new(Tag(tag)), None))
        };
        Ok(tags.into_iter().filter_map(hand_out).collect())
    }

    /// Unless it `may_ask` the server for more, it takes only what is on its way.
    async fn take(&mut self, request: &Receive, may_ask: bool) -> Result<Vec<u64>> {
        let (mut until, mut tags, mut bytes) = (clock::after(request.wait), Vec::new(), 0);
        while tags.len() < request.max && (tags.is_empty() || bytes < request.max_bytes) {
            if self.channel()?.is_dry()
                && !(tags.is_empty() && may_ask && self.ask(request).await?)
            {
                break;
            }
            let next = tokio::select! {
                biased;
                () = request.stop.cancelled() => break,
                next = self.channel()?.next() => next?,
                () = sleep_until(until) => break,
            };
            let Some(arrival) = next else { continue };
            self.largest = self.largest.max(Some(arrival.size()));
            self.most_returns = self.most_returns.max(arrival.returns);
            if arrival.is_copy_for(self.id) {
                self.own_copies.push(arrival);
                continue;
            }
            if let Err(error) = self.order.admit(&arrival) {
                // Closing then leaves it in its place.
                self.method = ReturnMethod::Window(1);
                self.hold(arrival);
                return Err(error);
            }
            self.unseen = self.unseen.map(|unseen| unseen.saturating_sub(1));
            // Stopping a consumer early would send what is on its way back to the queue, counted.
            let is_more_due =
                self.method.sends_back() && self.unseen.is_some_and(|count| count > 0);
            until = Instant::now() + if is_more_due { LONG_LINGER } else { LINGER };
            bytes += arrival.size();
            tags.push(arrival.tag);
            self.hold(arrival);
        }
        Ok(tags)
    }

    /// False if there is nothing more to ask for.
    async fn ask(&mut self, request: &Receive) -> Result<bool> {
        let (has_consumer, is_ordered) = (self.channel()?.has_consumer(), self.is_ordered());
        let count = match self.method {
            ReturnMethod::Window(_) if has_consumer => return Ok(false),
            ReturnMethod::Window(prefetch) => prefetch,
            // A second consumer of an ordered queue would only stand by.
            _ if has_consumer && is_ordered => {
                self.channel()?.stop();
                return Ok(true);
            }
            ReturnMethod::Requeue | ReturnMethod::RequeueBehind | ReturnMethod::Copy => {
                let wanted = request.max.min(MAX_BATCH).min(self.left());
                if wanted == 0 {
                    return Ok(false);
                }
                // The first message comes alone, to show how large they are.
                let fitting = self.largest.map_or(1, |size| BATCH_BYTES / size.max(1));
                // Batches grow in steps, in case the later messages are larger.
                let fitting = fitting.min(self.last_asked * 4).max(1);
                (self.largest, self.is_prefetch_small) = (None, fitting < wanted);
                self.last_asked = wanted.min(fitting);
                self.last_asked as u16
            }
        };
        self.channel()?.ask(count).await.map(|()| true)
    }

    /// How many can be asked for before our own copies come.
    fn left(&self) -> usize {
        let most_copies = if self.is_ordered() { 1 } else { MAX_OWN_COPIES };
        let copied_bytes: usize = self.own_copies.iter().map(Arrival::size).sum();
        match self.unseen {
            _ if self.own_copies.len() >= most_copies || copied_bytes > BATCH_BYTES => 0,
            Some(unseen) if self.method.sends_back() && (unseen > 0 || self.has_copied) => {
                unseen.try_into().unwrap_or(usize::MAX)
            }
            _ => usize::MAX,
        }
    }

    fn hold(&mut self, arrival: Arrival) {
        self.target.held.fetch_add(1, Relaxed);
        self.held.insert(arrival.tag, Some(arrival));
    }

    fn arrival(&self, tag: u64) -> Option<&Arrival> {
        self.held.get(&tag)?.as_ref()
    }

    pub(super) async fn settle(&mut self, batch: Vec<Settlement>) -> Vec<Result<()>> {
        let is_connected = self.channel.as_ref().is_some_and(PullChannel::is_connected);
        let (mut acks, mut releases) = (Vec::new(), Vec::new());
        let mut sort = |Settlement { receipt, action, .. }: &Settlement| {
            let Tag(tag) = *store::lease_in(receipt)?;
            match action {
                _ if !is_connected => return Err(channel_lost()),
                Action::Ack if self.arrival(tag).is_none() => return Err(store::lease_lost()),
                Action::Ack => acks.push(tag),
                Action::Release { .. } => releases.push(tag),
                Action::Extend { .. } => {}
                _ => return Err(only_ack_or_release()),
            }
            Ok(())
        };
        let sorted: Vec<_> = batch.iter().map(&mut sort).collect();
        let (acked, released) = (self.acknowledge(acks).await, self.give_back(releases).await);
        let result = |(sorted, entry): (Result<()>, Settlement)| match entry.action {
            Action::Ack => sorted.and(acked.clone()),
            Action::Release { .. } => sorted.and(released.clone()),
            _ => sorted,
        };
        sorted.into_iter().zip(batch).map(result).collect()
    }

    pub(super) async fn pass_over(&mut self, receipts: &[Receipt]) -> Result<()> {
        let tags: Vec<_> = receipts.iter().filter_map(Receipt::get).map(|Tag(tag)| *tag).collect();
        let was_returned = |tag: &u64| self.arrival(*tag).is_some_and(|it| it.returns > 0);
        let may_reach_limit =
            self.method != ReturnMethod::Copy && self.limit != DeliveryLimit::None;
        if may_reach_limit && tags.iter().any(was_returned) {
            return Err(Error::new(ErrorKind::Unsupported, LIMIT_UNKNOWN));
        }
        self.give_back(tags).await
    }

    async fn acknowledge(&mut self, mut tags: Vec<u64>) -> Result<()> {
        // A second acknowledgement of one delivery would close the channel.
        tags.retain(|tag| self.held.remove(tag).is_some());
        if tags.is_empty() {
            return Ok(());
        }
        self.target.held.fetch_sub(tags.len() as u64, Relaxed);
        // Each acknowledgement lets the server send another message.
        // But on a classic queue, only a consumer shows others that messages are held.
        if self.method.sends_back() || self.is_prefetch_small && self.held.is_empty() {
            self.channel()?.stop();
        }
        tags.sort_unstable();
        let held =
            self.held.keys().next().into_iter().chain(self.own_copies.first().map(|it| &it.tag));
        let oldest_held = held.min().copied().unwrap_or(u64::MAX);
        self.channel()?.acknowledge(&tags, oldest_held).await
    }

    async fn give_back(&mut self, mut tags: Vec<u64>) -> Result<()> {
        tags.retain(|tag| self.arrival(*tag).is_some());
        if self.method != ReturnMethod::Copy {
            self.held.extend(tags.into_iter().map(|tag| (tag, None)));
            return Ok(());
        }
        tags.sort_unstable();
        for tags in tags.chunks(COPIES_AT_ONCE) {
            // The originals are back in the queue if the channel is lost.
            Some(self.channel()?)
                .filter(|channel| channel.is_connected())
                .ok_or_else(channel_lost)?
                .stop();
            self.has_copied = true;
            let copies = tags.iter().filter_map(|tag| Some(self.arrival(*tag)?.copy_for(self.id)));
            let stored = self.target.store_copies(copies.collect()).await;
            let copied = tags.iter().zip(&stored).filter(|(_, stored)| stored.is_ok());
            self.acknowledge(copied.map(|(tag, _)| *tag).collect()).await?;
            if let Some(error) = stored.into_iter().find_map(Result::err) {
                // Another try at the end could store a second copy.
                let requeued = tags.iter().filter(|tag| self.held.contains_key(tag));
                self.held.extend(requeued.map(|tag| (*tag, None)).collect::<Vec<_>>());
                let context = "cannot give a message back by a copy, so it is requeued";
                return Err(error.context(context).without_retry());
            }
        }
        Ok(())
    }

    pub(super) async fn close(&mut self) -> Result<()> {
        if self.channel.is_none() {
            return Ok(());
        }
        let sends_back = self.method.sends_back();
        let mut result = if sends_back { self.give_back_the_rest().await } else { Ok(()) };
        // A quorum queue counts a cancelled consumer until it has written the end of all its
        // deliveries, and closing before that could lose some of them.
        let ends_before_close = sends_back && result.is_ok() && self.own_copies.is_empty();
        if ends_before_close {
            result = self.until_uncounted().await;
        }
        let is_window = matches!(self.method, ReturnMethod::Window(_)) && self.is_ordered();
        let closed = self.channel.take().ok_or_else(channel_lost)?.close(is_window).await;
        self.target.held.fetch_sub(std::mem::take(&mut self.held).len() as u64, Relaxed);
        result.and(closed)?;
        // The rest of the prefetch has just been counted against once more.
        let is_at_risk =
            is_window && self.limit == DeliveryLimit::Unknown && self.unseen != Some(0);
        if is_at_risk && self.most_returns >= MANY_RETURNS {
            let context = "do not repeat this, since its messages have gone back several times";
            return Err(Error::new(ErrorKind::Unsupported, LIMIT_UNKNOWN).context(context));
        }
        // Whoever counts next should not take our consumer for someone else's.
        if ends_before_close { Ok(()) } else { self.until_uncounted().await }
    }

    /// Waits for a time until the queue has no more consumers than it had before us.
    async fn until_uncounted(&self) -> Result<()> {
        let began = Instant::now();
        loop {
            let patience = match self.target.counts().await? {
                Some(counts) if counts.consumers <= self.other_consumers => Duration::ZERO,
                Some(_) => PATIENCE,
                None => LONG_LINGER,
            };
            if began.elapsed() >= patience {
                return Ok(());
            }
            sleep(patience.min(LINGER.max(began.elapsed()))).await;
        }
    }

    /// A queue is in its order again only when all that was behind has gone to its end too. An
    /// ordered one needs that. Other dead letters get it where it is quick, so that the next command
    /// starts with the letters that this one has shown.
    async fn give_back_the_rest(&mut self) -> Result<()> {
        self.channel()?.stop();
        let is_short =
            self.has_dead_letters && self.unseen.is_some_and(|count| count <= SHORT_TURN);
        let deadline = Instant::now() + SHORT_TURN_TIME;
        let (mut tags, mut request) =
            (self.held.keys().copied().collect(), Receive::new(MAX_BATCH, PATIENCE));
        request.max_bytes = BATCH_BYTES;
        loop {
            self.give_back(tags).await?;
            let turns = self.is_ordered() || is_short && Instant::now() < deadline;
            let is_turned = (self.has_copied || !self.held.is_empty()) && self.unseen != Some(0);
            tags = self.take(&request, turns && is_turned).await?;
            if tags.is_empty() {
                break;
            }
        }
        if self.method == ReturnMethod::RequeueBehind {
            let channel = self.channel.as_mut().ok_or_else(channel_lost)?;
            // A consumer would only get them again.
            channel.stop();
            while channel.next().await?.is_some() {}
            return channel.requeue(self.held.keys().copied()).await;
        }
        // Requeued, they are in their places. As new messages they can afford that once.
        if self.is_ordered() && self.limit != DeliveryLimit::At(0) {
            return Ok(());
        }
        let own_copies = std::mem::take(&mut self.own_copies);
        let tags = own_copies.iter().map(|copy| copy.tag).collect();
        own_copies.into_iter().for_each(|copy| self.hold(copy));
        self.give_back(tags).await
    }
}
