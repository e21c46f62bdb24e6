//! A span for each send and for each call of a handler, and the metrics that go with them.

use std::time::Duration;

use cloudbridge_core::clock;
use tracing::Span;
use tracing::field::{Empty, display};

use super::{Count, Probe, Subject, Time, shown};
use crate::Result;
use crate::handler::{Delivery, Verdict};

impl Probe {
    pub(crate) fn send_span(&self, messages: usize) -> Span {
        let Subject { system, destination, .. } = &self.subject;
        tracing::info_span!(
            "send",
            otel.name = %format_args!("send {destination}"),
            otel.kind = "producer",
            otel.status_description = Empty,
            "error.type" = Empty,
            messaging.system = system,
            messaging.destination.name = destination,
            messaging.operation.name = "send",
            "messaging.operation.type" = "send",
            messaging.batch.message_count = (messages != 1).then_some(messages as i64),
        )
    }

    pub(crate) fn sent<T>(&self, span: &Span, results: &[Result<T>]) {
        let errors = || results.iter().filter_map(|result| result.as_ref().err());
        if let Some(error) = errors().next() {
            mark_failed(span, error.kind(), error);
        }
        if let Some(meters) = &self.meters {
            meters.count(Count::Sent, results.iter().flatten().count() as u64, None);
            errors().for_each(|error| meters.count(Count::Sent, 1, Some(&error.kind())));
        }
    }

    /// For one call of a handler, which is about to begin.
    pub(crate) fn process_span(&self, deliveries: &[Delivery], is_batch: bool) -> Span {
        if let Some(meters) = &self.meters {
            let (now, fresh) = (clock::now(), deliveries.iter().filter(|it| it.attempt() == 1));
            for sent_at in fresh.filter_map(Delivery::sent_at) {
                let age = now.duration_since(sent_at).unwrap_or_default();
                meters.time(Time::MessageAge, age, None);
            }
        }

        let Subject { system, destination, listener, group, subscription } = &self.subject;
        let only = deliveries.first().filter(|_| !is_batch);
        let span = tracing::info_span!(
            parent: None,
            "process",
            otel.name = %format_args!("process {destination}"),
            otel.kind = "consumer",
            otel.status_description = Empty,
            "error.type" = Empty,
            messaging.system = system,
            messaging.destination.name = destination,
            messaging.destination.subscription.name = subscription,
            messaging.destination.partition.id = only.and_then(|it| Some(&*it.record_id()?.shard)),
            messaging.consumer.group.name = group,
            messaging.operation.name = "process",
            "messaging.operation.type" = "process",
            messaging.message.id = only.map(Delivery::id),
            messaging.message.conversation_id = only.and_then(|it| it.envelope()?.trace_id()),
            messaging.batch.message_count = is_batch.then_some(deliveries.len() as i64),
            cloudbridge.listener = listener,
            cloudbridge.attempt = only.map(|it| i64::from(it.attempt())),
        );
        #[cfg(feature = "opentelemetry")]
        if !span.is_disabled() {
            super::propagation::adopt(&span, deliveries, is_batch);
        }
        span
    }

    /// Each delivery has its verdict. `took` is the handler's time, if that was measured.
    pub(crate) fn processed(&self, span: &Span, deliveries: &[Delivery], took: Option<Duration>) {
        if span.is_disabled() && self.meters.is_none() {
            return;
        }
        let verdicts = || deliveries.iter().filter_map(|delivery| delivery.verdict().get());
        let failure = verdicts().find_map(|verdict| match verdict {
            Verdict::Failure(failure) => Some(failure),
            _ => None,
        });
        if let Some(failure) = failure {
            mark_failed(span, failure.kind(), failure);
        }
        if let Some((meters, took)) = self.meters.as_ref().zip(took) {
            meters.time(Time::Handler, took, shown(&failure.map(|failure| failure.kind())));
            let handled = verdicts().filter(|verdict| matches!(verdict, Verdict::Success));
            self.count(Count::Handled, handled.count());
        }
    }
}

fn mark_failed(span: &Span, kind: impl std::fmt::Display, error: impl std::fmt::Display) {
    span.record("error.type", display(kind));
    span.record("otel.status_description", display(format_args!("{error:#}")));
}
