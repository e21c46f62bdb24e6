use std::collections::BTreeMap;

use cloudbridge::CloudBuilder;
use cloudbridge::driver::queue::Action;
use cloudbridge::opentelemetry::KeyValue;
use cloudbridge::prelude::*;
use cloudbridge::{Error, ErrorKind};
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};

use crate::support::*;

struct Metrics(SdkMeterProvider, InMemoryMetricExporter);

impl Metrics {
    async fn of(builder: CloudBuilder) -> (Cloud, Self) {
        let exporter = InMemoryMetricExporter::default();
        let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
        (builder.meter_provider(&provider).build().await.unwrap(), Self(provider, exporter))
    }

    /// Each series of a metric that is not 0, by the values of `keys`. A histogram gives its sum.
    fn read(&self, name: &str, keys: &[&str]) -> String {
        self.1.reset();
        self.0.force_flush().unwrap();
        let (exports, mut series) = (self.1.get_finished_metrics().unwrap(), BTreeMap::new());
        let mut add = |attributes: Vec<&KeyValue>, value: f64| {
            let find = |key: &&str| attributes.iter().find(|it| it.key.as_str() == *key);
            let labels = keys.iter().filter_map(find).map(|it| format!("{} ", it.value));
            *series.entry(String::from_iter(labels)).or_insert(0.0) += value;
        };
        let scopes = exports.iter().flat_map(|export| export.scope_metrics());
        for metric in scopes.flat_map(|scope| scope.metrics()).filter(|it| it.name() == name) {
            match metric.data() {
                AggregatedMetrics::U64(MetricData::Sum(sum)) => {
                    sum.data_points()
                        .for_each(|it| add(it.attributes().collect(), it.value() as f64));
                }
                AggregatedMetrics::F64(MetricData::Gauge(gauge)) => {
                    gauge.data_points().for_each(|it| add(it.attributes().collect(), it.value()));
                }
                AggregatedMetrics::F64(MetricData::Histogram(histogram)) => {
                    histogram.data_points().for_each(|it| add(it.attributes().collect(), it.sum()));
                }
                other => panic!("{other:?}"),
            }
        }
        let shown = series.iter().filter(|(_, value)| **value > 0.5);
        Vec::from_iter(shown.map(|(labels, value)| format!("{labels}{value:.0}"))).join(", ")
    }
}

const QUEUE: &str = "messaging.destination.name";

#[tokio::test(start_paused = true)]
async fn each_fate_of_a_message_is_counted_and_timed() {
    let (cloud, metrics) = Metrics::of(builder()).await;
    send(&cloud, "q", ["good", "good", "bad"]).await;
    cloud.queue("q").send(vec![0; 17 << 20]).await.unwrap_err();
    tokio::time::sleep(secs(100)).await;
    let handler = async |body: String| {
        tokio::time::sleep(secs(5)).await;
        if body == "bad" { Err("no") } else { Ok(()) }
    };
    let running = listen(&cloud, "q", options().id("billing").concurrency(3), handler).await;
    tokio::time::sleep(secs(1)).await;
    let in_flight = || metrics.read("cloudbridge.in_flight.messages", &["cloudbridge.state"]);
    assert_eq!(in_flight(), "running 3");
    finish(&running).await;

    assert_eq!(in_flight(), "");
    for (name, keys, expected) in [
        (
            "messaging.client.sent.messages",
            &[QUEUE, "error.type"][..],
            "q 3, q too-large 1, q.dlq 1",
        ),
        ("messaging.client.consumed.messages", &["messaging.system"], "memory 5"),
        ("cloudbridge.handled.messages", &[QUEUE, "cloudbridge.listener"], "q billing 2"),
        ("cloudbridge.retried.messages", &[], "2"),
        ("cloudbridge.dead_lettered.messages", &[], "1"),
        ("messaging.process.duration", &["error.type"], "10, error 15"),
        ("cloudbridge.message.age", &[], "300"),
        ("cloudbridge.broker.errors", &[], ""),
    ] {
        assert_eq!(metrics.read(name, keys), expected, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn broker_errors_lost_leases_and_problems_show() {
    let spy = std::sync::Arc::new(Spy::new());
    let (cloud, metrics) = Metrics::of(faulty_builder(spy.clone())).await;
    let mut faults = vec![Error::new(ErrorKind::LeaseLost, "lost"), unavailable()];
    spy.refuse(move |_, action| matches!(action, Action::Extend { .. }).then(|| faults.pop())?);
    send(&cloud, "q", ["x"]).await;
    let running = listen(&cloud, "q", options(), async || tokio::time::sleep(secs(40)).await).await;
    running.drained().await.unwrap();
    let errors =
        || metrics.read("cloudbridge.broker.errors", &["messaging.operation.name", "error.type"]);
    assert_eq!(errors(), "settle unavailable 1");
    assert_eq!(metrics.read("cloudbridge.lost.leases", &[QUEUE]), "q 1");

    assert_eq!(metrics.read("cloudbridge.listener.problems", &[QUEUE]), "");
    cloud.queue("q").delete().await.unwrap();
    tokio::time::sleep(secs(5)).await;
    assert_says(errors(), &["receive not-found"]);
    assert_eq!(metrics.read("cloudbridge.listener.problems", &[QUEUE]), "q 1");
}

#[tokio::test(start_paused = true)]
async fn a_stuck_shard_shows_its_lag() {
    // This exporter collects on the thread that has the paused clock.
    let registry = prometheus::Registry::new();
    let exporter = opentelemetry_prometheus::exporter().with_registry(registry.clone());
    let exporter = exporter.scope_info_enabled(false).build().unwrap();
    let provider = SdkMeterProvider::builder().with_reader(exporter).build();
    let cloud = builder().meter_provider(&provider).build().await.unwrap();
    all_ok(cloud.stream("clicks").put_batch([("k", "good"), ("k", "stuck")]).await);
    let handler = async |body: String| {
        if body == "stuck" {
            std::future::pending::<()>().await;
        }
    };
    let options = StreamOptions::new().group("billing");
    let _running = cloud.listeners().listen_to_stream("clicks", options, handler).start().await;
    tokio::time::sleep(secs(60)).await;

    let text = prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
    let value = |name: &str, label: &str| {
        let line = text.lines().find(|line| line.starts_with(name) && line.contains(label));
        line.unwrap_or_else(|| panic!("{text}")).rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let lag = value("cloudbridge_stream_lag_seconds", r#"partition_id="shardId-000000000000""#);
    assert!((55.0..=60.0).contains(&lag), "{lag}");
    assert_eq!(value("messaging_client_sent_messages_total", r#"name="clicks""#), 2.0);
    assert_eq!(value("cloudbridge_handled_messages_total", r#"group_name="billing""#), 1.0);
}
