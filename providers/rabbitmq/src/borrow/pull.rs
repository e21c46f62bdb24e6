//! A channel on which messages are asked for a batch at a time.
//!
//! A consumer's prefetch is fixed, and full once we hold that many of its messages. Asking for more
//! therefore takes a new consumer.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::{Error, ErrorKind, Result};
use futures_util::StreamExt;
use lapin::Channel;
use lapin::options::{BasicNackOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use tokio::time::timeout;

use crate::ack::{acknowledge, flush_ordered};
use crate::error::{translate, unavailable};
use crate::link::Link;
use crate::message::Arrival;
use crate::publish::begin;
use crate::transport::Gate;

pub(crate) const LOCK_SUFFIX: &str = ".cloudbridge-lock";
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct PullChannel {
    link: Link,
    /// The name of the exclusive queue that we hold as a lock.
    lock: Option<String>,
    gate: Arc<Gate>,
    channel: Channel,
    queue: String,
    consumer: Option<Consumer>,
    last_tag: u64,
}

struct Consumer {
    deliveries: lapin::Consumer,
    /// Those of earlier consumers have this tag or a lower one.
    after_tag: u64,
    /// How many more the server may send.
    credit: usize,
    /// It is cancelled, and only what was on its way still comes.
    is_stopped: bool,
}

impl PullChannel {
    pub(super) async fn open(like: &Link, queue: &str) -> Result<Self> {
        let gate = Arc::new(Gate::default());
        let link = like.twin(Some(gate.clone()));
        let channel = link.new_channel().await?;
        Ok(Self {
            link,
            lock: None,
            gate,
            channel,
            queue: queue.to_owned(),
            consumer: None,
            last_tag: 0,
        })
    }

    /// Keeps other commands from the queue until this is closed, by an exclusive queue beside it.
    pub(super) async fn lock(&mut self) -> Result<()> {
        let name = format!("{}{LOCK_SUFFIX}", self.queue);
        let Ok(short) = lapin::types::ShortString::try_new(name.as_str()) else { return Ok(()) };
        let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let declared = self
            .link
            .call(|on| async move { on.queue_declare(short, options, <_>::default()).await });
        match declared.await {
            Ok(_) => self.lock = Some(name),
            Err(error) if error.kind() == ErrorKind::Conflict => {
                let problem = "another command is reading it, and two would mix up its order";
                return Err(Error::new(ErrorKind::Throttled, problem));
            }
            Err(error) if error.kind() == ErrorKind::Unauthorized => tracing::warn!(
                queue = self.queue,
                "cannot keep other commands from mixing up its order meanwhile: {error:#}"
            ),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(super) fn is_connected(&self) -> bool {
        self.channel.status().connected()
    }

    pub(super) fn has_consumer(&self) -> bool {
        self.consumer.is_some()
    }

    /// Whether nothing will come unless more is [asked for](Self::ask).
    pub(super) fn is_dry(&self) -> bool {
        self.consumer.as_ref().is_none_or(|consumer| consumer.credit == 0 && !consumer.is_stopped)
    }

    /// Only when it is dry. The new consumer starts first, so that others can always tell by the
    /// queue's count of consumers that messages are held.
    pub(super) async fn ask(&mut self, count: u16) -> Result<()> {
        self.channel.basic_qos(count, Default::default()).await.map_err(translate)?;
        let (options, arguments) = Default::default();
        let started =
            self.channel.basic_consume(self.queue.as_str().into(), "".into(), options, arguments);
        let deliveries = started.await.map_err(translate)?;
        self.stop();
        let (after_tag, credit) = (self.last_tag, count.into());
        self.consumer = Some(Consumer { deliveries, after_tag, credit, is_stopped: false });
        Ok(())
    }

    /// Cancels the consumer. The answer is not awaited, since it comes behind deliveries for which
    /// there may be no room yet. [`next`](Self::next) shows it, or the failure.
    pub(super) fn stop(&mut self) {
        let Some(consumer) = self.consumer.as_mut().filter(|consumer| !consumer.is_stopped) else {
            return;
        };
        consumer.is_stopped = true;
        let (channel, tag) = (self.channel.clone(), consumer.deliveries.tag());
        tokio::spawn(begin(async move { channel.basic_cancel(tag, Default::default()).await }));
    }

    /// `None` once a stopped consumer has nothing more, or if there is none.
    pub(super) async fn next(&mut self) -> Result<Option<Arrival>> {
        let Some(consumer) = &mut self.consumer else { return Ok(None) };
        let Some(delivery) = consumer.deliveries.next().await else {
            let was_stopped = self.consumer.take().is_some_and(|consumer| consumer.is_stopped);
            return match was_stopped && self.is_connected() {
                true => Ok(None),
                false => Err(unavailable("RabbitMQ cancelled the consumer")),
            };
        };
        let delivery = delivery.map_err(translate)?;
        self.gate.body_taken(delivery.data.len());
        (consumer.credit, self.last_tag) =
            (consumer.credit.saturating_sub(1), delivery.delivery_tag);
        Ok(Some(Arrival::new(delivery)))
    }

    /// `tags` are sorted, and `oldest_held` is the lowest tag that stays unacknowledged.
    pub(super) async fn acknowledge(&mut self, tags: &[u64], oldest_held: u64) -> Result<()> {
        if let Some(consumer) = &mut self.consumer {
            consumer.credit += tags.iter().filter(|tag| **tag > consumer.after_tag).count();
        }
        let leading = tags.partition_point(|tag| *tag < oldest_held);
        acknowledge(&self.channel, tags, leading).await
    }

    /// One by one, since a quorum queue takes back each consumer's messages in no set order.
    pub(super) async fn requeue(&self, tags: impl Iterator<Item = u64>) -> Result<()> {
        let one = BasicNackOptions { multiple: false, requeue: true };
        let sent: Vec<_> = tags.map(|tag| begin(self.channel.basic_nack(tag, one))).collect();
        for frame in sent {
            frame.await.map_err(translate)?;
        }
        Ok(())
    }

    /// The server takes back all that is not acknowledged. Its answer shows that it has our
    /// acknowledgements. `is_ordered` is for a consumer of an ordered queue that is still active.
    pub(super) async fn close(mut self, is_ordered: bool) -> Result<()> {
        self.gate.lift();
        let (channel, queue) = (self.channel.clone(), self.queue.clone());
        let needs_flush = is_ordered && self.has_consumer();
        let lock = self.lock.take();
        let close = async {
            if needs_flush {
                flush_ordered(&channel, &queue).await?;
            }
            // It would end with the connection too, but perhaps after the next command has begun.
            if let Some(name) = lock {
                channel.queue_delete(name.into(), Default::default()).await.map_err(translate)?;
            }
            channel.close(REPLY_SUCCESS, "".into()).await.map_err(translate)
        };
        let discard = async {
            while let Ok(Some(_)) = self.next().await {}
            std::future::pending().await
        };
        tokio::select! {
            biased;
            closed = timeout(CLOSE_TIMEOUT, close) => {
                closed.map_err(|_| unavailable("RabbitMQ does not answer"))?
            }
            never = discard => never,
        }
    }
}

impl Drop for PullChannel {
    fn drop(&mut self) {
        self.gate.lift();
    }
}
