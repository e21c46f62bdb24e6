//! What a driver stores of a message's runs, apart from its delivery count.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use cloudbridge::Message;
use cloudbridge::driver::AttemptStorage;
use cloudbridge::driver::queue::{Action, Attempts, Received, Settlement, SubscribeOptions};

use super::raw::{GIVE_BACK, Raw, body, numbered, sorted};
use crate::rig::{Rig, Skip, needs, same};

crate::cases!("attempts":
    a_release_stores_them,
    a_release_that_waits_stores_them,
    each_message_of_a_batch_has_its_own,
    an_extension_stores_them,
    a_settlement_without_any_changes_nothing,
    a_peek_shows_them,
    a_lost_lease_stores_nothing,
    a_new_message_has_none,
);

const UNCOUNTED: Action = Action::Release { after: Duration::ZERO, counts: false };

/// Runs `check` on a plain and on an ordered queue, as far as they store attempts.
async fn on_each_queue<F>(rig: &Rig, lease: Duration, check: impl Fn(Raw) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let mut stores_any = false;
    for (kind, queue) in [("plain", rig.queue().await), ("ordered", rig.ordered_queue().await)] {
        let raw = match queue {
            Err(error) if error.is::<Skip>() => continue,
            queue => Raw::of(rig, &queue?, lease).await?,
        };
        if raw.capabilities().attempts == AttemptStorage::None {
            continue;
        }
        stores_any = true;
        check(raw).await.map_err(|error| match error.is::<Skip>() {
            true => error,
            false => error.context(format!("on the {kind} queue")),
        })?;
    }
    needs(stores_any, "it stores no attempts")
}

/// On an ordered queue, each message is a group of its own.
async fn send(raw: &Raw, count: usize) -> Result<()> {
    let is_ordered = raw.capabilities().ordering.is_supported();
    let message = |text: String| match Message::from(&*text) {
        message if is_ordered => message.with_group(text),
        message => message,
    };
    raw.send(numbered(count).into_iter().map(message)).await.map(drop)
}

async fn one_taken(raw: &Raw) -> Result<Received> {
    send(raw, 1).await?;
    next_has(raw, Attempts::default()).await
}

async fn next_has(raw: &Raw, expected: Attempts) -> Result<Received> {
    let received = raw.take_one().await?;
    same("its attempts", received.stored.attempts, Some(expected))?;
    Ok(received)
}

fn storing(delivery: &Received, action: Action, attempts: Attempts) -> Settlement {
    Settlement::new(delivery.receipt.clone(), action).with_attempts(attempts)
}

async fn store(raw: &Raw, delivery: &Received, action: Action, attempts: Attempts) -> Result<()> {
    let mut results = raw.subscription.settle(vec![storing(delivery, action, attempts)]).await?;
    results.pop().context("a settle gave no result")??;
    Ok(())
}

fn is_in_place(raw: &Raw) -> bool {
    raw.capabilities().attempts == AttemptStorage::InPlace
}

async fn a_release_stores_them(rig: &Rig) -> Result<()> {
    on_each_queue(rig, Duration::MAX, async |raw| {
        let first = one_taken(&raw).await?;
        let mut held = first.clone();
        // The values are absolute, so they can fall too.
        for (action, failures, solo_runs) in
            [(GIVE_BACK, 2, 1), (UNCOUNTED, 300, 7), (UNCOUNTED, 1, 0), (GIVE_BACK, 0, 0)]
        {
            let attempts = Attempts::new(failures, solo_runs);
            store(&raw, &held, action, attempts).await?;
            held = next_has(&raw, attempts).await?;
            same("the id", &held.stored.id, &first.stored.id)?;
            same("the message", &held.stored.message, &first.stored.message)?;
            if !is_in_place(&raw) && raw.capabilities().counts_deliveries {
                same("the copy's deliveries", held.stored.deliveries, Some(failures + 1))?;
            }
        }
        Ok(())
    })
    .await
}

async fn a_release_that_waits_stores_them(rig: &Rig) -> Result<()> {
    on_each_queue(rig, Duration::MAX, async |raw| {
        let after = (rig.lease() / 2).min(raw.capabilities().limits.max_release_delay);
        if raw.capabilities().single_consumer {
            // Its groups wait in the engine.
            return Ok(());
        }
        needs(!after.is_zero(), "a message that is given back returns at once")?;
        let (held, attempts) = (one_taken(&raw).await?, Attempts::new(1, 0));
        let due = raw.earliest_end_of(after);
        store(&raw, &held, Action::Release { after, counts: true }, attempts).await?;
        same("its attempts", raw.take_after(due).await?.stored.attempts, Some(attempts))
    })
    .await
}

async fn each_message_of_a_batch_has_its_own(rig: &Rig) -> Result<()> {
    on_each_queue(rig, Duration::MAX, async |raw| {
        let count = raw.capabilities().limits.max_settle_batch.min(4);
        send(&raw, count).await?;
        let (mut batch, mut expected) = (Vec::new(), Vec::new());
        for (held, failures) in raw.take(count).await?.iter().zip(0..) {
            let mut settlement = Settlement::new(held.receipt.clone(), GIVE_BACK);
            settlement.attempts = (failures > 0).then(|| Attempts::new(failures, 0));
            batch.push(settlement);
            expected.push((body(held), Some(failures)));
        }
        raw.subscription.settle(batch).await?.into_iter().try_for_each(|one| one.map(drop))?;

        let failures = |one: &Received| (body(one), one.stored.attempts.map(|it| it.failures));
        let found = raw.take(count).await?.iter().map(failures).collect();
        same("the failures of each", sorted(found), sorted(expected))
    })
    .await
}

/// The mark of a solo run must outlive the process, which then settles nothing.
async fn an_extension_stores_them(rig: &Rig) -> Result<()> {
    let has_run = AtomicBool::new(false);
    on_each_queue(rig, rig.lease(), async |mut raw| {
        if !is_in_place(&raw) {
            return Ok(());
        }
        has_run.store(true, Ordering::Relaxed);
        let (held, attempts) = (one_taken(&raw).await?, Attempts::new(1, 2));
        store(&raw, &held, Action::Extend { by: rig.lease() }, attempts).await?;
        raw.stays_quiet(rig.lease() / 4).await?;
        if raw.capabilities().single_consumer {
            // Its leases end only with the subscription.
            raw.subscription.close().await?;
            raw.subscription = raw.queue.subscribe(&SubscribeOptions::default()).await?;
        }
        let again = next_has(&raw, attempts).await?;
        same("deliveries", again.stored.deliveries.unwrap_or(2), 2)
    })
    .await?;
    needs(has_run.into_inner(), "it stores attempts only in a copy")
}

async fn a_settlement_without_any_changes_nothing(rig: &Rig) -> Result<()> {
    on_each_queue(rig, Duration::MAX, async |raw| {
        let attempts = Attempts::new(2, 1);
        store(&raw, &one_taken(&raw).await?, GIVE_BACK, attempts).await?;
        for release in [GIVE_BACK, UNCOUNTED] {
            let held = next_has(&raw, attempts).await?;
            raw.settle(&held, Action::Extend { by: rig.lease() }).await?;
            raw.settle(&held, release).await?;
        }
        next_has(&raw, attempts).await.map(drop)
    })
    .await
}

async fn a_peek_shows_them(rig: &Rig) -> Result<()> {
    on_each_queue(rig, Duration::MAX, async |raw| {
        needs(raw.capabilities().peek.is_supported(), "it cannot peek")?;
        let peeked = async || {
            let page = raw.queue.peek(None).await?;
            anyhow::Ok(Vec::from_iter(page.items.iter().map(|stored| stored.attempts)))
        };
        let (held, attempts) = (one_taken(&raw).await?, Attempts::new(2, 1));
        let at_first = peeked().await?;
        // Service Bus shows a session's state only to the one who has locked the session.
        needs(at_first != [None], "only a consumer can read its attempts")?;
        same("peeked at first", at_first, vec![Some(Attempts::default())])?;
        store(&raw, &held, GIVE_BACK, attempts).await?;
        same("peeked", peeked().await?, vec![Some(attempts)])?;
        if raw.capabilities().picks {
            let picked = raw.subscription.pick(&raw.queue.peek(None).await?.items).await?;
            same("picked", picked.first().and_then(|one| one.stored.attempts), Some(attempts))?;
        }
        Ok(())
    })
    .await
}

async fn a_lost_lease_stores_nothing(rig: &Rig) -> Result<()> {
    on_each_queue(rig, Duration::MAX, async |raw| {
        let (stale, attempts) = (one_taken(&raw).await?, Attempts::new(1, 0));
        store(&raw, &stale, UNCOUNTED, attempts).await?;
        let held = next_has(&raw, attempts).await?;
        for action in [Action::Extend { by: rig.lease() }, GIVE_BACK] {
            // Not every broker can tell, so the result proves nothing.
            raw.subscription.settle(vec![storing(&stale, action, Attempts::new(9, 9))]).await?;
        }
        raw.settle(&held, GIVE_BACK).await?;
        raw.settle(&next_has(&raw, attempts).await?, Action::Ack).await?;
        raw.stays_quiet(rig.lease() / 4).await
    })
    .await
}

/// A store may give it the id or the row of one that has gone.
async fn a_new_message_has_none(rig: &Rig) -> Result<()> {
    on_each_queue(rig, Duration::MAX, async |raw| {
        let attempts = Attempts::new(2, 1);
        store(&raw, &one_taken(&raw).await?, GIVE_BACK, attempts).await?;
        raw.settle(&next_has(&raw, attempts).await?, Action::Ack).await?;
        let held = one_taken(&raw).await?;
        // A purge does not reach what a single consumer has prefetched.
        if is_in_place(&raw) && !raw.capabilities().single_consumer {
            store(&raw, &held, GIVE_BACK, attempts).await?;
            raw.queue.purge().await?;
            one_taken(&raw).await?;
        }
        Ok(())
    })
    .await
}
