//! The metrics, as instruments of the application's meter provider.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use opentelemetry::metrics::{AsyncInstrument, Counter, Histogram, Meter, MeterProvider};
use opentelemetry::{InstrumentationScope, KeyValue};

use super::{Count, Gauges, Meters, Operation, Recorder, Subject, Time};
use crate::support::lock;

/// The conventions' advice for durations.
const SECONDS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];
/// Handlers and backlogs also take minutes and hours.
const LONGER: [f64; 8] = [30.0, 60.0, 120.0, 300.0, 900.0, 3600.0, 21_600.0, 86_400.0];

#[derive(Clone)]
pub(crate) struct Instruments(Arc<Shared>);

struct Shared {
    sent: Counter<u64>,
    consumed: Counter<u64>,
    handled: Counter<u64>,
    retried: Counter<u64>,
    dead_lettered: Counter<u64>,
    lost_leases: Counter<u64>,
    broker_errors: Counter<u64>,
    handler: Histogram<f64>,
    age: Histogram<f64>,
    calls: Histogram<f64>,
    listeners: Listeners,
}

type Listeners = Arc<Mutex<Vec<Watched>>>;

struct Watched {
    attributes: Vec<KeyValue>,
    state: Box<dyn Fn() -> Option<Gauges> + Send + Sync>,
}

impl Instruments {
    pub(crate) fn new(provider: &(impl MeterProvider + ?Sized)) -> Self {
        let scope = InstrumentationScope::builder("cloudbridge");
        let meter =
            provider.meter_with_scope(scope.with_version(env!("CARGO_PKG_VERSION")).build());
        let counter = |name: &'static str, unit: &'static str, about: &'static str| {
            meter.u64_counter(name).with_unit(unit).with_description(about).build()
        };
        let messages = |name, about| counter(name, "{message}", about);
        let seconds = |name: &'static str, longer: &[f64], about: &'static str| {
            let histogram = meter.f64_histogram(name).with_unit("s").with_description(about);
            histogram.with_boundaries([&SECONDS, longer].concat()).build()
        };
        Self(Arc::new(Shared {
            sent: messages("messaging.client.sent.messages", "Messages sent, or refused"),
            consumed: messages("messaging.client.consumed.messages", "Deliveries from the broker"),
            handled: messages("cloudbridge.handled.messages", "Attempts that succeeded"),
            retried: messages("cloudbridge.retried.messages", "Failed attempts that get another"),
            dead_lettered: messages("cloudbridge.dead_lettered.messages", "Dead letters made"),
            lost_leases: counter("cloudbridge.lost.leases", "{lease}", "Leases that ended early"),
            broker_errors: counter("cloudbridge.broker.errors", "{error}", "Requests that failed"),
            handler: seconds("messaging.process.duration", &LONGER, "Calls of the handler"),
            age: seconds("cloudbridge.message.age", &LONGER, "From a send to its first attempt"),
            calls: seconds("messaging.client.operation.duration", &[], "Requests to the broker"),
            listeners: gauges(&meter),
        }))
    }
}

/// Gauges that are read from the health of the listeners in the list that this returns.
fn gauges(meter: &Meter) -> Listeners {
    type Read = fn(&Gauges) -> Vec<(Option<KeyValue>, f64)>;
    let listeners = Listeners::default();
    let gauge = |name: &'static str, unit: &'static str, about: &'static str, read: Read| {
        let listeners = listeners.clone();
        let observe = move |observer: &dyn AsyncInstrument<f64>| {
            // Two sets of listeners can have the same ids, and a gauge keeps only the last value.
            let mut sums = HashMap::<Vec<KeyValue>, f64>::new();
            lock(&listeners).retain(|Watched { attributes, state }| {
                let state = state();
                for (more, value) in state.iter().flat_map(read) {
                    let attributes = attributes.iter().cloned().chain(more).collect();
                    *sums.entry(attributes).or_default() += value;
                }
                state.is_some()
            });
            sums.iter().for_each(|(attributes, sum)| observer.observe(*sum, attributes));
        };
        let gauge = meter.f64_observable_gauge(name).with_unit(unit).with_description(about);
        gauge.with_callback(observe).build();
    };
    gauge("cloudbridge.in_flight.messages", "{message}", "Messages that are held", |state| {
        let Gauges { running, buffered, waiting, settling, .. } = *state;
        let states = ["running", "buffered", "waiting", "settling"];
        let states = states.map(|name| Some(KeyValue::new("cloudbridge.state", name)));
        states.into_iter().zip([running, buffered, waiting, settling].map(|n| n as f64)).collect()
    });
    gauge("cloudbridge.stream.lag", "s", "How far a shard's listener is behind", |state| {
        let shard = |id: &String| KeyValue::new("messaging.destination.partition.id", id.clone());
        state.lags.iter().map(|(id, lag)| (Some(shard(id)), lag.as_secs_f64())).collect()
    });
    gauge("cloudbridge.listener.problems", "{problem}", "Problems that health shows", |state| {
        vec![(None, state.problems as f64)]
    });
    listeners
}

impl Recorder for Instruments {
    fn bind(&self, subject: &Subject) -> Arc<dyn Meters> {
        let attributes = [
            ("messaging.system", Some(&subject.system)),
            ("messaging.destination.name", Some(&subject.destination)),
            ("messaging.destination.subscription.name", subject.subscription.as_ref()),
            ("messaging.consumer.group.name", subject.group.as_ref()),
            ("cloudbridge.listener", subject.listener.as_ref()),
        ];
        let present = |(key, value): (&'static str, Option<&String>)| {
            Some(KeyValue::new(key, Arc::<str>::from(value?.as_str())))
        };
        let attributes = attributes.into_iter().filter_map(present).collect();
        Arc::new(Bound { instruments: self.0.clone(), attributes })
    }
}

struct Bound {
    instruments: Arc<Shared>,
    attributes: Vec<KeyValue>,
}

impl Bound {
    fn with(&self, operation: &'static str, error: Option<&dyn Display>) -> Vec<KeyValue> {
        let operation = KeyValue::new("messaging.operation.name", operation);
        let error = error.map(|error| KeyValue::new("error.type", error.to_string()));
        self.attributes.iter().cloned().chain([operation]).chain(error).collect()
    }
}

impl Meters for Bound {
    fn count(&self, count: Count, by: u64, error: Option<&dyn Display>) {
        let Self { instruments, attributes } = self;
        match count {
            Count::Sent => instruments.sent.add(by, &self.with("send", error)),
            Count::Consumed => instruments.consumed.add(by, &self.with("receive", error)),
            Count::Handled => instruments.handled.add(by, attributes),
            Count::Retried => instruments.retried.add(by, attributes),
            Count::DeadLettered => instruments.dead_lettered.add(by, attributes),
            Count::LostLeases => instruments.lost_leases.add(by, attributes),
        }
    }

    fn time(&self, time: Time, length: Duration, error: Option<&dyn Display>) {
        let (instruments, seconds) = (&self.instruments, length.as_secs_f64());
        match time {
            Time::Handler => instruments.handler.record(seconds, &self.with("process", error)),
            Time::MessageAge => instruments.age.record(seconds, &self.attributes),
            Time::Call(operation) => {
                let name = match operation {
                    Operation::Send => "send",
                    Operation::Receive => "receive",
                    Operation::Settle => "settle",
                    Operation::Checkpoint => "checkpoint",
                };
                let attributes = self.with(name, error);
                instruments.calls.record(seconds, &attributes);
                if error.is_some() {
                    instruments.broker_errors.add(1, &attributes);
                }
            }
        }
    }

    fn watch(&self, state: Box<dyn Fn() -> Option<Gauges> + Send + Sync>) {
        let mut listeners = lock(&self.instruments.listeners);
        listeners.push(Watched { attributes: self.attributes.clone(), state });
    }
}
