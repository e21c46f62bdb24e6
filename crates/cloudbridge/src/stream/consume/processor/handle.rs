//! Gives a page's records to the handler in order, and deals with the first that is not done.

use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep};

use super::{Pending, ShardProcessor};
use crate::handler::{
    Call, Context, DeadLetter, DeadLetterPublisher, Delivery, Failure, REST, Step, Verdict,
};
use crate::stream::CheckpointMode;
use crate::support::Status;
use crate::telemetry::Count;

/// A shard keeps its slot for this long, so that quick handlers do not queue for each record.
const TURN: Duration = Duration::from_millis(20);

pub(super) struct Slot<'a> {
    taken_at: Instant,
    _permits: (SemaphorePermit<'a>, Option<SemaphorePermit<'a>>),
}

impl ShardProcessor<'_> {
    pub(super) async fn handle_pending(&mut self) -> Option<()> {
        let consumer = self.consumer;
        while !self.pending.is_empty() {
            if let Some(suspect) = self.suspect() {
                Box::pin(self.run_suspect(suspect)).await?;
            } else {
                self.take_slots(1).await?;
                // A batch must stop short of a record that is to run alone.
                let is_near_suspect = self.checkpoints.metadata(|it| it.suspect.is_some());
                let batches = consumer.runner.batch.is_some() && !is_near_suspect;
                let deliveries = self.attempt(if batches { self.window } else { 1 }).await;
                self.conclude(&deliveries).await?;
            }
            let is_due = match consumer.config.checkpoint_mode {
                CheckpointMode::Record => true,
                CheckpointMode::Periodic => Instant::now() >= self.next_periodic,
                _ => false,
            };
            if is_due {
                Box::pin(self.checkpoint()).await?;
            }
        }
        Some(())
    }

    /// Runs the handler on up to `count` of the first pending records.
    pub(super) async fn attempt(&mut self, count: usize) -> Vec<Delivery> {
        let call = Call::new(self.consumer.context.clone());
        let deliver = |it: &Pending| {
            Delivery::new(it.held.clone(), it.failures.saturating_add(1), call.clone())
        };
        let deliveries: Vec<_> = self.pending.iter().take(count).map(deliver).collect();
        self.update_state(|shard, _| shard.running = deliveries.len());
        let runner = &self.consumer.runner;
        if let Some(undecided) = runner.run(&deliveries, self.stop.cancelled()).await {
            undecided.wait(runner, &deliveries, self.stop.cancelled()).await;
        }
        deliveries
    }

    pub(super) async fn conclude(&mut self, deliveries: &[Delivery]) -> Option<()> {
        let verdicts = deliveries.iter().map(|delivery| delivery.verdict().get());
        let done = verdicts.take_while(|it| matches!(it, Some(Verdict::Success))).count();
        self.advance(done);
        if done < deliveries.len() {
            return Box::pin(self.recover(&deliveries[done..])).await;
        }
        self.window = self.consumer.config.records_limit.min(self.window * 2);
        Some(())
    }

    pub(super) async fn take_slots(&mut self, count: u32) -> Option<()> {
        // A handler that never waits must not keep the leases from being renewed.
        tokio::task::coop::consume_budget().await;
        self.slot.take_if(|slot| slot.taken_at.elapsed() >= TURN);
        if self.slot.is_none() {
            let consumer = self.consumer;
            let acquire = async {
                let slot = consumer.slots.acquire_many(count).await.ok()?;
                let thread = match &consumer.workers {
                    Some(workers) => Some(workers.acquire().await.ok()?),
                    None => None,
                };
                Some(Slot { taken_at: Instant::now(), _permits: (slot, thread) })
            };
            self.slot = Some(self.leave.run_until_cancelled(acquire).await??);
        }
        self.may_start().then_some(())
    }

    /// The status shows a pause before the coordinator has begun the handovers.
    pub(super) fn may_start(&self) -> bool {
        self.consumer.lifecycle.status() == Status::Running
            && !self.leave.is_cancelled()
            && self.checkpoints.validity.holds()
    }

    fn advance(&mut self, count: usize) {
        let last = self.pending.drain(..count).next_back();
        self.done = last.map(|last| last.position).or(self.done.take());
        self.update_state(|shard, totals| {
            (shard.pending, shard.running) = (self.pending.len(), 0);
            totals.acknowledged += count as u64;
            if count > 0 {
                shard.blocked = None;
            }
        });
    }

    /// `undone` are the attempts at the first pending records. All of them run again, so that the
    /// shard's last word is in order.
    async fn recover(&mut self, undone: &[Delivery]) -> Option<()> {
        let has_failed = |it: &Delivery| matches!(it.verdict().get(), Some(Verdict::Failure(_)));
        for (pending, _) in self.pending.iter_mut().zip(undone).filter(|(_, it)| has_failed(it)) {
            pending.failures = pending.failures.saturating_add(1);
        }
        let failed = undone.iter().filter(|it| has_failed(it)).count() as u64;
        self.update_state(|_, totals| totals.failed_attempts += failed);

        match undone.first()?.verdict().get() {
            Some(Verdict::Failure(failure)) => {
                let is_shared = undone.get(1).is_some_and(has_failed);
                self.fail(undone, failure, is_shared).await
            }
            Some(Verdict::Wait { time, problem }) => self.wait(*time, problem.clone()).await,
            Some(Verdict::Release(time)) => {
                let problem = format!("no handler takes the URN of {}", undone.first()?.id());
                self.wait(REST.max(*time), Some(problem)).await
            }
            Some(Verdict::Skipped) => Some(()),
            _ => self.wait(REST, None).await,
        }
    }

    async fn fail(
        &mut self,
        undone: &[Delivery],
        failure: &Failure,
        is_shared: bool,
    ) -> Option<()> {
        let (consumer, first) = (self.consumer, undone.first()?);
        let Context { listener, queue: stream, .. } = &*consumer.context;
        let (id, attempt) = (first.id(), first.attempt());
        let (kind, error) = (failure.kind(), format!("{failure:#}"));
        let step = consumer.retries.decide(attempt, &Verdict::Failure(failure.clone())).step;
        if let Step::Retry(wait) = step {
            step.report(first);
            return self.wait(wait, None).await;
        }

        // Halving finds the record that is to blame, so that its batch does not go with it.
        self.window = undone.len().div_ceil(2);
        if is_shared {
            // Those behind the first get attempts of their own, or an outage would take them all.
            self.pending.iter_mut().take(undone.len()).skip(1).for_each(|it| it.failures = 0);
            let records = undone.len();
            tracing::warn!(listener, stream, id, records, %kind, error, "a batch failed, and is halved");
            return Some(());
        }
        self.exhaust(attempt, failure).await
    }

    /// Dead-letters the first pending record, or where there is no place for it waits for its next try.
    pub(super) async fn exhaust(&mut self, attempt: u32, failure: &Failure) -> Option<()> {
        let (consumer, held) = (self.consumer, self.pending.front()?.held.clone());
        let Context { listener, queue: stream, probe, .. } = &*consumer.context;
        let (id, kind, error) = (&*held.id, failure.kind(), format!("{failure:#}"));
        let Some(publisher) = &consumer.dead_letters else {
            tracing::error!(
                listener, stream, id, attempt, %kind, error,
                "a record has used up its attempts, and stops its shard; mend the handler, or set deadLetter"
            );
            probe.count(Count::Retried, 1);
            self.update_state(|shard, _| {
                shard.blocked = Some(format!("stopped at the record {id}: {error}"))
            });
            self.slot = None;
            self.look_behind().await;
            return self.wait(consumer.retries.endless_wait(attempt, failure), None).await;
        };
        let (held, failure) = (held.clone(), failure.clone());
        let letter =
            DeadLetter { held, queue: stream.clone(), failure, attempts: attempt, claimed: None };
        self.dead_letter(&**publisher, &letter).await?;
        tracing::error!(listener, stream, id, attempts = attempt, %kind, error, "a record was dead-lettered");
        self.update_state(|_, totals| totals.dead_lettered += 1);
        probe.count(Count::DeadLettered, 1);
        self.advance(1);
        Some(())
    }

    async fn dead_letter(
        &mut self,
        to: &dyn DeadLetterPublisher,
        letter: &DeadLetter,
    ) -> Option<()> {
        let mut failures = 0_u32;
        self.slot = None;
        while self.checkpoints.validity.holds() {
            let published = letter.publish_to(to, &self.consumer.context);
            let Err(error) = self.stop.run_until_cancelled(published).await? else {
                self.update_state(|shard, _| shard.problem = None);
                return Some(());
            };
            failures = failures.saturating_add(1);
            let problem = format!("cannot dead-letter: {error:#}");
            self.wait(DeadLetter::backoff(failures), Some(problem)).await?;
        }
        None
    }

    /// Waits with no slot.
    async fn wait(&mut self, time: Duration, problem: Option<String>) -> Option<()> {
        self.slot = None;
        self.checkpoint().await?;
        self.update_state(|shard, _| (shard.is_waiting, shard.problem) = (true, problem));
        self.leave.run_until_cancelled(sleep(time)).await?;
        self.update_state(|shard, _| (shard.is_waiting, shard.problem) = (false, None));
        Some(())
    }
}
