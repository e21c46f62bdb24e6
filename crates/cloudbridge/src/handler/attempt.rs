//! Runs the handler once, and sees that each of its deliveries gets a verdict.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use cloudbridge_core::clock;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Span;

use super::chain::Chain;
use super::gather::{self, Order};
use super::{Delivery, Failure, FailureKind, Verdict};

/// How a listener's handler is run.
pub(crate) struct Runner {
    pub(crate) chain: Arc<Chain>,
    /// Set for a batch handler.
    pub(crate) batch: Option<Order>,
    pub(crate) timeout: Option<Duration>,
    /// Returning `Ok` does not acknowledge.
    pub(crate) is_manual: bool,
}

/// The rest of an attempt in manual mode, whose `Ack`s outlive its handler. It needs no slot.
#[must_use]
pub(crate) struct Undecided {
    span: Span,
    took: Option<Duration>,
    deadline: Option<Instant>,
}

/// How a handler's call has ended for its deliveries.
enum Results {
    Same(Result<(), Failure>),
    Each(Vec<Result<(), Failure>>),
}

impl Runner {
    /// Returns when the handler has. The deliveries share one call, and are several only for a batch
    /// handler. If `stop` completes first, the attempt is called off.
    pub(crate) async fn run(
        &self,
        deliveries: &[Delivery],
        stop: impl Future<Output = ()>,
    ) -> Option<Box<Undecided>> {
        let first = deliveries.first()?;
        let (call, probe) = (first.call(), &first.call().context.probe);
        let (span, began) = (probe.process_span(deliveries, self.batch.is_some()), probe.now());
        let deadline = self.timeout.map(clock::after);

        let results = {
            let mut handler = pin!(async {
                match self.batch {
                    None => Results::Same(self.chain.run_single(first).await),
                    Some(order) => {
                        Results::Each(Box::pin(gather::run(&self.chain, deliveries, order)).await)
                    }
                }
            });
            let mut overdue = pin!(async {
                let why = call.interrupt(self.interruption(stop, deadline).await);
                Box::pin(sleep(self.chain.grace(first))).await;
                Results::Same(Err(why.clone()))
            });
            // By hand, since `select!` and `instrument` cost a tenth of a quick message's time.
            poll_fn(|context| {
                let _entered = (!span.is_disabled()).then(|| span.enter());
                match handler.as_mut().poll(context) {
                    Poll::Pending => overdue.as_mut().poll(context),
                    results => results,
                }
            })
            .await
        };
        call.threads_ended().await;
        let took = began.map(|began| began.elapsed());

        let called_off =
            call.interruption().is_some_and(|why| why.kind() == FailureKind::Cancelled);
        let verdict = |index: usize| match results.of(index) {
            _ if called_off => Some(Verdict::GiveBack),
            Ok(()) if self.is_manual => None,
            Ok(()) => Some(Verdict::Success),
            Err(failure) => Some(Verdict::Failure(failure.clone())),
        };
        if deliveries.iter().any(|delivery| delivery.claim().get().is_some()) {
            // Before the acknowledgement, and with the slot, so that a shutdown waits for it.
            let ends =
                deliveries.iter().enumerate().map(|(index, it)| end_claim(it, verdict(index)));
            Box::pin(join_all(ends)).await;
        }
        deliveries.iter().enumerate().for_each(|(index, it)| it.end_attempt(verdict(index)));

        let needs_more = |it: &Delivery| !it.verdict().initialized() || it.claim().get().is_some();
        if self.is_manual && deliveries.iter().any(needs_more) {
            return Some(Box::new(Undecided { span, took, deadline }));
        }
        probe.processed(&span, deliveries, took);
        None
    }

    async fn interruption(
        &self,
        stop: impl Future<Output = ()>,
        deadline: Option<Instant>,
    ) -> Failure {
        tokio::select! {
            biased;
            () = stop => {
                Failure::new(FailureKind::Cancelled, "the lease was lost, or the time to shut down ran out")
            }
            Some(()) = async { Box::pin(sleep_until(deadline?)).await; Some(()) } => {
                let limit = humantime::format_duration(self.timeout.unwrap_or_default());
                Failure::new(FailureKind::Timeout, format!("the handler took longer than {limit}"))
            }
        }
    }
}

impl Results {
    fn of(&self, index: usize) -> &Result<(), Failure> {
        match self {
            Self::Same(result) => result,
            Self::Each(results) => &results[index],
        }
    }
}

impl Undecided {
    /// Returns when each delivery has its verdict. One whose `stop` completes first is called off.
    pub(crate) async fn wait<'a, F: Future<Output = ()>>(
        self,
        runner: &Runner,
        deliveries: &'a [Delivery],
        stop: impl Fn(&'a Delivery) -> F,
    ) {
        let wait = |delivery: &'a Delivery, stop: F| async move {
            tokio::select! {
                biased;
                _ = delivery.verdict().wait() => {}
                why = runner.interruption(stop, self.deadline) => {
                    delivery.call().interrupt(why.clone());
                    delivery.decide(match why.kind() {
                        FailureKind::Cancelled => Verdict::GiveBack,
                        _ => Verdict::Failure(why),
                    });
                }
            }
            end_claim(delivery, None).await;
        };
        let waits =
            Vec::from_iter(deliveries.iter().map(|delivery| wait(delivery, stop(delivery))));
        join_all(waits).await;
        if let Some(first) = deliveries.first() {
            first.call().context.probe.processed(&self.span, deliveries, self.took);
        }
    }
}

/// A verdict that was given by hand beats the one that is `coming`.
async fn end_claim(delivery: &Delivery, coming: Option<Verdict>) {
    let verdict = delivery.verdict().get().or(coming.as_ref());
    if let Some((claim, verdict)) = delivery.claim().get().zip(verdict) {
        claim.end(matches!(verdict, Verdict::Success)).await;
    }
}
