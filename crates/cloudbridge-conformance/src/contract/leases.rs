use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudbridge::driver::queue::{Action, QueueSpec, Receive, Received, SubscribeOptions};
use cloudbridge::{ErrorKind, Message, headers};
use tokio::time::Instant;

use super::raw::{GIVE_BACK, Raw, bodies, numbered};
use crate::rig::{Rig, kind_of, needs, same};

crate::cases!("leases":
    a_lease_hides_until_its_deadline,
    an_extension_moves_the_deadline,
    an_acknowledged_message_stays_gone,
    a_released_message_returns_and_counts,
    a_release_can_wait,
    a_release_can_be_uncounted,
    a_spent_receipt_fails_alone,
    a_message_can_be_picked,
    the_broker_can_dead_letter,
);

/// A queue with one message, on a lease that the case can wait out.
async fn leased(rig: &Rig) -> Result<(Raw, Received, Instant)> {
    let raw = Raw::of(rig, &rig.queue().await?, rig.lease()).await?;
    raw.send(["held"]).await?;
    let first = raw.take_one().await?;
    needs(first.lease_deadline.is_some(), "its leases last as long as the connection")?;
    let deadline = first.lease_deadline.context("no deadline")?;
    Ok((raw, first, deadline))
}

async fn taken(rig: &Rig) -> Result<(Raw, Received)> {
    let raw = Raw::new(rig).await?;
    raw.send(["held"]).await?;
    let first = raw.take_one().await?;
    Ok((raw, first))
}

fn is_delivery(raw: &Raw, first: &Received, again: &Received, number: u32) -> Result<()> {
    same("the id", &again.stored.id, &first.stored.id)?;
    let (can, deliveries) = (raw.capabilities(), again.stored.deliveries);
    // Such a broker need not count a plain message, but a count that it gives must be true.
    let counts = can.counts_deliveries || can.counts_in_envelopes && deliveries.is_some();
    same("deliveries", deliveries, counts.then_some(number))
}

async fn a_lease_hides_until_its_deadline(rig: &Rig) -> Result<()> {
    let (raw, first, deadline) = leased(rig).await?;
    is_delivery(&raw, &first, &first, 1)?;
    is_delivery(&raw, &first, &raw.take_after(deadline).await?, 2)
}

async fn an_extension_moves_the_deadline(rig: &Rig) -> Result<()> {
    let (raw, first, deadline) = leased(rig).await?;
    let by = (rig.lease() * 2).min(raw.capabilities().limits.max_lease);
    raw.stays_quiet(rig.lease() / 8).await?;
    let granted = raw.settle(&first, Action::Extend { by }).await?.context("it has no deadline")?;
    ensure!(granted > deadline, "the deadline did not move");
    is_delivery(&raw, &first, &raw.take_after(granted).await?, 2)
}

async fn an_acknowledged_message_stays_gone(rig: &Rig) -> Result<()> {
    let raw = Raw::of(rig, &rig.queue().await?, rig.lease()).await?;
    raw.send(numbered(3)).await?;
    raw.settle_all(&raw.take(3).await?, Action::Ack).await?;
    raw.stays_quiet(rig.lease() * 2).await
}

async fn a_released_message_returns_and_counts(rig: &Rig) -> Result<()> {
    let (raw, first) = taken(rig).await?;
    raw.settle(&first, GIVE_BACK).await?;
    let again = raw.take_one().await?;
    same("the message", &again.stored.message, &first.stored.message)?;
    is_delivery(&raw, &first, &again, 2)
}

async fn a_release_can_wait(rig: &Rig) -> Result<()> {
    let (raw, first) = taken(rig).await?;
    let after = rig.lease().min(raw.capabilities().limits.max_release_delay);
    needs(!after.is_zero(), "a message that is given back returns at once")?;
    let due = raw.earliest_end_of(after);
    raw.settle(&first, Action::Release { after, counts: true }).await?;
    is_delivery(&raw, &first, &raw.take_after(due).await?, 2)
}

async fn a_release_can_be_uncounted(rig: &Rig) -> Result<()> {
    let (raw, first) = taken(rig).await?;
    needs(raw.capabilities().uncounted_release, "every delivery counts")?;
    raw.settle(&first, Action::Release { after: Duration::ZERO, counts: false }).await?;
    is_delivery(&raw, &first, &raw.take_one().await?, 1)
}

async fn a_spent_receipt_fails_alone(rig: &Rig) -> Result<()> {
    let raw = Raw::of(rig, &rig.queue().await?, rig.lease()).await?;
    raw.send(numbered(3)).await?;
    let received = raw.take(3).await?;
    raw.settle(&received[1], Action::Ack).await?;
    let results = raw.try_settle(&received, Action::Ack).await?;
    let mut kinds: Vec<_> = results.iter().map(kind_of).collect();
    // Not every broker can tell.
    kinds[1].get_or_insert(ErrorKind::LeaseLost);
    same("the results", kinds, vec![None, Some(ErrorKind::LeaseLost), None])?;
    raw.stays_quiet(rig.lease() * 3 / 2).await
}

async fn a_message_can_be_picked(rig: &Rig) -> Result<()> {
    needs(Raw::new(rig).await?.capabilities().peek.is_supported(), "it cannot peek")?;
    let mut picks = false;
    for (queue, group) in [(rig.queue().await, None), (rig.ordered_queue().await, Some("g"))] {
        // Other cases tell whether it should have such a queue.
        let Ok(queue) = queue else { continue };
        let raw = Raw::of(rig, &queue, rig.lease()).await?;
        if !raw.capabilities().picks {
            continue;
        }
        picks = true;
        let message = |body| group.into_iter().fold(Message::from(body), Message::with_group);
        raw.send(["a", "b", "c", "d"].map(message)).await?;
        let all = raw.queue.peek(None).await?.items;
        let pick = async |from: usize, to: usize| {
            anyhow::Ok(raw.subscription.pick(all.get(from..=to).context("too few")?).await?)
        };

        let second = pick(1, 1).await?;
        same("picked", bodies(&second), vec!["b".into()])?;
        let abandoned = pick(1, 2).await?;
        same("picked beside a lease", bodies(&abandoned), vec!["c".into()])?;
        raw.settle_all(&second, Action::Ack).await?;
        tokio::time::sleep(rig.lease() + Duration::from_millis(100)).await;
        let third = pick(1, 2).await?;
        same("picked once its lease has ended", bodies(&third), vec!["c".into()])?;
        raw.settle_all(&third, Action::Ack).await?;

        let rest = raw.take(2).await?;
        same("what is left", bodies(&rest), vec!["a".into(), "d".into()])?;
        same("its deliveries", rest[0].stored.deliveries, Some(1))?;
    }
    needs(picks, "it delivers messages only in their turn")
}

async fn the_broker_can_dead_letter(rig: &Rig) -> Result<()> {
    let raw = Raw::of(rig, &rig.queue().await?, rig.lease()).await?;
    if raw.queue.can_move_to(&QueueSpec::new(rig.fresh_name())) {
        a_move_is_one_step(rig).await?;
    }
    raw.send(["doomed"]).await?;
    let cause = [(headers::ERROR_MESSAGE.to_owned(), "conformance".to_owned())].into();
    let action = Action::DeadLetter { cause };
    let results = raw.try_settle(&raw.take(1).await?, action).await?;
    let is_claimed = raw.capabilities().dead_letter.is_supported();
    same("the result", kind_of(&results[0]), (!is_claimed).then_some(ErrorKind::Unsupported))?;
    if !is_claimed {
        return Ok(());
    }
    raw.stays_quiet(rig.lease() * 3 / 2).await?;

    let spec = raw.queue.native_dead_letters().context("it does not say where they go")?;
    let dead_letters = rig.cloud.drivers().queues().await?.open(&spec).await?;
    let reader = dead_letters.subscribe(&SubscribeOptions::default()).await?;
    let letters = reader.receive(Receive::new(1, rig.lease())).await;
    reader.close().await?;
    let letter = letters?.pop().context("the dead letter is missing")?.stored.message;
    same("its body", letter.text()?, "doomed")?;
    same("its cause", letter.header(headers::ERROR_MESSAGE), Some("conformance"))
}

async fn a_move_is_one_step(rig: &Rig) -> Result<()> {
    let (raw, other) = (Raw::new(rig).await?, rig.queue().await?);
    let to = |name: &str| Action::Move {
        to: Box::new(QueueSpec::new(name)),
        message: Box::new(Message::from("moved")),
    };
    raw.send(numbered(2)).await?;
    let received = raw.take(2).await?;
    let outcome = async |at: usize, action| {
        anyhow::Ok(kind_of(&raw.try_settle(&received[at..=at], action).await?[0]))
    };
    same("a move", outcome(0, to(other.name())).await?, None)?;
    same("a second move", outcome(0, to(other.name())).await?, Some(ErrorKind::LeaseLost))?;
    // In a layout that other SDKs share, any name is a queue.
    if !raw.capabilities().has_babelqueue_peers {
        let missing = outcome(1, to(&rig.fresh_name())).await?;
        same("a move to a missing queue", missing, Some(ErrorKind::NotFound))?;
    }
    same("the acknowledgement after that", outcome(1, Action::Ack).await?, None)?;

    let arrived = Raw::of(rig, &other, Duration::MAX).await?;
    same("what has arrived", bodies(&arrived.poll(10, rig.lease()).await?), vec!["moved".into()])?;
    same("what is left", raw.queue.stats().await?.total(), 0)
}
