use cloudbridge::ErrorKind;
use cloudbridge::prelude::*;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::sleep;

use super::{Condition, Store, billing, drain, listen, owned, put, shard, with_shards};
use crate::support::{Log, assert_says, finish, millis, secs};

/// A store that logs the place in `ids`, from 1, of each checkpoint.
fn watched(cloud: &Cloud, ids: Vec<RecordId>) -> (Store, Log<usize>) {
    let saves = Log::new();
    let log = saves.clone();
    let store = Store::new(cloud).on_save(move |_, checkpoint| {
        let place = ids.iter().position(|id| Some(&id.position) == checkpoint.position());
        place.into_iter().for_each(|place| log.note(place + 1));
    });
    (store, saves)
}

#[tokio::test(start_paused = true)]
async fn each_mode_checkpoints_when_it_says() {
    use CheckpointMode::{Batch, Periodic, Record};
    for (mode, places, times) in [
        (Record, vec![1, 2, 3, 4, 5], vec![2, 4, 6, 8, 10]),
        (Batch, vec![2, 4, 5], vec![4, 8, 10]),
        (Periodic, vec![3, 5], vec![6, 11]),
    ] {
        let (cloud, stream) = with_shards(1).await;
        let (store, saves) = watched(&cloud, put(&stream, "A1 A2 A3 A4 A5").await);
        let options = store.under(billing()).checkpoint_mode(mode).records_limit(2);
        let running = listen(&cloud, options, Log::new().taking(secs(2))).await;
        sleep(secs(100)).await;
        running.shutdown().await.unwrap();
        assert_eq!((saves.entries(), saves.times()), (places, times), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_handler_gets_each_read_and_checkpoints_after_it() {
    let (cloud, stream) = with_shards(1).await;
    let (store, saves) = watched(&cloud, put(&stream, "A1 B1 A2 B2 A3").await);
    let options = store.under(billing()).checkpoint_mode(CheckpointMode::Record).records_limit(3);
    let batches = Log::<String>::new();
    let log = batches.clone();
    finish(&listen(&cloud, options, move |batch: Batch<String>| log.noted(batch.join("+"))).await)
        .await;
    assert_eq!((batches.line(), saves.entries()), ("A1+B1+A2 B2+A3".to_owned(), vec![3, 5]));
}

#[tokio::test(start_paused = true)]
async fn a_manual_checkpoint_never_goes_back_and_is_all_that_is_stored() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A2 A3 A4").await;
    let (keep, mut kept) = unbounded_channel();
    let handler = move |it: Checkpointer| std::future::ready(keep.send(it).map_err(|_| "closed"));
    let running = listen(&cloud, billing().checkpoint_mode(CheckpointMode::Manual), handler).await;
    running.drained().await.unwrap();
    let [first, second, third] = [(); 3].map(|()| kept.try_recv().unwrap());
    second.checkpoint().await.unwrap();
    first.checkpoint().await.unwrap();
    running.shutdown().await.unwrap();
    assert_eq!(third.checkpoint().await.unwrap_err().kind(), ErrorKind::LeaseLost);
    assert_eq!(drain(&cloud, billing()).await, "A3 A4");
}

#[tokio::test(start_paused = true)]
async fn children_wait_for_their_parents_last_manual_checkpoint() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1").await;
    stream.split(&shard(0)).await.unwrap();
    put(&stream, "A2").await;
    let (keep, mut kept) = unbounded_channel();
    let handler = move |it: Checkpointer| std::future::ready(keep.send(it).map_err(|_| "closed"));
    let running = listen(&cloud, billing().checkpoint_mode(CheckpointMode::Manual), handler).await;
    let last = kept.recv().await.unwrap();
    sleep(secs(600)).await;
    assert_eq!((owned(&running), kept.len()), (vec![shard(0)], 0));
    last.checkpoint().await.unwrap();
    sleep(secs(1)).await;
    assert_eq!((owned(&running), kept.len()), (vec![shard(1), shard(2)], 1));
}

#[tokio::test(start_paused = true)]
async fn a_former_owner_that_still_trusts_its_lease_cannot_checkpoint() {
    let (cloud, stream) = with_shards(1).await;
    let (store, saves) = watched(&cloud, put(&stream, "A1 A2 A3").await);
    let options = store.under(billing()).checkpoint_mode(CheckpointMode::Record);
    let (slow, quick) = (Log::new(), Log::new());
    let former = listen(&cloud, options.clone(), slow.taking(secs(5))).await;
    slow.reaches(1).await;
    // With its own registry, the successor gets a lease that the former owner knows nothing of.
    let elsewhere = crate::support::memory().await.kv();
    let _successor =
        listen(&cloud, options.lock_registry(elsewhere), quick.taking(millis(1))).await;
    quick.reaches(3).await;
    sleep(secs(5)).await;
    assert_eq!((slow.line(), saves.entries()[..3].to_vec()), ("A1".to_owned(), vec![1, 2, 3]));
    assert!(saves.entries().is_sorted(), "{:?}", saves.entries());
    assert_eq!(former.health()[0].totals.lost_leases, 1);
}

#[tokio::test(start_paused = true)]
async fn a_shard_waits_for_a_store_that_is_down_and_says_so() {
    let (cloud, stream) = with_shards(1).await;
    put(&stream, "A1 A2 A3").await;
    let (store, log) = (Store::new(&cloud), Log::new());
    let options = billing().checkpoint_store(store.clone()).checkpoint_mode(CheckpointMode::Record);
    let running = listen(&cloud, options, log.taking(secs(1))).await;
    for condition in [Condition::Down, Condition::LosingAnswers] {
        let seen = log.reaches(log.len() + 1).await;
        store.set(condition);
        sleep(secs(300)).await;
        assert_eq!(log.entries(), seen);
        let problems = running.health().remove(0).problems.concat();
        assert_says(
            problems,
            &["cannot save the checkpoint", "billing:clicks@memory:shardId-000000000000"],
        );
        store.set(Condition::Well);
    }
    log.reaches(3).await;
    assert!(running.is_healthy(), "{running:?}");
    store.set(Condition::Down);
    assert_says(running.shutdown().await.unwrap_err(), &["clicks", "will be handled again"]);
    assert_eq!(drain(&cloud, billing()).await, "A3");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_lets_the_handler_finish_or_cancels_it_and_keeps_what_was_done() {
    for (takes, rest) in [(10, "A3"), (30, "A2 A3")] {
        let (cloud, stream) = with_shards(1).await;
        put(&stream, "A1 A2 A3").await;
        let log = Log::new();
        let running = listen(&cloud, billing(), log.taking(secs(takes))).await;
        log.reaches(2).await;
        running.shutdown().await.unwrap();
        assert_eq!(drain(&cloud, billing()).await, rest);
    }
}
