//! An axum service with a listener, Prometheus metrics, liveness and readiness.
//!
//! ```sh
//! cargo run -p telemetry-example -- 127.0.0.1:8080
//! curl -d 1042 127.0.0.1:8080/orders
//! curl 127.0.0.1:8080/metrics
//! ```

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use cloudbridge::listener::shutdown_signal;
use cloudbridge::prelude::*;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};

#[queue_listener("orders")]
async fn on_order(number: String) -> anyhow::Result<()> {
    let number: u64 = number.parse().map_err(permanent)?;
    println!("handled order {number}");
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let registry = Registry::new();
    let exporter = opentelemetry_prometheus::exporter().with_registry(registry.clone()).build()?;
    let meters = SdkMeterProvider::builder().with_reader(exporter).build();
    let cloud = Cloud::builder().environment().meter_provider(&meters).build().await?;

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".to_owned());
    let socket = tokio::net::TcpListener::bind(address).await?;
    let (stop, listeners) = (shutdown_signal()?, cloud.listeners().discover().start().await?);

    let (orders, health) = (cloud.queue("orders"), listeners.clone());
    let order = async move |number: String| orders.send(number).await.map_err(unavailable);
    let metrics =
        async move || TextEncoder::new().encode_to_string(&registry.gather()).map_err(unavailable);
    let ready = async move || match health.is_healthy() {
        true => Ok("ready"),
        false => Err(unavailable("a listener has a problem")),
    };
    let app = Router::new()
        .route("/orders", post(order))
        .route("/metrics", get(metrics))
        // A broker's outage must not fail this: the listeners recover, and a restart would not help.
        .route("/live", get("live"))
        .route("/ready", get(ready));

    println!("serving at {}", socket.local_addr()?);
    axum::serve(socket, app).with_graceful_shutdown(stop).await?;
    Ok(listeners.shutdown().await?)
}

fn unavailable(why: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, why.to_string())
}
