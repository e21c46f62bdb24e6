//! Leasing.

use std::time::Duration;

use cloudbridge_core::queue::{Receive, Received, Settlement, Stored, Subscription};
use cloudbridge_core::store::{MAX_BATCH, MAX_BYTES};
use cloudbridge_core::{Result, async_trait, clock};
use tokio::time::Instant;

use super::scripts::{PICK, RECEIVE};
use super::{Address, lease, record, settlement};
use crate::script::{millis, token};
use crate::waiting::{BLOCK, Claim, Waiter};

const TOKEN_BYTES: usize = 16;

pub(super) struct NativeSubscription {
    address: Address,
    lease: Duration,
    waiter: Waiter,
}

impl NativeSubscription {
    pub(super) fn new(address: Address, lease: Duration) -> Self {
        Self { waiter: Waiter::new(address.line().server.clone()), address, lease }
    }

    async fn claim(&self, request: &Receive) -> Result<Claim> {
        let (token, deadline) = (token().split_off(TOKEN_BYTES), clock::after(self.lease));
        let mut call = RECEIVE.on(self.address.keys());
        call.arg(request.max.clamp(1, MAX_BATCH)).arg(request.max_bytes.clamp(1, MAX_BYTES));
        call.arg(request.max_per_group.clamp(1, MAX_BATCH));
        call.arg(request.max_groups.clamp(1, MAX_BATCH)).arg(millis(self.lease)).arg(&token);
        let (names, records, counts, next_in, rung): (Vec<_>, _, _, i64, String) =
            self.address.change(&call, None).await?;

        if names.is_empty() {
            let mut signal = redis::cmd("XREAD");
            signal.arg("BLOCK").arg(BLOCK.as_millis() as u64);
            signal.arg("STREAMS").arg(self.address.bell()).arg(rung);
            let next_in = next_in.try_into().ok().map(Duration::from_millis);
            return Ok(Claim::Nothing { next_in, signal });
        }
        let received = lease::deliveries((names, records, counts), &token, deadline);
        received.map(Claim::Leased).ok_or_else(|| self.address.bad_reply())
    }
}

#[async_trait]
impl Subscription for NativeSubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        self.waiter.receive(&request, || self.claim(&request)).await
    }

    async fn pick(&self, wanted: &[Stored]) -> Result<Vec<Received>> {
        let (token, deadline) = (token().split_off(TOKEN_BYTES), clock::after(self.lease));
        let mut wanted: Vec<(u64, _)> = (wanted.iter())
            .filter_map(|it| Some((it.id.parse().ok()?, it.message.group())))
            .collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut call = PICK.on(self.address.keys());
        call.arg(millis(self.lease)).arg(&token);
        for (id, group) in wanted {
            call.arg(id).arg(group.map(record::group_key).unwrap_or_default());
        }
        loop {
            if let Some(leased) = self.address.change(&call, None).await? {
                let received = lease::deliveries(leased, &token, deadline);
                return received.ok_or_else(|| self.address.bad_reply());
            }
        }
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        settlement::settle(&self.address, &batch).await
    }
}
