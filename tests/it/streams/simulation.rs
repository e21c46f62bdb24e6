//! A group through joins, crashes, pauses, store failures and reshards, which a seed picks.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use cloudbridge::listener::ListenerHandle;
use cloudbridge::prelude::*;
use cloudbridge::stream::{Checkpoint, CreateOptions};
use tokio::time::{sleep, timeout};

use super::{Condition, STREAM, Store, billing, listen, owned};
use crate::simulation::for_each_seed;
use crate::support::{builder, millis, secs};

const KEYS: usize = 12;
const LEASE: u64 = 12;

#[test]
fn nothing_is_repeated_through_joins_departures_and_reshards() {
    for_each_seed("0..40", async |seed| run(seed, false).await);
}

#[test]
fn nothing_is_lost_or_reordered_through_crashes_pauses_and_store_failures() {
    for_each_seed("0..120", async |seed| run(seed, true).await);
}

/// A record is a number, and its key is that number's remainder by `KEYS`.
#[derive(Default)]
struct Audit {
    done: HashSet<usize>,
    done_ids: HashSet<String>,
    repeats: usize,
    checkpoints: HashMap<String, Checkpoint>,
    breaches: Vec<String>,
}

impl Audit {
    fn succeed(&mut self, number: usize, id: &RecordId) {
        if number >= KEYS && !self.done.contains(&(number - KEYS)) {
            self.breaches.push(format!("{number} in {id} overtook {}", number - KEYS));
        }
        self.repeats += usize::from(!self.done.insert(number));
        self.done_ids.insert(id.to_string());
    }

    fn save(&mut self, key: &str, new: &Checkpoint) {
        let shard = key.rsplit(':').next().unwrap();
        if new.position().is_some_and(|at| !self.done_ids.contains(&format!("{shard}/{at}"))) {
            self.breaches.push(format!("{key} is ahead of its handler: {new:?}"));
        }
        if let Some(old) = self.checkpoints.insert(key.to_owned(), new.clone())
            && (new.position() < old.position() || new.token() < old.token())
        {
            self.breaches.push(format!("{key} went back from {old:?} to {new:?}"));
        }
    }
}

struct Member {
    store: Store,
    running: ListenerHandle,
}

struct World {
    cloud: Cloud,
    audit: Arc<Mutex<Audit>>,
    options: StreamOptions,
    has_batches: bool,
    members: Vec<Member>,
}

impl World {
    async fn join(&mut self) {
        let (saves, audit) = (self.audit.clone(), self.audit.clone());
        let store =
            Store::new(&self.cloud).on_save(move |key, new| saves.lock().unwrap().save(key, new));
        let (options, process) = (store.under(self.options.clone()), store.clone());
        let handle = move |records: Vec<(Json<usize>, RecordId)>, checkpointer: Checkpointer| {
            let (audit, process) = (audit.clone(), process.clone());
            async move {
                for (Json(number), id) in records {
                    sleep(millis(fastrand::u64(..150))).await;
                    process.thawed().await;
                    if fastrand::u8(..40) == 0 {
                        return Err("it broke");
                    }
                    audit.lock().unwrap().succeed(number, &id);
                }
                Ok(checkpointer)
            }
        };
        let running = if self.has_batches {
            let handler = move |batch: Batch<_>, at: Checkpointer| {
                let handled = handle(batch.0, at);
                async { handled.await.map(drop) }
            };
            listen(&self.cloud, options, handler).await
        } else {
            let handler = move |record: (Json<usize>, RecordId), at: Checkpointer| {
                let handled = handle(vec![record], at);
                async {
                    let at = handled.await?;
                    // It races the engine's own checkpoints, and may well fail.
                    if fastrand::u8(..10) == 0 {
                        tokio::spawn(async move { at.checkpoint().await.ok() });
                    }
                    Ok::<_, &str>(())
                }
            };
            listen(&self.cloud, options, handler).await
        };
        store.set(Condition::Slow(20));
        self.members.push(Member { store, running });
    }

    async fn disturb(&mut self, is_harsh: bool) {
        let one = fastrand::usize(..self.members.len());
        let Member { store, running } = &self.members[one];
        match fastrand::u8(..if is_harsh { 10 } else { 5 }) {
            0 if self.members.len() < 5 => self.join().await,
            0 | 1 => {
                let stopped = self.members.swap_remove(one).running.shutdown().await;
                assert!(is_harsh || stopped.is_ok(), "{stopped:?}");
            }
            2 => {
                running.pause("clicks:billing").unwrap();
                sleep(millis(fastrand::u64(..3000))).await;
                running.resume("clicks:billing").unwrap();
            }
            3 | 4 => reshard(&self.cloud.stream(STREAM)).await,
            5 => self.members.swap_remove(one).store.set(Condition::Dead),
            6 => self.members.iter().for_each(|member| spell(&member.store, Condition::Down)),
            7 => spell(store, Condition::Frozen),
            8 => spell(store, Condition::Flaky),
            _ => spell(
                store,
                fastrand::choice([Condition::LosingAnswers, Condition::Slow(4000)]).unwrap(),
            ),
        }
        if self.members.is_empty() {
            self.join().await;
        }
    }
}

/// For up to three leases.
fn spell(store: &Store, condition: Condition) {
    let (store, time) = (store.clone(), millis(fastrand::u64(..LEASE * 3000)));
    store.set(condition);
    tokio::spawn(async move {
        sleep(time).await;
        store.recover_from(condition);
    });
}

async fn reshard(stream: &StreamClient) {
    let mut open = stream.shards().await.unwrap();
    open.retain(|shard| shard.end.is_none());
    fastrand::shuffle(&mut open);
    if fastrand::bool() {
        for other in &open[1..] {
            if stream.merge(&open[0].id, &other.id).await.is_ok() {
                return;
            }
        }
    }
    stream.split(&open[0].id).await.unwrap();
}

async fn run(seed: u64, is_harsh: bool) {
    use CheckpointMode::{Batch, Periodic, Record};
    let cloud = builder().set("cloud.messaging.callTimeout", "20s").build().await.unwrap();
    let stream = cloud.stream(STREAM);
    stream.create_with(CreateOptions::new().shards(fastrand::u32(1..6))).await.unwrap();
    let options = (billing().lease_duration(secs(LEASE)).backoff(millis(500)))
        .checkpoint_mode(fastrand::choice([Batch, Periodic, Record]).unwrap())
        .concurrency(fastrand::usize(1..4))
        .records_limit(fastrand::usize(1..30))
        .idle_between_polls(millis(100))
        .max_buffered_bytes(fastrand::choice([4 << 10, 32 << 20]).unwrap());
    // A batch that fails repeats the part of it that had succeeded.
    let has_batches = is_harsh && fastrand::bool();
    let mut world =
        World { cloud, audit: Arc::default(), options, has_batches, members: Vec::new() };
    world.join().await;

    let mut sent = 0;
    for _ in 0..20 {
        let numbers = sent..sent + fastrand::usize(..30);
        sent = numbers.end;
        let records = numbers.map(|number| ((number % KEYS).to_string(), number.to_string()));
        stream.put_batch(records).await.into_iter().for_each(|put| drop(put.unwrap()));
        sleep(millis(fastrand::u64(..3000))).await;
        world.disturb(is_harsh).await;
    }

    let World { audit, members, .. } = world;
    members.iter().for_each(|member| member.store.set(Condition::Slow(20)));
    let state = || Vec::from_iter(members.iter().map(|member| &member.running));
    let drained = async {
        // A record that has used up its attempts stops its shard only until it succeeds.
        while members[0].running.drained().await.is_err() {}
    };
    assert!(timeout(secs(3600), drained).await.is_ok(), "seed {seed} is stuck: {:#?}", state());
    sleep(secs(3 * LEASE)).await;
    let counts = Vec::from_iter(members.iter().map(|member| owned(&member.running).len()));
    let open = stream.shards().await.unwrap().iter().filter(|shard| shard.end.is_none()).count();
    let is_even = counts
        .iter()
        .all(|count| (open / counts.len()..=open.div_ceil(counts.len())).contains(count));
    assert!(is_even && counts.iter().sum::<usize>() == open, "seed {seed}: {:#?}", state());
    assert!(state().iter().all(|member| member.is_healthy()), "seed {seed}: {:#?}", state());

    let audit = audit.lock().unwrap();
    assert_eq!((&audit.breaches, audit.done.len()), (&Vec::new(), sent), "seed {seed}");
    assert!(is_harsh || audit.repeats == 0, "seed {seed}: {} repeats", audit.repeats);
}
