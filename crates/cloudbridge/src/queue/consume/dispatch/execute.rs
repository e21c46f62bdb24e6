//! Takes work from its start to its end: its turn, a slot, attempts, and the waits between them.
//!
//! Each function takes the members of one handler call, which are of one pipeline. Whatever is
//! dropped on the way goes back to the broker.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::{join, join_all, select_all};
use tokio::task::JoinHandle;
use tokio::time::sleep_until;

use super::{Place, Slot, Work, split};
use crate::handler::{Call, Delivery, Failure, FailureKind, attempt};
use crate::queue::consume::ledger::Stage;
use crate::queue::consume::outcome::{Fate, conclude, exhaust};

/// A prefetched message that has not started after this long goes back, for another instance.
const HOARDING: Duration = Duration::from_secs(5);
/// The same, where going back costs it an attempt.
const COSTLY_HOARDING: Duration = Duration::from_secs(60);

/// The task's result is whether all members were finished.
pub(super) async fn start(members: Vec<Work>) -> JoinHandle<bool> {
    tokio::spawn(prepare(members).await)
}

/// Waits for a slot if the members' turn has come, and returns all that follows.
pub(super) async fn prepare(mut members: Vec<Work>) -> impl Future<Output = bool> {
    let wanted = members.len();
    if wanted > 1 {
        drop_behind_gaps(&mut members);
    }
    let is_ready = members.iter().all(|work| work.due.is_none() && !work.runs_alone)
        && leaders(&members).all(Place::try_turn);
    let mut slot = None;
    if is_ready {
        // Taken here, not in the task, so that messages start in the order in which they came.
        slot = take_slot(&members).await;
        if slot.is_none() {
            members.clear();
        }
    }
    run(members, slot, wanted)
}

/// Returns whether `wanted` members were finished.
async fn run(mut members: Vec<Work>, mut slot: Option<Slot>, wanted: usize) -> bool {
    let mut finished = 0;
    while !members.is_empty() {
        if slot.is_none() {
            slot = Box::pin(wait_to_run(&mut members)).await;
        }
        let Some(slot) = slot.take() else { break };
        run_once(&mut members, slot).await;
        finished += members.iter().filter(|work| work.fate == Fate::Finished).count();
        // What was given back goes first, so that its lane is broken before it can advance.
        members.retain(|work| work.fate != Fate::GivenBack);
        members.retain(|work| work.fate == Fate::Again);
    }
    finished == wanted
}

async fn run_once(members: &mut [Work], slot: Slot) {
    let Some(pipeline) = members.first().map(|work| work.pipeline.clone()) else { return };
    let call = Call::new(pipeline.broker.context.clone());
    let deliver = |work: &Work| Delivery::new(work.held.clone(), work.next_attempt(), call.clone());
    let deliveries: Vec<Delivery> = members.iter().map(deliver).collect();
    let pairs = members.iter_mut().zip(&deliveries);
    let conclusions = async {
        match deliveries.len() {
            1 => conclude(pairs.collect()).await,
            _ => drop(
                Box::pin(join_all(split(pairs, |(work, _)| work.lane()).into_iter().map(conclude)))
                    .await,
            ),
        }
    };
    let park = |delivery: &Delivery| {
        pipeline.ledger().write(|book| book.restage(delivery.held().key, Stage::Parked));
    };
    // Together, because a handler can settle by hand and go on.
    join(attempt(&pipeline.runner, &deliveries, slot, park), conclusions).await;
}

async fn wait_to_run(members: &mut Vec<Work>) -> Option<Slot> {
    let turns = async {
        for leader in leaders(members) {
            leader.turn().await;
        }
    };
    unless_interrupted(members, turns).await?;
    members.retain(|work| !work.place.as_ref().is_some_and(Place::is_broken));
    if members.iter().any(|work| work.due.is_some()) && !park(members).await {
        return None;
    }
    restage(members, Stage::Ready, None);
    take_slot(members).await
}

async fn take_slot(members: &[Work]) -> Option<Slot> {
    let first = members.first()?;
    let pipeline = &first.pipeline;
    let acquire = async {
        let permits = pipeline.slots.acquire(first.runs_alone).await?;
        if first.runs_alone {
            // If it kills the process, no other message should be delivered again for it.
            pipeline.acks.flush();
            pipeline.ledger().until(|book| book.count(Stage::Settling) == 0).await;
        }
        Some(permits)
    };
    let is_hoarded = async {
        if !first.is_prefetched || first.failures > 0 {
            return std::future::pending().await;
        }
        Box::pin(sleep_until(first.held.received_at + HOARDING)).await;
        pipeline.ledger().write(|book| book.pace = None);
        match patience(members) {
            Some(patience) => Box::pin(sleep_until(first.held.received_at + patience)).await,
            None => std::future::pending().await,
        }
    };
    let permits = tokio::select! {
        biased;
        permits = unless_interrupted(members, acquire) => permits??,
        () = is_hoarded => return None,
    };
    pipeline.slots.occupy(permits, members.iter().map(|work| work.held.key))
}

/// How long prefetched members wait for a slot. Where the broker counts a give-back as a delivery,
/// that happens at most once, and never if its own limit could then take the message unhandled.
fn patience(members: &[Work]) -> Option<Duration> {
    let plan = members.first()?.pipeline.plan();
    if plan.capabilities.uncounted_release || !plan.capabilities.counts_deliveries {
        return Some(HOARDING);
    }
    let has_spare = plan.limits().delivery_limit.is_none_or(|n| n > plan.retries.max_attempts);
    let is_fresh = members.iter().all(|work| work.held.deliveries == Some(1));
    (has_spare && is_fresh).then_some(COSTLY_HOARDING)
}

/// Waits, with no slot, until all members are due. False if they have to be given up first.
pub(crate) async fn park(members: &mut [Work]) -> bool {
    let Some(due) = members.iter().filter_map(|work| work.due).max() else { return true };
    restage(members, Stage::Parked, Some(Stage::Parked));
    if unless_interrupted(members, sleep_until(due)).await.is_none() {
        return false;
    }
    members.iter_mut().for_each(|work| work.due = None);
    restage(members, Stage::Active, Some(Stage::Behind));
    true
}

/// Dead-letters a message that has been delivered too often, without running it.
pub(crate) async fn bury(mut work: Work) {
    if let Some(place) = &work.place
        && unless_interrupted(std::slice::from_ref(&work), place.turn()).await.is_none()
    {
        return;
    }
    if work.pipeline.ledger().write(|book| book.start([work.held.key].into_iter())) {
        let deliveries = work.held.deliveries.unwrap_or(1) - 1;
        let cause = format!(
            "delivered {deliveries} times without an outcome; it may be what kills the process"
        );
        work.fate =
            exhaust(&mut work, deliveries, Failure::new(FailureKind::MaxDeliveries, cause)).await;
    }
}

/// `None` if the listener stops taking work, or a member's lease is lost, before `wait` has ended.
async fn unless_interrupted<T>(members: &[Work], wait: impl Future<Output = T>) -> Option<T> {
    let tokens = || members.iter().flat_map(|work| [&work.intake, &work.held.stop]);
    if members.is_empty() || tokens().any(|token| token.is_cancelled()) {
        return None;
    }
    tokio::select! {
        biased;
        value = wait => members.iter().all(|work| !work.intake.is_cancelled()).then_some(value),
        () = async { select_all(tokens().map(|token| Box::pin(token.cancelled()))).await; } => None,
    }
}

fn restage(members: &[Work], stage: Stage, followers: Option<Stage>) {
    let Some(first) = members.first() else { return };
    first.pipeline.ledger().write(|book| {
        if let Some(followers) = followers {
            let heads = leaders(members).filter(|place| place.is_next());
            heads.flat_map(Place::followers).for_each(|key| book.restage(*key, followers));
        }
        members.iter().for_each(|work| book.restage(work.held.key, stage));
    });
}

/// The first member of each lane.
fn leaders(members: &[Work]) -> impl Iterator<Item = &Place> {
    let mut seen = std::collections::BTreeSet::new();
    members
        .iter()
        .filter_map(|work| work.place.as_ref())
        .filter(move |place| seen.insert(place.lane()))
}

/// A member that is behind one outside its batch, and that one behind the batch, could never run.
fn drop_behind_gaps(members: &mut Vec<Work>) {
    if members.iter().all(|work| work.place.is_none()) {
        return;
    }
    members.sort_by_key(|work| work.held.key);
    let mut last: HashMap<u64, &Place> = HashMap::new();
    let fits = members.iter().map(|work| {
        let Some(place) = &work.place else { return true };
        let fits = last.get(&place.lane()).is_none_or(|before| place.follows(before));
        if fits {
            last.insert(place.lane(), place);
        }
        fits
    });
    let mut fits = fits.collect::<Vec<_>>().into_iter();
    members.retain(|_| fits.next() == Some(true));
}
