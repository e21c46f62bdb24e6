//! Only a handler's failure is an attempt, however often a message is delivered.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudbridge::driver::AttemptStorage;
use cloudbridge::driver::queue::{Attempts, Settlement};
use cloudbridge::listener::{Delivery, ListenerHandle, ListenerOptions};
use cloudbridge::{Message, QueueClient, headers};
use futures_util::TryStreamExt;
use tokio::time::sleep;

use super::looking::unless_refused;
use super::{Log, collect, finish, listen, quick, send_all, text};
use crate::contract::{GIVE_BACK, Raw, numbered};
use crate::rig::{Rig, needs, same};

crate::cases!("promise":
    p03_looks_and_lost_leases_spend_no_attempt,
    p03_looks_and_lost_leases_spend_no_attempt_in_a_group,
    p03_pauses_and_restarts_spend_no_attempt,
    p03_pauses_and_restarts_spend_no_attempt_in_a_group,
    p03_a_retry_outlives_its_listener,
    p03_a_redrive_starts_the_attempts_anew,
    p03_deliveries_alone_make_no_killer,
    p03_a_message_that_has_died_alone_is_dead_lettered,
);

/// The body and the attempt of each run.
type Runs = Log<(String, u32)>;

async fn always_failing(
    rig: &Rig,
    queue: &QueueClient,
    options: ListenerOptions,
    runs: &Runs,
) -> Result<ListenerHandle> {
    let runs = runs.clone();
    listen(rig, queue, options, move |delivery: Delivery| {
        let runs = runs.clone();
        async move {
            sleep(Duration::from_millis(10)).await;
            runs.push((text(delivery.message()), delivery.attempt()));
            Err("never")
        }
    })
    .await
}

fn attempts_of(runs: &Runs, body: &str) -> Vec<u32> {
    runs.entries().into_iter().filter(|(it, _)| it == body).map(|(_, attempt)| attempt).collect()
}

/// On an ordered queue, each is a group of its own.
async fn send_numbered(queue: &QueueClient, count: usize) -> Result<()> {
    let is_ordered = queue.capabilities().await?.ordering.is_supported();
    let message = |text: String| match Message::from(&*text) {
        message if is_ordered => message.with_group(text),
        message => message,
    };
    send_all(queue, numbered(count).into_iter().map(message).collect()).await
}

/// Whether attempts outlive a process: in the driver, or in a copy that the engine sends.
async fn remembers(rig: &Rig, queue: &QueueClient) -> Result<bool> {
    let raw = Raw::of(rig, queue, Duration::MAX).await?;
    raw.subscription.close().await?;
    let can = raw.capabilities();
    Ok(match can.attempts {
        AttemptStorage::None if can.ordering.is_supported() || can.limits.max_headers == 0 => false,
        AttemptStorage::None => raw.queue.returns_copies().await?,
        _ => true,
    })
}

async fn p03_looks_and_lost_leases_spend_no_attempt(rig: &Rig) -> Result<()> {
    has_all_attempts_after_other_deliveries(rig, &rig.queue().await?).await
}

async fn p03_looks_and_lost_leases_spend_no_attempt_in_a_group(rig: &Rig) -> Result<()> {
    has_all_attempts_after_other_deliveries(rig, &rig.ordered_queue().await?).await
}

async fn has_all_attempts_after_other_deliveries(rig: &Rig, queue: &QueueClient) -> Result<()> {
    send_numbered(queue, 1).await?;
    unless_refused(queue.peek(1).try_collect::<Vec<_>>().await)?;
    let other = Raw::of(rig, queue, rig.lease()).await?;
    other.settle(&other.take_one().await?, GIVE_BACK).await?;
    // As a process leaves it that another message has killed.
    other.take_one().await?;
    other.subscription.close().await?;
    drop(other);

    let runs = Runs::new();
    let running = always_failing(rig, queue, quick(), &runs).await?;
    let letters = collect(rig, &queue.dead_letters().await?).await?.reaches(rig, 1).await?;
    finish(rig, queue, &[running]).await?;
    same("its attempts", attempts_of(&runs, "00000"), vec![1, 2, 3])?;
    same("its dead letter's", letters[0].header(headers::ATTEMPTS).unwrap_or("3"), "3")
}

async fn p03_pauses_and_restarts_spend_no_attempt(rig: &Rig) -> Result<()> {
    has_all_attempts_through_deploys(rig, &rig.queue().await?).await
}

async fn p03_pauses_and_restarts_spend_no_attempt_in_a_group(rig: &Rig) -> Result<()> {
    has_all_attempts_through_deploys(rig, &rig.ordered_queue().await?).await
}

async fn has_all_attempts_through_deploys(rig: &Rig, queue: &QueueClient) -> Result<()> {
    const COUNT: usize = 12;
    let (runs, is_exact) = (Runs::new(), remembers(rig, queue).await?);
    let options = || quick().id("it").concurrency(2).max_concurrent_messages(COUNT);
    send_numbered(queue, COUNT).await?;
    for so_far in [3, COUNT] {
        let running = always_failing(rig, queue, options(), &runs).await?;
        runs.reaches(rig, so_far).await?;
        running.pause("it")?;
        sleep(rig.lease() / 8).await;
        running.resume("it")?;
        runs.reaches(rig, so_far + 3).await?;
        running.shutdown().await?;
    }
    let running = always_failing(rig, queue, options(), &runs).await?;
    collect(rig, &queue.dead_letters().await?).await?.reaches(rig, COUNT).await?;
    finish(rig, queue, &[running]).await?;

    for body in numbered(COUNT) {
        let attempts = attempts_of(&runs, &body);
        // Where a restart forgets, the count starts again. It never leaps.
        let is_true = attempts.iter().zip(1..).all(|(attempt, run)| *attempt <= run);
        let is_right = if is_exact { attempts == [1, 2, 3] } else { attempts.ends_with(&[3]) };
        ensure!(is_true && is_right, "{body} was dead-lettered after the attempts {attempts:?}");
    }
    Ok(())
}

async fn p03_a_retry_outlives_its_listener(rig: &Rig) -> Result<()> {
    let (queue, seen) = (rig.queue().await?, Log::new());
    needs(remembers(rig, &queue).await?, "a restart forgets its attempts")?;
    let mut sent = Message::from("late");
    if queue.capabilities().await?.limits.max_headers > 0 {
        sent = sent.with_header("mine", "1");
    }
    let id = queue.send(sent.clone()).await?;
    for runs in 1..=2 {
        let log = seen.clone();
        let options = quick().max_attempts(2).backoff(rig.lease());
        let running = listen(rig, &queue, options, move |it: Delivery| {
            log.push((it.attempt(), it.id().to_owned(), it.message().clone()));
            async move { if it.attempt() == 1 { Err("not yet") } else { Ok(()) } }
        });
        let running = running.await?;
        seen.reaches(rig, runs).await?;
        running.shutdown().await?;
    }
    finish(rig, &queue, &[]).await?;
    same("the runs", seen.entries(), vec![(1, id.clone(), sent.clone()), (2, id, sent)])
}

async fn p03_a_redrive_starts_the_attempts_anew(rig: &Rig) -> Result<()> {
    let (queue, runs) = (rig.queue().await?, Runs::new());
    send_numbered(&queue, 1).await?;
    // The restart puts the first failure where the broker keeps it.
    let first = always_failing(rig, &queue, quick().backoff(rig.lease() / 2), &runs).await?;
    runs.reaches(rig, 1).await?;
    first.shutdown().await?;
    finish(rig, &queue, &[always_failing(rig, &queue, quick(), &runs).await?]).await?;

    rig.eventually(|| async {
        same("redriven", queue.redrive().await?.max(1).run().await?.count, 1)
    })
    .await?;
    let runs = Runs::new();
    let running = always_failing(rig, &queue, quick(), &runs).await?;
    runs.reaches(rig, 3).await?;
    finish(rig, &queue, &[running]).await?;
    same("its attempts", attempts_of(&runs, "00000"), vec![1, 2, 3])
}

/// Gives a message back until it is past a limit of four deliveries, and then listens. Returns the
/// bodies that are handled.
async fn handled_after_many_deliveries(
    rig: &Rig,
    queue: &QueueClient,
    attempts: Option<Attempts>,
) -> Result<Vec<String>> {
    let (other, log) = (Raw::of(rig, queue, Duration::MAX).await?, Log::new());
    needs(other.capabilities().counts_deliveries, "it does not count deliveries")?;
    queue.send("suspect").await?;
    for round in 0..4 {
        let mut settlement = Settlement::new(other.take_one().await?.receipt, GIVE_BACK);
        // The last delivery stands for the solo run that died, which stores nothing.
        settlement.attempts = attempts.filter(|_| round < 3);
        other.subscription.settle(vec![settlement]).await?.pop().context("no result")??;
    }
    other.subscription.close().await?;

    let seen = log.clone();
    let running = listen(rig, queue, quick().max_deliveries(4), move |body: String| {
        seen.push(body);
        async {}
    });
    finish(rig, queue, &[running.await?]).await?;
    Ok(log.entries())
}

async fn is_buried_as_a_killer(rig: &Rig, queue: &QueueClient, handled: Vec<String>) -> Result<()> {
    same("handled", handled, vec![])?;
    let letters = collect(rig, &queue.dead_letters().await?).await?.reaches(rig, 1).await?;
    same("the dead letter", text(&letters[0]).as_str(), "suspect")?;
    let cause = (queue.capabilities().await?.limits.max_headers > 0).then_some("max-deliveries");
    same("its error type", letters[0].header(headers::ERROR_TYPE), cause)
}

/// Where no mark of a solo run is possible, the count is all that there is to go by.
async fn p03_deliveries_alone_make_no_killer(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    let handled = handled_after_many_deliveries(rig, &queue, None).await?;
    match remembers(rig, &queue).await? {
        true => same("handled", handled, vec!["suspect".to_owned()]),
        false => is_buried_as_a_killer(rig, &queue, handled).await,
    }
}

async fn p03_a_message_that_has_died_alone_is_dead_lettered(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    let stores = queue.capabilities().await?.attempts != AttemptStorage::None;
    needs(stores, "it stores no attempts")?;
    let handled = handled_after_many_deliveries(rig, &queue, Some(Attempts::new(0, 4))).await?;
    is_buried_as_a_killer(rig, &queue, handled).await
}
