//! Keeps a claim for the whole of an attempt, which can outlast the handler's own call: through outer
//! interceptors, a thread that cannot be stopped, or a wait for a manual acknowledgement.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SetOnce;

use super::claim::Claim;
use crate::CancellationToken;
use crate::handler::Delivery;

pub(crate) struct Keeper {
    succeeded: Arc<SetOnce<bool>>,
    ended: CancellationToken,
}

impl Keeper {
    pub(super) fn start(mut claim: Claim, delivery: Delivery, retention: Duration) -> Self {
        let keeper = Self { succeeded: Arc::default(), ended: CancellationToken::new() };
        let (outcome, on_end) = (keeper.succeeded.clone(), keeper.ended.clone().drop_guard());
        tokio::spawn(async move {
            let succeeded = *claim.keep_during(outcome.wait(), &delivery).await;
            claim.end(succeeded.then_some(retention)).await;
            drop(on_end);
        });
        keeper
    }

    /// Returns once the key is recorded, or free. The first call decides.
    pub(crate) async fn end(&self, succeeded: bool) {
        self.succeeded.set(succeeded).ok();
        self.ended.cancelled().await;
    }
}
