//! Spans and metrics, through OpenTelemetry's SDK.

mod metrics;
mod traces;
