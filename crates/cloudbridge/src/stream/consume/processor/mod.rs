//! Works through one shard while its lease is held: pages are read, handled and checkpointed, in
//! that order.

mod failures;
mod handle;
mod loss;
mod suspect;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use cloudbridge_core::queue::Receipt;
use cloudbridge_core::stream::{NewRecord, Record};
use tokio::time::{Instant, sleep, sleep_until};

use self::handle::Slot;
use super::checkpoint_writer::CheckpointWriter;
use super::reader::{Page, Reader};
use super::state::ShardState;
use super::{Consumer, RecordReceipt};
use crate::handler::{Held, Totals};
use crate::store::lock::HeldLock;
use crate::stream::{CheckpointMode, Position, RecordId, Sequence, Suspect};
use crate::telemetry::Count;
use crate::wire::Unwrapped;
use crate::{CancellationToken, Error, ErrorKind, Message, Result, support};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// For the last checkpoint, which a handover must not wait long for.
const LAST_TRIES: u32 = 4;

/// A method that returns `None` means that the shard must be left.
pub(super) struct ShardProcessor<'a> {
    consumer: &'a Consumer,
    checkpoints: Arc<CheckpointWriter>,
    reader: Reader<'a>,
    /// Cancelled for a handover or a lost lease. Nothing starts after it.
    leave: CancellationToken,
    /// Cancels the handler.
    stop: CancellationToken,
    pending: VecDeque<Pending>,
    slot: Option<Slot<'a>>,
    /// The most records that a batch handler gets next.
    batch_size: usize,
    done: Option<Position>,
    next_periodic: Instant,
    /// When a stopped shard may next check for a loss.
    next_look: Instant,
    /// The mark that an earlier owner has left, until its record is done.
    suspect: Option<Suspect>,
    /// Whether each record runs alone, to find one that kills the process. That lasts to the end of
    /// a page after which the checkpoint has moved.
    is_searching: bool,
    /// Whether the log has said that records run alone.
    has_warned: bool,
}

struct Pending {
    held: Arc<Held>,
    position: Position,
    failures: u32,
}

impl<'a> ShardProcessor<'a> {
    pub(super) fn new(
        consumer: &'a Arc<Consumer>,
        checkpoints: Arc<CheckpointWriter>,
        handover: &CancellationToken,
    ) -> Self {
        Self {
            consumer,
            reader: Reader::new(consumer, checkpoints.read()),
            suspect: checkpoints.metadata(|it| it.suspect.clone()),
            is_searching: checkpoints.metadata(|it| it.crashes >= suspect::CRASHES_TO_SUSPECT),
            checkpoints,
            leave: handover.child_token(),
            stop: consumer.overdue.child_token(),
            pending: VecDeque::new(),
            slot: None,
            batch_size: consumer.config.records_limit,
            done: None,
            next_look: Instant::now(),
            has_warned: false,
            next_periodic: clock::after(consumer.config.checkpoint_interval),
        }
    }

    /// The shard's end, if it was finished.
    pub(super) async fn run(mut self, lease: &HeldLock) -> Option<Sequence> {
        let tokens = [self.leave.clone(), self.stop.clone()];
        let watch_lease = async {
            lease.lost().await;
            tokens.iter().for_each(CancellationToken::cancel);
            std::future::pending().await
        };
        let end = tokio::select! {
            biased;
            never = watch_lease => never,
            end = self.consume() => end,
        };
        self.slot = None;
        if end.is_none() && lease.is_held() {
            self.checkpoint().await;
        }
        end
    }

    async fn consume(&mut self) -> Option<Sequence> {
        loop {
            let mode = self.consumer.config.checkpoint_mode;
            let is_owed =
                mode == CheckpointMode::Periodic && self.checkpoints.is_behind(self.done.as_ref());
            let page = tokio::select! {
                biased;
                () = self.leave.cancelled() => return None,
                () = sleep_until(self.next_periodic), if is_owed => None,
                page = self.reader.next() => Some(page),
            };
            let Some(page) = page else {
                self.checkpoint().await?;
                continue;
            };

            let caught_up_at = page.records.is_caught_up.then_some(page.asked_at);
            let ends_shard = page.records.next.is_none();
            self.account_for(&page.records).await?;
            if page.records.is_caught_up && page.records.items.is_empty() {
                self.forget_idle_crashes().await?;
            }
            self.admit(page);
            self.handle_pending().await?;
            self.slot = None;
            if ends_shard {
                return self.finish().await;
            }
            if mode == CheckpointMode::Batch {
                self.checkpoint().await?;
            }
            self.is_searching &= self.checkpoints.metadata(|it| it.crashes > 0);
            self.update_state(|shard, _| (shard.bytes, shard.caught_up_at) = (0, caught_up_at));
        }
    }

    fn admit(&mut self, Page { records, asked_at, bytes }: Page) {
        self.pending = records.items.into_iter().map(|it| self.hold(it)).collect();
        self.consumer.context.probe.count(Count::Consumed, self.pending.len());
        self.update_state(|shard, totals| {
            (shard.pending, shard.bytes) = (self.pending.len(), bytes);
            shard.last_read = Some((records.behind, asked_at));
            totals.received += self.pending.len() as u64;
        });
    }

    fn hold(&self, record: Record) -> Pending {
        let Record { content: NewRecord { key, body, .. }, position, arrived_at, .. } = record;
        let id = RecordId::new(self.checkpoints.shard.clone(), position.clone());
        let message = Message::new(body);
        let message = if key.is_empty() { message } else { message.with_group(key) };
        let held = Held {
            id: id.to_string(),
            receipt: Receipt::new(RecordReceipt { id, checkpoints: self.checkpoints.clone() }),
            reading: self.consumer.context.read(&message),
            shard: Some(self.checkpoints.shard.clone()),
            unwrapped: Unwrapped::new(message),
            sent_at: Some(arrived_at),
            lease: Default::default(),
        };
        Pending { held: Arc::new(held), position, failures: 0 }
    }

    /// Stores how far the handler has come, unless that is left to the handler.
    async fn checkpoint(&mut self) -> Option<()> {
        let config = &self.consumer.config;
        if config.checkpoint_mode != CheckpointMode::Manual
            && self.checkpoints.is_behind(self.done.as_ref())
        {
            let (checkpoints, done) = (self.checkpoints.clone(), self.done.clone());
            self.save_until_stored(|| checkpoints.save(done.clone(), None)).await?;
            self.next_periodic = clock::after(config.checkpoint_interval);
        }
        Some(())
    }

    async fn finish(&mut self) -> Option<Sequence> {
        let (consumer, checkpoints, done) =
            (self.consumer, self.checkpoints.clone(), self.done.clone());
        if consumer.config.checkpoint_mode == CheckpointMode::Manual {
            let mut checkpointers = checkpoints.checkpointers.subscribe();
            let is_settled = |count: &usize| *count == 0 || !checkpoints.is_behind(done.as_ref());
            if !is_settled(&checkpointers.borrow()) {
                tracing::info!(
                    shard = &*checkpoints.shard,
                    "the shard waits for its last checkpoint"
                );
            }
            let settled = async { checkpointers.wait_for(is_settled).await.is_ok() };
            self.leave.run_until_cancelled(settled).await?;
        }
        let mark = || async {
            let listing = consumer.shards.fresh().await?;
            let end = listing.get(&checkpoints.shard).and_then(|shard| shard.end.clone());
            let problem = "the shard has ended, but is not yet listed as closed";
            let end = end.ok_or_else(|| Error::new(ErrorKind::Unavailable, problem))?;
            checkpoints.save(done.clone(), Some(end.clone())).await.map(|()| end)
        };
        self.save_until_stored(mark).await
    }

    /// The shard goes no further until a checkpoint is stored, so that a crash repeats no more than
    /// the mode says.
    async fn save_until_stored<T, F: Future<Output = Result<T>>>(
        &mut self,
        save: impl Fn() -> F,
    ) -> Option<T> {
        let Consumer { state, context, config, .. } = self.consumer;
        let (mut failures, mut last_tries) = (0_u32, 0);
        loop {
            let error = match save().await {
                Ok(saved) => {
                    state.set_problem(&self.checkpoints.shard, None);
                    return Some(saved);
                }
                Err(error) if error.kind() == ErrorKind::LeaseLost => return None,
                Err(error) => error,
            };
            tracing::error!(
                listener = context.listener,
                shard = &*self.checkpoints.shard,
                "{error:#}"
            );
            self.update_state(|shard, totals| {
                shard.problem = Some(format!("{error:#}"));
                totals.failed_acks += 1;
            });
            (self.slot, failures) = (None, failures.saturating_add(1));
            if self.leave.is_cancelled() {
                last_tries += 1;
                if last_tries == LAST_TRIES {
                    state.lock().unsaved = Some(error);
                    return None;
                }
                sleep(FIRST_BACKOFF).await;
            }
            let wait = support::backoff(FIRST_BACKOFF, config.lease / 12, failures);
            self.leave.run_until_cancelled(sleep(wait)).await;
        }
    }

    fn update_state(&self, change: impl FnOnce(&mut ShardState, &mut Totals)) {
        self.consumer.state.update(&self.checkpoints.shard, change);
    }
}
