//! Charges orders. The queue is ordered, and each customer is a group.

use cloudbridge::postgres::sqlx::{self, PgPool};
use cloudbridge::prelude::*;

use crate::orders::Placed;
use crate::receipts::Charged;

/// The inbox's record, the charge and the next message are committed together or not at all.
#[queue_listener("charges")]
pub async fn charge(
    Data(Placed { order, cents }): Data<Placed>,
    inbox: Inbox,
    pool: State<PgPool>,
    cloud: Cloud,
) -> anyhow::Result<()> {
    let mut tx = pool.begin().await?;
    if inbox.is_new(&mut tx).await? {
        let insert = sqlx::query("INSERT INTO charges (order_id, cents) VALUES ($1, $2)");
        insert.bind(order).bind(i64::from(cents)).execute(&mut *tx).await?;
        cloud.outbox().write(&mut tx, "receipts", &Charged { order, cents }).await?;
    }
    Ok(tx.commit().await?)
}
