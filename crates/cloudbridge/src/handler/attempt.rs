//! Runs the handler once, and sees that each of its deliveries gets a verdict.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use futures_util::future::{join_all, select_all};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use super::chain::{Chain, GRACE};
use super::gather::{self, Order};
use super::{Ack, Delivery, Failure, FailureKind, Verdict};

/// How a listener's handler is run.
pub(crate) struct Runner {
    pub(crate) chain: Arc<Chain>,
    /// Set for a batch handler.
    pub(crate) batch: Option<Order>,
    pub(crate) timeout: Option<Duration>,
    /// Returning `Ok` does not acknowledge.
    pub(crate) is_manual: bool,
}

/// The deliveries share one call, and are several only for a batch handler. `slot` is dropped when
/// the handler has ended, and `on_wait` is told of each delivery that then waits for its `Ack`.
pub(crate) async fn attempt(
    runner: &Runner,
    deliveries: &[Delivery],
    slot: impl Send,
    on_wait: impl Fn(&Delivery) + Sync,
) {
    let Some(first) = deliveries.first() else { return };
    let (call, probe) = (first.call(), &first.call().context.probe);
    let (span, began) = (probe.process_span(deliveries, runner.batch.is_some()), probe.now());
    // Held so that an `Ack` that a failing handler drops does not hide the handler's error.
    let handles: Vec<Ack> = deliveries.iter().map(Delivery::ack_handle).collect();
    let deadline = runner.timeout.map(clock::after);

    let chains = async {
        match runner.batch {
            None => vec![runner.chain.run(first.clone(), None).await],
            Some(order) => Box::pin(gather::run(&runner.chain, deliveries, order)).await,
        }
    };
    let overdue = async {
        let why = call.interrupt(Box::pin(interruption(runner, deliveries, deadline)).await);
        // The handler has one period of grace, and the interceptors another to see its failure.
        Box::pin(sleep(GRACE * 2)).await;
        vec![Err(why.clone()); deliveries.len()]
    };
    let results = tokio::select! {
        biased;
        results = chains.instrument(span.clone()) => results,
        results = overdue => results,
    };
    call.threads_ended().await;
    let took = began.map(|began| began.elapsed());

    let called_off = call.interruption().is_some_and(|why| why.kind() == FailureKind::Cancelled);
    let verdict = |result: Result<(), Failure>| match result {
        _ if called_off => Some(Verdict::GiveBack { counts: true }),
        Ok(()) if runner.is_manual => None,
        Ok(()) => Some(Verdict::Success),
        Err(failure) => Some(Verdict::Failure(failure)),
    };
    let has_claims = deliveries.iter().any(|delivery| delivery.claim().get().is_some());
    if has_claims {
        // Before the acknowledgement, and with the slot, so that a shutdown waits for it.
        let verdicts = results.iter().cloned().map(verdict);
        Box::pin(join_all(deliveries.iter().zip(verdicts).map(|(of, it)| end_claim(of, it)))).await;
    }
    drop(slot);
    for (delivery, result) in deliveries.iter().zip(results) {
        verdict(result).into_iter().for_each(|verdict| delivery.decide(verdict));
    }
    drop(handles);

    if has_claims || deliveries.iter().any(|delivery| !delivery.verdict().initialized()) {
        let on_wait = &on_wait;
        let waits = deliveries.iter().map(|delivery| async move {
            if !delivery.verdict().initialized() {
                on_wait(delivery);
                await_manual_ack(runner, delivery, deadline).await;
            }
            end_claim(delivery, None).await;
        });
        Box::pin(join_all(waits)).await;
    }
    probe.processed(&span, deliveries, took);
}

/// A verdict that was given by hand beats the one that is `coming`.
async fn end_claim(delivery: &Delivery, coming: Option<Verdict>) {
    let verdict = delivery.verdict().get().or(coming.as_ref());
    if let Some((claim, verdict)) = delivery.claim().get().zip(verdict) {
        claim.end(matches!(verdict, Verdict::Success)).await;
    }
}

async fn await_manual_ack(runner: &Runner, delivery: &Delivery, deadline: Option<Instant>) {
    tokio::select! {
        biased;
        _ = delivery.verdict().wait() => {}
        why = interruption(runner, std::slice::from_ref(delivery), deadline) => {
            delivery.call().interrupt(why.clone());
            delivery.decide(match why.kind() {
                FailureKind::Cancelled => Verdict::GiveBack { counts: true },
                _ => Verdict::Failure(why),
            });
        }
    }
}

async fn interruption(
    runner: &Runner,
    deliveries: &[Delivery],
    deadline: Option<Instant>,
) -> Failure {
    let stops = deliveries.iter().map(|delivery| Box::pin(delivery.held().stop.cancelled()));
    tokio::select! {
        biased;
        _ = select_all(stops) => {
            Failure::new(FailureKind::Cancelled, "the lease was lost, or the time to shut down ran out")
        }
        Some(()) = async { sleep_until(deadline?).await; Some(()) } => {
            let limit = humantime::format_duration(runner.timeout.unwrap_or_default());
            Failure::new(FailureKind::Timeout, format!("the handler took longer than {limit}"))
        }
    }
}
