//! What spans and metrics are told of a handler's call and of a listener's health.

use std::time::Duration;

use tracing::Span;
use tracing::level_filters::LevelFilter;

use super::{Delivery, Health, Verdict};
use crate::support::Status;
use crate::telemetry::{Gauges, Handled, Probe};

impl Probe {
    /// For one call of a handler, which is about to begin.
    pub(crate) fn process_span(&self, deliveries: &[Delivery], is_batch: bool) -> Span {
        if !self.has_meters() && LevelFilter::current() < LevelFilter::INFO {
            return Span::none();
        }
        let messages = deliveries.iter().map(|delivery| Handled {
            message: delivery.message(),
            id: delivery.id(),
            attempt: delivery.attempt(),
            sent_at: delivery.sent_at(),
            shard: delivery.held().shard.as_deref(),
            trace_id: delivery.reading().and_then(|reading| reading.trace_id()),
        });
        self.handler_span(messages, is_batch)
    }

    /// Each delivery has its verdict. `took` is the handler's time, if that was measured.
    pub(crate) fn processed(&self, span: &Span, deliveries: &[Delivery], took: Option<Duration>) {
        if !self.records(span) {
            return;
        }
        let verdicts = || deliveries.iter().filter_map(|delivery| delivery.verdict().get());
        let failure = verdicts().find_map(|verdict| match verdict {
            Verdict::Failure(failure) => Some((failure.kind(), failure)),
            _ => None,
        });
        let successes = verdicts().filter(|verdict| matches!(verdict, Verdict::Success)).count();
        self.handler_ended(span, successes, failure, took);
    }
}

impl Health {
    /// `None` once the listener has stopped.
    pub(crate) fn into_gauges(self) -> Option<Gauges> {
        let Self { status, running, buffered, waiting, settling, problems, shards, .. } = self;
        let lags = shards.into_iter().map(|shard| (shard.id, shard.lag)).collect();
        let gauges =
            Gauges { running, buffered, waiting, settling, problems: problems.len(), lags };
        (status != Status::Stopped).then_some(gauges)
    }
}
