//! Takes orders over HTTP.

use axum::http::StatusCode;
use axum::routing::post;
use cloudbridge::postgres::sqlx::{self, PgPool};
use cloudbridge::prelude::*;
use serde::{Deserialize, Serialize};

/// An order that is yet to be charged.
#[derive(BabelMessage, Debug, Deserialize, Serialize)]
#[babel(urn = "urn:shop:orders:placed")]
pub struct Placed {
    /// Its number.
    pub order: i64,
    /// Its price.
    pub cents: u32,
}

#[derive(Deserialize)]
struct Request {
    customer: String,
    cents: u32,
}

/// `POST /orders`, which answers with the order's number.
pub fn routes(pool: PgPool, outbox: Outbox) -> axum::Router {
    let take = async move |axum::Json(request): axum::Json<Request>| {
        if !(1..=100).contains(&request.customer.len()) {
            return Err((StatusCode::UNPROCESSABLE_ENTITY, "a customer's name has 1 to 100 bytes"));
        }
        place(&pool, &outbox, request).await.map(axum::Json).map_err(|error| {
            tracing::error!("cannot place an order: {error:#}");
            (StatusCode::SERVICE_UNAVAILABLE, "the order may not have been placed")
        })
    };
    axum::Router::new().route("/orders", post(take))
}

async fn place(pool: &PgPool, outbox: &Outbox, request: Request) -> anyhow::Result<i64> {
    let (Request { customer, cents }, mut tx) = (request, pool.begin().await?);
    let insert =
        sqlx::query_scalar("INSERT INTO orders (customer, cents) VALUES ($1, $2) RETURNING id");
    let order = insert.bind(&customer).bind(i64::from(cents)).fetch_one(&mut *tx).await?;
    let placed = Placed { order, cents };
    outbox.write(&mut tx, "charges", Publication::from(&placed).with_group(customer)).await?;
    tx.commit().await?;
    Ok(order)
}
