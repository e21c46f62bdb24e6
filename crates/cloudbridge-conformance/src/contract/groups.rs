use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use cloudbridge::Message;
use cloudbridge::driver::queue::Action;
use tokio::time::Instant;

use super::raw::{GIVE_BACK, Raw, bodies, body, numbered, sorted};
use crate::rig::{Rig, needs, same};

crate::cases!("groups":
    each_group_arrives_in_order,
    a_leased_group_waits_and_others_do_not,
    a_released_message_keeps_its_place,
    a_waiting_head_holds_its_group,
    an_expired_head_comes_first_again,
    a_second_consumer_starts_at_the_oldest_that_is_left,
);

fn grouped(group: &str, text: &str) -> Message {
    Message::from(text).with_group(group)
}

/// A queue with `a1` and `a2` in the group `a`.
async fn with_a_pair(rig: &Rig, lease: Duration) -> Result<Raw> {
    let raw = Raw::of(rig, &rig.ordered_queue().await?, lease).await?;
    raw.send([grouped("a", "a1"), grouped("a", "a2")]).await?;
    Ok(raw)
}

async fn each_group_arrives_in_order(rig: &Rig) -> Result<()> {
    let raw = Raw::of(rig, &rig.ordered_queue().await?, Duration::MAX).await?;
    let (texts, groups) = (numbered(25), ["a", "b", "c"]);
    raw.send(texts.iter().flat_map(|text| groups.map(|group| grouped(group, text)))).await?;

    let (mut arrived, mut left) = (BTreeMap::<_, Vec<_>>::new(), texts.len() * groups.len());
    let deadline = Instant::now() + rig.patience();
    while left > 0 {
        ensure!(Instant::now() < deadline, "{left} messages never came");
        let received = raw.poll(7, rig.lease()).await?;
        for one in &received {
            arrived
                .entry(one.stored.message.group().map(str::to_owned))
                .or_default()
                .push(body(one));
        }
        left = left.saturating_sub(received.len());
        raw.settle_all(&received, Action::Ack).await?;
    }
    same(
        "each group",
        arrived,
        groups.map(|group| (Some(group.to_owned()), texts.clone())).into(),
    )?;
    if raw.capabilities().limits_groups { runs_keep_to_their_limits(&raw).await } else { Ok(()) }
}

async fn runs_keep_to_their_limits(raw: &Raw) -> Result<()> {
    let member = |(number, group)| grouped(group, &format!("{group}{number}"));
    raw.send((1..=4).flat_map(|number| ["a", "b", "c"].map(|group| member((number, group)))))
        .await?;
    let mut request = raw.request(100, Duration::from_secs(1));
    (request.max_groups, request.max_per_group) = (2, 3);
    let runs = raw.subscription.receive(request).await?;
    same("two runs of three", sorted(bodies(&runs)).join(" ").as_str(), "a1 a2 a3 b1 b2 b3")?;

    let (heads, followers): (Vec<_>, _) =
        runs.into_iter().partition(|one| body(one).ends_with('1'));
    raw.settle_all(&followers, Action::Release { after: Duration::ZERO, counts: false }).await?;
    let free = raw.poll(100, Duration::ZERO).await?;
    same("beside the leased heads", bodies(&free).join(" ").as_str(), "c1 c2 c3 c4")?;
    raw.settle_all(&heads, Action::Ack).await?;
    let rest = raw.take(6).await?;
    same("after them", sorted(bodies(&rest)).join(" ").as_str(), "a2 a3 a4 b2 b3 b4")?;
    ensure!(rest.iter().all(|one| one.stored.deliveries == Some(1)), "a follower was counted");
    Ok(())
}

async fn a_leased_group_waits_and_others_do_not(rig: &Rig) -> Result<()> {
    let raw = with_a_pair(rig, Duration::MAX).await?;
    let head = raw.take_one().await?;
    same("the first message", body(&head).as_str(), "a1")?;
    raw.send([grouped("b", "b1")]).await?;
    if raw.capabilities().single_consumer {
        // There the engine does the waiting, so the driver must hold nothing back.
        return same("what follows", bodies(&raw.take(2).await?), vec!["a2".into(), "b1".into()]);
    }
    same("the message of a free group", body(&raw.take_one().await?).as_str(), "b1")?;
    raw.stays_quiet(rig.lease() / 2).await?;
    raw.settle(&head, Action::Ack).await?;
    same("the follower", body(&raw.take_one().await?).as_str(), "a2")
}

async fn a_released_message_keeps_its_place(rig: &Rig) -> Result<()> {
    let raw = with_a_pair(rig, Duration::MAX).await?;
    raw.settle(&raw.take_one().await?, GIVE_BACK).await?;
    same("the next message", body(&raw.take_one().await?).as_str(), "a1")
}

async fn a_waiting_head_holds_its_group(rig: &Rig) -> Result<()> {
    let raw = with_a_pair(rig, Duration::MAX).await?;
    let after = rig.lease().min(raw.capabilities().limits.max_release_delay);
    needs(!after.is_zero(), "a message that is given back returns at once")?;
    needs(!raw.capabilities().single_consumer, "its groups wait in the engine")?;
    let (head, due) = (raw.take_one().await?, Instant::now() + after);
    raw.settle(&head, Action::Release { after, counts: true }).await?;
    same("the next message", body(&raw.take_after(due).await?).as_str(), "a1")
}

async fn an_expired_head_comes_first_again(rig: &Rig) -> Result<()> {
    let raw = with_a_pair(rig, rig.lease()).await?;
    let deadline = raw.take_one().await?.lease_deadline;
    let expires = deadline.is_some() && !raw.capabilities().single_consumer;
    needs(expires, "its leases last as long as the connection")?;
    let again = raw.take_after(deadline.unwrap_or_else(Instant::now)).await?;
    same("the next message", body(&again).as_str(), "a1")
}

/// This is all that the engine asks of a broker that has a single consumer in place of groups.
async fn a_second_consumer_starts_at_the_oldest_that_is_left(rig: &Rig) -> Result<()> {
    let queue = rig.ordered_queue().await?;
    let first = Raw::of(rig, &queue, Duration::MAX).await?;
    let texts = numbered(6);
    first.send(texts.iter().map(|text| grouped("a", text))).await?;
    let head = first.take_one().await?;
    let second = Raw::of(rig, &queue, Duration::MAX).await?;
    second.stays_quiet(rig.lease() / 2).await?;

    first.settle(&head, Action::Ack).await?;
    let is_single = first.capabilities().single_consumer;
    if is_single {
        let uncounted = Action::Release { after: Duration::ZERO, counts: false };
        first.settle_all(&first.take(3).await?, uncounted).await?;
    }
    first.subscription.close().await?;
    for text in &texts[1..] {
        let next = second.take_one().await?;
        same("the next message", &body(&next), text)?;
        second.settle(&next, Action::Ack).await?;
    }
    Ok(())
}
