//! The receipts' listener, with no server and on paused time.
#![cfg(test)]

use cloudbridge::Result;
use cloudbridge::object::Object;
use cloudbridge::testing::TestCloud;
use shop::receipts::{Charged, store};

async fn listen_until_idle(cloud: &TestCloud) -> Result<Object> {
    let folder = cloud.object("memory://shop/receipts/")?;
    cloud.listeners().state(folder.clone()).add(store).run_until_empty().await?;
    Ok(folder)
}

#[tokio::test(start_paused = true)]
async fn a_receipt_is_stored_through_failures_and_a_duplicate() -> Result<()> {
    let cloud = TestCloud::new().await?;
    cloud.queue("receipts").publish(&Charged { order: 7, cents: 1905 }).await?;
    cloud.fail_attempts("receipts", 2);
    cloud.lose_acks("receipts", 1);

    let folder = listen_until_idle(&cloud).await?;
    assert_eq!(folder.join("7.txt")?.text().await?, "Order 7: 19.05 paid\n");
    assert_eq!(cloud.handled("receipts").len(), 2);
    assert_eq!(cloud.dead_lettered("receipts").await?, []);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn garbage_is_dead_lettered_without_its_batch() -> Result<()> {
    let cloud = TestCloud::new().await?;
    cloud.queue("receipts").send("garbage").await?;
    cloud.queue("receipts").publish(&Charged { order: 8, cents: 100 }).await?;

    listen_until_idle(&cloud).await?;
    assert_eq!(cloud.handled("receipts"), cloud.sent("receipts")[1..]);
    assert_eq!(cloud.dead_lettered("receipts").await?.len(), 1);
    Ok(())
}
