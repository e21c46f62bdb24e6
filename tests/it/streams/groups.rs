use std::collections::BTreeSet;

use cloudbridge::listener::ListenerHandle;
use cloudbridge::prelude::*;
use cloudbridge::stream::CreateOptions;
use tokio::time::{Instant, sleep};

use super::{
    Condition, STREAM, Store, billing, drain, listen, owned, put, put_everywhere, shard,
    with_shards,
};
use crate::support::{Log, Warnings, assert_says, finish, memory, millis, secs};

fn counts(members: &[ListenerHandle]) -> Vec<usize> {
    let mut counts = Vec::from_iter(members.iter().map(|member| owned(member).len()));
    counts.sort_unstable();
    counts
}

#[tokio::test(start_paused = true)]
async fn shards_are_spread_within_seconds_as_members_come_pause_and_go() {
    let (cloud, _) = with_shards(8).await;
    let mut members = Vec::new();
    for expected in [&[8][..], &[4, 4], &[2, 3, 3]] {
        let before = Vec::from_iter(members.iter().map(owned));
        members.push(listen(&cloud, billing(), async || {}).await);
        sleep(secs(3)).await;
        assert_eq!(counts(&members), expected);
        for (member, before) in members.iter().zip(before) {
            assert!(owned(member).iter().all(|id| before.contains(id)), "a needless move");
        }
    }
    members[0].pause("clicks:billing").unwrap();
    sleep(secs(3)).await;
    assert_eq!(counts(&members), [0, 4, 4]);
    members[0].resume("clicks:billing").unwrap();
    members.remove(1).shutdown().await.unwrap();
    sleep(secs(3)).await;
    assert_eq!(counts(&members), [4, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_crashed_owners_shard_is_resumed_after_its_checkpoint() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A2 A3 A4").await;
    let (store, before, after) = (Store::new(&cloud), Log::new(), Log::new());
    let options = billing().records_limit(2);
    let crashed = listen(&cloud, store.under(options.clone()), before.taking(secs(1))).await;
    before.reaches(3).await;
    let _successor = listen(&cloud, options, after.taking(secs(1))).await;
    store.set(Condition::Frozen);
    let began = Instant::now();
    assert_eq!(after.reaches(2).await, ["A3", "A4"]);
    assert!((secs(60)..secs(95)).contains(&began.elapsed()), "{:?}", began.elapsed());
    assert!(owned(&crashed).is_empty() && !crashed.is_healthy(), "{crashed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_crashed_member_is_dropped_though_the_store_fails_now_and_then() {
    let (cloud, _) = with_shards(2).await;
    let stores = [Store::new(&cloud), Store::new(&cloud)];
    let _crashed = listen(&cloud, stores[0].under(billing()), async || {}).await;
    let survivor = listen(&cloud, stores[1].under(billing()), async || {}).await;
    sleep(secs(5)).await;
    stores[0].set(Condition::Dead);
    for _ in 0..20 {
        for (condition, time) in [(Condition::Down, 2), (Condition::Well, 4)] {
            stores[1].set(condition);
            sleep(secs(time)).await;
        }
    }
    assert_eq!(owned(&survivor).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_child_waits_for_both_parents_whoever_has_them() {
    let (cloud, stream) = with_shards(2).await;
    put_everywhere(&stream, "1").await;
    stream.merge(&shard(0), &shard(1)).await.unwrap();
    put_everywhere(&stream, "2").await;
    let log = Log::new();
    let _slow = listen(&cloud, billing(), log.taking(secs(10))).await;
    finish(&listen(&cloud, billing(), log.taking(millis(1))).await).await;
    let generations = String::from_iter(log.entries().iter().map(|body| &body[1..]));
    assert_eq!(generations, "1".repeat(26) + &"2".repeat(26));
}

#[tokio::test(start_paused = true)]
async fn static_indexes_keep_to_their_shards_and_find_new_ones() {
    let (cloud, stream) = with_shards(3).await;
    let index = |index| billing().instance_count(2).instance_index(index);
    let even = listen(&cloud, index(0), async || {}).await;
    sleep(secs(200)).await;
    assert_eq!(owned(&even), [shard(0), shard(2)]);

    stream.split(&shard(1)).await.unwrap();
    sleep(secs(200)).await;
    assert_eq!(owned(&even), [shard(0), shard(2)], "a child was read before its parent");
    let odd = listen(&cloud, index(1), async || {}).await;
    sleep(secs(3)).await;
    assert_eq!((owned(&even), owned(&odd)), (vec![shard(0), shard(2), shard(4)], vec![shard(3)]));
}

#[tokio::test(start_paused = true)]
async fn one_shard_can_be_read_alone() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A0").await;
    stream.split(&shard(0)).await.unwrap();
    let ids = put_everywhere(&stream, "1").await;
    let there = ids.iter().filter(|id| *id.shard == shard(2)).count();
    assert_eq!(drain(&cloud, billing().shard_id(shard(2))).await.split(' ').count(), there);
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_ages_out_counts_as_finished_and_warns_unless_it_was_drained() {
    for is_drained in [true, false] {
        let (cloud, warnings) = (memory().await, Warnings::record());
        let stream = cloud.stream(STREAM);
        stream.create_with(CreateOptions::new().retention(secs(3600))).await.unwrap();
        put(&stream, "A1").await;
        assert_eq!(drain(&cloud, billing()).await, "A1");
        put(&stream, "A2").await;
        stream.split(&shard(0)).await.unwrap();
        if is_drained {
            assert_eq!(drain(&cloud, billing()).await, "A2");
        }
        sleep(secs(3601)).await;
        put(&stream, "A3").await;
        assert_eq!(stream.shards().await.unwrap().len(), 2);
        assert_eq!(drain(&cloud, billing()).await, "A3");
        match is_drained {
            true => assert_eq!(warnings.text(), ""),
            false => assert_says(warnings.text(), &["aged out", &shard(0)]),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_shards_spread_over_fifty_members_at_a_known_cost() {
    let (cloud, _) = with_shards(1000).await;
    let store = Store::new(&cloud);
    store.set(Condition::Slow(10));
    let (options, began) = (store.under(billing()).consumer_backoff(secs(30)), Instant::now());
    let joins = (0..50).map(|_| listen(&cloud, options.clone(), async || {}));
    let members = futures_util::future::join_all(joins).await;
    while counts(&members) != [20; 50] {
        assert!(began.elapsed() < secs(60), "{:?}", counts(&members));
        sleep(secs(1)).await;
    }
    assert_eq!(BTreeSet::from_iter(members.iter().flat_map(owned)).len(), 1000);
    let (took, joining) = (began.elapsed(), store.take_counts().iter().sum::<u64>());

    sleep(secs(40)).await;
    let [reads, writes, loads, saves] = store.take_counts().map(|count| count / 40);
    let roster =
        cloud.kv().get("cloudbridge/group/billing:clicks@memory").await.unwrap().unwrap().len();
    println!(
        "even after {took:?} and {joining} requests; then {reads} reads and {writes} writes a \
         second; the roster has {roster} bytes"
    );
    assert_eq!(counts(&members), [20; 50]);
    assert!(reads <= 55 && writes <= 60 && loads + saves == 0, "{reads} {writes} {loads} {saves}");
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_work_fail_at_start_up() {
    use cloudbridge::listener::OnExhausted;
    let (cloud, stream) = with_shards(2).await;
    let first = put(&stream, "A1").await.remove(0).position;
    let tomorrow = cloudbridge::driver::clock::now() + secs(86_400);
    for (options, words) in [
        (billing().instance_count(2).instance_index(2), "instanceIndex must be below"),
        (billing().instance_count(2).shard_id(shard(0)), "shardId contradicts"),
        (StreamOptions::new().instance_count(2), "set `group` too"),
        (billing().shard_id("3"), "it has no shard \"3\""),
        (billing().group("a:b"), "a group's name has"),
        (billing().records_limit(0), "recordsLimit: expected 1 to 10000"),
        (billing().concurrency(0), "concurrency: expected"),
        (billing().refresh_period(secs(30)), "at most a sixth"),
        (billing().checkpoint_mode(CheckpointMode::Manual), "must take a `Checkpointer`"),
        (billing().on_exhausted(OnExhausted::DeadLetter), "needs a place"),
        (billing().dead_letter("Native"), "no dead letters of its own"),
        (billing().spring_checkpoint_table("old"), "only Kinesis"),
        (billing().shard_iterator_type(StartPosition::At(first)), "belongs to one shard"),
        (billing().shard_iterator_type(StartPosition::Since(tomorrow)), "in the future"),
    ] {
        let started =
            cloud.listeners().listen_to_stream(STREAM, options, async || {}).start().await;
        assert_says(started.unwrap_err(), &["listener `clicks", words]);
    }
    let on_queue = cloud.listeners().listen("q", ListenerOptions::new(), async |_: RecordId| {});
    assert_says(on_queue.start().await.unwrap_err(), &["`RecordId`, which only a stream gives"]);

    let strict = crate::support::builder().set("cloud.messaging.missingQueue", "fail");
    let strict = strict.build().await.unwrap();
    let started =
        strict.listeners().listen_to_stream("clikcs", billing(), async || {}).start().await;
    assert_says(started.unwrap_err(), &["\"clikcs\"", "does not exist", "stream create"]);
}
