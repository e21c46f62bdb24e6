//! A span for each send and for each call of a handler, and the metrics that go with them.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use cloudbridge_core::clock;
use tracing::Span;
use tracing::field::{Empty, display};

use super::{Count, Probe, Subject, Time, shown};
use crate::{Message, Result};

/// A message that a handler is about to get.
pub(crate) struct Handled<'a> {
    #[cfg_attr(not(feature = "opentelemetry"), expect(dead_code, reason = "only traces read it"))]
    pub(crate) message: &'a Message,
    pub(crate) id: &'a str,
    pub(crate) attempt: u32,
    pub(crate) sent_at: Option<SystemTime>,
    pub(crate) shard: Option<&'a str>,
    /// The trace that its envelope names.
    pub(crate) trace_id: Option<&'a str>,
}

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

    /// For one call of a handler, which is about to begin. `messages` is read only if something
    /// records.
    pub(crate) fn handler_span<'a>(
        &self,
        messages: impl ExactSizeIterator<Item = Handled<'a>> + Clone,
        is_batch: bool,
    ) -> Span {
        if let Some(meters) = &self.meters {
            let (now, fresh) = (clock::now(), messages.clone().filter(|it| it.attempt == 1));
            for sent_at in fresh.filter_map(|it| it.sent_at) {
                let age = now.duration_since(sent_at).unwrap_or_default();
                meters.time(Time::MessageAge, age, None);
            }
        }

        let Subject { system, destination, listener, group, subscription } = &self.subject;
        let only = || messages.clone().next().filter(|_| !is_batch);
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
            messaging.destination.partition.id = only().and_then(|it| it.shard),
            messaging.consumer.group.name = group,
            messaging.operation.name = "process",
            "messaging.operation.type" = "process",
            messaging.message.id = only().map(|it| it.id),
            messaging.message.conversation_id = only().and_then(|it| it.trace_id),
            messaging.batch.message_count = is_batch.then_some(messages.len() as i64),
            cloudbridge.listener = listener,
            cloudbridge.attempt = only().map(|it| i64::from(it.attempt)),
        );
        #[cfg(feature = "opentelemetry")]
        if !span.is_disabled() {
            super::propagation::adopt(&span, messages, is_batch);
        }
        span
    }

    /// Whether [`handler_ended`](Self::handler_ended) would record anything.
    pub(crate) fn records(&self, span: &Span) -> bool {
        !span.is_disabled() || self.meters.is_some()
    }

    /// `failure` is the kind and text of the call's first one, and `took` the handler's time if
    /// that was measured.
    pub(crate) fn handler_ended(
        &self,
        span: &Span,
        successes: usize,
        failure: Option<(impl Display, impl Display)>,
        took: Option<Duration>,
    ) {
        if let Some((kind, error)) = &failure {
            mark_failed(span, kind, error);
        }
        if let Some((meters, took)) = self.meters.as_ref().zip(took) {
            meters.time(Time::Handler, took, shown(&failure.map(|(kind, _)| kind)));
            self.count(Count::Handled, successes);
        }
    }
}

fn mark_failed(span: &Span, kind: impl Display, error: impl Display) {
    span.record("error.type", display(kind));
    span.record("otel.status_description", display(format_args!("{error:#}")));
}
