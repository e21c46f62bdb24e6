//! Peeks, dry runs and transfers that choose.

use std::time::Duration;

use anyhow::{Result, ensure};
use cloudbridge::driver::queue::Action;
use cloudbridge::queue::Stored;
use cloudbridge::{ErrorKind, Message, QueueClient};
use futures_util::TryStreamExt;
use tokio::time::{sleep, timeout};

use super::{Log, finish, listen, quick, send_all, text};
use crate::cases;
use crate::contract::{Raw, numbered, sorted};
use crate::rig::{Rig, Skip, kind_of, same};

cases!("promise":
    p11_looks_leave_each_message_once,
    p11_looks_keep_dead_letters_as_they_are,
    p11_a_discard_takes_only_what_it_is_told_to,
    p11_a_part_is_not_reported_as_the_whole,
);

const COUNT: usize = 12;

async fn p11_looks_leave_each_message_once(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    send_all(&queue, numbered(COUNT)).await?;
    look_in_every_way(&queue).await?;
    same("what is left", sorted(drain(rig, &queue, COUNT).await?), numbered(COUNT))
}

/// In their order too, where the provider keeps any.
async fn p11_looks_keep_dead_letters_as_they_are(rig: &Rig) -> Result<()> {
    let (queue, group) = match rig.ordered_queue().await {
        Err(error) if error.is::<Skip>() => (rig.queue().await?, None),
        ordered => (ordered?, Some("g")),
    };
    let letters = queue.dead_letters().await?;
    let letter = |body| group.into_iter().fold(Message::from(body), Message::with_group);
    for sent in letters.send_copies(numbered(COUNT).into_iter().map(letter)).await {
        sent?;
    }
    look_in_every_way(&letters).await?;
    same("redriven", queue.redrive().await?.max(COUNT as u64).run().await?.count, COUNT as u64)?;
    let back = drain(rig, &queue, COUNT).await?;
    same("what has come back", if group.is_some() { back } else { sorted(back) }, numbered(COUNT))?;
    rig.eventually(|| async { same("dead letters left", letters.stats().await?.total(), 0) }).await
}

async fn p11_a_discard_takes_only_what_it_is_told_to(rig: &Rig) -> Result<()> {
    let (queue, mut bodies) = (rig.queue().await?, numbered(COUNT));
    send_all(&queue, bodies.clone()).await?;
    let chosen = bodies[COUNT / 2].clone();
    let discard = queue.discard().only(move |it| text(&it.message) == chosen).run().await;
    if let Some(done) = unless_refused(discard)? {
        same("discarded", done.count, 1)?;
        bodies.remove(COUNT / 2);
    }
    same("what is left", sorted(drain(rig, &queue, bodies.len()).await?), bodies)
}

async fn p11_a_part_is_not_reported_as_the_whole(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    send_all(&queue, vec!["held"]).await?;
    let rival = Raw::of(rig, &queue, Duration::MAX).await?;
    let held = rival.take_one().await?;
    let lease = rival.capabilities().limits.max_lease.min(rig.patience());
    let holding = async {
        loop {
            sleep(lease / 4).await;
            rival.settle(&held, Action::Extend { by: lease }).await?;
        }
    };
    tokio::select! {
        checked = owns_up_to_the_held_message(rig, &queue) => checked?,
        lost = holding => return lost,
    }
    rival.settle(&held, Action::Ack).await?;
    Ok(rival.subscription.close().await?)
}

async fn owns_up_to_the_held_message(rig: &Rig, queue: &QueueClient) -> Result<()> {
    // Counts that lag can hide a message that has only just been sent.
    rig.eventually(|| async {
        let stats = queue.stats().await?;
        ensure!(stats.in_flight != Some(0), "a leased message is not counted: {stats:?}");
        Ok(())
    })
    .await?;

    let copy = queue.peek_strictly(usize::MAX).try_collect::<Vec<Stored>>().await;
    if let Some(shown) = unless_refused(copy)? {
        same("messages in a copy that is said to be whole", shown.len(), 1)?;
    }
    if let Some(done) = unless_refused(queue.discard().run().await)? {
        let is_said = done.incomplete.is_some() || done.may_be_more;
        ensure!(done.count == 0 && is_said, "a leased message stays, but a discard says {done:?}");
    }
    Ok(())
}

/// Where a broker leaves no safe way to look, a refusal keeps the promise.
pub(super) fn unless_refused<T>(result: cloudbridge::Result<T>) -> Result<Option<T>> {
    match kind_of(&result) {
        Some(ErrorKind::Unsupported) => Ok(None),
        _ => Ok(Some(result?)),
    }
}

async fn look_in_every_way(queue: &QueueClient) -> Result<()> {
    let Some(first) = unless_refused(queue.peek(3).try_collect::<Vec<_>>().await)? else {
        return Ok(());
    };
    ensure!((1..=3).contains(&first.len()), "a peek at 3 has shown {}", first.len());

    let mut interrupted = queue.peek(usize::MAX);
    if let Ok(shown) = timeout(Duration::from_millis(300), interrupted.try_next()).await {
        unless_refused(shown)?;
    }
    interrupted.close().await;

    if let Some(found) = unless_refused(queue.discard().dry_run().await)? {
        let is_true =
            found.count == COUNT as u64 || found.may_be_more && found.count < COUNT as u64;
        ensure!(is_true, "of {COUNT} messages, a dry run says {found:?}");
    }
    Ok(())
}

/// All that a listener gets, once it has had at least `expected`.
async fn drain(rig: &Rig, queue: &QueueClient, expected: usize) -> Result<Vec<String>> {
    let log = Log::new();
    let seen = log.clone();
    let record = move |message: Message| {
        seen.push(text(&message));
        async {}
    };
    let running = listen(rig, queue, quick(), record).await?;
    log.reaches(rig, expected).await?;
    finish(rig, queue, &[running]).await?;
    Ok(log.entries())
}
