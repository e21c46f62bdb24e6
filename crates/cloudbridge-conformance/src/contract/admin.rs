use anyhow::{Result, ensure};
use cloudbridge::ErrorKind;
use cloudbridge::driver::queue::{Action, QueueSpec};

use super::raw::{Raw, body, numbered};
use crate::rig::{Rig, kind_of, needs, same};

crate::cases!("admin":
    create_is_repeatable_and_listed,
    a_missing_queue_is_not_found,
    stats_count_each_message_once,
    peek_shows_without_delivering,
    purge_empties_only_its_queue,
);

async fn create_is_repeatable_and_listed(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    let raw = Raw::of(rig, &queue, rig.patience()).await?;
    raw.send(["kept"]).await?;
    let driver = rig.cloud.drivers().queues().await?;
    driver.create(&QueueSpec::new(queue.name())).await?;
    same("the message, after a second create", body(&raw.take_one().await?).as_str(), "kept")?;
    needs(kind_of(&driver.list().await) != Some(ErrorKind::Unsupported), "it cannot list queues")?;
    rig.eventually(|| async {
        ensure!(driver.list().await?.iter().any(|name| name == queue.name()), "it is not listed");
        Ok(())
    })
    .await
}

async fn a_missing_queue_is_not_found(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    let raw = Raw::of(rig, &queue, rig.lease()).await?;
    let driver = rig.cloud.drivers().queues().await?;
    let opened = driver.open(&QueueSpec::new(rig.fresh_name())).await;
    same("opening a queue that never was", kind_of(&opened), Some(ErrorKind::NotFound))?;

    raw.queue.delete().await?;
    rig.eventually(|| async {
        let opened = driver.open(&QueueSpec::new(queue.name())).await;
        same("opening a deleted queue", kind_of(&opened), Some(ErrorKind::NotFound))?;
        let sent = raw.queue.send(vec![raw.outgoing("late")]).await;
        let sent = sent.and_then(|results| results.into_iter().try_for_each(|one| one.map(drop)));
        same("sending to a deleted queue", kind_of(&sent), Some(ErrorKind::NotFound))
    })
    .await
}

async fn stats_count_each_message_once(rig: &Rig) -> Result<()> {
    let raw = Raw::new(rig).await?;
    let capabilities = raw.capabilities();
    raw.send(numbered(6)).await?;
    let taken = raw.take(3).await?;
    raw.settle(&taken[0], Action::Ack).await?;
    let delays = capabilities.delay.is_supported();
    if delays {
        let mut later = raw.outgoing("later");
        later.delay = (rig.patience() * 5).min(capabilities.limits.max_delay);
        raw.send_one(later).await?;
    }
    rig.eventually(|| async {
        let stats = raw.queue.stats().await?;
        [
            ("ready", stats.ready, if stats.in_flight.is_some() { 3 } else { 5 }),
            ("in flight", stats.in_flight, 2),
            ("delayed", stats.delayed, delays.into()),
        ]
        .into_iter()
        .try_for_each(|(what, count, expected)| same(what, count.unwrap_or(expected), expected))
    })
    .await
}

async fn peek_shows_without_delivering(rig: &Rig) -> Result<()> {
    let raw = Raw::new(rig).await?;
    needs(raw.capabilities().peek.is_supported(), "it cannot peek")?;
    let sent = numbered(1100);
    let ids = raw.send(sent.clone()).await?;

    let (mut seen, mut from) = (Vec::new(), None);
    loop {
        let page = raw.queue.peek(from).await?;
        seen.extend(page.items.into_iter().map(|stored| (stored.id, stored.message)));
        let Some(next) = page.next else { break };
        from = Some(next);
    }
    same("peeked", seen, ids.into_iter().zip(sent.into_iter().map(Into::into)).collect())?;
    same("deliveries after a peek", raw.take_one().await?.stored.deliveries.unwrap_or(1), 1)
}

async fn purge_empties_only_its_queue(rig: &Rig) -> Result<()> {
    let (purged, other) = (Raw::new(rig).await?, Raw::new(rig).await?);
    purged.send(numbered(20)).await?;
    other.send(["kept"]).await?;
    purged.queue.purge().await?;
    rig.eventually(|| async { same("messages", purged.queue.stats().await?.total(), 0) }).await?;
    purged.stays_quiet(rig.lease() / 2).await?;
    same("the other queue's message", body(&other.take_one().await?).as_str(), "kept")
}
