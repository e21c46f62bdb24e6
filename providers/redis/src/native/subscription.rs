//! Leasing and settling.

use std::time::Duration;

use cloudbridge_core::queue::{
    Action, Attempts, Receipt, Receive, Received, Settlement, Stored, Subscription,
};
use cloudbridge_core::store::{self, MAX_BATCH, MAX_BYTES};
use cloudbridge_core::{Bytes, Result, async_trait, clock};
use tokio::time::Instant;

use super::{Address, record};
use crate::counts::{Counts, attempts_text};
use crate::script::{Script, millis, script, token};
use crate::waiting::{BLOCK, Claim, Waiter};

static RECEIVE: Script =
    script!("../apply.lua", "../memory.lua", "queue.lua", "clock.lua", "expiry.lua", "receive.lua");
static PICK: Script =
    script!("../apply.lua", "../memory.lua", "queue.lua", "clock.lua", "expiry.lua", "pick.lua");
static SETTLE: Script =
    script!("../apply.lua", "../memory.lua", "queue.lua", "clock.lua", "settle.lua");

const ID_BYTES: usize = 16;
const TOKEN_BYTES: usize = 16;

/// What a receipt holds: its member in the sorted set of leases.
struct Lease(String);

impl Lease {
    fn new(stored: &Stored, token: &str) -> Self {
        let group_key = stored.message.group().map(record::group_key).unwrap_or_default();
        Self([&stored.id, token, &group_key].concat())
    }
}

/// An action as `settle.lua` takes it.
struct Step<'a> {
    lease: &'a Lease,
    letter: char,
    time: Option<Duration>,
    attempts: Option<Attempts>,
}

impl<'a> Step<'a> {
    fn new(Settlement { receipt, action, attempts, .. }: &'a Settlement) -> Result<Self> {
        let lease = store::lease_in::<Lease>(receipt)?;
        let (letter, time) = match action {
            Action::Ack => ('a', None),
            Action::Extend { by } => ('e', Some(*by)),
            Action::Release { after, counts: true } => ('r', Some(*after)),
            Action::Release { after, counts: false } => ('u', Some(*after)),
            _ => return Err(store::unclaimed_action()),
        };
        Ok(Self { lease, letter, time, attempts: *attempts })
    }
}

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
        let mut call = RECEIVE.on(self.address.keys.iter());
        call.arg(request.max.min(MAX_BATCH)).arg(request.max_bytes.clamp(1, MAX_BYTES));
        call.arg(request.max_per_group.clamp(1, MAX_BATCH)).arg(millis(self.lease)).arg(&token);
        let (ids, records, counts, groups, next_in, rung): (
            Bytes,
            Vec<Bytes>,
            Vec<Option<String>>,
            String,
            i64,
            String,
        ) = call.run(self.address.line()).await?;

        if records.is_empty() {
            let mut signal = redis::cmd("XREAD");
            signal.arg("BLOCK").arg(BLOCK.as_millis() as u64);
            signal.arg("STREAMS").arg(self.address.bell()).arg(rung);
            let next_in = next_in.try_into().ok().map(Duration::from_millis);
            return Ok(Claim::Nothing { next_in, signal });
        }
        Ok(Claim::Leased(delivered((ids, records, counts, groups), &token, deadline)))
    }

    /// The numbers, from 1, of the steps whose leases are lost.
    async fn apply(&self, steps: &[&Step<'_>]) -> Result<Vec<usize>> {
        if steps.is_empty() {
            return Ok(Vec::new());
        }
        let mut call = SETTLE.on(self.address.keys.iter());
        call.arg(steps.iter().map(|step| step.letter).collect::<String>());
        for step in steps {
            call.arg(&step.lease.0);
        }
        for time in steps.iter().filter_map(|step| step.time) {
            call.arg(millis(time));
        }
        let attempts = steps.iter().zip(1_usize..).filter_map(|(step, number)| {
            Some(format!("{number}:{},", attempts_text(step.attempts?)))
        });
        call.arg(attempts.collect::<String>());
        call.run(self.address.line()).await
    }
}

/// The ids joined, their records, their counts, and their groups joined.
type Leased = (Bytes, Vec<Bytes>, Vec<Option<String>>, String);

fn delivered((ids, records, counts, groups): Leased, token: &str, until: Instant) -> Vec<Received> {
    let (found, mut groups) = (ids.chunks(ID_BYTES).zip(&records), record::groups_in(&groups));
    let received = found.enumerate().map(|(index, (id, record))| {
        let counts = Counts::parse(counts.get(index).and_then(Option::as_deref));
        let id = String::from_utf8_lossy(id).into_owned();
        let mut stored = record::decode(id, record, counts, true);
        // The lease is under the index's group, which a damaged record may not have.
        stored.message = record::in_group(stored.message, groups.next());
        let receipt = Receipt::new(Lease::new(&stored, token));
        Received::new(stored, receipt, Some(until))
    });
    received.collect()
}

#[async_trait]
impl Subscription for NativeSubscription {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        self.waiter.receive(&request, || self.claim(&request)).await
    }

    async fn pick(&self, wanted: &[Stored]) -> Result<Vec<Received>> {
        let (token, deadline) = (token().split_off(TOKEN_BYTES), clock::after(self.lease));
        let mut call = PICK.on(self.address.keys.iter());
        call.arg(millis(self.lease)).arg(&token);
        for Stored { id, message, .. } in wanted {
            call.arg(id).arg(record::group_key(message.group().unwrap_or_default()));
        }
        Ok(delivered(call.run(self.address.line()).await?, &token, deadline))
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        let (began, steps) = (Instant::now(), batch.iter().map(Step::new).collect::<Vec<_>>());
        let lost = self.apply(&steps.iter().flatten().collect::<Vec<_>>()).await?;
        let mut number = 0;
        let results = steps.into_iter().map(|step| {
            let step = step?;
            number += 1;
            if lost.binary_search(&number).is_ok() {
                return Err(store::lease_lost());
            }
            Ok(step.time.filter(|_| step.letter == 'e').map(|by| began + by.min(clock::FOREVER)))
        });
        Ok(results.collect())
    }
}
