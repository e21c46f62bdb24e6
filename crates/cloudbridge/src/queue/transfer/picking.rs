//! Finds messages by peeking, and leases just those. The others are never touched.

use std::collections::HashSet;

use cloudbridge_core::queue::{Queue, Received, Stored};

use super::run::Run;
use crate::Result;
use crate::queue::borrow::Borrower;

/// Looks at the `total` oldest messages, which are those that were there at the start.
pub(super) async fn drain(run: &mut Run<'_>, queue: &dyn Queue, total: u64) -> Result<()> {
    let (transfer, Borrower { link, subscription, .. }) = (run.transfer, run.borrower);
    let (mut unseen, mut from) = (usize::try_from(total).unwrap_or(usize::MAX), None);
    let mut stalled_groups = HashSet::new();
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
            let mut picked = link.call(subscription.pick(&batch)).await?.into_iter().peekable();
            let (mut chosen, mut staying) = (Vec::new(), Vec::new());
            for Stored { id, message, .. } in &batch {
                let found = picked.next_if(|it| it.stored.id == *id);
                let Some(Received { stored, receipt, .. }) = found else {
                    stalled_groups.extend(message.group().map(str::to_owned));
                    continue;
                };
                let is_next = message.group().is_none_or(|it| !stalled_groups.contains(it));
                match transfer.choose(stored, &mut run.tally.reason).filter(|_| is_next) {
                    Some(parcel) => chosen.push((receipt, parcel)),
                    None => staying.push(receipt),
                }
            }
            staying.extend(picked.map(|out_of_order| out_of_order.receipt));
            let carried = run.carry(chosen).await;
            carried.and(run.borrower.give_back(&staying).await)?;
        }
        let Some(next) = page.next else { break };
        from = Some(next);
    }
    if !stalled_groups.is_empty() {
        let (from, groups) = (&transfer.from.endpoint, stalled_groups.len());
        tracing::warn!(
            "in {groups} groups of {from}, messages stay behind one that is leased or delayed; try \
             again later"
        );
    }
    Ok(())
}
