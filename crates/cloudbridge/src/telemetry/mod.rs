//! Spans and metrics, by OpenTelemetry's messaging conventions. `docs/telemetry.md` lists them.

#[cfg(feature = "opentelemetry")]
mod metrics;
#[cfg(feature = "opentelemetry")]
mod propagation;
mod spans;
mod trace_headers;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

#[cfg(feature = "opentelemetry")]
pub(crate) use self::metrics::Instruments;
pub(crate) use self::spans::Handled;
pub(crate) use self::trace_headers::TraceHeaders;
use crate::{Error, ErrorKind};

/// Where metrics go.
pub(crate) trait Recorder: Send + Sync {
    fn bind(&self, subject: &Subject) -> Arc<dyn Meters>;
}

/// The metrics of one subject.
pub(crate) trait Meters: Send + Sync {
    fn count(&self, count: Count, by: u64, error: Option<&dyn Display>);

    fn time(&self, time: Time, length: Duration, error: Option<&dyn Display>);

    /// Reads `gauges` for each export, until it gives `None`.
    fn watch(&self, gauges: Box<dyn Fn() -> Option<Gauges> + Send + Sync>);
}

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Sent,
    Consumed,
    Handled,
    Retried,
    DeadLettered,
    LostLeases,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "opentelemetry"), expect(dead_code, reason = "only metrics read it"))]
pub(crate) enum Time {
    Handler,
    MessageAge,
    Call(Operation),
}

/// A listener's state at one moment.
#[cfg_attr(not(feature = "opentelemetry"), expect(dead_code, reason = "only metrics read it"))]
pub(crate) struct Gauges {
    pub(crate) running: usize,
    pub(crate) buffered: usize,
    pub(crate) waiting: usize,
    pub(crate) settling: usize,
    pub(crate) problems: usize,
    /// How far it is behind in each shard that it reads.
    pub(crate) lags: Vec<(String, Duration)>,
}

/// A request to a broker.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Send,
    Receive,
    Settle,
    Checkpoint,
}

/// A queue or stream, or a listener on one.
#[derive(Clone)]
pub(crate) struct Subject {
    system: String,
    destination: String,
    listener: Option<String>,
    group: Option<String>,
    subscription: Option<String>,
}

/// Reports on one subject. With no recorder and no subscriber, each call is a branch.
#[derive(Clone)]
pub(crate) struct Probe {
    subject: Subject,
    recorder: Option<Arc<dyn Recorder>>,
    meters: Option<Arc<dyn Meters>>,
}

impl Probe {
    pub(crate) fn new(recorder: Option<Arc<dyn Recorder>>, system: &str, name: &str) -> Self {
        let (system, destination) = (system.to_lowercase(), name.to_owned());
        let subject =
            Subject { system, destination, listener: None, group: None, subscription: None };
        Self::of(subject, recorder)
    }

    pub(crate) fn of_listener(
        &self,
        id: &str,
        group: Option<String>,
        subscription: Option<String>,
    ) -> Self {
        let listener = Some(id.to_owned());
        let subject = Subject { listener, group, subscription, ..self.subject.clone() };
        Self::of(subject, self.recorder.clone())
    }

    fn of(subject: Subject, recorder: Option<Arc<dyn Recorder>>) -> Self {
        Self { meters: recorder.as_ref().map(|it| it.bind(&subject)), subject, recorder }
    }

    pub(crate) fn count(&self, count: Count, by: usize) {
        if let Some(meters) = &self.meters {
            meters.count(count, by as u64, None);
        }
    }

    pub(crate) fn has_meters(&self) -> bool {
        self.meters.is_some()
    }

    /// The present, if anything is timed.
    pub(crate) fn now(&self) -> Option<Instant> {
        self.meters.as_ref().map(|_| Instant::now())
    }

    /// A request that has begun at `began` has ended. A lost lease is no fault of the broker's.
    pub(crate) fn called<'a>(
        &self,
        operation: Operation,
        began: Option<Instant>,
        errors: impl IntoIterator<Item = &'a Error>,
    ) {
        let Some((meters, began)) = self.meters.as_ref().zip(began) else { return };
        let kind = errors.into_iter().map(Error::kind).find(|kind| *kind != ErrorKind::LeaseLost);
        meters.time(Time::Call(operation), began.elapsed(), shown(&kind));
    }

    /// Starts a listener's counts at 0, so that the first increase shows, and reports its state.
    pub(crate) fn watch(&self, gauges: impl Fn() -> Option<Gauges> + Send + Sync + 'static) {
        use Count::{Consumed, DeadLettered, Handled, LostLeases, Retried};
        let Some(meters) = &self.meters else { return };
        for count in [Consumed, Handled, Retried, DeadLettered, LostLeases] {
            self.count(count, 0);
        }
        meters.watch(Box::new(gauges));
    }
}

fn shown<T: Display>(error: &Option<T>) -> Option<&dyn Display> {
    error.as_ref().map(|error| error as _)
}
