//! Carries OpenTelemetry's context from a producer's span to a handler's.

use cloudbridge_envelope::TraceContext;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry::{Context, SpanId, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::trace_headers::{PARENT, STATE};
use super::{Handled, TraceHeaders};

/// What the SDK keeps of one span by default.
const MAX_LINKS: usize = 128;

pub(super) fn current() -> Option<TraceHeaders> {
    let context = Some(Span::current()).filter(|span| !span.is_disabled())?.context();
    let span = Some(context.span().span_context().clone()).filter(SpanContext::is_valid)?;
    let flags = span.trace_flags() & TraceFlags::SAMPLED;
    Some(TraceHeaders {
        parent: format!("00-{}-{}-{flags:02x}", span.trace_id(), span.span_id()),
        state: Some(span.trace_state().header()).filter(|state| !state.is_empty()),
    })
}

/// A message's producer becomes the parent. A batch has several, which become links.
pub(super) fn adopt<'a>(span: &Span, messages: impl Iterator<Item = Handled<'a>>, is_batch: bool) {
    for producer in messages.take(MAX_LINKS).filter_map(producer_of) {
        if is_batch {
            span.add_link(producer);
        } else {
            // An error only means that the subscriber has no OpenTelemetry layer.
            span.set_parent(Context::new().with_remote_span_context(producer)).ok();
        }
    }
}

fn producer_of(Handled { message, trace_id, .. }: Handled<'_>) -> Option<SpanContext> {
    let found = TraceContext::extract(message.header(PARENT), trace_id.unwrap_or_default());
    let trace = Some(found.trace_id()).filter(|hex| hex.len() == 32)?;
    // An envelope without the header names a trace, but no span and no decision on sampling.
    let span = found.parent_span_id().or(trace.get(16..))?;
    let flags = u8::from_str_radix(found.flags().unwrap_or("01"), 16).ok()?;
    let state = message.header(STATE).and_then(|state| state.parse().ok()).unwrap_or_default();
    let (trace, span) = (TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?);
    let flags = TraceFlags::new(flags) & TraceFlags::SAMPLED;
    Some(SpanContext::new(trace, span, flags, true, state)).filter(SpanContext::is_valid)
}
