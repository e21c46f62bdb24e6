//! Runs the endpoint, the relay and both listeners. The README says how.

use cloudbridge::listener::shutdown_signal;
use cloudbridge::postgres::{PostgresConnection, sqlx};
use cloudbridge::prelude::*;
use shop::{charges, orders, receipts};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, customer text, cents bigint);
    CREATE TABLE IF NOT EXISTS charges (order_id bigint REFERENCES orders, cents bigint);";

#[derive(serde::Deserialize)]
struct Settings {
    address: String,
    receipts: ObjectUrl,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let cloud = Cloud::from_env().await?;
    let settings: Settings = cloud.config().get("shop")?;
    let pool = cloud.connection::<PostgresConnection>(None)?.pool().clone();
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    cloud.outbox().create_tables().await?;

    let (stop, socket) =
        (shutdown_signal()?, tokio::net::TcpListener::bind(settings.address).await?);
    let listeners = cloud.listeners().state(pool.clone()).state(cloud.object(&settings.receipts)?);
    let listeners = listeners.add(charges::charge).add(receipts::store).start().await?;
    let relay = cloud.outbox().relay().start().await?;

    println!("serving at {}", socket.local_addr()?);
    axum::serve(socket, orders::routes(pool, cloud.outbox())).with_graceful_shutdown(stop).await?;
    Ok(listeners.shutdown().await.and(relay.shutdown().await)?)
}
