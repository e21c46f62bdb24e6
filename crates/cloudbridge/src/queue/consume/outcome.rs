//! Acts on verdicts: acknowledges, retries or dead-letters.

use std::time::Duration;

use cloudbridge_core::clock;
use cloudbridge_core::queue::Action;
use tokio::sync::oneshot;

use super::Work;
use super::dispatch::park;
use super::ledger::Trouble;
use crate::handler::dead_letter::Destination;
use crate::handler::retry::{REST, shown};
use crate::handler::{Context, DeadLetter, DeadLetterPublisher, Delivery, Failure, Verdict};
use crate::send::claim_check;
use crate::telemetry::Count;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    /// Acknowledged or dead-lettered, so its group may go on.
    Finished,
    /// It is the broker's again, and the rest of its group must follow it.
    GivenBack,
    /// It runs again in this process.
    Again,
}

/// Concludes the members of one group in order, each as soon as it has its verdict.
pub(crate) async fn conclude(members: Vec<(&mut Work, &Delivery)>) {
    let (mut answers, mut is_stalled) = (Vec::new(), false);
    for (work, delivery) in members {
        let verdict = delivery.verdict().wait().await;
        work.failures += u32::from(matches!(verdict, Verdict::Failure(_)));
        if std::mem::take(&mut work.has_waited) {
            work.report(None);
        }
        work.fate = match verdict {
            _ if is_stalled => Fate::Again,
            Verdict::Skipped => Fate::Again,
            Verdict::GiveBack { counts } => {
                work.pipeline.ledger().write(|book| book.rest_until = Some(clock::after(REST)));
                work.give_back(Some(*counts))
            }
            Verdict::Release(time) => Box::pin(release(work, *time)).await,
            Verdict::Wait { time, trouble } => {
                work.report(trouble.clone().map(Trouble::Idempotency));
                (work.due, work.has_waited) = (Some(clock::after(*time)), true);
                Fate::Again
            }
            Verdict::Failure(failure) => Box::pin(fail(work, delivery.attempt(), failure)).await,
            Verdict::Success => {
                work.fate = Fate::Finished;
                answers.extend(work.acknowledge().map(|answer| (answer, work)));
                continue;
            }
        };
        is_stalled = work.fate != Fate::Finished;
    }
    for (answer, work) in answers {
        work.fate = fate_of(answer).await;
    }
}

async fn fate_of(answer: oneshot::Receiver<bool>) -> Fate {
    if answer.await == Ok(true) { Fate::Finished } else { Fate::GivenBack }
}

async fn release(work: &mut Work, time: Duration) -> Fate {
    work.due = Some(clock::after(time.max(REST)));
    if time.max(REST) > work.pipeline.plan().limits().max_release_delay {
        park(std::slice::from_mut(work)).await;
    }
    work.give_back(Some(false))
}

async fn fail(work: &mut Work, attempt: u32, failure: &Failure) -> Fate {
    let pipeline = work.pipeline.clone();
    let (plan, Context { listener, queue, probe, .. }) = (pipeline.plan(), pipeline.context());
    let (id, kind, error) = (work.id().to_owned(), failure.kind(), format!("{failure:#}"));
    pipeline.ledger().write(|book| book.totals.failed_attempts += 1);
    if work.held.stop.is_cancelled() {
        tracing::warn!(
            listener, queue, id, attempt, %kind, error,
            "an attempt failed, and the message is no longer ours"
        );
        return work.give_back(None);
    }

    if !matches!(pipeline.dead_letters, Destination::Nowhere)
        && let Some(wait) = pipeline.retries.wait(attempt, failure)
    {
        let retry_in = shown(wait);
        tracing::warn!(listener, queue, id, attempt, %kind, error, %retry_in, "an attempt failed");
        probe.count(Count::Retried, 1);
        work.due = Some(clock::after(wait));
        let broker_waits =
            plan.retries.by_release && work.held.deliveries.is_some() && work.failures == 1;
        return if broker_waits && wait <= plan.limits().max_release_delay {
            work.give_back(None)
        } else {
            Fate::Again
        };
    }

    if plan.retries.holds || matches!(pipeline.dead_letters, Destination::LeftToBroker) {
        work.due = Some(clock::after(pipeline.retries.endless_wait(attempt, failure)));
    }
    if plan.retries.holds {
        let group = work.message().group();
        tracing::error!(
            listener, queue, id, group, attempt, %kind, error,
            "a message has used up its attempts, and holds its group"
        );
        probe.count(Count::Retried, 1);
        work.report(Some(Trouble::HoldsGroup));
        return Fate::Again;
    }
    exhaust(work, attempt, failure.clone()).await
}

/// Disposes of a message that will not run again.
pub(crate) async fn exhaust(work: &mut Work, attempts: u32, failure: Failure) -> Fate {
    let pipeline = work.pipeline.clone();
    let Context { listener, queue, cloud, probe, .. } = pipeline.context();
    let (held, mut claimed) = (work.held.clone(), None);
    if matches!(pipeline.dead_letters, Destination::Publisher(_))
        && held.parcel.stored_bytes.is_some()
    {
        claimed = Some(Box::pin(claim_check::claim_or_url(cloud, &held.id, &held.parcel)).await);
    }
    let letter = DeadLetter { held, queue: queue.clone(), failure, attempts, claimed };
    let (id, kind, error) = (letter.id(), letter.failure().kind(), letter.error_text());

    let (answer, is_kept) = match &pipeline.dead_letters {
        Destination::Nowhere => {
            tracing::warn!(
                listener, queue, id, %kind, error,
                "a message failed, and is acknowledged because the mode is ALWAYS"
            );
            return match work.acknowledge() {
                Some(answer) => fate_of(answer).await,
                None => Fate::Finished,
            };
        }
        Destination::LeftToBroker => {
            tracing::error!(
                listener, queue, id, attempts, %kind, error,
                "a message failed for good, and is left to the broker's policy"
            );
            return work.give_back(None);
        }
        Destination::Native => {
            (work.remove(Action::DeadLetter { cause: letter.cause_as_headers() }), false)
        }
        Destination::Neighbour(neighbour) => match neighbour.move_of(&letter) {
            Some(action) => (work.remove(action), false),
            None if publish(work, &neighbour.queue, &letter).await => {
                (work.remove(Action::Ack), true)
            }
            None => return work.give_back(None),
        },
        Destination::Queue(queue) if publish(work, queue, &letter).await => {
            (work.remove(Action::Ack), true)
        }
        Destination::Publisher(publisher) if publish(work, &**publisher, &letter).await => {
            (work.remove(Action::Ack), true)
        }
        Destination::Queue(_) | Destination::Publisher(_) => return work.give_back(None),
    };
    let count = || {
        tracing::error!(listener, queue, id, attempts, %kind, error, "a message was dead-lettered");
        pipeline.ledger().write(|book| book.totals.dead_lettered += 1);
        probe.count(Count::DeadLettered, 1);
    };
    if is_kept {
        count();
    }
    let fate = fate_of(answer).await;
    if !is_kept && fate == Fate::Finished {
        count();
    }
    fate
}

/// Tries until it succeeds. False if the message has to be given up first.
async fn publish(
    work: &mut Work,
    publisher: &dyn DeadLetterPublisher,
    letter: &DeadLetter,
) -> bool {
    let pipeline = work.pipeline.clone();
    let mut failures = 0_u32;
    loop {
        let Err(error) = letter.publish_to(publisher, pipeline.context()).await else {
            work.report(None);
            return true;
        };
        failures = failures.saturating_add(1);
        work.report(Some(Trouble::DeadLetter(format!("{error:#}"))));
        work.due = Some(clock::after(DeadLetter::backoff(failures)));
        if !park(std::slice::from_mut(work)).await {
            return false;
        }
    }
}
