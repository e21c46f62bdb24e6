use std::time::Duration;

use anyhow::{Result, ensure};
use cloudbridge::Message;
use cloudbridge::driver::queue::Action;
use futures_util::future::{try_join, try_join_all};
use tokio::time::{Instant, sleep};

use super::raw::{Raw, bodies, body, numbered, sorted};
use crate::rig::{Rig, needs, same};

crate::cases!("delivery":
    every_message_arrives_under_its_id,
    what_the_limits_accept_travels_unchanged,
    the_largest_message_travels,
    consumers_share_without_duplicates,
    a_long_poll_wakes_for_a_message,
    a_long_poll_ends_when_told,
    a_delay_is_kept,
    a_repeated_id_is_dropped,
);

async fn every_message_arrives_under_its_id(rig: &Rig) -> Result<()> {
    let raw = Raw::new(rig).await?;
    let limits = &raw.capabilities().limits;
    let largest = limits.max_send_batch.max(limits.max_receive_batch).max(limits.max_settle_batch);
    let sent = numbered(largest.clamp(20, 2000) + 5);
    let ids = raw.send(sent.clone()).await?;
    let received = raw.take(sent.len()).await?;
    let arrived = received.iter().map(|one| (body(one), one.stored.id.clone())).collect();
    same("bodies and ids", sorted(arrived), sent.into_iter().zip(ids).collect())?;
    raw.settle_all(&received, Action::Ack).await
}

async fn what_the_limits_accept_travels_unchanged(rig: &Rig) -> Result<()> {
    let raw = Raw::new(rig).await?;
    let limits = &raw.capabilities().limits;
    for mut message in crate::promises::awkward_messages() {
        message.headers_mut().retain(|name, value| (limits.accepts_header)(name, value));
        while message.headers().len() > limits.max_headers {
            message.headers_mut().pop_last();
        }
        if (limits.accepts_body)(message.body()) {
            raw.send([message.clone()]).await?;
            let received = raw.take_one().await?;
            same("the body", received.stored.message.body(), message.body())?;
            same("the headers", received.stored.message.headers(), message.headers())?;
            raw.settle(&received, Action::Ack).await?;
        }
    }
    Ok(())
}

async fn the_largest_message_travels(rig: &Rig) -> Result<()> {
    let raw = Raw::new(rig).await?;
    let size = raw.capabilities().limits.max_message_bytes.min(32 << 20);
    let message = Message::new(vec![b'x'; size]);
    raw.send([message.clone()]).await?;
    same("the message", raw.take_one().await?.stored.message, message)
}

async fn consumers_share_without_duplicates(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    let consumers = try_join_all((0..4).map(|_| Raw::of(rig, &queue, Duration::MAX))).await?;
    consumers[0].send(numbered(60)).await?;
    let shares = try_join_all(consumers.iter().map(|consumer| consumer.take(15))).await?;
    same("the messages of all consumers", sorted(bodies(&shares.concat())), numbered(60))?;
    consumers[0].stays_quiet(rig.lease() / 2).await
}

async fn a_long_poll_wakes_for_a_message(rig: &Rig) -> Result<()> {
    let raw = Raw::new(rig).await?;
    let wait = raw.capabilities().limits.max_receive_wait.min(rig.patience());
    needs(wait >= rig.lease() * 4, "it has no long polls")?;

    let began = Instant::now();
    same("an empty queue's messages", raw.poll(10, rig.lease()).await?.len(), 0)?;
    ensure!(began.elapsed() >= rig.lease() / 2, "an empty poll did not wait");

    let (began, send) = (Instant::now(), async {
        sleep(rig.lease() / 4).await;
        raw.send(["wake"]).await
    });
    let (received, _) = try_join(raw.poll(10, wait), send).await?;
    same("what the poll returned", bodies(&received), vec!["wake".to_owned()])?;
    ensure!(began.elapsed() < wait, "the poll waited to its end although it had a message");
    Ok(())
}

async fn a_long_poll_ends_when_told(rig: &Rig) -> Result<()> {
    let raw = Raw::new(rig).await?;
    let request = raw.request(10, rig.patience());
    needs(request.wait >= rig.lease() * 4, "it has no long polls")?;
    needs(raw.capabilities().interruptible_receive, "a receive cannot be called off")?;

    let (began, wait, stop) = (Instant::now(), request.wait, request.stop.clone());
    let (stopped, ()) = tokio::join!(raw.subscription.receive(request), async {
        sleep(rig.lease() / 4).await;
        stop.cancel();
    });
    same("an empty queue's messages", stopped?.len(), 0)?;
    ensure!(began.elapsed() < wait, "the poll ignored its stop signal");

    // A poll that was only abandoned would still be there to take this.
    raw.send(["after"]).await?;
    same("the next message", body(&raw.take_one().await?).as_str(), "after")
}

async fn a_delay_is_kept(rig: &Rig) -> Result<()> {
    let raw = Raw::new(rig).await?;
    needs(raw.capabilities().delay.is_supported(), "it has no delays")?;
    let mut later = raw.outgoing("later");
    later.delay = rig.lease().min(raw.capabilities().limits.max_delay);
    let due = raw.earliest_end_of(later.delay);
    raw.send_one(later).await?;
    let received = raw.take_after(due).await?;
    same("deliveries", received.stored.deliveries.unwrap_or(1), 1)
}

async fn a_repeated_id_is_dropped(rig: &Rig) -> Result<()> {
    let mut raw = Raw::new(rig).await?;
    let mut message = Message::default();
    if !raw.capabilities().deduplication.is_supported() {
        raw = Raw::of(rig, &rig.ordered_queue().await?, Duration::MAX).await?;
        message = message.with_group("g");
    }
    needs(raw.capabilities().deduplication.is_supported(), "it does not deduplicate")?;

    for (text, id, arrives) in [("first", "a", true), ("repeat", "a", false), ("first", "b", true)]
    {
        let mut outgoing = raw.outgoing(message.clone().with_body(text));
        outgoing.deduplication_id = Some(id.to_owned());
        raw.send_one(outgoing).await?;
        if arrives {
            let received = raw.take_one().await?;
            same("the message", body(&received).as_str(), text)?;
            raw.settle(&received, Action::Ack).await?;
        }
    }
    raw.stays_quiet(rig.lease() / 2).await
}
