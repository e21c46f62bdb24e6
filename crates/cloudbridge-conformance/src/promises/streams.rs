//! Consumer groups, on the stream driver and the key-value store together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use cloudbridge::listener::{DeadLetter, DeadLetterPublisher, ListenerHandle};
use cloudbridge::prelude::*;
use tokio::sync::Mutex;

use crate::rig::{Rig, same};

crate::cases!("stream":
    a_group_resumes_and_each_group_sees_all,
    members_share_the_shards_and_repeat_nothing,
    keys_keep_their_order_through_resharding,
    an_anonymous_listener_begins_at_the_latest,
    a_record_that_fails_for_good_is_dead_lettered,
    old_checkpoints_hide_nothing_of_a_new_stream,
);

const KEYS: usize = 20;

#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<usize>>>);

impl Seen {
    async fn is_exactly(&self, numbers: Range<usize>) -> Result<()> {
        let by_key = |numbers: &mut dyn Iterator<Item = usize>| {
            let mut by_key = BTreeMap::<_, Vec<_>>::new();
            numbers.for_each(|number| by_key.entry(number % KEYS).or_default().push(number));
            by_key
        };
        let seen = self.0.lock().await.clone();
        same("each key's records", by_key(&mut seen.into_iter()), by_key(&mut numbers.into_iter()))
    }
}

#[cloudbridge::async_trait]
impl DeadLetterPublisher for Seen {
    async fn publish(&self, letter: &DeadLetter) -> Result<(), BoxError> {
        self.0.lock().await.push(letter.message().text()?.parse()?);
        Ok(())
    }
}

async fn note(body: String, State(seen): State<Seen>) -> Result<()> {
    seen.0.lock().await.push(body.parse()?);
    Ok(())
}

fn quick(rig: &Rig) -> StreamOptions {
    let pause = Duration::from_millis(50);
    let options = StreamOptions::new().idle_between_polls(pause).consumer_backoff(pause);
    options.backoff(pause).lease_duration(rig.patience()).refresh_period(pause * 4)
}

async fn put(stream: &StreamClient, numbers: Range<usize>) -> Result<()> {
    let records = numbers.map(|number| ((number % KEYS).to_string(), number.to_string()));
    Ok(stream.put_batch(records).await.into_iter().try_for_each(|put| put.map(drop))?)
}

async fn start(
    rig: &Rig,
    stream: &StreamClient,
    options: StreamOptions,
    seen: &Seen,
) -> Result<ListenerHandle> {
    let listeners = rig.cloud.listeners().state(seen.clone());
    rig.start(listeners.listen_to_stream(stream.name(), options, note)).await
}

async fn drain(rig: &Rig, stream: &StreamClient, options: StreamOptions) -> Result<Seen> {
    let seen = Seen::default();
    let running = start(rig, stream, options, &seen).await?;
    running.drained().await?;
    running.shutdown().await?;
    Ok(seen)
}

async fn a_group_resumes_and_each_group_sees_all(rig: &Rig) -> Result<()> {
    let (stream, group) = (rig.stream(2).await?, rig.group().await);
    let are_behind = async || {
        let statuses = stream.group(&group).status().await?;
        anyhow::Ok(Vec::from_iter(statuses.iter().map(|shard| shard.lag.is_some())))
    };
    put(&stream, 0..100).await?;
    drain(rig, &stream, quick(rig).group(&group)).await?.is_exactly(0..100).await?;
    same("which shards lag", are_behind().await?, vec![false; 2])?;
    put(&stream, 100..160).await?;
    same("which shards lag", are_behind().await?, vec![true; 2])?;
    drain(rig, &stream, quick(rig).group(&group)).await?.is_exactly(100..160).await?;
    drain(rig, &stream, quick(rig).group(rig.group().await)).await?.is_exactly(0..160).await
}

async fn members_share_the_shards_and_repeat_nothing(rig: &Rig) -> Result<()> {
    let (stream, seen) = (rig.stream(4).await?, Seen::default());
    let options = quick(rig).group(rig.group().await).checkpoint_mode(CheckpointMode::Periodic);
    let owns = async |member: &ListenerHandle, count| {
        let owned = || member.health().iter().map(|health| health.shards.len()).sum();
        rig.eventually(|| async { same("a member's shards", owned(), count) }).await
    };
    let first = start(rig, &stream, options.clone(), &seen).await?;
    owns(&first, 4).await?;
    put(&stream, 0..100).await?;
    let second = start(rig, &stream, options, &seen).await?;
    put(&stream, 100..200).await?;
    owns(&second, 2).await?;
    owns(&first, 2).await?;
    first.shutdown().await?;
    put(&stream, 200..300).await?;
    owns(&second, 4).await?;
    second.drained().await?;
    seen.is_exactly(0..300).await
}

async fn keys_keep_their_order_through_resharding(rig: &Rig) -> Result<()> {
    let (stream, group) = (rig.stream(1).await?, rig.group().await);
    put(&stream, 0..100).await?;
    stream.split(&stream.shards().await?[0].id).await?;
    put(&stream, 100..200).await?;
    let shards = stream.shards().await?;
    stream.merge(&shards[1].id, &shards[2].id).await?;
    put(&stream, 200..300).await?;
    let options = quick(rig).group(&group).concurrency(4).records_limit(30);
    drain(rig, &stream, options).await?.is_exactly(0..300).await?;
    let statuses = stream.group(group).status().await?;
    let are_finished = statuses.iter().map(|shard| shard.is_finished);
    same("which shards are finished", are_finished.collect(), vec![true, true, true, false])
}

async fn an_anonymous_listener_begins_at_the_latest(rig: &Rig) -> Result<()> {
    let (stream, seen) = (rig.stream(2).await?, Seen::default());
    put(&stream, 0..40).await?;
    let running = start(rig, &stream, quick(rig), &seen).await?;
    put(&stream, 40..80).await?;
    running.drained().await?;
    seen.is_exactly(40..80).await
}

async fn a_record_that_fails_for_good_is_dead_lettered(rig: &Rig) -> Result<()> {
    let (stream, dead) = (rig.stream(1).await?, Seen::default());
    put(&stream, 0..30).await?;
    let options = quick(rig).group(rig.group().await).dead_letter_publisher(dead.clone());
    let options = options.before(async |delivery: Delivery| {
        let is_first = delivery.message().text()? == "0";
        if is_first { Err("it broke".into()) } else { Ok(delivery) }
    });
    drain(rig, &stream, options).await?.is_exactly(1..30).await?;
    dead.is_exactly(0..1).await
}

async fn old_checkpoints_hide_nothing_of_a_new_stream(rig: &Rig) -> Result<()> {
    let (stream, options) = (rig.stream(1).await?, quick(rig).group(rig.group().await));
    for numbers in [0..60, 60..100] {
        stream.create().await?;
        put(&stream, numbers.start..numbers.end - KEYS).await?;
        stream.split(&stream.shards().await?[0].id).await?;
        put(&stream, numbers.end - KEYS..numbers.end).await?;
        drain(rig, &stream, options.clone()).await?.is_exactly(numbers).await?;
        stream.delete().await?;
        // Kinesis's numbers tell two streams apart by the second in which each was made.
        tokio::time::sleep(rig.lease()).await;
    }
    ensure!(stream.shards().await.is_err(), "the stream outlives its deletion");
    Ok(())
}
