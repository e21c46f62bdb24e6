//! Finds messages by peeking, and leases just those. The others are never touched.

use cloudbridge_core::queue::{Queue, Received};

use super::run::Run;
use crate::Result;
use crate::queue::borrow::Borrower;

/// Looks at the `total` oldest messages, which are those that were there at the start.
pub(super) async fn drain(run: &mut Run<'_>, queue: &dyn Queue, total: u64) -> Result<()> {
    let (transfer, Borrower { link, subscription, .. }) = (run.transfer, run.borrower);
    let (mut unseen, mut from) = (usize::try_from(total).unwrap_or(usize::MAX), None);
    while unseen > 0 && !run.is_over() {
        let page = link.call(queue.peek(from)).await?;
        let mut wanted = page.items;
        wanted.truncate(unseen);
        unseen -= wanted.len();
        wanted.retain(|stored| transfer.choose(stored.clone(), &mut run.tally.reason).is_some());

        while !wanted.is_empty()
            && let Some(most) = run.next_batch().await
        {
            let batch = Vec::from_iter(wanted.drain(..most.min(wanted.len())));
            let (mut chosen, mut changed) = (Vec::new(), Vec::new());
            for Received { stored, receipt, .. } in link.call(subscription.pick(&batch)).await? {
                match transfer.choose(stored, &mut run.tally.reason) {
                    Some(parcel) => chosen.push((receipt, parcel)),
                    None => changed.push(receipt),
                }
            }
            let carried = run.carry(chosen).await;
            carried.and(run.borrower.give_back(&changed).await)?;
        }
        let Some(next) = page.next else { break };
        from = Some(next);
    }
    Ok(())
}
