//! Takes a poll's messages into custody, and sets aside those that the sink is not to have.

use std::collections::HashSet;
use std::sync::Arc;

use cloudbridge_core::clock;
use cloudbridge_core::queue::{Action, Received};
use tokio::time::Instant;

use super::room::in_flight;
use crate::handler::dead_letter::Destination;
use crate::handler::{Context, Held};
use crate::layers::babel::binding;
use crate::queue::consume::Work;
use crate::queue::consume::dispatch::{Place, bury, split};
use crate::queue::consume::ledger::Stage;
use crate::queue::consume::pipeline::Pipeline;
use crate::{CancellationToken, wire};

/// Returns the work for the sink.
pub(super) fn admit(
    pipeline: &Arc<Pipeline>,
    intake: &CancellationToken,
    received: Vec<Received>,
) -> Vec<Work> {
    let mut works = enter(pipeline, intake, received);
    if intake.is_cancelled() {
        return Vec::new();
    }
    for mut passing in works.extract_if(.., |work| is_for_others(work)) {
        drop(passing.remove(Action::Ack));
    }
    let plan = pipeline.plan();
    if !plan.limits().max_release_delay.is_zero() {
        give_back_early(&mut works);
    }

    let max_deliveries = plan.retries.max_deliveries;
    if works.iter().all(|work| !is_suspect(work)) {
        return works;
    }
    if !plan.retries.holds && !matches!(pipeline.dead_letters, Destination::LeftToBroker) {
        // A follower's count may be high only because it came with a head that kills the process.
        let is_spent = |work: &mut Work| work.held.deliveries > Some(max_deliveries) && leads(work);
        works.extract_if(.., is_spent).for_each(|work| drop(tokio::spawn(bury(work))));
    }
    if works.iter().any(is_suspect) {
        isolate(pipeline, std::mem::take(&mut works));
    }
    works
}

fn enter(
    pipeline: &Arc<Pipeline>,
    intake: &CancellationToken,
    received: Vec<Received>,
) -> Vec<Work> {
    let (plan, now) = (pipeline.plan(), Instant::now());
    // The queue may have been created anew as ordered since the plan was made.
    let is_ordered =
        plan.ordered || received.iter().any(|one| one.stored.message.group().is_some());
    let keys = pipeline.next_numbers(received.len() as u64)..;
    let (mut works, mut deadlines) =
        (Vec::with_capacity(received.len()), Vec::with_capacity(received.len()));
    for (key, Received { stored, receipt, lease_deadline, lease_lost, .. }) in keys.zip(received) {
        let parcel = wire::unwrap(stored.message);
        let not_before = parcel.not_before;
        let is_inflated = not_before.is_some() && !plan.capabilities.uncounted_release;
        let has_body = parcel.unreadable.is_none() && parcel.stored_bytes.is_none();
        let is_readable = pipeline.context().has_envelopes && has_body;
        let held = Held {
            key,
            id: stored.id,
            receipt,
            reading: is_readable.then(|| binding::read(&parcel.message).map(Arc::new)),
            parcel,
            deliveries: stored.deliveries.filter(|_| !is_inflated),
            sent_at: stored.sent_at,
            received_at: now,
            lease_lost,
            stop: CancellationToken::new(),
        };
        let mut work = Work::new(pipeline.clone(), Arc::new(held), intake.clone());
        work.due =
            not_before.and_then(|due| due.duration_since(clock::now()).ok()).map(clock::after);
        works.push(work);
        deadlines.push(lease_deadline);
    }

    if is_ordered {
        let ours = works.iter_mut().filter(|work| !is_for_others(work));
        for lane in split(ours, |work| work.message().group().map(str::to_owned)) {
            let Some(group) = lane[0].message().group() else { continue };
            let places =
                pipeline.lanes.open(group, lane.iter().map(|work| work.held.key).collect());
            lane.into_iter().zip(places).for_each(|(work, place)| work.place = Some(place));
        }
    }

    pipeline.ledger().write(|book| {
        for (work, deadline) in works.iter_mut().zip(deadlines) {
            let has_no_slot = in_flight(&plan.intake, book) >= plan.intake.running_capacity();
            let was_asked_for = plan.intake.fixed_limit.is_some()
                || plan.intake.mode == crate::handler::BackPressureMode::AlwaysPollMaxMessages;
            work.is_prefetched = has_no_slot && leads(work) && !was_asked_for;
            book.insert(
                work.held.clone(),
                if leads(work) { Stage::Ready } else { Stage::Behind },
                deadline,
            );
        }
    });
    works
}

fn is_for_others(work: &Work) -> bool {
    work.held.parcel.passes_by(work.pipeline.subscriber.as_ref())
}

fn leads(work: &Work) -> bool {
    work.place.as_ref().is_none_or(Place::is_first)
}

/// An emulated delay: what is not due goes back until it is, and the rest of its group with it.
fn give_back_early(works: &mut Vec<Work>) {
    let mut stopped_lanes = HashSet::new();
    works.retain_mut(|work| {
        let is_early =
            work.due.is_some() || work.lane().is_some_and(|lane| stopped_lanes.contains(&lane));
        stopped_lanes.extend(work.lane().filter(|_| is_early));
        if !leads(work) {
            // Hidden until its own time, it would lock the group against those before it.
            work.due = None;
        }
        !is_early
    });
}

fn is_suspect(work: &Work) -> bool {
    work.held.deliveries > Some(work.pipeline.plan().retries.shared_deliveries)
}

/// Runs messages one at a time, so that one which kills the process takes no other with it.
fn isolate(pipeline: &Pipeline, works: Vec<Work>) {
    let mut lanes = split(works, Work::lane);
    if pipeline.plan().capabilities.uncounted_release {
        // The others go back with this delivery struck off, so only the one kept can be blamed.
        let suspect = lanes.iter().position(|lane| lane.iter().any(is_suspect)).unwrap_or(0);
        lanes.swap(0, suspect);
        lanes.truncate(1);
        lanes[0].truncate(1);
    } else {
        // Giving back would count against them, so all run here, and a different one first each time.
        fastrand::shuffle(&mut lanes);
    }

    let Context { listener, queue, .. } = pipeline.context();
    for work in lanes.iter_mut().flatten() {
        let (id, deliveries) = (work.id(), work.held.deliveries);
        tracing::warn!(
            listener,
            queue,
            id,
            deliveries,
            "a message keeps coming back, so messages run alone"
        );
        (work.runs_alone, work.is_prefetched) = (true, false);
        pipeline.ledger().write(|book| book.isolate(work.held.key));
    }
    tokio::spawn(async move {
        for work in lanes.into_iter().flatten() {
            work.start().await;
        }
    });
}
