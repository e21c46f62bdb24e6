//! Carries out the retry decision for the first record that is not done. A record cannot be given
//! back or skipped, so every step but a dead letter is a wait in place.

use std::time::Duration;

use tokio::time::sleep;

use super::ShardProcessor;
use crate::handler::{Context, DeadLetter, Delivery, Failure, REST, Step, Verdict};
use crate::telemetry::Count;

impl ShardProcessor<'_> {
    /// `undone` are the attempts at the first pending records. All of them run again, so that each
    /// key's last handled record is its latest.
    pub(super) async fn handle_undone(&mut self, undone: &[Delivery]) -> Option<()> {
        // A handler may answer its cancellation with `nack`, which is no fault of the record.
        if self.stop.is_cancelled() {
            return None;
        }
        let mut failed = 0;
        for (pending, _) in self.pending.iter_mut().zip(undone).filter(|(_, it)| has_failed(it)) {
            pending.failures = pending.failures.saturating_add(1);
            failed += 1;
        }
        self.update_state(|_, totals| totals.failed_attempts += failed);

        let first = undone.first()?;
        let verdict = first.verdict().get().unwrap_or(&Verdict::GiveBack);
        let step = self.consumer.retries.decide(first.attempt(), verdict).step;
        match &step {
            Step::Retry(_) => step.report(first),
            Step::Hold(_) | Step::DeadLetter(_) if self.halve_batch(undone) => return Some(()),
            _ => {}
        }
        self.take_step(step, first.attempt(), verdict).await
    }

    /// For the first pending record.
    pub(super) async fn take_step(
        &mut self,
        step: Step,
        attempt: u32,
        verdict: &Verdict,
    ) -> Option<()> {
        match step {
            Step::Ack => self.advance(1),
            Step::Rerun => {}
            Step::Retry(time) | Step::LeaveToBroker(time) => self.wait(time, None).await?,
            Step::GiveBack => self.wait(REST, None).await?,
            Step::Wait { time, problem } => self.wait(time, problem).await?,
            Step::Release(time) => {
                let problem =
                    format!("no handler takes the URN of {}", self.pending.front()?.held.id);
                self.wait(time, Some(problem)).await?;
            }
            Step::Hold(time) => {
                if let Verdict::Failure(failure) = verdict {
                    self.block(attempt, failure).await?;
                }
                self.wait(time, None).await?;
            }
            Step::DeadLetter(failure) => self.dead_letter(attempt, failure).await?,
        }
        Some(())
    }

    /// Halving finds the record that is to blame, so that its batch does not go with it. Returns
    /// false once the first record has failed alone.
    fn halve_batch(&mut self, undone: &[Delivery]) -> bool {
        self.batch_size = undone.len().div_ceil(2);
        let [first, second, ..] = undone else { return false };
        let (Some(Verdict::Failure(failure)), true) = (first.verdict().get(), has_failed(second))
        else {
            return false;
        };
        // Those behind the first get attempts of their own, or an outage would take them all.
        self.pending.iter_mut().take(undone.len()).skip(1).for_each(|it| it.failures = 0);
        let Context { listener, queue: stream, .. } = &*self.consumer.context;
        let (id, records, kind) = (first.id(), undone.len(), failure.kind());
        let error = format!("{failure:#}");
        tracing::warn!(listener, stream, id, records, %kind, error, "a batch failed, and is halved");
        true
    }

    async fn block(&mut self, attempt: u32, failure: &Failure) -> Option<()> {
        let Context { listener, queue: stream, probe, .. } = &*self.consumer.context;
        let (id, kind, error) =
            (&self.pending.front()?.held.id, failure.kind(), format!("{failure:#}"));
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
        Some(())
    }

    /// Tries until it succeeds, or the shard must be left.
    async fn dead_letter(&mut self, attempts: u32, failure: Failure) -> Option<()> {
        let (consumer, held) = (self.consumer, self.pending.front()?.held.clone());
        let Context { listener, queue: stream, probe, .. } = &*consumer.context;
        let publisher = consumer.dead_letters.as_deref()?;
        let letter = DeadLetter { held, queue: stream.clone(), failure, attempts, claimed: None };
        self.slot = None;
        for failures in 1.. {
            self.checkpoints.validity.holds().then_some(())?;
            let published = letter.publish_to(publisher, &consumer.context);
            let Err(error) = self.stop.run_until_cancelled(published).await? else { break };
            let problem = format!("cannot dead-letter: {error:#}");
            self.wait(DeadLetter::backoff(failures), Some(problem)).await?;
        }
        let (id, kind, error) =
            (letter.id(), letter.failure.kind(), format!("{:#}", letter.failure));
        tracing::error!(listener, stream, id, attempts, %kind, error, "a record was dead-lettered");
        self.update_state(|_, totals| totals.dead_lettered += 1);
        probe.count(Count::DeadLettered, 1);
        self.advance(1);
        Some(())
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

fn has_failed(delivery: &Delivery) -> bool {
    matches!(delivery.verdict().get(), Some(Verdict::Failure(_)))
}
