//! Stores receipts.

use cloudbridge::object::Object;
use cloudbridge::prelude::*;
use serde::{Deserialize, Serialize};

/// An order that has been paid.
#[derive(BabelMessage, Debug, Deserialize, Serialize)]
#[babel(urn = "urn:shop:orders:charged")]
pub struct Charged {
    /// Its number.
    pub order: i64,
    /// What was paid.
    pub cents: u32,
}

/// A receipt is named after its order, so a repeat only writes it again.
#[queue_listener("receipts")]
pub async fn store(batch: Batch<Data<Charged>>, folder: State<Object>) -> cloudbridge::Result<()> {
    for Data(Charged { order, cents }) in batch {
        let text = format!("Order {order}: {}.{:02} paid\n", cents / 100, cents % 100);
        folder.join(&format!("{order}.txt"))?.put(text).await?;
    }
    Ok(())
}
